package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lanes/lanes"
)

func newListenCommand() *cobra.Command {
	var keep bool
	cmd := &cobra.Command{
		Use:   "listen URL",
		Short: "Wait for a connection, and join it to standard input and output",
		Long: `Wait for one connection, and join it to standard input and output, as nc -l does.

The URL to dial goes to standard error. Whoever reaches the port may connect, unless
--key-file or --token-key-file is given.

` + pipeHelp,
		Example: `  lanes listen udp://:4000 > backup.tar
  lanes listen quic://:4000 --identity server.pem --key-file team.key < report.pdf
  lanes listen --keep udp://127.0.0.1:4000 >> events.log`,
		Args: oneURL,
	}
	p := addPipeFlags(cmd)
	cmd.Flags().BoolVarP(&keep, "keep", "k", false, "receive from one dialer after another until Ctrl-C; implies -n")
	flags := addListenerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := flags.config()
		if err != nil {
			return err
		}
		if !keep {
			cfg.MaxClients = 1 // so that a second dialer is told, and does not wait
		}
		listener, err := lanes.Listen(args[0], &cfg)
		if err != nil {
			return err
		}
		defer listener.Close()
		announce(cmd, args[0], listener.URL())
		if keep {
			return p.receiveAll(listener)
		}
		conn, err := listener.AcceptConn(cmd.Context())
		if err != nil {
			return err
		}
		return p.run(conn)
	}
	return cmd
}

// receiveAll takes one connection after another. Only a failure to write ends it early.
func (p *pipe) receiveAll(listener *lanes.Listener) error {
	p.noStdin, p.keepStdout = true, true
	for ctx := p.cmd.Context(); ; {
		conn, err := listener.AcceptConn(ctx)
		if err == nil {
			err = p.run(conn)
		}
		_, peerFailed := errors.AsType[*lanes.CloseError](err)
		switch {
		case ctx.Err() != nil:
			return nil
		case peerFailed:
			fmt.Fprintf(p.cmd.ErrOrStderr(), "lanes: %v: %s\n", conn.RemoteAddr(), explain(err))
		case err != nil:
			return err
		}
	}
}
