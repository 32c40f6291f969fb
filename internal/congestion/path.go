package congestion

import (
	"time"

	"github.com/lanes/lanes/internal/mono"
)

// rttMemory is how long the least round trip is believed, at least, and at most twice that: routes change.
const rttMemory = 10 * time.Second

// path is what has been measured of the path.
type path struct {
	rates [4]float32 // delivery rates of the latest rounds, newest first, in bytes per second
	best  float32    // of the rounds since the latest drain
	guess float32    // bytes per round trip that stand in for a rate until a round has measured one

	minRTT   time.Duration
	nextRTT  time.Duration // the least since rttSince, which takes over from minRTT
	rttSince mono.Time

	latestRTT time.Duration
	jitter    time.Duration // the mean step between round trips, going by the falls: a queue makes rises

	drained time.Duration // the mean time in flight during the latest drain
}

func (p *path) reset(now mono.Time, rtt time.Duration, guess float64) {
	if rtt <= 0 {
		rtt = 100 * time.Millisecond
	}
	*p = path{guess: float32(guess), minRTT: rtt, nextRTT: rttMemory, rttSince: now}
}

func (p *path) sampleRTT(now mono.Time, rtt time.Duration) {
	p.jitter += (2*max(p.latestRTT-rtt, 0) - p.jitter) / 16
	p.latestRTT = rtt
	p.nextRTT = min(p.nextRTT, rtt)
	p.minRTT = min(p.minRTT, rtt)
	if now.Sub(p.rttSince) > rttMemory {
		p.minRTT, p.nextRTT, p.rttSince = p.nextRTT, rtt, now
	}
}

// transit is how long a packet is in flight when we queue nothing.
func (p *path) transit() time.Duration { return max(p.minRTT, p.drained) }

// ambient is the part of transit that is jitter, delayed acknowledgements and the queue of other flows.
func (p *path) ambient() time.Duration { return p.transit() - p.minRTT }

// bandwidth is the best of the recent rates, since a round can fall short for many reasons but can hardly
// beat the bottleneck.
func (p *path) bandwidth() float64 {
	best := float64(max(p.rates[0], p.rates[1], p.rates[2], p.rates[3]))
	return max(best, float64(p.guess)/seconds(p.minRTT))
}

// raise takes a rate that the path can at least deliver.
func (p *path) raise(rate float64) { p.rates[0] = max(p.rates[0], float32(rate)) }

// lower takes a rate that the path cannot exceed.
func (p *path) lower(rate float64) { p.rates, p.guess = [4]float32{float32(rate)}, 0 }

// push takes a rate that the path limited, and forgets the oldest.
func (p *path) push(rate float64) {
	p.rates = [4]float32{float32(rate), p.rates[0], p.rates[1], p.rates[2]}
	p.guess = 0
}

// mean averages durations.
type mean struct {
	sum time.Duration
	n   int64
}

func (m *mean) add(d time.Duration) { m.sum += d; m.n++ }

func (m *mean) value() time.Duration { return m.sum / time.Duration(max(m.n, 1)) }

// extremes keeps the least and the most of some durations. Both are zero if there were none.
type extremes struct{ least, most time.Duration }

func (e *extremes) add(d time.Duration) {
	if e.least == 0 || d < e.least {
		e.least = d
	}
	e.most = max(e.most, d)
}

func (e *extremes) spread() time.Duration { return e.most - e.least }

// mark is one end of a measurement of the delivery rate.
type mark struct {
	ackedAt   mono.Time // when an acknowledgement arrived
	sentAt    mono.Time // when its newest packet was sent
	delivered int64
}

// rate returns the delivery rate between two marks. Acknowledgements that arrive bunched would overstate
// it, so it is never more than the rate at which the same packets were sent.
func (m mark) rate(end mark) float64 {
	elapsed := max(end.ackedAt.Sub(m.ackedAt), end.sentAt.Sub(m.sentAt), 1)
	return float64(end.delivered-m.delivered) / seconds(elapsed)
}
