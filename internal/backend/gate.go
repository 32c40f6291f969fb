package backend

import (
	"net/netip"
	"sync"
)

const (
	maxHandshakes        = 2048
	maxHandshakesPerHost = 256 // generous, since many players may share a NAT
)

// A Gate bounds a listener's unfinished handshakes, overall and for each host. Only a dialer that has
// proved its address may enter. The zero Gate is ready, and safe for concurrent use.
type Gate struct {
	mu     sync.Mutex
	total  int
	byHost map[netip.Prefix]int
}

// Enter reports whether there is room for a handshake from addr. If so, Leave must follow.
func (g *Gate) Enter(addr netip.Addr) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	h := host(addr)
	if g.total >= maxHandshakes || g.byHost[h] >= maxHandshakesPerHost {
		return false
	}
	if g.byHost == nil {
		g.byHost = make(map[netip.Prefix]int)
	}
	g.total++
	g.byHost[h]++
	return true
}

// Leave ends a handshake that entered with addr.
func (g *Gate) Leave(addr netip.Addr) {
	g.mu.Lock()
	defer g.mu.Unlock()
	h := host(addr)
	g.total--
	if g.byHost[h]--; g.byHost[h] == 0 {
		delete(g.byHost, h)
	}
}

// host counts an IPv6 /64 as one host, since one subscriber commonly has all of it.
func host(addr netip.Addr) netip.Prefix {
	addr = addr.Unmap()
	p, _ := addr.Prefix(min(addr.BitLen(), 64)) // the length is always in range
	return p
}
