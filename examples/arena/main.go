// Arena is a small multiplayer game for the terminal: run for the coins, and chat. It shows package handler,
// groups, and what each kind of lane is for.
//
//	arena serve            prints the URL that the others need
//	arena bots URL -n 10
//	arena play URL --name ada
//	arena status URL
//
// With --profile 6060, any of them shows its traffic by type of packet at http://127.0.0.1:6060/.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/profiler"
)

const shutdownGrace = 5 * time.Second

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newCommand().ExecuteContext(ctx)
	if stop(); err != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	cfg := transport()
	root := &cobra.Command{Use: "arena", Short: "Run for the coins, and chat", SilenceUsage: true}
	root.CompletionOptions.DisableDefaultCmd = true
	profile := root.PersistentFlags().String("profile", "", "show live traffic on a web page at `[HOST:]PORT`; HOST is 127.0.0.1 unless given")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if !cmd.Flags().Changed("profile") {
			return nil
		}
		p := profiler.New(nil)
		url, err := p.Start(cmd.Context(), *profile)
		if err == nil {
			cfg.Trace = p.Trace // package handler labels each packet with its type
			cmd.PrintErrln("The profiler is at", url)
		}
		return err
	}
	root.AddCommand(serveCommand(cfg), playCommand(cfg), botsCommand(cfg), statusCommand(cfg))
	return root
}

func serveCommand(cfg *lanes.Config) *cobra.Command {
	return &cobra.Command{
		Use: "serve [URL]", Short: "Host a game, by default at udp://127.0.0.1:4000", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			w, ctx := newWorld(), cmd.Context()
			server, err := newServer(w)
			if err != nil {
				return err
			}
			defer server.Close()
			l, err := lanes.Listen(append(args, "udp://127.0.0.1:4000")[0], cfg)
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), l.URL())
			go server.Serve(l) //nolint:errcheck // It fails only once it is shut down.
			w.run(ctx)

			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
			defer cancel()
			return server.Shutdown(ctx)
		},
	}
}

func playCommand(cfg *lanes.Config) *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use: "play URL", Short: "Play in this terminal", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			conn, err := lanes.Dial(cmd.Context(), args[0], cfg)
			if err != nil {
				return err
			}
			c := join(conn, cmp.Or(name, fmt.Sprint("guest", rand.N(10000))))
			return errors.Join(playInTerminal(cmd.Context(), c), c.leave())
		},
	}
	cmd.Flags().StringVar(&name, "name", "", "your name in the game")
	return cmd
}

func botsCommand(cfg *lanes.Config) *cobra.Command {
	var count uint16
	cmd := &cobra.Command{
		Use: "bots URL", Short: "Add bots that come and go, until interrupted", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (first error) {
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			dial := func() (*lanes.Conn, error) { return lanes.Dial(ctx, args[0], cfg) }
			team, ended := rand.N(256), make(chan error)
			for i := range count {
				go func() {
					c, err := runBot(ctx, dial, fmt.Sprintf("bot%x-%d", team, i))
					if err == nil {
						err = c.leave()
					}
					ended <- err
				}()
			}
			for range count {
				if err := <-ended; err != nil && ctx.Err() == nil {
					first = err
					cancel()
				}
			}
			return first
		},
	}
	cmd.Flags().Uint16VarP(&count, "count", "n", 5, "how many bots")
	return cmd
}

func statusCommand(cfg *lanes.Config) *cobra.Command {
	return &cobra.Command{
		Use: "status URL", Short: "Ask how many are playing", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), 15*time.Second)
			defer cancel()
			conn, err := lanes.Dial(ctx, args[0], cfg)
			if err != nil {
				return err
			}
			s, err := queryStatus(ctx, conn)
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "%d online, %d on the field\n", s.Online, s.OnField)
			}
			return err
		},
	}
}
