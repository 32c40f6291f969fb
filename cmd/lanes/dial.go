package main

import (
	"github.com/spf13/cobra"

	"github.com/lanes/lanes"
)

func newDialCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dial URL",
		Short: "Connect to a listener, and join it to standard input and output",
		Long: `Connect to a listener, and join it to standard input and output, as nc does.

The listener must prove itself: by the pin in the URL that it printed, by a key or a token,
or by a certificate that this system trusts. Loopback needs no proof.

` + pipeHelp,
		Example: `  tar c photos | lanes dial 'udp://192.0.2.1:4000?pin=PIN'
  lanes dial quic://192.0.2.1:4000 --key-file team.key > report.pdf
  lanes dial udp:// --token-file player.token`,
		Args: oneURL,
	}
	p, flags := addPipeFlags(cmd), addDialerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := flags.config()
		if err != nil {
			return err
		}
		conn, err := lanes.Dial(cmd.Context(), args[0], &cfg)
		if err != nil {
			return err
		}
		return p.run(conn)
	}
	return cmd
}
