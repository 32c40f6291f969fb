package quicbackend

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
)

// maxPacketSize is the most that quic-go puts in one packet.
const maxPacketSize = 1452

// A sender writes past the taps.
type sender interface {
	send(p, oob []byte, addr net.Addr)
}

// A packet is one write of quic-go's. With offload, that may be several packets on the wire.
type packet struct {
	via       sender
	data, oob []byte
	addr      net.Addr
}

// A tap sees a connection's packets before they leave, and reports whether each may. It runs on quic-go's
// goroutines, and must copy what it keeps.
type tap func(packet) bool

// taps let chosen connections send a packet again: a goodbye, or one that quic-go would not repeat for long.
//
// A connection is known by the identity of its remote address, a pointer that quic-go passes to each write.
// Two connections to the same peer thus have a tap each.
type taps struct {
	count  atomic.Int32 // spares most writes the lookup
	byAddr sync.Map
}

// open sets the tap of addr, in place of any other.
func (t *taps) open(addr net.Addr, f tap) {
	if _, replaced := t.byAddr.Swap(addr, f); !replaced {
		t.count.Add(1)
	}
}

func (t *taps) close(addr net.Addr) {
	if _, found := t.byAddr.LoadAndDelete(addr); found {
		t.count.Add(-1)
	}
}

// pass shows a packet to its tap, and reports whether it may leave.
func (t *taps) pass(p packet) bool {
	if t.count.Load() == 0 {
		return true
	}
	f, found := t.byAddr.Load(p.addr)
	return !found || f.(tap)(p)
}

// An echo holds a packet, or none, to be sent again. It is safe for concurrent use.
type echo struct{ kept atomic.Pointer[packet] }

// keep is a tap that holds on to the last packet.
func (e *echo) keep(p packet) bool {
	p.data, p.oob = slices.Clone(p.data), slices.Clone(p.oob)
	e.kept.Store(&p)
	return true
}

func (e *echo) forget() { e.kept.Store(nil) }

func (e *echo) repeat() {
	if p := e.kept.Load(); p != nil {
		p.via.send(p.data, p.oob, p.addr)
	}
}
