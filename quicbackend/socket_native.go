package quicbackend

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/net/ipv4"
)

// A nativeSocket is a system socket that is ours alone. quic-go sets its options, reads it in batches and
// writes it with segmentation offload.
type nativeSocket struct {
	*net.UDPConn
	endpoint *endpoint
	reader   *batchReader
	sized    bool
}

func newNativeSocket(e *endpoint, conn *net.UDPConn) *nativeSocket {
	return &nativeSocket{UDPConn: conn, endpoint: e, reader: &batchReader{conn: conn}}
}

// SyscallConn withholds the descriptor until quic-go has sized both buffers. With it, quic-go would measure
// them, and log a warning if the system's limit kept them small.
func (s *nativeSocket) SyscallConn() (syscall.RawConn, error) {
	if !s.sized {
		return nil, errors.ErrUnsupported
	}
	return s.UDPConn.SyscallConn()
}

func (s *nativeSocket) SetReadBuffer(size int) error {
	_ = s.UDPConn.SetReadBuffer(size) // a small buffer costs only speed
	return nil
}

func (s *nativeSocket) SetWriteBuffer(size int) error {
	_ = s.UDPConn.SetWriteBuffer(size)
	s.sized = true
	return nil
}

func (s *nativeSocket) ReadBatch(messages []ipv4.Message, _ int) (int, error) {
	n, err := s.reader.read(messages)
	for i := range n {
		s.endpoint.inspect(messages[i].Buffers[0][:messages[i].N])
	}
	return n, err
}

// SetReadDeadline ends reading: quic-go sets a deadline only to close.
func (s *nativeSocket) SetReadDeadline(t time.Time) error { return s.reader.interrupt(t) }

func (s *nativeSocket) WriteMsgUDP(p, oob []byte, addr *net.UDPAddr) (n, oobn int, err error) {
	if len(p) > 0 && s.endpoint.taps.pass(s, p, oob, addr) {
		_, _, err = s.UDPConn.WriteMsgUDP(p, oob, addr)
	}
	// Drivers refuse offload in two ways, and quic-go falls back at one.
	if (errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EINVAL)) && segmented(oob) {
		return 0, 0, os.NewSyscallError("sendmsg", syscall.EIO)
	}
	return len(p), len(oob), nil
}

func (s *nativeSocket) send(p, oob []byte, addr net.Addr) {
	_, _, _ = s.UDPConn.WriteMsgUDP(p, oob, addr.(*net.UDPAddr))
}
