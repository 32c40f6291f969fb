package contestant

import (
	"cmp"
	"syscall"
)

const maxTCPPayload = 1460 // fills an IPv4 packet of 1500 bytes

// limitSegments keeps TCP from using the 64 KiB packets that loopback allows.
func limitSegments(_, _ string, c syscall.RawConn) error {
	var refused error
	err := c.Control(func(fd uintptr) {
		refused = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, maxTCPPayload)
	})
	return cmp.Or(err, refused)
}
