//go:build !unix

package tunnel

import "net"

// connected leaves it to reads to report a reset.
func connected(*net.TCPConn) bool { return true }
