package tunnel

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/lanes/lanes"
)

const smallBuffer = 8 << 10

// resetGrace is how long what came before a reset may wait for a TCP peer that is slow to read.
const resetGrace = 5 * time.Second

var errReset = errors.New("the TCP connection was reset")

// A stream is a TCP connection and the connection that carries it.
type stream struct {
	conn *lanes.Conn
	tcp  *net.TCPConn
	shut atomic.Bool // tcp's sending side was closed by us
}

// joinStream copies both ways until both have ended, and closes tcp. An end of file passes as a half-close, and
// any failure as a reset that follows the data.
func joinStream(ctx context.Context, conn *lanes.Conn, tcp *net.TCPConn) error {
	s := &stream{conn: conn, tcp: tcp}
	defer context.AfterFunc(ctx, func() { reset(tcp) })()
	sent, received := make(chan error, 1), make(chan error, 1)
	go func() { sent <- s.send() }()
	go func() { received <- s.receive() }()

	var sendErr, receiveErr error
	for done := conn.Done(); sent != nil || received != nil; {
		select {
		case sendErr = <-sent:
			sent = nil
			if sendErr != nil && conn.Err() == nil {
				s.passReset()
			}
		case receiveErr = <-received:
			received = nil
			if receiveErr != nil { // the far TCP peer may be stuck writing, and so never read what we still send
				_ = conn.SetWriteDeadline(time.Now().Add(resetGrace))
			}
		case <-done:
			done = nil
			_ = tcp.SetReadDeadline(time.Now())
			if !finished(conn) {
				_ = tcp.SetWriteDeadline(time.Now().Add(resetGrace))
			}
		}
	}
	switch {
	case sendErr == nil && receiveErr == nil:
		return tcp.Close()
	case conn.Err() == nil:
		s.passReset()
	}
	reset(tcp)
	return cmp.Or(conn.Err(), sendErr, receiveErr)
}

func (s *stream) send() error {
	if err := pour(s.conn, s.tcp); err != nil {
		return err
	}
	// The kernel reports a reset once. If a write took that report, the read saw an end of file.
	if !connected(s.tcp) && !s.shut.Load() {
		return errReset
	}
	return s.conn.CloseWrite()
}

func (s *stream) receive() error {
	if err := pour(s.tcp, s.conn); err != nil {
		return err
	}
	s.shut.Store(true)
	return s.tcp.CloseWrite()
}

func (s *stream) passReset() { _ = s.conn.CloseWithReason(codeReset, errReset.Error()) }

// finished reports whether a connection has ended with nothing lost and nothing to say.
func finished(conn *lanes.Conn) bool {
	closed, ok := errors.AsType[*lanes.CloseError](conn.Err())
	return ok && closed.State == lanes.Disconnected && closed.Cause == 0 && closed.Code == 0
}

// pour is io.Copy with a buffer that is small until a read fills it, so that bulk is fast and an idle stream cheap.
func pour(to io.Writer, from io.Reader) error {
	for buf := make([]byte, smallBuffer); ; {
		n, err := from.Read(buf)
		if n > 0 {
			if _, err := to.Write(buf[:n]); err != nil {
				return err
			}
		}
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case n == smallBuffer && len(buf) == smallBuffer:
			buf = make([]byte, maxMessage)
		}
	}
}

func reset(tcp *net.TCPConn) {
	_ = tcp.SetLinger(0)
	tcp.Close()
}
