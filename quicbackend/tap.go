package quicbackend

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
)

// maxPacketSize is the most that quic-go puts in one packet.
const maxPacketSize = 1452

// A sender writes a packet past the taps.
type sender interface {
	send(p, oob []byte, addr net.Addr)
}

// taps keep the last packet of chosen connections, so that it can be sent again: a goodbye, or a probe
// that quic-go would not repeat for a long time.
//
// A connection is known by the identity of its remote address, a pointer that quic-go passes to each write.
// Two connections to the same peer thus have a tap each.
type taps struct {
	count  atomic.Int32 // spares most writes the lock
	mu     sync.Mutex
	byAddr map[net.Addr]*tap
}

type tap struct {
	shortest    int
	via         sender
	packet, oob []byte
}

// mute, as a tap's shortest packet, keeps all packets from being sent.
const mute = -1

// open begins to keep the last packet to addr of at least the given length, forgetting any so far.
func (t *taps) open(addr net.Addr, shortest int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byAddr == nil {
		t.byAddr = make(map[net.Addr]*tap)
	}
	t.byAddr[addr] = &tap{shortest: shortest}
	t.count.Store(int32(len(t.byAddr)))
}

func (t *taps) close(addr net.Addr) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byAddr, addr)
	t.count.Store(int32(len(t.byAddr)))
}

// pass shows a write to the taps, and reports whether it should go ahead.
func (t *taps) pass(via sender, p, oob []byte, addr net.Addr) bool {
	if t.count.Load() == 0 {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	found := t.byAddr[addr]
	if found == nil {
		return true
	}
	if found.shortest == mute {
		return false
	}
	if len(p) >= found.shortest && len(p) <= maxPacketSize {
		t.byAddr[addr] = &tap{found.shortest, via, slices.Clone(p), slices.Clone(oob)}
	}
	return true
}

// repeat sends the last packet to addr again, if one was kept.
func (t *taps) repeat(addr net.Addr, times int) {
	t.mu.Lock()
	last := t.byAddr[addr]
	t.mu.Unlock()
	if last == nil || last.via == nil {
		return
	}
	for range times {
		last.via.send(last.packet, last.oob, addr)
	}
}
