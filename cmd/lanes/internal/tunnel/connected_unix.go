//go:build unix

package tunnel

import (
	"net"
	"syscall"
)

// connected reports whether the kernel still has a peer for tcp, which it has not after a reset.
func connected(tcp *net.TCPConn) bool {
	raw, err := tcp.SyscallConn()
	if err != nil {
		return false
	}
	var peerErr error
	err = raw.Control(func(fd uintptr) { _, peerErr = syscall.Getpeername(int(fd)) })
	return err == nil && peerErr == nil
}
