package socket

import "golang.org/x/sys/windows"

// dontFragment is both IP_DONTFRAGMENT and IPV6_DONTFRAG in ws2ipdef.h.
const dontFragment = 14

func (s *Socket) tune(u udpSocket) {
	s.dontFragment = u.set(windows.IPPROTO_IP, dontFragment, 1)
	if u.ipv6 {
		s.dontFragment = u.set(windows.IPPROTO_IPV6, dontFragment, 1) && (s.dontFragment || !u.wildcard)
	}
}

func setsockopt(fd uintptr, level, option, value int) error {
	return windows.SetsockoptInt(windows.Handle(fd), level, option, value)
}
