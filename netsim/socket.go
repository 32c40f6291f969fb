package netsim

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

// A socket is the part of a net.PacketConn that Conn and Wrapper share.
type socket struct {
	inbox         *mailbox
	writeDeadline atomic.Pointer[time.Time]
	closed        atomic.Bool
}

// SetDeadline sets the read and write deadlines.
func (s *socket) SetDeadline(t time.Time) error {
	if err := s.SetReadDeadline(t); err != nil {
		return err
	}
	return s.SetWriteDeadline(t)
}

// SetReadDeadline sets the deadline of reads, those now waiting included.
func (s *socket) SetReadDeadline(t time.Time) error {
	return s.set(func() { s.inbox.setDeadline(t) })
}

// SetWriteDeadline sets the time after which writes fail. They never wait.
func (s *socket) SetWriteDeadline(t time.Time) error {
	return s.set(func() { s.writeDeadline.Store(&t) })
}

// SetReadBuffer sets the size of the receive buffer, which starts at 16 MiB.
// A packet takes its length and 256 bytes.
func (s *socket) SetReadBuffer(bytes int) error {
	if bytes < 0 {
		return fmt.Errorf("netsim: the read buffer is %d bytes; it must not be negative", bytes)
	}
	return s.set(func() { s.inbox.update(func() { s.inbox.limit = bytes }) })
}

// SetWriteBuffer has no effect, since writes never wait. It is here for code
// that expects it of a UDP socket.
func (s *socket) SetWriteBuffer(int) error { return s.set(func() {}) }

func (s *socket) set(change func()) error {
	if s.closed.Load() {
		return opError("set", net.ErrClosed)
	}
	change()
	return nil
}

func (s *socket) checkWrite(size int, hasAddress bool) error {
	switch deadline := s.writeDeadline.Load(); {
	case s.closed.Load():
		return opError("write", net.ErrClosed)
	case deadline != nil && passed(*deadline):
		return opError("write", os.ErrDeadlineExceeded)
	case !hasAddress:
		return opError("write", errors.New("the destination must be a UDP address with an IP and a port"))
	case size > maxPayload:
		return opError("write", syscall.EMSGSIZE)
	}
	return nil
}

// shut fails all calls from now on, a second shut included.
func (s *socket) shut() error {
	if s.closed.Swap(true) {
		return opError("close", net.ErrClosed)
	}
	s.inbox.close(net.ErrClosed)
	return nil
}

func opError(op string, err error) error { return &net.OpError{Op: op, Net: "netsim", Err: err} }

// transient reports whether a read error is the system's word on one packet,
// such as an ICMP message, and not the end of the socket.
func transient(err error) bool {
	var errno syscall.Errno
	return errors.As(err, &errno)
}
