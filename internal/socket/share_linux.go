package socket

import (
	"context"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// Share opens up to n more sockets on the address of an exclusive one, and the kernel then divides the
// peers among them all. It returns as many as it can, which on other systems is none. The caller closes them.
//
// s itself was bound without SO_REUSEPORT, as a second listener's would be. So a port that is in use is
// still refused.
func (s *Socket) Share(n int) (conns []net.PacketConn) {
	if !s.exclusive || n <= 0 || !s.writer.(*batchWriter).set(unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) {
		return nil
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		udpSocket{raw: raw}.set(unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) // if it fails, so does binding
		return nil
	}}
	for range n {
		conn, err := config.ListenPacket(context.Background(), "udp", s.pc.LocalAddr().String())
		if err != nil {
			break
		}
		conns = append(conns, conn)
	}
	return conns
}
