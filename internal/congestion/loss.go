package congestion

import (
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	lossMemory    = 400
	maxRandomLoss = 0.25
	lossTolerance = 0.02
	lossEvidence  = 6
	calmTime      = time.Second
)

// lossModel tells random loss from congestion.
type lossModel struct {
	lightSeen, lightLost float32
	excess               float32
	seen, lost           int32
	blamedAt             mono.Time
	congested            bool
}

func (l *lossModel) count(p *Packet, lost bool) {
	if p.light {
		l.lightSeen++
		if lost {
			l.lightLost++
		}
	} else if p.SentAt > l.blamedAt {
		l.seen++
		if lost {
			l.lost++
		}
	}
}

func (l *lossModel) pardon() { l.excess = max(l.excess-1, 0) }

func (l *lossModel) random() float64 {
	return min(float64(l.lightLost/max(l.lightSeen, 16)), maxRandomLoss)
}

func (l *lossModel) judge(now mono.Time) bool {
	if l.lightSeen > lossMemory {
		l.lightLost *= lossMemory / l.lightSeen
		l.lightSeen = lossMemory
	}
	expected := float32(1.25*l.random()+lossTolerance) * float32(l.seen)
	l.excess = max(l.excess+float32(l.lost)-expected, 0)
	l.seen, l.lost = 0, 0
	if l.excess < lossEvidence {
		l.congested = l.congested && now.Sub(l.blamedAt) < calmTime
		return false
	}
	l.excess, l.blamedAt, l.congested = 0, now, true
	return true
}
