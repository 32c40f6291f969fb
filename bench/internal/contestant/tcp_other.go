//go:build !linux

package contestant

import "syscall"

// limitSegments leaves TCP the large packets of loopback: only Linux takes a limit before it connects.
func limitSegments(_, _ string, _ syscall.RawConn) error { return nil }
