package main

import (
	"fmt"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/lanes/lanes/cmd/lanes/internal/tunnel"
)

const tunnelExample = `  # On the server. Copy tunnel.key to the client.
  lanes keygen tunnel.key
  lanes tunnel serve udp://:4000 --key-file tunnel.key --allow 127.0.0.1:22 --allow 127.0.0.1:53/udp

  # On the client.
  lanes tunnel udp://192.0.2.1:4000 --key-file tunnel.key -L 2222:127.0.0.1:22 -L 5300:127.0.0.1:53/udp
  ssh -p 2222 127.0.0.1`

func newTunnelCommand() *cobra.Command {
	var forwards []tunnel.Forward
	cmd := &cobra.Command{
		Use:   "tunnel URL -L [BIND:]PORT:HOST:HOSTPORT[/udp]...",
		Short: "Forward TCP and UDP ports, as ssh -L does",
		Long: `Forward local TCP and UDP ports through "lanes tunnel serve", as ssh -L does.

Each TCP stream and each UDP sender gets a connection of its own, so none waits for another,
and the tunnel outlives a restart of its server. HOST is as the server sees it, and must be
written as in its --allow. A port is bound to 127.0.0.1 unless BIND says otherwise.

A token serves one run of this command, which opens new streams until the token expires.`,
		Example: tunnelExample,
		Args:    oneURL,
	}
	cmd.Flags().FuncP("local", "L", "a `forward`: [BIND:]PORT:HOST:HOSTPORT[/udp]; may be repeated", appender(&forwards, tunnel.ParseForward))
	flags := addDialerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(forwards) == 0 {
			return usagef("name a port to forward, such as -L 8080:127.0.0.1:80")
		}
		cfg, err := flags.config()
		if err != nil {
			return err
		}
		return forward(cmd, tunnel.NewClient(args[0], cfg), forwards)
	}
	cmd.AddCommand(newTunnelServeCommand())
	return cmd
}

// forward binds all ports before it dials, so that one which is taken does not cost a token.
func forward(cmd *cobra.Command, client *tunnel.Client, forwards []tunnel.Forward) (err error) {
	ports := make([]tunnel.Port, len(forwards))
	for i, f := range forwards {
		if ports[i], err = client.Listen(f); err != nil {
			return fmt.Errorf("%w; choose another local port, or 0 for any", err)
		}
		defer ports[i].Close()
	}
	for _, f := range forwards {
		if err := client.Check(cmd.Context(), f.Target); err != nil {
			return err
		}
	}
	var serving sync.WaitGroup
	for i, port := range ports {
		fmt.Fprintf(cmd.ErrOrStderr(), "Forwarding %v to %v\n", port.Addr(), forwards[i].Target)
		serving.Go(func() { port.Serve(cmd.Context()) })
	}
	serving.Wait()
	return nil
}

func newTunnelServeCommand() *cobra.Command {
	var allowed []tunnel.Target
	var maxClients int
	cmd := &cobra.Command{
		Use:   "serve URL --allow HOST:PORT[/udp]...",
		Short: "Be the far end of tunnels",
		Long: `Be the far end of "lanes tunnel".

The server forwards only to the targets named with --allow, and only for peers that have
its key (--key-file) or a token (--token-key-file).`,
		Example: tunnelExample,
		Args:    oneURL,
	}
	cmd.Flags().Func("allow", "a `target` that clients may reach: HOST:PORT[/udp]; may be repeated", appender(&allowed, tunnel.ParseTarget))
	cmd.Flags().IntVar(&maxClients, "max-streams", 4096, "most TCP streams and UDP flows at once, a `number`")
	flags := addListenerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(allowed) == 0:
			return usagef("name each target that clients may reach, such as --allow 127.0.0.1:22")
		case maxClients < 1:
			return usagef("--max-streams is %d; it must be at least 1", maxClients)
		}
		cfg, err := flags.config()
		if err != nil {
			return err
		}
		cfg.MaxClients = maxClients
		server, err := tunnel.Listen(args[0], cfg, allowed)
		if err != nil {
			return err
		}
		url := server.URL()
		if cfg.TLS == nil { // the pin would not survive a restart, and the key or token proves the server
			url, _, _ = strings.Cut(url, "?")
		}
		announce(cmd, args[0], url)
		server.Serve(cmd.Context())
		return nil
	}
	return cmd
}
