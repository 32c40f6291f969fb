package lanes

import (
	"bytes"
	"net/netip"

	"github.com/lanes/lanes/internal/backend"
)

// This file decides what becomes of those who dial a PacketConn. Every connection is read, but only one for
// each name carries our writes.

// receive locks the table and makes a dialer a peer. See [host].
func (p *PacketConn) receive(v *visitor) (*Conn, func(*Conn), *refusal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pr, refused := p.place(v)
	if refused != nil {
		return nil, nil, refused
	}
	return pr.conn, func(c *Conn) {
		if c == nil {
			pr.conn.dismiss(backend.Aborted, "it was refused")
			p.part(pr.conn)
		} else if v.listens {
			p.startWatch(pr)
		}
	}, nil
}

// place returns the peer that a dialer becomes. It unlocks the table while it waits.
func (p *PacketConn) place(v *visitor) (*peer, *refusal) {
	name, who := p.nameFor(v), identity{v.id, summarize(v.state), v.listens}
	crossed := false
	for {
		trust, trustErr := p.trustFor(name)
		proved := trustErr == nil && trust.metBy(v.state)
		holder, ours := p.named[name], p.dials[name]
		spare := false
		switch {
		case p.closed:
			return nil, &refusal{ErrRefused, listenerClosed}
		case p.known[name] != nil && !proved:
			return nil, &refusal{ErrUntrusted, "the listener expects another peer at this address"}
		case ours != nil && ours.requested && v.listens && bytes.Compare(p.listener.id[:], v.id[:]) < 0:
			// Of two requests that cross, both ends keep the one from the lower ID.
			p.unlocked(func() { <-ours.done })
			crossed = true
			continue
		case holder == nil && !proved && verifies(p.listener.cfg.TLS):
			// Writes to this address are to be verified, so they must dial it.
		case holder == nil || holder.pending && proved && v.id != p.listener.id:
			if err := p.full(); err != nil && holder == nil {
				return nil, &refusal{ErrServerFull, err.Error()}
			}
			p.callOff(name)
			return p.claim(name, who), nil
		case holder.pending || holder.id == v.id && crossed:
			spare = true
		case !p.contest(holder, v.id):
			continue
		case holder.id != v.id:
			return nil, &refusal{ErrAlreadyConnected, "a live peer that came from this address still goes by it"}
		default:
			spare = true
		}
		if err := p.full(); err != nil {
			return nil, &refusal{ErrServerFull, err.Error()}
		}
		pr := p.join(name)
		pr.identity, pr.spare = who, spare
		if name != v.remote && spare && holder.id == v.id {
			holder.heir = pr
		}
		return pr, nil
	}
}

// nameFor returns a dialer's address, or its old name if it is a peer that has moved. A connection does not follow
// the end that was dialed, so that end dials anew. Anyone may claim an ID, but only with the same key is it believed.
func (p *PacketConn) nameFor(v *visitor) netip.AddrPort {
	old, shown := p.byID[v.id], v.state.PeerCertificates
	unheardOf := p.named[v.remote] == nil && p.known[v.remote] == nil && p.dials[v.remote] == nil
	if unheardOf && old != nil && len(shown) > 0 && len(old.proof.certificates) > 0 && pinOf(shown[0]) == pinOf(old.proof.certificates[0]) {
		return old.name
	}
	return v.remote
}

func (p *PacketConn) unlocked(f func()) {
	p.mu.Unlock()
	defer p.mu.Lock()
	f()
}

// contest probes a peer whose name another wants, and reports whether it keeps it. It unlocks the table meanwhile.
func (p *PacketConn) contest(pr *peer, by endpointID) (alive bool) {
	probes := manyProbes
	if pr.oustedBy(by) {
		probes = fewProbes
	}
	p.unlocked(func() { alive = pr.conn.answers(p.ctx, probes) })
	if !alive {
		p.replace(pr)
	}
	return alive && !pr.retired.Load() && !p.closed
}

// oustedBy reports whether another endpoint has answered from where the peer was last heard, which leaves
// little hope for it.
func (pr *peer) oustedBy(other endpointID) bool {
	link := pr.conn.startedLink()
	if link == nil || other == pr.id {
		return false
	}
	_, remote := link.Addrs()
	return remote == pr.name
}

func (p *PacketConn) replace(pr *peer) {
	pr.conn.dismiss(backend.Replaced, "it stopped answering, and its address has connected again")
	p.retire(pr)
}

// recheck applies what AddPeer has just said of an address, and lets a peer there go if it fails that check.
func (p *PacketConn) recheck(addr netip.AddrPort) {
	if d := p.gone[addr]; d != nil {
		d.plainDialer = false
	}
	trust, _ := p.trustFor(addr) // a known peer always has a way
	for _, pr := range p.live {
		if pr.name == addr && !pr.pending && !trust.metBy(pr.proof.state()) {
			pr.conn.dismiss(backend.Aborted, "another peer is expected at this address")
			p.retire(pr)
		}
	}
}
