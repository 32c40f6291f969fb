package lanes

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/lanes/lanes/internal/mono"
)

// This file keeps a PacketConn's table of peers: where a write goes, and what is left of a peer that has gone.
// Methods that do not take the PacketConn's lock require it.

// minDeparted is the fewest peers that have gone that a PacketConn makes room for.
const minDeparted = 1024

// A peer is one connection of a PacketConn.
type peer struct {
	conn    *Conn
	name    netip.AddrPort
	addr    *net.UDPAddr
	retired atomic.Bool // its connection has ended, so writes must look the name up again
	watch   watch

	// The PacketConn's lock guards these.
	identity
	pending  bool        // its connection queues, and waits for a handshake
	spare    bool        // another connection has its name
	heir     *peer       // a spare that takes the name next
	loss     *CloseError // why earlier reliable messages to the name may be lost, until that is reported
	sentTo   endpointID  // who may already have the messages that it has inherited
	activity activity    // at the last sweep
}

// An identity is what a handshake shows of a peer.
type identity struct {
	id      endpointID
	proof   tlsSummary
	listens bool
}

// A departure is what the next write needs to know of a peer that has gone.
type departure struct {
	ended       *CloseError
	at          mono.Time
	loss        *CloseError // as in peer
	plainDialer bool
}

func blame(name netip.AddrPort, err error) error { return fmt.Errorf("peer %v: %w", name, err) }

// join adds a peer whose connection has no link yet.
func (p *PacketConn) join(name netip.AddrPort) *peer {
	pr := &peer{conn: p.listener.newConn(), name: name, addr: net.UDPAddrFromAddrPort(name)}
	pr.watch.armed = true
	p.live[pr.conn] = pr
	for i := range p.views {
		p.views[i].in.add(pr.conn, 1<<i, pr, false)
	}
	if idle := p.listener.cfg.IdleTimeout; p.sweeper == nil && idle > 0 {
		p.sweeper = time.AfterFunc(idle, p.sweep)
	}
	return pr
}

// expect adds a pending peer under a name that is free.
func (p *PacketConn) expect(name netip.AddrPort) *peer {
	pr := p.join(name)
	pr.pending, p.named[name] = true, pr
	if d := p.gone[name]; d != nil {
		pr.loss = d.loss
		delete(p.gone, name)
	}
	return pr
}

// claim gives a name, which is free or pending, to the peer of a handshake. The caller attaches its link.
func (p *PacketConn) claim(name netip.AddrPort, who identity) *peer {
	if pr := p.named[name]; pr != nil && pr.sentTo == who.id && who.id != (endpointID{}) {
		p.fail(pr, &CloseError{State: Disconnected, Cause: ErrReset}) // it did not restart after all
	}
	pr := p.named[name]
	if pr == nil {
		pr = p.expect(name)
	}
	pr.identity, pr.pending, p.byID[who.id] = who, false, pr
	return pr
}

// reach locks the table and returns the peer to write to, dialing if need be. For a reliable write it first
// reports any loss. It returns neither a peer nor an error if the message is to be dropped.
func (p *PacketConn) reach(name netip.AddrPort, reliable bool) (*peer, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch pr := p.named[name]; {
	case p.closed:
		return nil, net.ErrClosed
	case pr == nil:
	case pr.loss == nil:
		p.recentSlot(name).Store(pr)
		return pr, nil
	case reliable:
		return nil, report(name, &pr.loss)
	default:
		return pr, nil
	}
	switch d := p.gone[name]; {
	case d == nil:
	case d.loss != nil && reliable:
		return nil, report(name, &d.loss)
	case p.worthDialing(name, d) && (reliable || p.full() == nil):
	case reliable:
		return nil, blame(name, d.ended)
	default:
		return nil, nil
	}
	return p.dial(name)
}

// report returns a loss, and forgets it.
func report(name netip.AddrPort, loss **CloseError) error {
	defer func() { *loss = nil }()
	return blame(name, *loss)
}

// worthDialing reports whether a peer that has gone may be found again. A plain dialer's port is closed,
// though in time something else may listen there.
func (p *PacketConn) worthDialing(name netip.AddrPort, d *departure) bool {
	_, err := p.trustFor(name)
	return err == nil && (!d.plainDialer || mono.Now().Sub(d.at) > p.listener.cfg.handshakeTimeout())
}

// unreported locks the table and returns a loss that no write has reported, if there is one.
func (p *PacketConn) unreported() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, pr := range p.named {
		p.keepForClose(name, pr.loss)
	}
	for name, d := range p.gone {
		p.keepForClose(name, d.loss)
	}
	return p.forgotten
}

// keepForClose notes a loss, which may be nil. As for [Conn.Close], a peer that has closed wants no more.
func (p *PacketConn) keepForClose(name netip.AddrPort, loss *CloseError) {
	if loss != nil && !loss.orderly() {
		p.forgotten = blame(name, loss)
	}
}

func (p *PacketConn) full() error {
	if limit := p.listener.cfg.MaxClients; len(p.live) >= limit {
		return fmt.Errorf("it has Config.MaxClients (%d) peers", limit)
	}
	return nil
}

// part locks the table and forgets a connection that has ended. See [host].
func (p *PacketConn) part(c *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pr := p.live[c]; pr != nil {
		p.retire(pr)
	}
}

// retire takes a peer whose connection has ended out of the table.
func (p *PacketConn) retire(pr *peer) {
	if p.closed || pr.retired.Swap(true) {
		return
	}
	delete(p.live, pr.conn)
	p.recentSlot(pr.name).CompareAndSwap(pr, nil)
	ended, lost := pr.conn.ending()
	level := slog.LevelDebug
	switch {
	case pr.spare:
	case ended.finished():
		p.left++
	default:
		p.failed++
		level = slog.LevelInfo
	}
	if p.named[pr.name] == pr {
		p.vacate(pr, ended, lost)
	}
	pr.watch.stop()
	p.departed++
	crowded := p.departed > max(len(p.live), minDeparted)
	if crowded {
		p.departed = 0
	}
	p.background.Go(func() {
		p.listener.log.log(level, "a connection to a peer has ended", slog.String("addr", pr.name.String()), slog.Any("error", ended))
		if crowded {
			p.prune()
		}
		<-pr.conn.Done() // it holds the socket until then
	})
}

// vacate passes on the name of a peer whose connection has ended, and any loss with it.
func (p *PacketConn) vacate(pr *peer, ended *CloseError, lost bool) {
	delete(p.named, pr.name)
	if p.byID[pr.id] == pr {
		delete(p.byID, pr.id)
	}
	loss := pr.loss
	if lost {
		loss = ended
	}
	if heir := pr.heir; heir != nil && !heir.retired.Load() {
		p.named[pr.name], p.byID[pr.id] = heir, heir
		heir.spare, heir.loss = false, loss
		return
	}
	p.remember(pr.name, &departure{ended: ended, at: mono.Now(), loss: loss, plainDialer: !pr.pending && !pr.listens})
	if next := p.rescue(pr, ended); next != nil {
		next.loss = pr.loss
	}
}

// remember notes a departure, if need be in the place of any other.
func (p *PacketConn) remember(name netip.AddrPort, d *departure) {
	for other, old := range p.gone {
		if len(p.gone) < max(p.listener.cfg.MaxClients, minDeparted) {
			break
		}
		p.keepForClose(other, old.loss)
		delete(p.gone, other)
	}
	p.gone[name] = d
}

// prune frees what lanes that are read slowly, or never, hold of peers that have gone. Their unread messages
// are kept, but for no more than MaxClients of them. It needs no lock.
func (p *PacketConn) prune() {
	for i := range p.views {
		kept := 0
		p.views[i].in.prune(func(s *source[*peer]) bool {
			if !s.value.retired.Load() {
				return false
			}
			if kept < p.listener.cfg.MaxClients && s.conn.hasUnread(i) {
				kept++
				return false
			}
			s.conn.dropUnread(i)
			return true
		})
	}
}

// ending returns how a connection ended, if it has, and whether it has reliable data unconfirmed.
func (c *Conn) ending() (ended *CloseError, owing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended, c.owed > 0
}

func (c *Conn) hasUnread(lane int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.receivers[lane].inbox.empty()
}

func (c *Conn) dropUnread(lane int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for r := &c.receivers[lane]; !r.inbox.empty(); {
		r.dropFirst(DropClosed)
	}
}

func (p *PacketConn) recentSlot(name netip.AddrPort) *atomic.Pointer[peer] {
	ip := name.Addr().As16()
	hash := (binary.BigEndian.Uint64(ip[8:]) + uint64(name.Port())<<32) * 0x9e3779b97f4a7c15 // Fibonacci hashing
	return &p.recent[hash>>(64-recentBits)]
}
