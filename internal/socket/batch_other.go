//go:build !linux

package socket

import "net"

// Share returns no sockets: only Linux divides a port's peers among several.
func (*Socket) Share(int) []net.PacketConn { return nil }

// batch leaves s on the plain path: only Linux moves several packets in a call.
func (*Socket) batch(udpSocket) {}
