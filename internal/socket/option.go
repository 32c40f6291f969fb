//go:build linux || darwin || windows

package socket

// set sets a socket option and reports whether the system took it.
func (u udpSocket) set(level, option, value int) bool {
	var ok bool
	err := u.raw.Control(func(fd uintptr) { ok = setsockopt(fd, level, option, value) == nil })
	return err == nil && ok
}
