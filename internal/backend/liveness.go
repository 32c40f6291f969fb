package backend

import (
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	eagerKeepAlive = 100 * time.Millisecond
	// laziestKeepAlive keeps NAT mappings open under a long timeout (RFC 9000 §10.1.2).
	laziestKeepAlive = 15 * time.Second
)

// Liveness says how a link tells a quiet peer from a dead one.
type Liveness struct {
	Timeout   time.Duration // of silence; negative is none
	KeepAlive time.Duration // zero adapts
}

// A Pulse times a link's keep-alives and its timeout. The peer answers each keep-alive at once.
type Pulse struct {
	Liveness
	heard       mono.Time
	sent        mono.Time // the last keep-alive or payload
	asked       mono.Time // the last keep-alive, while it is unanswered
	silentSince mono.Time // the first of those that are unanswered
	interval    time.Duration
}

// NewPulse returns the pulse of a link that has just heard from its peer.
func NewPulse(now mono.Time, live Liveness) Pulse {
	return Pulse{Liveness: live, heard: now, sent: now, interval: eagerKeepAlive}
}

// Heard notes any authentic packet.
func (p *Pulse) Heard(now mono.Time) { p.heard, p.asked = now, 0 }

// SentPayload notes that the link is not idle.
func (p *Pulse) SentPayload(now mono.Time) { p.sent, p.interval = now, eagerKeepAlive }

// SentKeepAlive notes a keep-alive. Each that follows an answered one doubles the wait for the next.
func (p *Pulse) SentKeepAlive(now mono.Time) {
	if p.asked == 0 {
		p.interval, p.silentSince = min(2*p.interval, laziestKeepAlive), now
	}
	p.sent, p.asked = now, now
}

// KeepAliveAt returns when the next keep-alive is due, on a path with the given round trip.
func (p *Pulse) KeepAliveAt(rtt time.Duration) mono.Time {
	if p.KeepAlive > 0 {
		return p.sent.Add(p.KeepAlive)
	}
	wait := p.interval
	if p.asked != 0 {
		// Retries thin out as the silence grows. At a fixed rate, those of a crowd would keep an
		// overloaded peer from ever catching up.
		wait = max(eagerKeepAlive, rtt+rtt/4, min(p.sent.Sub(p.silentSince)/3, laziestKeepAlive))
	}
	if p.Timeout > 0 {
		wait = min(wait, p.Timeout/4)
	}
	return max(p.heard, p.sent).Add(wait)
}

// Deadline returns when the peer's silence ends the link.
func (p *Pulse) Deadline() mono.Time {
	if p.Timeout < 0 {
		return mono.Never
	}
	return p.heard.Add(p.Timeout)
}
