package lanes

import (
	"bytes"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanes/lanes/internal/backend"
)

// This file keeps a PacketConn's table of peers: who has which name, and when they are let go.

// crossingWait is how long a dial to us waits for one of ours that it has crossed.
const crossingWait = 2 * time.Second

// A peer is one connection of a PacketConn.
type peer struct {
	conn    *Conn
	name    netip.AddrPort
	addr    *net.UDPAddr
	retired atomic.Bool // writes must look the name up again

	// The PacketConn's lock guards these.
	dialed   chan struct{} // while the connection waits for our dial, and for nothing else; closed then
	proof    tlsSummary    // what the peer has shown, once it is connected
	loss     error         // why reliable messages to the name may be lost, until that is reported
	refused  bool          // our dial failed
	activity uint64        // its count of messages at the last sweep, plus one

	watching atomic.Bool // a check is under way that it still answers, or none is needed
	watchMu  sync.Mutex
	watcher  *time.Timer
	heard    uint64 // its count of packets when the check began
}

func (pr *peer) blame(err error) error { return fmt.Errorf("peer %v: %w", pr.name, err) }

// join adds a peer whose connection has no link yet. If named, it takes the name.
func (p *PacketConn) join(name netip.AddrPort, named bool) *peer {
	pr := &peer{conn: p.listener.newConn(), name: name, addr: net.UDPAddrFromAddrPort(name)}
	p.live[pr.conn] = pr
	if old := p.named[name]; named && old != nil {
		p.retire(old)
		pr.loss, old.loss = old.loss, nil
	}
	if named {
		p.named[name] = pr
	}
	for i := range p.views {
		p.views[i].in.add(pr.conn, 1<<i, pr, false)
	}
	if idle := p.listener.cfg.IdleTimeout; p.sweeper == nil && idle > 0 {
		p.sweeper = time.AfterFunc(idle, p.sweep)
	}
	return pr
}

// reach returns the peer to write to, dialing if need be. For a reliable write it first reports any loss.
func (p *PacketConn) reach(name netip.AddrPort, reliable bool) (*peer, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pr := p.named[name]
	switch {
	case p.closed:
		return nil, net.ErrClosed
	case pr != nil && pr.loss != nil && reliable:
		defer func() { pr.loss = nil }()
		return nil, pr.blame(pr.loss)
	case pr == nil || pr.retired.Load():
		var err error
		if pr, err = p.dial(name); err != nil {
			return nil, err
		}
	}
	if pr.loss == nil {
		p.last.Store(pr)
	}
	return pr, nil
}

// unreported returns a loss that no write has reported, if there is one.
func (p *PacketConn) unreported() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pr := range p.named {
		if pr.loss != nil {
			return pr.blame(pr.loss)
		}
	}
	return nil
}

func (p *PacketConn) full() error {
	if limit := p.listener.cfg.MaxClients; len(p.live) >= limit {
		return fmt.Errorf("it has Config.MaxClients (%d) peers", limit)
	}
	return nil
}

// receive decides what name a dialer gets, and whether its connection carries our writes. See [host].
func (p *PacketConn) receive(v *visitor) (*Conn, func(*Conn), *refusal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pr, refused := p.place(v)
	if refused != nil {
		return nil, nil, refused
	}
	pr.proof = summarize(v.state)
	pr.watching.Store(!v.listens) // there is no redialing a peer that does not listen
	return pr.conn, func(c *Conn) {
		if c == nil {
			pr.conn.dismiss(backend.Aborted, "it was refused")
			p.part(pr.conn)
		}
	}, nil
}

// place returns the peer that a dialer becomes. It unlocks p.mu while it waits.
func (p *PacketConn) place(v *visitor) (*peer, *refusal) {
	var waitedFor *peer
	for {
		trust, trustErr := p.trustFor(v.remote)
		proved := func() bool { return trustErr == nil && trust.metBy(v.state) }
		if _, known := p.known[v.remote]; known && !proved() {
			return nil, &refusal{ErrUntrusted, "the listener expects another peer at this address"}
		}
		holder := p.named[v.remote]
		// Of two dials that cross, the one from the lower ID is kept. Each end keeps the other's until
		// that is closed, and so no message is lost if they disagree.
		order := bytes.Compare(v.id[:], p.listener.id[:])
		named := false
		switch {
		case p.closed:
			return nil, &refusal{ErrRefused, listenerClosed}
		case holder == nil || holder.retired.Load():
			named = true
		case holder.dialed != nil && (order < 0 || !v.listens) && proved():
			holder.claim()
			return holder, nil
		case holder.dialed != nil && order > 0 && v.listens && holder != waitedFor:
			waitedFor = holder
			p.unlocked(holder.awaitDial(p.ctx))
			continue
		case holder.dialed != nil || holder.conn.peerID() == v.id && (holder == waitedFor || order == 0):
		case !p.contest(holder):
			continue
		case holder.conn.peerID() != v.id:
			return nil, &refusal{ErrAlreadyConnected, "a live peer that came from this address still goes by it"}
		}
		if err := p.full(); err != nil {
			return nil, &refusal{ErrServerFull, err.Error()}
		}
		return p.join(v.remote, named), nil
	}
}

// claim takes on the duty to attach a link to a peer that waits for our dial, if nobody has.
func (pr *peer) claim() bool {
	if pr.dialed == nil {
		return false
	}
	close(pr.dialed)
	pr.dialed = nil
	return true
}

func (p *PacketConn) unlocked(f func()) {
	p.mu.Unlock()
	defer p.mu.Lock()
	f()
}

// contest probes a peer whose name another wants, and reports whether it answers. If not, it loses the name.
func (p *PacketConn) contest(pr *peer) (alive bool) {
	p.unlocked(func() { alive = pr.conn.answers(p.ctx) })
	if !alive && !p.closed {
		p.replace(pr)
	}
	return alive && !pr.retired.Load()
}

func (p *PacketConn) replace(pr *peer) {
	pr.conn.dismiss(backend.Replaced, "it stopped answering, and its address has connected again")
	p.retire(pr)
}

// recheck lets the peer at an address go if it does not pass the check that AddPeer has just set.
func (p *PacketConn) recheck(addr netip.AddrPort) {
	trust, _ := p.trustFor(addr) // a known peer always has a way
	for _, pr := range p.live {
		if pr.name == addr && pr.proof.suite != 0 && !trust.metBy(pr.proof.state()) {
			pr.conn.dismiss(backend.Aborted, "another peer is expected at this address")
			p.retire(pr)
		}
	}
}

// part forgets a connection that has ended. See [host].
func (p *PacketConn) part(c *Conn) {
	p.mu.Lock()
	pr := p.live[c]
	if pr == nil || p.closed {
		p.mu.Unlock()
		return
	}
	p.retire(pr)
	delete(p.live, c)
	ended, _ := c.ending()
	if ended.finished() {
		p.left++
	} else {
		p.failed++
	}
	p.departed++
	crowded := p.departed > max(len(p.live), 1024)
	if crowded {
		p.departed = 0
	}
	p.mu.Unlock()

	pr.unwatch()
	p.listener.log.log(slog.LevelInfo, "a peer is gone", slog.String("addr", pr.name.String()), slog.Any("error", ended))
	if crowded {
		p.prune()
	}
}

// retire takes a peer whose connection has ended out of use. It keeps its place in the table only while
// that has something to say to the next write.
func (p *PacketConn) retire(pr *peer) {
	if pr.retired.Swap(true) {
		return
	}
	pr.claim()
	if ended, lost := pr.conn.ending(); lost {
		pr.loss = ended
	}
	worthKeeping := (pr.loss != nil || pr.refused) && len(p.named) <= 2*p.listener.cfg.MaxClients
	if p.named[pr.name] == pr && !worthKeeping {
		delete(p.named, pr.name)
	}
}

// prune frees what lanes that are read slowly, or never, hold of peers that have gone. Their unread messages
// are kept, but for no more than MaxClients of them.
func (p *PacketConn) prune() {
	for i := range p.views {
		kept := 0
		p.views[i].in.prune(func(s *source[*peer]) bool {
			if !s.value.retired.Load() {
				return false
			}
			if kept >= p.listener.cfg.MaxClients || !s.conn.hasUnread(i) {
				return true
			}
			kept++
			return false
		})
	}
}

// sweep lets go of the peers that have exchanged no message since the last sweep.
func (p *PacketConn) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	for c, pr := range p.live {
		stats := c.Stats()
		activity := stats.MessagesSent + stats.MessagesReceived + 1
		if activity == pr.activity && stats.SendQueue == 0 && stats.ReceiveQueue == 0 && pr.dialed == nil {
			c.dismiss(backend.Finished, "")
		}
		pr.activity = activity
	}
	for name, pr := range p.named {
		if pr.retired.Load() && pr.loss == nil {
			delete(p.named, name)
		}
	}
	p.sweeper.Reset(p.listener.cfg.IdleTimeout)
}

// ending returns how a connection ended, if it has, and whether it had reliable data unconfirmed.
func (c *Conn) ending() (ended *CloseError, lost bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended, c.ended != nil && c.owed > 0
}

func (c *Conn) peerID() endpointID {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.terms.peer
}

func (c *Conn) hasUnread(lane int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.receivers[lane].inbox.empty()
}
