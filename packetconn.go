package lanes

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const recentBits = 12

// PacketConn is one socket that talks to many peers, as a [net.PacketConn] on lane 0. Behind it is a
// connection to each peer, made by whichever end writes first. A peer is another PacketConn, a [Listener], or
// a dialer. It is safe for concurrent use.
//
// A peer is named by its first address, and keeps that name if it moves. One that fails or leaves is logged
// and counted, and is never an error from ReadFrom. One that restarts is reached again by itself.
type PacketConn struct {
	listener *Listener
	views    []PacketLane
	recent   [1 << recentBits]atomic.Pointer[peer] // those written to, by a hash of the name; it spares most writes the lock

	ctx        context.Context // of its dials
	cancel     context.CancelFunc
	background sync.WaitGroup

	mu           sync.Mutex
	closed       bool
	live         map[*Conn]*peer
	named        map[netip.AddrPort]*peer // where writes go
	byID         map[endpointID]*peer     // of those that are named
	dials        map[netip.AddrPort]*outreach
	gone         map[netip.AddrPort]*departure
	known        map[netip.AddrPort]*target // from AddPeer
	forgotten    error                      // a loss for which gone had no more room
	departed     int                        // since the views were pruned
	sweeper      *time.Timer
	left, failed uint64
}

// ListenPacket opens a PacketConn at a URL, as [Listen] does a listener. By default it has one
// [UnreliableUnordered] lane, whose datagrams may be larger than the path's MTU. "?lane=reliable-ordered"
// makes that reliable. Its Config serves for dialing too.
func ListenPacket(url string, cfg *Config) (*PacketConn, error) {
	l, err := newListener(url, cfg, []LaneConfig{{Kind: UnreliableUnordered}})
	if err != nil {
		return nil, err
	}
	// A peer's certificate lets the connection that it dialed stand in for one that we would.
	l.tls.ClientAuth = max(l.tls.ClientAuth, tls.RequestClientCert)
	p := &PacketConn{
		listener: l, views: make([]PacketLane, len(l.cfg.Lanes)),
		live: make(map[*Conn]*peer), named: make(map[netip.AddrPort]*peer), dials: make(map[netip.AddrPort]*outreach),
		gone: make(map[netip.AddrPort]*departure), known: make(map[netip.AddrPort]*target), byID: make(map[endpointID]*peer),
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	for i := range p.views {
		p.views[i].owner, p.views[i].index = p, i
		// What a peer sent on one connection is read before what it sends on the next.
		p.views[i].in.hurried = func(pr *peer) bool { return pr.retired.Load() }
	}
	if err := l.start(p); err != nil {
		return nil, err
	}
	return p, nil
}

// AddPeer says how to verify the peer at a URL, such as another's [PacketConn.URL], and returns the address
// to write to. Whoever dials from that address must then pass the same check.
func (p *PacketConn) AddPeer(url string) (*net.UDPAddr, error) {
	t, err := parseURL(url)
	switch own := p.listener.url.scheme; {
	case err != nil:
		return nil, err
	case t.scheme != own:
		return nil, fmt.Errorf("lanes: the peer's scheme is %s, but this PacketConn speaks %s", t.scheme, own)
	case t.port == 0:
		return nil, fmt.Errorf("lanes: URL %q: a peer needs a host and a port", url)
	}
	t.family = p.family()
	addrs, err := lookUp(p.ctx, p.listener.cfg, t)
	if err != nil {
		return nil, err
	}
	if err := p.checkName(addrs[0]); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, net.ErrClosed
	}
	for _, addr := range addrs {
		p.known[addr] = &t
		p.recheck(addr)
	}
	return net.UDPAddrFromAddrPort(addrs[0]), nil
}

// Close waits for what is queued, peers that are still being dialed included, as [Conn.Close] does, and then
// closes the socket. It returns an error if reliable data may be lost.
func (p *PacketConn) Close() error {
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		return net.ErrClosed
	}
	p.closed = true
	if p.sweeper != nil {
		p.sweeper.Stop()
	}
	peers := slices.Collect(maps.Values(p.live))
	p.mu.Unlock()

	for i := range p.views {
		p.views[i].in.close()
	}
	errs := make([]error, len(peers))
	var closing sync.WaitGroup
	for i, pr := range peers {
		closing.Go(func() {
			pr.watch.stop()
			if err := pr.conn.Close(); err != nil && !errors.Is(err, net.ErrClosed) {
				errs[i] = blame(pr.name, err)
			}
		})
	}
	closing.Wait()
	p.cancel()
	p.background.Wait()
	return cmp.Or(append(errs, p.unreported(), p.listener.Close())...)
}

// LocalAddr returns the address that the socket is bound to.
func (p *PacketConn) LocalAddr() net.Addr { return p.listener.Addr() }

// URL returns all that a peer needs to reach this one; see [Listener.URL].
func (p *PacketConn) URL() string { return p.listener.URL() }

// PacketStats is a snapshot of a [PacketConn].
type PacketStats struct {
	// Conns, in ListenerStats, counts the connections to peers, whichever end dialed.
	ListenerStats
	// PeersLeft counts the connections that ended in order, and PeersFailed the others and the failed dials.
	PeersLeft, PeersFailed uint64
}

// Stats returns the PacketConn's figures.
func (p *PacketConn) Stats() PacketStats {
	stats := PacketStats{ListenerStats: p.listener.Stats()}
	p.mu.Lock()
	defer p.mu.Unlock()
	stats.PeersLeft, stats.PeersFailed = p.left, p.failed
	return stats
}

// ReadFrom reads a message from lane 0; see [PacketLane.ReadFrom].
func (p *PacketConn) ReadFrom(b []byte) (int, net.Addr, error) { return p.views[0].ReadFrom(b) }

// WriteTo sends a message on lane 0; see [PacketLane.WriteTo].
func (p *PacketConn) WriteTo(b []byte, addr net.Addr) (int, error) {
	return p.views[0].WriteTo(b, addr)
}

// TryWriteTo sends a message on lane 0 without waiting; see [PacketLane.TryWriteTo].
func (p *PacketConn) TryWriteTo(b []byte, addr net.Addr) (int, error) {
	return p.views[0].TryWriteTo(b, addr)
}

// SetDeadline sets both deadlines of lane 0.
func (p *PacketConn) SetDeadline(t time.Time) error { return p.views[0].SetDeadline(t) }

// SetReadDeadline sets the deadline of ReadFrom, for calls that are waiting too.
func (p *PacketConn) SetReadDeadline(t time.Time) error { return p.views[0].SetReadDeadline(t) }

// SetWriteDeadline sets the deadline of WriteTo, for calls that are waiting too.
func (p *PacketConn) SetWriteDeadline(t time.Time) error { return p.views[0].SetWriteDeadline(t) }

// SetReadBuffer does nothing: lanes size their own queues. It is here for code that expects a UDP socket.
func (p *PacketConn) SetReadBuffer(int) error { return nil }

// SetWriteBuffer does nothing, like [PacketConn.SetReadBuffer].
func (p *PacketConn) SetWriteBuffer(int) error { return nil }

// Lane returns the view of lane i. That of lane 0 shares the PacketConn's deadlines. If there is no such
// lane, each of its calls returns an error.
func (p *PacketConn) Lane(i int) *PacketLane {
	if err := checkLane(i, len(p.views)); err != nil {
		return &PacketLane{owner: p, err: err}
	}
	return &p.views[i]
}

// LaneByName is like [PacketConn.Lane], for the lane with a [LaneConfig.Name].
func (p *PacketConn) LaneByName(name string) *PacketLane {
	i, err := findLane(p.listener.cfg.Lanes, name)
	if err != nil {
		return &PacketLane{owner: p, err: err}
	}
	return p.Lane(i)
}
