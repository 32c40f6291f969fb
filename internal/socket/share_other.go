//go:build !linux

package socket

import "net"

// Share returns no sockets: only Linux divides a port's peers among several.
func (*Socket) Share(int) []net.PacketConn { return nil }
