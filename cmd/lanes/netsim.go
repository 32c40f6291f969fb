package main

import (
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lanes/lanes/netsim"
)

func newNetsimCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "netsim [BIND:]PORT HOST:HOSTPORT",
		Short: "Put a bad network between any UDP program and its server",
		Long: `Relay UDP from a local port to a server, over a simulated link. Point the client at the port.

The link's figures hold for each direction. The relay serves whoever reaches it, so it binds
to 127.0.0.1 unless BIND says otherwise. Ctrl-C stops it, and prints what became of the packets.`,
		Example: `  lanes netsim 4001 127.0.0.1:4000 --loss 5% --delay 25ms
  lanes netsim 5300 127.0.0.1:53 --link mobile --seed 7`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 || strings.Contains(args[0]+args[1], "/") {
				return usagef("want a local port and the server's HOST:PORT, such as 4001 127.0.0.1:4000")
			}
			return nil
		},
	}
	cmd.Flags().SortFlags = false
	flags := addLinkFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		link, err := flags.link()
		if err != nil {
			return usageError{err}
		}
		local := args[0]
		if !strings.Contains(local, ":") {
			local = net.JoinHostPort("127.0.0.1", local)
		}
		relay, err := netsim.NewRelay(local, args[1], flags.seed, link)
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "Relaying %v to %s: %v\n", relay.Addr(), args[1], link)
		<-cmd.Context().Done()
		err = relay.Close()
		printFates(cmd.OutOrStdout(), relay.Stats())
		return err
	}
	return cmd
}

func printFates(out io.Writer, s netsim.Stats) {
	fmt.Fprintf(out, "%d packets offered, %d delivered", s.Offered.Packets, s.Delivered.Packets)
	for _, fate := range []struct {
		netsim.Count
		name string
	}{
		{s.Lost, "lost"}, {s.Outage, "lost in outages"}, {s.QueueFull, "dropped by the queue"},
		{s.TooLarge, "over the MTU"}, {s.Unreachable, "unreachable"}, {s.Overflow, "overflowed"},
		{s.Duplicated, "duplicated"}, {s.Reordered, "reordered"}, {s.Corrupted, "corrupted"},
	} {
		if fate.Packets > 0 {
			fmt.Fprintf(out, ", %d %s", fate.Packets, fate.name)
		}
	}
	fmt.Fprintln(out)
}
