package socket

import (
	"net"
	"syscall"
)

// The kernel's buffers absorb bursts while the reader is busy. They cost memory only while they hold packets.
const (
	maxKernelBuffer = 8 << 20
	minKernelBuffer = 256 << 10
)

// udpSocket is a system socket whose options are ours to set.
type udpSocket struct {
	conn     *net.UDPConn
	raw      syscall.RawConn
	ipv6     bool // the socket's family; an IPv6 wildcard usually carries IPv4 too
	wildcard bool
}

func newUDPSocket(conn *net.UDPConn) (udpSocket, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return udpSocket{}, err
	}
	local, _ := conn.LocalAddr().(*net.UDPAddr)
	ip := local.AddrPort().Addr()
	return udpSocket{conn: conn, raw: raw, ipv6: ip.Is6(), wildcard: ip.IsUnspecified()}, nil
}

// growBuffers asks for less and less, since some systems refuse a size above their limit.
func (u udpSocket) growBuffers() {
	for _, set := range []func(int) error{u.conn.SetReadBuffer, u.conn.SetWriteBuffer} {
		for size := maxKernelBuffer; size >= minKernelBuffer && set(size) != nil; {
			size /= 2
		}
	}
}
