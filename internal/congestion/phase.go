package congestion

import (
	"time"

	"github.com/lanes/lanes/internal/mono"
)

type phase uint8

const (
	searching phase = iota // the path may have more to give: double the rate each round
	draining               // empty our queue, and measure the path without it
	cruising               // fill the path and a short queue
)

// These figures, like all in this package, come from its simulations and not from theory.
const (
	trainPackets = 8 // at least, for a rate that is measured within a round

	drainPackets = 6                     // at least, for a drain's measurement
	drainTime    = 25 * time.Millisecond // how long that lasts, unless round trips are far longer or shorter

	someGrowth  = 1.02 // of the rate in a round, which starts a search if there is no queue
	clearGrowth = 1.1  // the same, even if jitter looks like one

	cruiseRounds  = 18 // between routine drains lie at least so many round trips, packets and milliseconds
	cruisePackets = 300
	cruiseTime    = 800 * time.Millisecond
)

// drain is the latest draining phase. It sends next to nothing until our queue is gone, and then less than
// the path's rate for a while. What happens to those packets is not our doing.
type drain struct {
	from, until mono.Time // when the first and the last of them left; zero until then
	sent        int
	delivered   int64 // on the path, by its end
	transit     mean
	rtt         extremes
}

func (d *drain) covers(sentAt mono.Time) bool {
	return d.from != 0 && sentAt >= d.from && (d.until == 0 || sentAt <= d.until)
}

func (c *Controller) enter(p phase) {
	c.phase, c.rounds, c.streak = p, 0, 0
	// A drain that ran to its end is kept, since the last of its losses are yet to be noticed.
	if p == draining || c.drain.until == 0 {
		c.drain = drain{}
	}
}

// sentWhileDraining opens and closes the drain's measurement.
func (c *Controller) sentWhileDraining(now mono.Time) {
	d := &c.drain
	if d.until != 0 || d.from == 0 && float64(c.inFlight) >= c.lightWindow() {
		return
	}
	if d.from == 0 {
		d.from = now
	}
	if d.sent++; d.sent >= drainPackets && now.Sub(d.from) >= max(c.path.minRTT*3/4, min(4*c.path.transit(), drainTime)) {
		d.until = now
	}
	c.steer(now)
}

// endDrain takes what the drain measured as the path's own.
func (c *Controller) endDrain() {
	d, first := &c.drain, c.path.drained == 0
	d.delivered = c.delivered
	if d.transit.n > 0 {
		c.path.drained, c.path.best = d.transit.value(), 0
		c.loss.endDrain(c.othersQueue(d.rtt))
	}
	// The first search may have taken jitter for a queue, or lost most of its first window to a short one.
	jittery := d.rtt.most > c.path.minRTT+c.packetTime()+c.headroom()/2 && !c.loss.crowded
	if first && (jittery || c.delivered < int64(initialPackets*c.mtu)) {
		c.enter(searching)
	} else {
		c.enter(cruising)
	}
}

// advance takes in an ACK frame that acknowledged something.
func (c *Controller) advance(now mono.Time, rtt time.Duration) {
	here := mark{now, c.newest, c.delivered}
	if c.train.ackedAt == 0 {
		c.train, c.round.from = here, here
	}
	if rtt > 0 {
		c.path.sampleRTT(now, rtt)
		c.round.rtt.add(rtt)
		if c.drain.covers(c.newest) {
			c.drain.rtt.add(rtt)
		}
	}
	c.measureTrain(here)

	switch {
	case c.phase == searching && rtt > 0:
		c.search(now, rtt)
	case c.phase == draining && c.drain.until != 0 && c.newest >= c.drain.until:
		c.endDrain()
	}
	if c.round.over(here) {
		c.endRound(here)
	}
}

// measureTrain takes the rate of a search's packets several times a round. The search thus knows the
// bottleneck's rate by the time it sees a queue.
func (c *Controller) measureTrain(here mark) {
	if here.delivered-c.train.delivered < int64(trainPackets*c.mtu) ||
		here.ackedAt.Sub(c.train.ackedAt) < max(c.path.minRTT/4, 2*c.path.ambient(), noise) {
		return
	}
	if c.phase == searching || c.phase == draining && c.drain.transit.n == 0 {
		c.path.raise(c.train.rate(here))
	}
	c.train = here
}

// search ends the search at the second round trip in a row that shows a queue. A queue that the sender
// has since stopped feeding does not count.
func (c *Controller) search(now mono.Time, rtt time.Duration) {
	if rtt <= c.target()-c.headroom()/2+2*c.path.jitter || c.idleAt >= c.newest {
		c.streak = 0
	} else if c.streak++; c.streak == 2 {
		c.endSearch(now)
	}
}

// endSearch drains, unless the path has only just been measured.
func (c *Controller) endSearch(now mono.Time) {
	if now.Sub(c.drain.until) < cruiseTime/4 {
		c.enter(cruising)
	} else {
		c.enter(draining)
	}
}

// cruise decides, after a round, whether to go on cruising. growth is the round's rate as a multiple of the
// estimate before it.
func (c *Controller) cruise(now mono.Time, r *round, growth float64, overflowed bool) {
	transit := r.transit.value()
	c.streak = min(c.streak+1, 2)
	if transit > c.path.transit()+c.headroom()/4 && growth < clearGrowth {
		c.streak = 0
	}
	packets := (c.delivered - c.drain.delivered) / int64(c.mtu)
	interval := max(cruiseRounds*transit, cruiseTime)
	if !c.loss.crowded && c.drain.rtt.spread() > c.path.minRTT/4 {
		interval *= 2 // jitter does not change as a rival's queue does, and it makes a drain slow
	}
	// Where others keep a queue full, rate that we gain is rate that they lost.
	contested := c.loss.congested && (c.loss.crowded || c.othersQueue(r.rtt))
	switch {
	case c.streak == 2 && growth > someGrowth && !contested: // the headroom became rate, not queue
		c.enter(searching)
	case now.Sub(c.drain.until) >= interval && packets >= cruisePackets,
		c.rounds >= 2 && overflowed && c.loss.unsure() && packets >= leastSample,
		c.rounds >= 3 && transit > c.target()*3/2: // a rival came, or the route changed
		c.enter(draining)
	}
}
