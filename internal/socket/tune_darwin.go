package socket

import (
	"fmt"

	"golang.org/x/sys/unix"
)

func (s *Socket) tune(u udpSocket) {
	if u.ipv6 {
		s.dontFragment = u.set(unix.IPPROTO_IPV6, unix.IPV6_DONTFRAG, 1) && (!u.wildcard || dualStackDontFragment())
	} else {
		s.dontFragment = u.set(unix.IPPROTO_IP, unix.IP_DONTFRAG, 1)
	}
	if u.wildcard && u.askLocalAddrs(unix.IP_RECVPKTINFO) {
		p := withLocalAddrs(u)
		s.reader, s.writer = p, p
	}
}

// dualStackDontFragment reports whether IPV6_DONTFRAG covers IPv4 packets too, as it does from macOS 15.
func dualStackDontFragment() bool {
	const macOS15 = 24
	release, _ := unix.Sysctl("kern.osrelease")
	var major int
	_, err := fmt.Sscanf(release, "%d.", &major)
	return err == nil && major >= macOS15
}

// withLocalAddrs returns a plain path that learns and sets the local address of each packet.
func withLocalAddrs(u udpSocket) *plain {
	var (
		in, out           control
		inZones, outZones zones
	)
	return &plain{
		pc: u.conn,
		receive: func(b []byte) (int, Path, error) {
			n, controlLen, _, from, err := u.conn.ReadMsgUDPAddrPort(b, in.buf[:])
			if err != nil {
				return 0, Path{}, err
			}
			path := Path{Remote: unmap(from)}
			for header, data := range in.messages(controlLen) {
				readLocalAddr(&path.Local, header, data, &inZones)
			}
			return n, path, nil
		},
		send: func(b []byte, path Path) error {
			out.len = 0
			out.addLocalAddr(path.Local, &outZones)
			_, _, err := u.conn.WriteMsgUDPAddrPort(b, out.buf[:out.len], path.Remote)
			if err != nil {
				outZones.forget()
			}
			return err
		},
	}
}
