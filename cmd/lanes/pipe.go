package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanes/lanes"
)

const pipeHelp = `The end of standard input is passed on as a half-close, and the command exits once both
directions have ended. If standard input is a terminal, it is enough that the peer has sent
something and finished. The exit code is 0 only if nothing was lost on the way.`

const (
	// pipeChunk is the most that one read of standard input takes.
	pipeChunk = 128 << 10
	// idleInput is how long standard input must have nothing for it to count as idle.
	idleInput = 100 * time.Millisecond
)

// A pipe joins lane 0 of a connection to a command's standard input and output.
type pipe struct {
	cmd                        *cobra.Command
	noStdin, keepStdout, quiet bool
}

func addPipeFlags(cmd *cobra.Command) *pipe {
	p := &pipe{cmd: cmd}
	cmd.Flags().BoolVarP(&p.noStdin, "no-stdin", "n", false, "send nothing, and leave standard input alone")
	cmd.Flags().BoolVarP(&p.quiet, "quiet", "q", false, "show no progress")
	return p
}

// run copies until the connection is finished, and closes it. After a failure at this end the peer reads an
// error, so that it does not take a part for the whole.
func (p *pipe) run(conn *lanes.Conn) error {
	ctx := p.cmd.Context()
	if verbose, _ := p.cmd.Flags().GetBool("verbose"); verbose {
		fmt.Fprintln(p.cmd.ErrOrStderr(), "Connected to", conn.RemoteAddr())
	}
	if !p.quiet && isTerminal(p.cmd.ErrOrStderr()) && p.movesFiles() {
		defer showProgress(p.cmd.ErrOrStderr(), conn)()
	}
	defer context.AfterFunc(ctx, func() { conn.Abort(0, "interrupted") })()
	err := p.copy(ctx, conn)
	switch {
	case ctx.Err() != nil:
		conn.Abort(0, "interrupted")
		return ctx.Err()
	case err != nil:
		conn.Abort(0, "its input or output failed")
		return err
	}
	return conn.Close()
}

// movesFiles reports whether progress would be of use, and not in the way of a conversation.
func (p *pipe) movesFiles() bool {
	return !isTerminal(p.cmd.OutOrStdout()) || !p.noStdin && !isTerminal(p.cmd.InOrStdin())
}

// copy does not wait for a read or a write that it has no way to interrupt.
func (p *pipe) copy(ctx context.Context, conn *lanes.Conn) error {
	sent, received := make(chan error, 1), make(chan error, 1)
	go func() { sent <- p.send(conn) }()
	go func() { received <- p.receive(ctx, conn) }()

	var sendErr error
	for sending := true; ; {
		select {
		case <-ctx.Done():
			return nil
		case sendErr = <-sent:
			if sendErr != nil && conn.Err() == nil {
				return sendErr
			}
			sending = false // if the connection has ended, what did arrive is still to be written
		case err := <-received:
			switch {
			case err != nil:
				return err
			case !sending:
				return sendErr
			case isTerminal(p.cmd.InOrStdin()) && !p.noStdin && conn.Stats().PayloadReceived > 0:
				return nil
			}
			return finishSending(ctx, conn, sent)
		}
	}
}

// finishSending waits for the end of input, once the peer has no more to say.
func finishSending(ctx context.Context, conn *lanes.Conn, sent <-chan error) error {
	select {
	case <-ctx.Done():
		return nil
	case err := <-sent:
		return err
	case <-conn.Done():
	}
	if _, err := conn.TryReceive(nil, 0); !errors.Is(err, io.EOF) { // a read says how the connection ended
		return err
	}
	select { // input that was ready is lost; input that is idle, such as a terminal's, is not
	case err := <-sent:
		return err
	case <-time.After(idleInput):
		return nil
	}
}

func (p *pipe) send(conn *lanes.Conn) error {
	in, buf := p.cmd.InOrStdin(), make([]byte, min(pipeChunk, conn.MaxMessageSize()))
	if p.noStdin {
		in = strings.NewReader("")
	}
	if conn.Lanes()[0].Kind.Reliability() == lanes.Unreliable { // a lost packet then takes no other with it
		buf = buf[:min(len(buf), lanes.MaxUnfragmented)]
	}
	for {
		n, err := in.Read(buf)
		if n > 0 {
			if err := conn.Send(0, buf[:n]); err != nil {
				return fmt.Errorf("not all of the input was sent: %w", err)
			}
		}
		if errors.Is(err, io.EOF) {
			return conn.CloseWrite()
		}
		if err != nil {
			return err
		}
	}
}

func (p *pipe) receive(ctx context.Context, conn *lanes.Conn) error {
	out := p.cmd.OutOrStdout()
	if isTerminal(out) {
		escaped := escapeControls(out)
		defer escaped.Close()
		out = escaped
	}
	for buf := []byte(nil); ; {
		m, err := conn.Receive(ctx, buf, 0)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		buf = m.Data
		if _, err := out.Write(buf); err != nil {
			return err
		}
	}
	if file, ok := out.(*os.File); ok && !p.keepStdout { // passes the half-close on to the next command
		return file.Close()
	}
	return nil
}
