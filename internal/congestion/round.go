package congestion

import "time"

const (
	roundPackets = 4 // a round lasts at least so many packets, and so long
	minRound     = 5 * time.Millisecond

	plateau = 0.85 // a rate above this share of the best may be all that the path has
)

// round is about one round trip's worth of acknowledgements.
type round struct {
	from    mark
	transit mean // time in flight, the peer's wait to acknowledge included
	rtt     extremes
}

func (r *round) over(here mark) bool {
	return here.sentAt >= r.from.ackedAt && here.ackedAt.Sub(r.from.ackedAt) >= minRound && r.transit.n >= roundPackets
}

// endRound updates the model with what the round measured, and chooses the next phase.
func (c *Controller) endRound(here mark) {
	r := c.round
	c.round = round{from: here}
	c.rounds++

	rate := r.from.rate(here)
	growth := rate / c.path.bandwidth()
	c.sparse = c.idleAt >= r.from.sentAt
	if c.sparse || c.phase == draining && c.path.guess == 0 {
		c.path.raise(rate)
	} else {
		c.path.push(rate)
	}
	c.path.best = max(c.path.best, float32(rate))

	if c.phase != draining {
		c.loss.learnFromDrain() // of losses that were noticed late
	}
	if r.rtt.least <= c.path.minRTT+max(c.headroom()/4, r.rtt.spread()) {
		c.loss.crowded = false
	}
	queued := c.mayHaveQueued(&r, rate)
	overflowed := c.loss.judge(here.ackedAt, queued)
	c.moveCeiling(queued, overflowed)

	switch {
	case c.sparse:
		c.enter(searching)
	case c.phase == searching && overflowed:
		c.endSearch(here.ackedAt)
	case c.phase == cruising:
		c.cruise(here.ackedAt, r.transit.value(), growth, overflowed)
	}
}

// mayHaveQueued reports whether a queue could be the cause of the round's losses. Taking overflow for
// random loss floods the path, and the opposite starves it, so each case has its own test.
func (c *Controller) mayHaveQueued(r *round, rate float64) bool {
	least := c.path.minRTT
	switch {
	case c.heldAt < r.from.sentAt: // without bursts, only a standing queue overflows
		return r.rtt.least > least+c.headroom()/2
	case rate > plateau*float64(c.path.best): // a shallow queue shows only in the peaks
		return r.rtt.most > least+least/32
	default: // a fall in the rate that no delay explains is the mark of random loss
		return r.transit.value() > min(c.path.transit()+least/32, 3*least)
	}
}
