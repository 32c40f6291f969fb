package quicbackend

import (
	"encoding/binary"
	"errors"
	"net"
	"slices"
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
	train    train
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
	if len(p) > 0 && s.endpoint.taps.pass(packet{s, p, oob, addr}) {
		s.train.write(s, p, oob, addr)
	}
	return len(p), len(oob), nil
}

// send writes packets one by one where the system refuses to segment them. quic-go's own fallback knows
// only one of the two errors, and has a data race.
func (s *nativeSocket) send(p, oob []byte, addr net.Addr) {
	to := addr.(*net.UDPAddr)
	segment := segmentSize(oob)
	s.endpoint.meter.Sent.Add(len(p), segment)
	_, _, err := s.UDPConn.WriteMsgUDP(p, oob, to)
	if !errors.Is(err, syscall.EIO) && !errors.Is(err, syscall.EINVAL) {
		return
	}
	if segment > 0 {
		oob = slices.Clone(oob)
		clear(offloadField(oob)) // to the kernel, zero is no segmentation
		for packet := range slices.Chunk(p, segment) {
			_, _, _ = s.UDPConn.WriteMsgUDP(packet, oob, to)
		}
	}
}

// segmentSize returns the length of the packets into which a write is to be cut, or zero.
func segmentSize(oob []byte) int {
	if field := offloadField(oob); field != nil {
		return int(binary.NativeEndian.Uint16(field))
	}
	return 0
}
