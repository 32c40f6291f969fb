package udpbackend

import (
	"math"
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	// The estimates remember about this many packets, and this many losses.
	packetMemory = 512
	lossMemory   = 64

	// A packet that leaves within followTime of a lost one shows whether losses come in spells. It takes
	// leastFollowers of them to tell, by a correlation above burstyAbove.
	followTime     = 20 * time.Millisecond
	leastFollowers = 8
	burstyAbove    = 0.2

	mostCopies = 3
)

// A lossPattern measures how often packets are lost, and how long a bad spell lasts.
type lossPattern struct {
	seen, lost float32
	// Of the packets that followed a lost one: their number, how many were lost too, and their total lag.
	followers, followersLost, lag float32
	lostAt                        mono.Time // when the last packet was sent, if it was lost
}

// observe takes the fate of each packet, in the order of sending.
func (l *lossPattern) observe(sentAt mono.Time, lost bool) {
	var weight float32
	if lost {
		weight = 1
	}
	const keepPacket, keepLoss = 1 - 1.0/packetMemory, 1 - 1.0/lossMemory
	l.seen = l.seen*keepPacket + 1
	if l.lost = l.lost*keepPacket + weight; l.lost < 0.01 {
		l.lost = 0 // or it would decay into denormal numbers, which are slow
	}
	if l.lostAt != 0 {
		l.followers, l.followersLost, l.lag = l.followers*keepLoss, l.followersLost*keepLoss, l.lag*keepLoss
		if lag := sentAt.Sub(l.lostAt); lag <= followTime {
			l.followers, l.followersLost, l.lag = l.followers+1, l.followersLost+weight, l.lag+float32(lag)
		}
	}
	if l.lostAt = 0; lost {
		l.lostAt = sentAt
	}
}

// pardon takes back a loss.
func (l *lossPattern) pardon() { l.lost = max(l.lost-1, 0) }

// unsure reports that too little is known to tell spells from independent losses.
func (l *lossPattern) unsure() bool { return l.followers < leastFollowers }

// copies returns how many copies leave about one message in a thousand to be resent. While the pattern is
// unknown there is one more, so that they suit either.
func (l *lossPattern) copies() (n int) {
	switch {
	case l.lost <= 0.003*l.seen:
		return 0
	case l.lost <= 0.015*l.seen:
		n = 1
	case l.lost <= 0.08*l.seen, l.lost <= 0.14*l.seen && l.spell() > 0: // little fits between spaced copies
		n = 2
	default:
		return mostCopies
	}
	if l.unsure() {
		n++
	}
	return n
}

// spell returns the time in which the correlation between losses falls by e, or zero if there is none.
func (l *lossPattern) spell() time.Duration {
	rate := l.lost / l.seen
	excess := l.followersLost - rate*l.followers
	correlation := excess / (l.followers * (1 - rate))
	if excess < 1.5 || correlation < burstyAbove {
		return 0
	}
	return time.Duration(float64(l.lag/l.followers) / -math.Log(min(float64(correlation), 0.95)))
}
