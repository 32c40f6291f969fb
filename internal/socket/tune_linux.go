package socket

import (
	"os"

	"golang.org/x/sys/unix"
)

func (s *Socket) tune(u udpSocket) {
	// With CAP_NET_ADMIN, these pass the limits that silently cap the ordinary options.
	u.set(unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, maxKernelBuffer)
	u.set(unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, maxKernelBuffer)

	// PROBE sets don't-fragment and ignores the kernel's idea of the path's MTU, which ICMP can forge.
	s.dontFragment = u.set(unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE)
	if u.ipv6 {
		s.dontFragment = u.set(unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_PROBE) &&
			s.dontFragment
	}
	if u.wildcard {
		u.askLocalAddrs(unix.IP_PKTINFO)
	}

	if offloadAllowed() {
		u.set(unix.IPPROTO_UDP, unix.UDP_GRO, 1)
	}
}

func offloadAllowed() bool { return os.Getenv("LANES_DISABLE_GSO") != "1" }

// batch moves s to the batched path, which needs no option set.
func (s *Socket) batch(u udpSocket) {
	gso := false
	_ = u.raw.Control(func(fd uintptr) { // a closed socket fails its first read
		// A kernel that lacks the option would send the segments as one packet.
		_, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_SEGMENT)
		gso = err == nil && offloadAllowed()
	})
	s.reader, s.writer = newBatchReader(u), newBatchWriter(u, gso)
}
