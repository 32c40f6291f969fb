//go:build linux || darwin

package socket

import (
	"iter"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

func setsockopt(fd uintptr, level, option, value int) error {
	return unix.SetsockoptInt(int(fd), level, option, value)
}

// askLocalAddrs asks to be told the address that each packet came to, and reports whether it will be.
func (u udpSocket) askLocalAddrs(ipv4Option int) bool {
	ok := u.set(unix.IPPROTO_IP, ipv4Option, 1)
	if u.ipv6 {
		return u.set(unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
	}
	return ok
}

// control holds the control messages of one packet; see cmsg(3).
type control struct {
	len int      // of what has been added; being first, it also aligns buf
	buf [96]byte // fits a segment size and a local address in both families
}

// addControl appends a message to c and returns its value, for the caller to set.
func addControl[T any](c *control, level, kind int32) *T {
	size := int(unsafe.Sizeof(*new(T)))
	message := c.buf[c.len : c.len+unix.CmsgSpace(size)]
	c.len += len(message)
	header := (*unix.Cmsghdr)(unsafe.Pointer(&message[0]))
	header.Level, header.Type = level, kind
	header.SetLen(unix.CmsgLen(size))
	return (*T)(unsafe.Pointer(&message[unix.CmsgLen(0)]))
}

// addLocalAddr makes the packet leave from local, unless that is zero.
func (c *control) addLocalAddr(local netip.Addr, z *zones) {
	switch {
	case local.Is4():
		*addControl[unix.Inet4Pktinfo](c, unix.IPPROTO_IP, unix.IP_PKTINFO) = unix.Inet4Pktinfo{
			Spec_dst: local.As4(),
		}
	case local.Is6():
		*addControl[unix.Inet6Pktinfo](c, unix.IPPROTO_IPV6, unix.IPV6_PKTINFO) = unix.Inet6Pktinfo{
			Addr:    local.As16(),
			Ifindex: z.index(local.Zone()),
		}
	}
}

// messages yields the header and data of each message in the n bytes that the kernel wrote.
func (c *control) messages(n int) iter.Seq2[unix.Cmsghdr, []byte] {
	return func(yield func(unix.Cmsghdr, []byte) bool) {
		for rest := c.buf[:n]; len(rest) >= unix.CmsgLen(0); {
			header, data, next, err := unix.ParseOneSocketControlMessage(rest)
			if err != nil || !yield(header, data) {
				return
			}
			rest = next
		}
	}
}

// readLocalAddr sets *local if the message tells which address to reply from.
func readLocalAddr(local *netip.Addr, header unix.Cmsghdr, data []byte, z *zones) {
	switch {
	case header.Level == unix.IPPROTO_IP && header.Type == unix.IP_PKTINFO && len(data) >= unix.SizeofInet4Pktinfo:
		// Spec_dst is an address of ours even for a broadcast, but is not always filled in.
		info := (*unix.Inet4Pktinfo)(unsafe.Pointer(&data[0]))
		if *local = netip.AddrFrom4(info.Spec_dst); local.IsUnspecified() {
			*local = netip.AddrFrom4(info.Addr)
		}
	case header.Level == unix.IPPROTO_IPV6 && header.Type == unix.IPV6_PKTINFO &&
		len(data) >= unix.SizeofInet6Pktinfo && !local.IsValid():
		info := (*unix.Inet6Pktinfo)(unsafe.Pointer(&data[0]))
		switch addr := netip.AddrFrom16(info.Addr).Unmap(); {
		case addr.Is6() && addr.IsLinkLocalUnicast():
			*local = addr.WithZone(z.name(info.Ifindex))
		case !addr.IsMulticast():
			*local = addr
		}
	}
}
