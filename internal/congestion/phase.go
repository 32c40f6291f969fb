package congestion

import (
	"time"

	"github.com/lanes/lanes/internal/mono"
)

type phase uint8

const (
	searching phase = iota
	draining
	cruising
)

const (
	initialPackets = 32
	minPackets     = 4
	maxWindow      = 1 << 30
	searchGain     = 2.0
	cruiseGain     = 1.25
	drainGain      = 0.25
	lightShare     = 0.85
	rivalry        = 0.7
	noise          = time.Millisecond
	minRound       = 5 * time.Millisecond
	cruiseRounds   = 16
)

func (c *Controller) enter(p phase) {
	c.phase, c.rounds, c.streak, c.rising, c.drain = p, 0, 0, 0, drain{}
}

func (c *Controller) headroom() time.Duration { return max(c.path.minRTT/8, 2*noise) }

func (c *Controller) target() time.Duration {
	return c.path.transit() + time.Duration(rivalry*float64(c.path.ambient)) + c.headroom()
}

func (c *Controller) advance(now mono.Time, rtt time.Duration) {
	mark := span{now, c.newest, c.delivered}
	if c.train.start == 0 {
		c.train, c.round.span = mark, mark
	}
	if c.delivered-c.train.delivered >= int64(8*c.mtu) && now.Sub(c.train.start) >= max(c.path.minRTT/4, noise) {
		if c.phase == searching || c.phase == draining && c.drain.transit.n == 0 {
			c.path.raise(c.train.rate(mark))
		}
		c.train = mark
	}
	switch c.phase {
	case searching:
		if rtt > c.target()-c.headroom()/2 && c.idleAt < c.newest {
			if c.rising++; c.rising >= 2 {
				c.enter(draining)
			}
		} else if rtt > 0 {
			c.rising = 0
		}
	case draining:
		if c.drain.from != 0 && c.newest > c.drain.from.Add(c.hold()) && c.drain.transit.n >= minPackets {
			c.path.ambient = max(c.drain.transit.value()-c.path.minRTT, 0)
			c.enter(cruising)
		}
	}
	if c.newest >= c.round.start && now.Sub(c.round.start) >= minRound && c.round.transit.n >= minPackets {
		c.endRound(mark)
	}
}

func (c *Controller) hold() time.Duration { return max(c.path.minRTT/2, noise) }

func (c *Controller) endRound(mark span) {
	rate, transit := c.round.rate(mark), c.round.transit.value()
	idle := c.idleAt >= c.round.sentAt
	grew := rate > 1.04*c.path.bandwidth()
	c.round = round{span: mark}
	c.ceiling = min(c.ceiling*(1+1.0/32)+float64(c.mtu), maxWindow)
	c.rounds = min(c.rounds+1, 100)
	if idle || c.phase == draining && c.path.guess == 0 {
		c.path.raise(rate)
	} else {
		c.path.push(rate)
	}
	if c.phase != cruising {
		return
	}
	c.streak++
	if !grew || transit > c.path.transit()+c.headroom()/2 {
		c.streak = 0
	}
	switch {
	case (idle || c.streak >= 3) && !c.loss.congested:
		c.enter(searching)
	case c.rounds >= cruiseRounds, c.rounds >= 3 && transit > c.target()*3/2:
		c.enter(draining)
	}
}

func (c *Controller) sendRate() float64 { return c.path.bandwidth() / (1 - c.loss.random()) }

func (c *Controller) backOff(mono.Time) {
	c.ceiling = max(0.7*min(float64(c.window), c.ceiling), c.sendRate()*seconds(max(c.path.minRTT, c.path.transit()-2*noise)))
	if c.phase == searching {
		c.enter(draining)
	}
}

func (c *Controller) steer(now mono.Time) {
	rate, mtu := c.sendRate(), float64(c.mtu)
	window, gain := rate*seconds(c.target())+2*mtu, cruiseGain
	light := lightShare * rate * seconds(c.path.minRTT)
	switch c.phase {
	case searching:
		window = max(window, searchGain*rate*seconds(c.path.transit()))
		window, gain = min(window, initialPackets*mtu+float64(c.delivered)), searchGain
	case draining:
		light = max(light, min(rate*seconds(noise), lightShare*c.ceiling), 2*mtu)
		switch {
		case c.drain.from == 0 && c.rounds < 2:
			gain = drainGain
		case c.drain.from == 0 || now < c.drain.from.Add(c.hold()) || c.drain.transit.n < minPackets && c.rounds > 2:
			window = light
		}
	}
	c.light = int(min(max(light, 2*mtu), maxWindow))
	c.window = int(max(min(window, c.ceiling), 2*mtu))
	c.pacer.setRate(now, c.capped(max(gain*rate, 2*mtu)), c.mtu)
}
