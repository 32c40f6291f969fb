// Package congestion decides how much a connection may send, and when.
//
// It models the path by its delivery rate and its round trip, and keeps in flight what fills it plus a
// short queue. It is a pure state machine: it reads no clock, takes no lock and never allocates.
// docs/congestion.md explains the rules as a whole.
package congestion

import (
	"time"

	"github.com/lanes/lanes/internal/mono"
)

// Controller is the congestion controller and pacer of one connection. Call Reset before anything else.
// It is not safe for concurrent use.
type Controller struct {
	path  path
	loss  lossModel
	pacer pacer

	round round
	train mark
	drain drain

	mtu      int
	inFlight int // on the current path
	stale    int // in flight on earlier paths
	window   int
	ceiling  float64 // on the window, since an overflow
	maxRate  float64

	delivered int64     // bytes acknowledged on this path
	newest    mono.Time // when the newest packet of the current ACK frame was sent; zero if it has none
	idleAt    mono.Time // when the sender last had nothing to send
	heldAt    mono.Time // when it last used up its allowance

	phase  phase
	rounds int32 // completed in this phase
	streak uint8 // rounds or samples in a row that speak for leaving this phase
	sparse bool  // the sender ran out of things to send during the latest round
	epoch  uint8 // tells this path's packets from those of earlier ones
}

// Packet is what the controller needs to remember of a packet in flight.
type Packet struct {
	SentAt mono.Time
	Size   int32

	epoch uint8
}

// Reset starts afresh on a new path. rtt is a first, rough round trip, which may be too high. maxRate caps
// the bytes sent per second; zero is no cap. Packets still in flight must be reported as usual, but they
// neither take up the new window nor say anything about the new path.
func (c *Controller) Reset(now mono.Time, rtt time.Duration, mtu int, maxRate int64) {
	*c = Controller{mtu: mtu, maxRate: float64(maxRate), stale: c.InFlight(), epoch: c.epoch + 1}
	c.path.reset(now, rtt, float64(initialPackets*mtu)/searchGain)
	c.ceiling = maxWindow
	c.steer(now)
	c.pacer.tokens = c.pacer.depth
}

// SetMTU sets the size of a full packet.
func (c *Controller) SetMTU(mtu int) { c.mtu = mtu }

// Allowance returns how many bytes may be sent now; the last packet may overshoot it. If that is none, next
// is when to ask again, or mono.Never if only an acknowledgement can help.
func (c *Controller) Allowance(now mono.Time) (bytes int, next mono.Time) {
	room := c.window - c.inFlight
	if room <= 0 {
		return 0, mono.Never
	}
	bytes, next = c.pacer.allowance(now)
	return min(bytes, room), next
}

// Sent records an ack-eliciting packet of the given UDP payload size. Its result must later be passed to
// exactly one of Acked, Lost and Discard.
func (c *Controller) Sent(now mono.Time, size int) Packet {
	if c.phase == draining {
		c.sentWhileDraining(now)
	}
	c.inFlight += size
	c.pacer.spend(now, size)
	if c.inFlight >= c.window || c.pacer.tokens < 1 {
		c.heldAt = now
	}
	return Packet{SentAt: now, Size: int32(size), epoch: c.epoch}
}

// Idle says that the sender has allowance but nothing to send, so that its rate is not the path's.
func (c *Controller) Idle() { c.idleAt = c.pacer.filledAt }

// Acked reports a newly acknowledged packet. Call it in the order of sending, and then call Update.
func (c *Controller) Acked(now mono.Time, p *Packet) {
	if !c.land(p) {
		return
	}
	c.delivered += int64(p.Size)
	c.newest = p.SentAt
	c.round.transit.add(now.Sub(p.SentAt))
	if c.drain.covers(p.SentAt) {
		c.drain.transit.add(now.Sub(p.SentAt))
	}
}

// Lost reports a packet that is deemed lost. Call Update after the last of them.
func (c *Controller) Lost(_ mono.Time, p *Packet) {
	c.land(p)
	c.count(p, true)
}

// Passed reports a packet that was given to Acked, once the fate of all before it is known. A loss takes
// longer to notice than an arrival, and only in the order of sending do the two make a true ratio.
func (c *Controller) Passed(p *Packet) { c.count(p, false) }

func (c *Controller) count(p *Packet, lost bool) {
	switch {
	case p.epoch != c.epoch:
	case c.drain.covers(p.SentAt):
		c.loss.drained.count(lost)
	case p.SentAt > c.loss.blamedAt:
		c.loss.round.count(lost)
	}
}

// Discard forgets a packet whose fate says nothing about congestion.
func (c *Controller) Discard(p *Packet) { c.land(p) }

// land takes p out of flight, and reports whether it was sent on the current path.
func (c *Controller) land(p *Packet) bool {
	if p.epoch != c.epoch {
		c.stale -= int(p.Size)
		return false
	}
	c.inFlight -= int(p.Size)
	return true
}

// Spurious reports that a packet passed to Lost arrived after all.
func (c *Controller) Spurious() { c.loss.round.lost-- }

// Update acts on the Acked and Lost calls of one ACK frame or loss timer. rtt is the frame's round-trip
// sample less the peer's ack delay, or zero if it gave none.
func (c *Controller) Update(now mono.Time, rtt time.Duration) {
	if c.newest == 0 {
		c.steer(now)
		return
	}
	c.advance(now, rtt)
	c.newest = 0
	c.steer(now)
	// All that is still in flight may have overflowed. One more packet shows that in a round trip, where
	// silence would take a timeout.
	if c.window >= initialPackets*c.mtu {
		c.window = max(c.window, c.inFlight+1)
	}
}

// InFlight returns the bytes that are sent and not yet acknowledged, lost or discarded.
func (c *Controller) InFlight() int { return c.inFlight + c.stale }

// Bandwidth returns the estimate of what the path delivers, in bytes per second.
func (c *Controller) Bandwidth() int64 { return int64(c.capped(c.path.bandwidth())) }

// Congested reports whether recent loss looks like an overflowing queue rather than random loss.
func (c *Controller) Congested() bool { return c.loss.congested }

// Queued reports that a sender with little to say meets a queue, or overflows one. Its window is too wide
// to prevent that.
func (c *Controller) Queued() bool {
	return c.sparse && (c.loss.congested || c.path.latestRTT > c.path.minRTT+4*c.path.jitter+2*c.headroom())
}

func (c *Controller) capped(rate float64) float64 {
	if c.maxRate > 0 {
		return min(rate, c.maxRate)
	}
	return rate
}
