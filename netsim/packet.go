package netsim

import (
	"net"
	"net/netip"
	"sync"
	"time"
)

// A packet is a pooled copy of a datagram. It has one owner at a time, and the
// last one frees it.
type packet struct {
	Packet
	peer net.Addr // under Wrap, the far end as the wrapped socket names it

	path    *path
	arrival time.Duration
	serial  uint64  // orders packets that arrive at the same time
	next    *packet // in a mailbox
}

var packetPool = sync.Pool{New: func() any { return new(packet) }}

func newPacket(from, to netip.AddrPort, data []byte) *packet {
	p := packetPool.Get().(*packet)
	if cap(p.Data) > 2*max(len(data), 1024) {
		p.Data = nil // or small packets would pin far more memory than they cost
	}
	p.From, p.To, p.Data = from, to, append(p.Data, data...)
	return p
}

func (p *packet) clone() *packet {
	c := newPacket(p.From, p.To, p.Data)
	c.peer, c.path, c.arrival = p.peer, p.path, p.arrival
	return c
}

func (p *packet) free() {
	*p = packet{Packet: Packet{Data: p.Data[:0]}}
	packetPool.Put(p)
}

// discard counts the packet under the cause of its end, and frees it.
func (p *packet) discard(cause *Count) {
	cause.add(p.wireSize())
	p.free()
}

func (p *packet) wireSize() int {
	const ipv4, ipv6, udp = 20, 40, 8
	if p.To.Addr().Is6() && p.From.Addr().Is6() { // a dual-stack socket has an IPv6 address either way
		return ipv6 + udp + len(p.Data)
	}
	return ipv4 + udp + len(p.Data)
}

// cost is what a packet takes from a bounded buffer. As in a kernel, even an
// empty one takes something.
func (p *packet) cost() int { return len(p.Data) + 256 }

// addrPort returns the zero value for anything but a UDP address.
func addrPort(addr net.Addr) netip.AddrPort {
	udp, _ := addr.(*net.UDPAddr)
	return unmap(udp.AddrPort())
}

func unmap(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }

// byArrival is a heap of packets.
type byArrival []*packet

func (h byArrival) Len() int      { return len(h) }
func (h byArrival) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byArrival) Push(p any)   { *h = append(*h, p.(*packet)) }

func (h byArrival) Less(i, j int) bool {
	if h[i].arrival != h[j].arrival {
		return h[i].arrival < h[j].arrival
	}
	return h[i].serial < h[j].serial
}

func (h *byArrival) Pop() any {
	last := len(*h) - 1
	p := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return p
}
