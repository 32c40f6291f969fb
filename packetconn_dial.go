package lanes

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/socket"
)

// This file dials for a PacketConn: on demand, and beside a connection that has stopped answering.
// Methods that do not take the PacketConn's lock require it.

// redialPause keeps a peer that refuses us from being dialed for every write.
const redialPause = 250 * time.Millisecond

// An outreach is the one dial that is under way to a name.
type outreach struct {
	cancel    context.CancelFunc
	done      chan struct{}
	requested bool // the peer may have admitted us
}

// family returns the only IP version that the socket can reach, or "" if it may reach both.
func (p *PacketConn) family() string {
	local := socket.AddrPort(p.LocalAddr()).Addr()
	if !local.IsValid() || local == netip.IPv6Unspecified() {
		return ""
	}
	return familyOf(local)
}

func (p *PacketConn) checkName(name netip.AddrPort) error {
	switch family := p.family(); {
	case !name.IsValid() || name.Port() == 0:
		return fmt.Errorf("lanes: cannot write to %v: a peer's address is an IP address and a port", name)
	case family != "" && family != familyOf(name.Addr()):
		return fmt.Errorf("lanes: cannot reach %v from an IPv%s socket: listen on :PORT for both versions", name, family)
	}
	return nil
}

// trustFor returns what is required of the peer at addr, or an error if nothing could verify it.
func (p *PacketConn) trustFor(addr netip.AddrPort) (trust, error) {
	t, known := target{}.at(addr), p.known[addr]
	if known != nil {
		t = *known
	} else if addr == socket.AddrPort(p.LocalAddr()) {
		t.pin = p.listener.url.pin
	}
	cfg := *p.listener.cfg
	if cfg.TLS != nil && !verifies(cfg.TLS) && !cfg.TLS.InsecureSkipVerify {
		cfg.TLS = nil // it is only our own identity
	}
	tr := trustFor(&cfg, t, addr.Addr())
	if tr.chain && cfg.TLS == nil && known == nil {
		return tr, fmt.Errorf("lanes: %w: there is no way to verify %v: give AddPeer its URL with the pin, "+
			"or set Config.SharedKey on both ends, or a Config.TLS whose RootCAs vouch for it", ErrUntrusted, addr)
	}
	return tr, nil
}

// dial returns a pending peer for a name that is free, and sees to its handshake.
func (p *PacketConn) dial(name netip.AddrPort) (*peer, error) {
	if err := p.checkName(name); err != nil {
		return nil, err
	}
	if _, err := p.trustFor(name); err != nil {
		return nil, err
	}
	if err := p.full(); err != nil {
		return nil, fmt.Errorf("lanes: cannot dial %v: %w: %w", name, ErrServerFull, err)
	}
	var pause time.Duration
	if d := p.gone[name]; d != nil && d.ended.State == ConnectionDenied {
		pause = redialPause - mono.Now().Sub(d.at)
	}
	p.reachOut(name, pause)
	return p.expect(name), nil
}

// reachOut dials a name after a pause, unless that is under way.
func (p *PacketConn) reachOut(name netip.AddrPort, pause time.Duration) *outreach {
	if o := p.dials[name]; o != nil {
		return o
	}
	ctx, cancel := context.WithCancel(p.ctx)
	o := &outreach{cancel: cancel, done: make(chan struct{})}
	p.dials[name] = o
	p.background.Go(func() {
		defer cancel()
		sleep(ctx, pause)
		p.mu.Lock()
		won, failure := p.persist(ctx, name, o)
		pr, wanted := p.settle(name, o, won, failure)
		p.mu.Unlock()
		close(o.done)
		switch {
		case pr != nil:
			p.connect(pr, won)
		case won != nil:
			won.link.Close(backend.Goodbye{})
		case wanted:
			p.warn(name, failure)
		}
	})
	return o
}

// callOff ends the dial to a name, if there is one. A request that has left is seen through, so that the peer
// learns that we have no use for it.
func (p *PacketConn) callOff(name netip.AddrPort) {
	if o := p.dials[name]; o != nil && !o.requested {
		o.cancel()
	}
	delete(p.dials, name)
}

// persist shakes hands until the outcome is one that is not out of date. It unlocks the table meanwhile.
func (p *PacketConn) persist(ctx context.Context, name netip.AddrPort, o *outreach) (won *admitted, failure *CloseError) {
	for {
		known, holder := p.known[name], p.named[name]
		trust, _ := p.trustFor(name) // there was a way when the dial began, and none is ever taken away
		o.requested = false
		p.unlocked(func() { won, failure = p.handshake(ctx, name, o, trust) })
		trust, _ = p.trustFor(name)
		switch waiting := p.named[name]; {
		case p.dials[name] != o || ctx.Err() != nil:
			return won, failure
		case p.known[name] != known && (won == nil || !trust.metBy(won.terms.tls.state())):
			if won != nil {
				p.unlocked(func() { won.link.Close(backend.Goodbye{}) })
			}
		case won == nil && failure.Timeout() && waiting != nil && waiting != holder: // it has not had its time
		default:
			return won, failure
		}
	}
}

// handshake requires that the table is not locked.
func (p *PacketConn) handshake(ctx context.Context, name netip.AddrPort, o *outreach, trust trust) (*admitted, *CloseError) {
	l := p.listener
	ctx, cancel := context.WithTimeout(ctx, l.cfg.handshakeTimeout())
	defer cancel()
	config := trust.config()
	if config.GetClientCertificate == nil && len(l.tls.Certificates) > 0 {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &l.tls.Certificates[0], nil
		}
	}
	a := applicant{cfg: l.cfg, id: l.id, listens: true}
	return a.apply(ctx, l.endpoint, name, config, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		o.requested = p.dials[name] == o
		return o.requested
	})
}

// settle ends a dial. It returns the peer that gets its link, if any, and whether the dial was still wanted.
func (p *PacketConn) settle(name netip.AddrPort, o *outreach, won *admitted, failure *CloseError) (_ *peer, wanted bool) {
	if old := p.named[name]; won != nil && p.dials[name] == o && old != nil && !old.pending {
		if old.oustedBy(won.terms.peer) {
			p.replace(old) // it has failed its probes already
		} else {
			p.contest(old, won.terms.peer) // it may have been only cut off, or have moved
		}
	}
	if p.dials[name] != o {
		return nil, false
	}
	delete(p.dials, name)
	holder := p.named[name]
	pending := holder != nil && holder.pending
	switch {
	case won == nil && pending:
		p.fail(holder, failure)
	case won != nil && (pending || holder == nil && !p.closed && p.full() == nil):
		return p.claim(name, identity{won.terms.peer, won.terms.tls, true}), true
	}
	return nil, p.ctx.Err() == nil
}

// fail gives up on a pending peer.
func (p *PacketConn) fail(pr *peer, why *CloseError) {
	pr.conn.terminate(why, backend.Goodbye{})
	p.retire(pr)
}

// warn logs a failed dial: as a warning if it is for the user to put right. It needs no lock.
func (p *PacketConn) warn(name netip.AddrPort, failure *CloseError) {
	level, msg := slog.LevelWarn, "a dial on demand was refused or failed its check"
	if failure.Timeout() {
		level, msg = slog.LevelInfo, "a dial on demand timed out"
	}
	p.listener.log.log(level, msg, slog.String("addr", name.String()), slog.Any("error", failure))
}

// connect gives a peer the link that we dialed. It requires that the table is not locked.
func (p *PacketConn) connect(pr *peer, won *admitted) {
	l := p.listener
	l.mu.Lock()
	l.register(pr.conn, seat{index: -1})
	l.mu.Unlock()
	l.attach(pr.conn, won.link, won.terms, true)
	p.startWatch(pr)
}
