package quicbackend

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/net/ipv4"
)

// readFailurePause keeps a socket that fails every read from taking a core.
const readFailurePause = time.Millisecond

// A nativeSocket is a system socket that is ours alone. quic-go sets its options, reads it in batches and
// writes it with segmentation offload.
type nativeSocket struct {
	*net.UDPConn
	endpoint *endpoint
	batches  *ipv4.PacketConn
	sized    bool
}

func newNativeSocket(e *endpoint, conn *net.UDPConn) *nativeSocket {
	return &nativeSocket{UDPConn: conn, endpoint: e, batches: ipv4.NewPacketConn(conn)}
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

func (s *nativeSocket) ReadBatch(messages []ipv4.Message, flags int) (int, error) {
	for failed := false; ; failed = true {
		n, err := s.batches.ReadBatch(messages, flags)
		switch {
		case err == nil:
			for i := range n {
				s.endpoint.inspect(messages[i].Buffers[0][:messages[i].N])
			}
			return n, nil
		case errors.Is(err, net.ErrClosed), errors.Is(err, os.ErrDeadlineExceeded):
			return 0, net.ErrClosed // quic-go sets a deadline only to close
		case failed:
			time.Sleep(readFailurePause)
		}
	}
}

func (s *nativeSocket) WriteMsgUDP(p, oob []byte, addr *net.UDPAddr) (n, oobn int, err error) {
	if len(p) > 0 && s.endpoint.taps.pass(s, p, oob, addr) {
		_, _, err = s.UDPConn.WriteMsgUDP(p, oob, addr)
	}
	// Only a batch is this long. Drivers refuse offload in two ways, and quic-go falls back at one.
	if len(p) > maxPacketSize && (errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EINVAL)) {
		return 0, 0, os.NewSyscallError("sendmsg", syscall.EIO)
	}
	return len(p), len(oob), nil
}

func (s *nativeSocket) send(p, oob []byte, addr net.Addr) {
	_, _, _ = s.UDPConn.WriteMsgUDP(p, oob, addr.(*net.UDPAddr))
}
