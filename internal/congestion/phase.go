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

	drainPackets = 6 // a drain measures at least so many packets, for at least so long
	drainTime    = 25 * time.Millisecond

	cruiseRounds = 16 // between drains lie at least so many rounds, and so much time
	cruiseTime   = 800 * time.Millisecond
)

// drain is the latest draining phase. It sends next to nothing until our queue is gone, and then less than
// the path's rate for a while. What happens to those packets is not our doing.
type drain struct {
	from, until mono.Time // when the first and the last of them left; zero until then
	sent        int
	transit     mean
}

func (d *drain) covers(p *Packet) bool {
	return d.from != 0 && p.SentAt >= d.from && (d.until == 0 || p.SentAt <= d.until)
}

func (c *Controller) enter(p phase) {
	c.phase, c.rounds, c.streak = p, 0, 0
	if p == draining {
		c.loss.age()
	}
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
	if d.sent++; d.sent >= drainPackets && now.Sub(d.from) >= max(c.path.minRTT*3/4, drainTime) {
		d.until = now
	}
	c.steer(now)
}

// advance takes in an ACK frame that acknowledged something.
func (c *Controller) advance(now mono.Time, rtt time.Duration) {
	here := mark{now, c.newest, c.delivered}
	if c.train.ackedAt == 0 {
		c.train, c.round.from = here, here
	}
	if rtt > 0 {
		c.path.sampleRTT(now, rtt)
		c.round.sampleRTT(rtt)
	}
	c.measureTrain(here)

	switch {
	case c.phase == searching && rtt > 0:
		c.search(rtt)
	case c.phase == draining && c.drain.until != 0 && c.newest >= c.drain.until:
		if c.drain.transit.n > 0 {
			c.path.drained, c.path.best = c.drain.transit.value(), 0
		}
		c.enter(cruising)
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
func (c *Controller) search(rtt time.Duration) {
	if rtt <= c.target()-c.headroom()/2 || c.idleAt >= c.newest {
		c.streak = 0
	} else if c.streak++; c.streak == 2 {
		c.enter(draining)
	}
}

// cruise decides, after a round with the given mean time in flight, whether to go on cruising.
func (c *Controller) cruise(transit time.Duration, grew bool) {
	c.streak = min(c.streak+1, 2)
	if transit > c.path.transit()+c.headroom()/4 {
		c.streak = 0
	}
	switch {
	case c.streak == 2 && grew: // the headroom became rate, not queue
		c.enter(searching)
	case c.rounds >= cruiseRounds && time.Duration(c.rounds)*max(transit, minRound) >= cruiseTime,
		c.rounds >= 3 && transit > c.target()*3/2: // a rival came, or the route changed
		c.enter(draining)
	}
}
