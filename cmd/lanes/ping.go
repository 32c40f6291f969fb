package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanes/lanes"
)

// probesPerReport is how many keep-alives stand behind each line.
const probesPerReport = 4

func newPingCommand() *cobra.Command {
	var count uint
	var interval time.Duration
	cmd := &cobra.Command{
		Use:   "ping URL",
		Short: "Check that a listener admits you, and measure the path to it",
		Long: `Connect to any lanes listener, and report the round trip and the loss on the path to it.

It sends keep-alives and no message, so the program that listens need not answer. To that
program it is a client like any other: it takes a place, and spends its token.

The exit code is 0 if the listener admitted it, answered, and did not break off.`,
		Example: `  lanes ping 'udp://192.0.2.1:4000?pin=PIN'
  lanes ping -c 3 -i 200ms quic://192.0.2.1:4000 --key-file tunnel.key`,
		Args: oneURL,
	}
	cmd.Flags().UintVarP(&count, "count", "c", 0, "stop after this `number` of reports (default until Ctrl-C)")
	cmd.Flags().DurationVarP(&interval, "interval", "i", time.Second, "the `duration` between reports")
	flags := addDialerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if interval < 10*time.Millisecond {
			return usagef("--interval is %v; it must be at least 10ms", interval)
		}
		cfg, err := flags.config()
		if err != nil {
			return err
		}
		cfg.KeepAlive = min(interval, cfg.Timeout, time.Second) / probesPerReport
		start := time.Now()
		conn, err := lanes.Dial(cmd.Context(), args[0], &cfg)
		if err != nil {
			return err
		}
		defer conn.CloseWithReason(0, "it was only a ping") //nolint:errcheck // It sent nothing that could be lost.
		fmt.Fprintf(cmd.OutOrStdout(), "Connected to %v in %s\n", conn.RemoteAddr(), shortTime(time.Since(start)))
		return ping(cmd.Context(), cmd.OutOrStdout(), conn, count, interval)
	}
	return cmd
}

func ping(ctx context.Context, out io.Writer, conn *lanes.Conn, count uint, interval time.Duration) error {
	first := conn.Stats()
	last, tick := first, time.Tick(interval)
	for n := uint(1); (count == 0 || n <= count) && ctx.Err() == nil && conn.Err() == nil; n++ {
		select {
		case <-ctx.Done():
		case <-conn.Done():
		case <-tick:
			now := conn.Stats()
			if now.PacketsReceived == last.PacketsReceived {
				fmt.Fprintf(out, "%d: no answer\n", n)
			} else {
				fmt.Fprintf(out, "%d: round trip %s, jitter %s\n", n, shortTime(now.RTT), shortTime(now.Jitter))
			}
			last = now
		}
	}
	last = conn.Stats()
	fmt.Fprintf(out, "%d packets sent, %d lost (%.1f%%); least round trip %s; MTU %d\n",
		last.PacketsSent, last.PacketsLost, 100*last.Loss(), shortTime(last.MinRTT), last.MTU)
	if conn.Err() == nil && ctx.Err() == nil && last.PacketsReceived == first.PacketsReceived {
		return errors.New("no answer since the handshake; a longer --interval gives a slow path time")
	}
	return conn.Err()
}

func shortTime(d time.Duration) string { return scaled(d.Seconds()*1e6, "µs", "ms", "s") }
