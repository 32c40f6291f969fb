package congestion

import "time"

const (
	roundPackets = 4 // a round lasts at least so many packets, and so long
	minRound     = 5 * time.Millisecond

	fewPackets = 16 // the rate of a round with fewer is largely luck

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
	if r.transit.n < fewPackets {
		growth = rate / max(c.path.bandwidth(), float64(c.path.best))
	}
	c.sparse = c.idleAt >= r.from.sentAt
	// On a slow link the gentle pace after an overflow, less the random loss, would lower the estimate round
	// after round. So only every fourth of those may.
	paced := c.loss.congested && r.transit.n < fewPackets && c.inFlight < c.window/2 && c.rounds%4 != 0
	if c.sparse || (paced || c.phase == draining) && c.path.guess == 0 {
		c.path.raise(rate)
	} else {
		c.path.push(rate)
	}
	c.path.best = max(c.path.best, float32(rate))

	if c.phase != draining {
		c.loss.learnFromDrain() // of losses that were noticed late
	}
	if r.rtt.least <= c.path.minRTT+c.packetTime()/2+max(c.headroom()/4, min(r.rtt.spread(), 3*c.path.jitter)) {
		c.loss.crowded = false
	}
	queued := c.mayHaveQueued(&r, rate/c.loss.round.arrived())
	overflowed := c.loss.judge(here.ackedAt, queued)
	if overflowed {
		c.explainOverflow(&r, rate)
	}
	c.moveCeiling(queued, overflowed)

	switch {
	case c.sparse && c.phase == cruising && growth > plateau/2: // a brief pause
	case c.sparse && (c.phase != draining || c.drain.until == 0): // a drain that has sent all is heard out
		c.enter(searching)
	case c.phase == searching && overflowed:
		c.endSearch(here.ackedAt)
	case c.phase == cruising:
		c.cruise(here.ackedAt, &r, growth, overflowed)
	}
}

// explainOverflow corrects the model where a lower ceiling alone would not end the overflow.
func (c *Controller) explainOverflow(r *round, rate float64) {
	switch {
	case !c.sparse && c.phase == cruising && c.ceiling <= nearFloor*c.floor() && c.othersQueue(r.rtt):
		c.loss.crowded = true // we have backed off as far as a lone flow needs to, and the queue is still full
	case c.sparse && c.heldAt >= r.from.sentAt && r.transit.n >= 2*initialPackets && r.rtt.least > c.target():
		c.path.lower(rate) // the sender paused, but the queue never emptied
	}
}

// othersQueue reports whether round trips to which we added no queue show one. Jitter scatters them, and a
// slow link stretches them by a packet's length, but the queue of other flows lifts them all.
func (c *Controller) othersQueue(rtt extremes) bool {
	return rtt.least > c.path.minRTT+c.packetTime()+max(min(2*rtt.spread(), 6*c.path.jitter), c.headroom()/2)
}

// mayHaveQueued reports whether a queue could be the cause of the round's losses. Taking overflow for
// random loss floods the path, and the opposite starves it, so each case has its own test. rate includes
// what was lost, or unlucky rounds would count as random more often than lucky ones.
func (c *Controller) mayHaveQueued(r *round, rate float64) bool {
	least := c.path.minRTT
	switch {
	case c.heldAt < r.from.sentAt: // without bursts, only a standing queue overflows
		return r.rtt.least > least+c.headroom()/2+2*c.path.jitter
	case c.sparse, rate > plateau*float64(c.path.best): // a shallow queue shows only in the peaks
		return r.rtt.most > least+least/32
	default: // a fall in the rate that no delay explains is the mark of random loss
		return r.transit.value() > min(c.path.transit()+least/32, 3*least)
	}
}
