package congestion

import (
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	initialPackets = 32
	maxWindow      = 1 << 30

	overflowMemory = 5 * time.Second
	noise          = time.Millisecond // delays shorter than this come from the hosts

	// Multiples of the path's rate at which to pace.
	searchGain    = 2.0
	cruiseGain    = 1.25
	congestedGain = 1.05
	drainGain     = 0.25
	lightGain     = 0.8 // while a drain measures

	// rivalry is what we queue for each second that others do. Flows share a link as they share its
	// queue, so none would starve us, and more than 1 would make two of our own outbid each other.
	rivalry = 0.7

	lightShare = 0.85 // of the path, which is too little to make a queue
	nearFloor  = 1.15 // times the floor, below which a window has nothing more to give up
	backOff    = 0.7  // what an overflow leaves of the window
)

// headroom is the queue that we keep when alone. It turns into rate as soon as the path has more.
func (c *Controller) headroom() time.Duration { return max(c.path.minRTT/8, 2*noise) }

// packetTime is how long the path takes for one packet.
func (c *Controller) packetTime() time.Duration {
	return time.Duration(float64(c.mtu) / c.path.bandwidth() * float64(time.Second))
}

// target is how long a packet should be in flight.
func (c *Controller) target() time.Duration {
	return c.path.transit() + time.Duration(rivalry*float64(c.path.ambient())) + c.headroom()
}

// sendRate is what must be sent for the path's rate to arrive.
func (c *Controller) sendRate() float64 { return c.path.bandwidth() / (1 - c.loss.random()) }

// lightWindow is the window while a drain measures.
func (c *Controller) lightWindow() float64 {
	rate := c.path.bandwidth()
	overHosts := min(rate*seconds(noise), lightShare*c.ceiling)
	return max(lightShare*rate*seconds(c.path.minRTT), overHosts, float64(4*c.mtu))
}

// floor is the window that no loss takes away, since it only just fills the path.
func (c *Controller) floor() float64 {
	unacked := float64(2 * c.mtu) // what the peer waits for, before it acknowledges
	if c.loss.crowded {
		return backOff*c.sendRate()*seconds(c.path.minRTT) + unacked
	}
	return c.sendRate()*seconds(c.path.transit()+c.path.minRTT/16) + unacked
}

// moveCeiling lowers the ceiling after a round that overflowed a queue, and raises it after any other.
func (c *Controller) moveCeiling(queued, overflowed bool) {
	ceiling := max(c.ceiling, c.floor())
	switch {
	case overflowed:
		ceiling = backOff * float64(c.window)
	case c.loss.crowded: // equal steps lead to equal shares
		ceiling += ceiling/128 + float64(c.mtu)
	case queued:
		ceiling += ceiling / 32
	default:
		ceiling += ceiling / 5
	}
	c.ceiling = min(ceiling, maxWindow)
}

// steer sets the window and the pace from the model.
func (c *Controller) steer(now mono.Time) {
	rate, mtu := c.sendRate(), float64(c.mtu)
	window, gain := min(rate*seconds(c.target())+2*mtu, max(c.ceiling, c.floor())), cruiseGain
	if c.loss.congested && !c.sparse {
		gain = congestedGain
	}
	switch {
	case c.phase == searching:
		window = max(window, searchGain*rate*seconds(c.path.transit()))
		if c.sparse {
			window += initialPackets * mtu // rides out lost acknowledgements
		}
		window = min(window, initialPackets*mtu+float64(c.delivered))
		// A sparse sender that has met the path's limit would only overflow the queue with faster bursts.
		if !c.sparse || c.drain.until == 0 && now.Sub(c.loss.blamedAt) > overflowMemory {
			gain = searchGain
		}
	case c.phase == cruising || c.drain.until != 0:
	case c.drain.from == 0 && c.rounds < 2:
		gain = drainGain
	default:
		window, rate, gain = c.lightWindow(), c.path.bandwidth(), lightGain
	}
	c.window = int(min(max(window, 2*mtu), maxWindow))
	burst := 2 * mtu
	if !c.sparse && c.loss.blamedAt != 0 {
		burst = 1 // the queue may hold less than a packet
	}
	c.pacer.setRate(now, c.capped(max(gain*rate, 2*mtu)), burst)
}
