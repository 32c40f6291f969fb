package congestion

import (
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	// The estimate of random loss rests on between so many packets.
	leastSample = 64
	mostSample  = 400

	maxRandomLoss  = 0.25
	lossTolerance  = 0.03 // share of packets that may be lost beyond the random ones
	crowdTolerance = 0.01 // the same in a crowd
	doubtTolerance = 0.1  // and at the start, while the random share rests on few packets
	lossEvidence   = 4    // packets lost beyond that, which prove congestion

	// So many rounds in a row that lose more than maxRandomLoss, by so many packets, are neither chance
	// nor an outage. They are a crowd, or a policer that drops without a queue.
	heavyRounds  = 3
	heavyPackets = 12

	calmTime = time.Second // how long a verdict of congestion stands
)

// tally counts packets whose fate is known.
type tally struct{ seen, lost float32 }

func (t *tally) count(lost bool) {
	t.seen++
	if lost {
		t.lost++
	}
}

// arrived returns about the share that was not lost, and never zero.
func (t *tally) arrived() float64 { return float64((t.seen - t.lost + 1) / (t.seen + 1)) }

// beyond returns how many more packets were lost than the given share.
func (t *tally) beyond(share float64) float32 { return t.lost - float32(share)*t.seen }

// shrink scales the tally down to at most keep packets.
func (t *tally) shrink(keep float32) {
	if t.seen > keep {
		*t = tally{keep, t.lost * keep / t.seen}
	}
}

// lossModel tells random loss from congestion. Loss that comes without a queue is random, and congestion
// is what a queue adds to it.
type lossModel struct {
	unqueued tally // recent packets that met no queue
	drained  tally // packets of the latest drain that are not yet part of unqueued
	round    tally // the other packets of this round

	blamedAt mono.Time // the latest verdict of congestion; packets sent before it are not judged again
	excess   float32   // packets lost to queues since then, less those tolerated

	heavyLost float32 // beyond maxRandomLoss, in the last heavy rounds
	heavy     uint8

	congested bool
	crowded   bool // others keep a queue on the path, so that no loss can be shown to be random
}

// random returns the share of packets that the path loses however little is sent.
func (l *lossModel) random() float64 {
	return min(float64(l.unqueued.lost/max(l.unqueued.seen, leastSample/4)), maxRandomLoss)
}

// unsure reports whether another drain would improve on random.
func (l *lossModel) unsure() bool { return l.unqueued.seen < leastSample && !l.crowded }

// learn adds packets that met no queue to the estimate of random loss. An outage counts only in part.
func (l *lossModel) learn(t tally) {
	l.unqueued.shrink(mostSample)
	l.unqueued.seen += t.seen
	l.unqueued.lost += min(max(t.lost, 0), maxRandomLoss*t.seen+lossEvidence)
}

// endDrain makes room for the drain's evidence, or discards it if the drain found a crowd.
func (l *lossModel) endDrain(crowded bool) {
	if l.crowded = crowded; !crowded {
		l.unqueued.shrink(max(l.unqueued.seen/2, leastSample))
	}
	l.learnFromDrain()
}

func (l *lossModel) learnFromDrain() {
	if !l.crowded {
		l.learn(l.drained)
	}
	l.drained = tally{}
}

// judge ends a round, and reports whether its loss proves congestion.
func (l *lossModel) judge(now mono.Time, queued bool) bool {
	round := l.round
	l.round = tally{}
	if round.seen >= roundPackets { // the round after a verdict may have none to judge
		l.watchHeavyLoss(round.beyond(maxRandomLoss))
	}
	switch {
	case l.crowded:
		l.excess = max(l.excess+round.beyond(1.1*l.random()+crowdTolerance), 0)
	case queued && l.unsure() && l.blamedAt == 0:
		l.excess = max(l.excess+round.beyond(l.random()+doubtTolerance), 0)
	case queued:
		l.excess = max(l.excess+round.beyond(1.1*l.random()+lossTolerance), 0)
	default:
		l.learn(round)
	}
	if l.excess < lossEvidence {
		l.congested = l.congested && now.Sub(l.blamedAt) < calmTime
		return false
	}
	if l.crowded {
		l.unqueued.lost /= 2 // the crowd may have been there when it was measured
	}
	l.excess, l.blamedAt, l.congested = 0, now, true
	return true
}

func (l *lossModel) watchHeavyLoss(beyond float32) {
	if beyond <= 0 {
		l.heavy, l.heavyLost = 0, 0
		return
	}
	l.heavy, l.heavyLost = min(l.heavy+1, heavyRounds), l.heavyLost+beyond
	if l.heavy == heavyRounds && l.heavyLost >= heavyPackets {
		l.crowded, l.unqueued.lost = true, 0
	}
}
