package lanes

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/lanes/lanes/internal/backend"
)

// This file dials for a PacketConn: on demand, and beside a connection that has stopped answering.

const (
	// redialPause keeps a peer that refuses us from being dialed for every write.
	redialPause = 250 * time.Millisecond
	// A peer that is probed so many times, half a round trip apart, and never answers, is taken for dead.
	probes = 8
	// answerDelay is the most that a peer should take to confirm a packet, besides the round trip.
	answerDelay = 30 * time.Millisecond
)

// trustFor returns what is required of the peer at addr, or an error if nothing could verify it.
func (p *PacketConn) trustFor(addr netip.AddrPort) (trust, error) {
	t, known := p.known[addr]
	if !known {
		t = t.at(addr)
	}
	cfg := *p.listener.cfg
	if cfg.TLS != nil && !verifies(cfg.TLS) && !cfg.TLS.InsecureSkipVerify {
		cfg.TLS = nil // it is only our own identity
	}
	tr := trustFor(&cfg, t, addr.Addr())
	if tr.chain && cfg.TLS == nil && !known {
		return tr, fmt.Errorf("lanes: %w: there is no way to verify %v: give AddPeer its URL with the pin, "+
			"or set Config.SharedKey on both ends, or a Config.TLS whose RootCAs vouch for it", ErrUntrusted, addr)
	}
	return tr, nil
}

// dial returns a new peer, whose connection queues what it is given until the dial succeeds.
func (p *PacketConn) dial(name netip.AddrPort) (*peer, error) {
	if !name.IsValid() || name.Port() == 0 {
		return nil, fmt.Errorf("lanes: cannot write to %v: a peer's address is an IP address and a port", name)
	}
	trust, err := p.trustFor(reachable(name))
	if err != nil {
		return nil, err
	}
	if err := p.full(); err != nil {
		return nil, fmt.Errorf("lanes: cannot dial %v: %w", name, err)
	}
	var pause time.Duration
	if old := p.named[name]; old != nil && old.refused {
		pause = redialPause
	}
	pr := p.join(name, true)
	pr.dialed = make(chan struct{})
	p.background.Go(func() {
		sleep(p.ctx, pause)
		won, failure := p.handshake(name, trust)
		p.mu.Lock()
		wanted := pr.claim()
		pr.refused = wanted && failure != nil
		p.mu.Unlock()
		switch {
		case wanted && failure == nil:
			p.connect(pr, won)
		case wanted:
			p.warn(name, failure)
			pr.conn.terminate(failure, backend.Goodbye{})
			p.part(pr.conn)
		case failure == nil:
			won.link.Close(backend.Goodbye{})
		}
	})
	return pr, nil
}

func (p *PacketConn) handshake(name netip.AddrPort, trust trust) (*admitted, *CloseError) {
	l := p.listener
	ctx, cancel := context.WithTimeout(p.ctx, l.cfg.handshakeTimeout())
	defer cancel()
	config := trust.config()
	if config.GetClientCertificate == nil && len(l.tls.Certificates) > 0 {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &l.tls.Certificates[0], nil
		}
	}
	a := applicant{cfg: l.cfg, id: l.id, listens: true}
	return a.apply(ctx, l.endpoint, reachable(name), config, func() bool { return true })
}

// warn logs a failed dial: as a warning if it is for the user to put right.
func (p *PacketConn) warn(name netip.AddrPort, failure *CloseError) {
	level, msg := slog.LevelWarn, "a dial on demand was refused or failed its check"
	if failure.Timeout() {
		level, msg = slog.LevelInfo, "a dial on demand timed out"
	}
	p.listener.log.log(level, msg, slog.String("addr", name.String()), slog.Any("error", failure))
}

// connect gives a peer the link that we dialed.
func (p *PacketConn) connect(pr *peer, won *admitted) {
	p.mu.Lock()
	pr.proof = won.terms.tls
	p.mu.Unlock()
	l := p.listener
	l.mu.Lock()
	l.register(pr.conn, seat{index: -1})
	l.mu.Unlock()
	l.attach(pr.conn, won.link, won.terms, true)
}

// awaitDial returns a function that waits a while for the dial that the peer is waiting for.
func (pr *peer) awaitDial(ctx context.Context) func() {
	dialed := pr.dialed
	return func() {
		ctx, cancel := context.WithTimeout(ctx, crossingWait)
		defer cancel()
		select {
		case <-dialed:
		case <-ctx.Done():
		}
	}
}

// watch checks, a little after a write, that the peer still answers. One that has restarted with another
// identity cannot tell us so, and would otherwise be out of reach until the timeout.
func (p *PacketConn) watch(pr *peer) {
	if pr.watching.Load() || pr.watching.Swap(true) {
		return
	}
	link := pr.conn.startedLink()
	if link == nil {
		pr.watching.Store(false)
		return
	}
	stats := link.Stats()
	pr.watchMu.Lock()
	defer pr.watchMu.Unlock()
	pr.heard = stats.PacketsReceived
	if wait := stats.RTT + stats.RTT/2 + answerDelay; pr.watcher == nil {
		pr.watcher = time.AfterFunc(wait, func() { p.check(pr, link) })
	} else {
		pr.watcher.Reset(wait)
	}
}

func (pr *peer) unwatch() {
	pr.watching.Store(true)
	pr.watchMu.Lock()
	defer pr.watchMu.Unlock()
	if pr.watcher != nil {
		pr.watcher.Stop()
	}
}

func (p *PacketConn) check(pr *peer, link backend.Link) {
	pr.watchMu.Lock()
	heard := pr.heard
	pr.watchMu.Unlock()
	if link.Stats().PacketsReceived > heard {
		pr.watching.Store(false)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	trust, err := p.trustFor(reachable(pr.name))
	if p.closed || err != nil {
		return
	}
	p.background.Go(func() {
		if !pr.conn.answers(p.ctx) {
			p.redial(pr, trust)
		}
		pr.watching.Store(false)
	})
}

// redial dials beside a connection that has stopped answering, and replaces it unless it was only cut off.
func (p *PacketConn) redial(old *peer, trust trust) {
	won, failure := p.handshake(old.name, trust)
	if failure != nil {
		p.warn(old.name, failure)
		sleep(p.ctx, redialPause)
		return
	}
	p.mu.Lock()
	if won.terms.peer != old.conn.peerID() {
		p.replace(old)
	} else {
		p.contest(old)
	}
	var pr *peer
	if holder := p.named[old.name]; !p.closed && (holder == nil || holder.retired.Load()) {
		pr = p.join(old.name, true)
	} else if !p.closed && holder != old && holder.claim() {
		pr = holder
	}
	p.mu.Unlock()
	if pr == nil {
		won.link.Close(backend.Goodbye{})
		return
	}
	p.connect(pr, won)
}

func (c *Conn) startedLink() backend.Link {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.starting {
		return nil
	}
	return c.link
}

// answers probes the peer for a few round trips, and reports whether it was heard.
func (c *Conn) answers(ctx context.Context) bool {
	link := c.startedLink()
	if link == nil { // it is just being connected
		return c.Err() == nil
	}
	before := link.Stats()
	for range probes {
		link.Probe()
		if !sleep(ctx, (before.RTT+answerDelay)/2) || c.Err() != nil {
			return false
		}
		if link.Stats().PacketsReceived > before.PacketsReceived {
			return true
		}
	}
	return false
}
