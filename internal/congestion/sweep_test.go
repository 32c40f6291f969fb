package congestion

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

var (
	sweepCells = flag.Uint64("cells", 30, "number of random links in TestSweep")
	sweepFirst = flag.Uint64("first", 0, "seed of the first link in TestSweep")
)

// randomLink returns a link, and the length of each third of a run on it.
func randomLink(seed uint64) (l link, third time.Duration) {
	rng := rand.New(rand.NewPCG(seed, 2))
	between := func(lo, hi float64) float64 { return lo * math.Pow(hi/lo, rng.Float64()) }
	oneIn := func(n int) bool { return rng.IntN(n) == 0 }

	l = link{mbit: between(1, 200), rtt: time.Duration(between(5, 300) * float64(ms)), lossFirst: oneIn(2)}
	l.queue = max(time.Duration(between(0.1, 5)*float64(l.rtt)), 3*ms)
	third = max(4*sec, 40*l.rtt)
	if oneIn(2) {
		l.loss = 0.15 * rng.Float64()
	} else if oneIn(3) {
		l.fading = 0.08 * rng.Float64()
	}
	if oneIn(3) {
		l.jitter = time.Duration(between(1, 20) * float64(ms))
	}
	if oneIn(4) {
		l.reorder = between(0.001, 0.05)
	}
	if oneIn(4) {
		l.backMbit = l.mbit / between(10, 50)
	}
	if oneIn(3) {
		l.scale = during(third, 2*third, []float64{0.5, 2}[rng.IntN(2)], 1)
	}
	return l, third
}

// TestSweep runs bulk over random links, start-up included. For a large sweep:
//
//	go test -run TestSweep -cells 2000 -first 1000
func TestSweep(t *testing.T) {
	for seed := *sweepFirst; seed < *sweepFirst+*sweepCells; seed++ {
		l, third := randomLink(seed)
		s := newSim(l, seed)
		f := s.bulk()
		scale := 1.0
		if l.scale != nil {
			scale = l.scale(third)
		}
		share := s.measure(3*third, f)[0] / (l.payloadMbit() * (2 + scale) / 3)
		what := fmt.Sprintf("seed %d (%.1f Mbit/s x%v, rtt %v, queue %v, loss %.2f %v, fading %.2f, jitter %v, reorder %.3f, back %.2f)",
			seed, l.mbit, scale, l.rtt.Round(ms), l.queue.Round(ms), l.loss, l.lossFirst, l.fading, l.jitter.Round(ms), l.reorder, l.backMbit)
		atLeast(t, what+": share", share, 0.8)
		limit := 0.1
		if l.queue < max(wireTime(16*fullPacket, l.mbit), l.jitter, l.rtt/4) {
			limit = 0.25 // such a queue is too short to be seen before it overflows
		}
		atMost(t, what+": overflow", f.overflow(), limit)
	}
}
