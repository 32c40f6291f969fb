package congestion

import (
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	lossMemory    = 400  // packets that the estimate of random loss rests on
	maxRandomLoss = 0.25 // more than this is always taken for congestion
	lossTolerance = 0.03 // share of packets that may be lost beyond the random ones
	lossEvidence  = 4    // packets lost beyond that, which prove congestion
	heavyRounds   = 3    // so many rounds of heavy loss are no outage but a policer, which drops without a queue
	calmTime      = time.Second
)

// tally counts packets whose fate is known.
type tally struct{ seen, lost float32 }

func (t *tally) count(lost bool) {
	t.seen++
	if lost {
		t.lost++
	}
}

// beyond returns how many more packets were lost than the given share.
func (t tally) beyond(share float64) float32 { return t.lost - float32(share)*t.seen }

// lossModel tells random loss from congestion. Loss that comes without a queue is random, and congestion
// is what a queue adds to it.
type lossModel struct {
	unqueued  tally     // recent packets that met no queue
	round     tally     // packets of this round that may have met one
	excess    float32   // packets lost to queues since the latest verdict, less those tolerated
	blamedAt  mono.Time // the latest verdict of congestion; packets sent before it are not judged again
	heavy     uint8     // rounds in a row that lost more than maxRandomLoss
	congested bool
}

func (l *lossModel) count(p *Packet, lost bool) {
	if p.SentAt > l.blamedAt {
		l.round.count(lost)
	}
}

// pardon takes back one loss.
func (l *lossModel) pardon() { l.round.lost-- }

// random returns the share of packets that the path loses however little is sent.
func (l *lossModel) random() float64 {
	return min(float64(l.unqueued.lost/max(l.unqueued.seen, 16)), maxRandomLoss)
}

// forget scales the evidence of random loss down to at most keep packets.
func (l *lossModel) forget(keep float32) {
	if u := l.unqueued; u.seen > keep {
		l.unqueued = tally{keep, u.lost * keep / u.seen}
	}
}

// age makes room for fresh evidence of random loss.
func (l *lossModel) age() { l.forget(min(l.unqueued.seen/2, lossMemory)) }

// judge ends a round, and reports whether its loss proves congestion.
func (l *lossModel) judge(now mono.Time, queued bool) bool {
	round := l.round
	l.round = tally{}
	l.heavy = min(l.heavy+1, heavyRounds)
	if round.beyond(maxRandomLoss) <= 0 {
		l.heavy = 0
	}
	if queued || l.heavy == heavyRounds {
		l.excess = max(l.excess+round.beyond(1.1*l.random()+lossTolerance), 0)
	} else {
		l.forget(lossMemory)
		l.unqueued.seen += round.seen
		l.unqueued.lost += min(max(round.lost, 0), maxRandomLoss*round.seen+lossEvidence)
	}
	if l.excess < lossEvidence {
		l.congested = l.congested && now.Sub(l.blamedAt) < calmTime
		return false
	}
	l.excess, l.heavy, l.blamedAt, l.congested = 0, 0, now, true
	return true
}
