package socket

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// message is the memory that one unix.Mmsghdr points to.
type message struct {
	iovec   unix.Iovec
	addr    sockaddr
	control control
}

// attach points header at m.
func (m *message) attach(header *unix.Msghdr) {
	header.Name = (*byte)(unsafe.Pointer(&m.addr))
	header.Control = &m.control.buf[0]
	header.Iov = &m.iovec
	header.SetIovlen(1)
}

func (m *message) setData(data []byte) {
	m.iovec.Base = unsafe.SliceData(data)
	m.iovec.SetLen(len(data))
}

// mmsg calls recvmmsg or sendmmsg. Neither blocks, so the scheduler need not hear of it.
func mmsg(trap, fd uintptr, headers []unix.Mmsghdr) (int, unix.Errno) {
	for {
		n, _, errno := unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&headers[0])), uintptr(len(headers)),
			unix.MSG_DONTWAIT, 0, 0)
		if errno == 0 {
			return int(n), 0
		}
		if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// sockaddr holds an address of either family. Both keep the family and the port in the same place.
type sockaddr unix.RawSockaddrInet6

func (a *sockaddr) ipv4() *unix.RawSockaddrInet4 { return (*unix.RawSockaddrInet4)(unsafe.Pointer(a)) }

func (a *sockaddr) port() []byte { return (*[2]byte)(unsafe.Pointer(&a.Port))[:] }

func (a *sockaddr) get(z *zones) netip.AddrPort {
	port := binary.BigEndian.Uint16(a.port())
	if a.Family == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4(a.ipv4().Addr), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap().WithZone(z.name(a.Scope_id)), port)
}

// set stores addr for a socket of the given family, and returns its length.
func (a *sockaddr) set(addr netip.AddrPort, ipv6 bool, z *zones) (size uint32) {
	if ip := addr.Addr(); ip.Is4() && !ipv6 {
		*a.ipv4() = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: ip.As4()}
		size = unix.SizeofSockaddrInet4
	} else {
		*a = sockaddr{Family: unix.AF_INET6, Addr: ip.As16(), Scope_id: z.index(ip.Zone())}
		size = unix.SizeofSockaddrInet6
	}
	binary.BigEndian.PutUint16(a.port(), addr.Port())
	return size
}
