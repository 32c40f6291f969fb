package profiler

import (
	"slices"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/ring"
)

const (
	interval   = time.Second
	historyLen = 120
	// recentLen is how many samples a present rate is the mean of.
	recentLen = 5
)

// A History has a value for each second, oldest first, for up to two minutes.
type History []float32

// A series is a History that is being made.
type series struct{ points ring.Ring[float32] }

func (s *series) add(value float64) {
	if s.points.Len() == historyLen {
		s.points.Pop()
	}
	s.points.Push(float32(value))
}

func (s *series) history() History {
	h := make(History, s.points.Len())
	for i := range h {
		h[i] = s.points.At(i)
	}
	return h
}

func (s *series) recent() float64 {
	var total float64
	n := min(s.points.Len(), recentLen)
	for i := range n {
		total += float64(s.points.At(s.points.Len() - 1 - i))
	}
	return total / float64(max(n, 1))
}

// A counter remembers its last reading.
type counter uint64

// growth returns how much it has grown since. A count of losses can shrink, when a packet was only late.
func (c *counter) growth(count uint64) float64 {
	grown := count - min(count, uint64(*c))
	*c = counter(count)
	return float64(grown)
}

// A rate is the series of a counter's growth per second.
type rate struct {
	series
	last counter
}

func (r *rate) sample(elapsed time.Duration, count uint64) {
	r.add(r.last.growth(count) / elapsed.Seconds())
}

// rates has a rate for each direction.
type rates [2]rate

func (r *rates) sample(elapsed time.Duration, sentBytes, receivedBytes uint64) {
	r[sent].sample(elapsed, sentBytes)
	r[received].sample(elapsed, receivedBytes)
}

func (r *rates) export() Rates {
	return Rates{r[sent].recent(), r[received].recent(), r[sent].history(), r[received].history()}
}

// trends are the series of all connections together.
type trends struct {
	wire                     rates
	drops                    rate
	medianRTT, slowRTT, loss series
	packetsSent, packetsLost counter
}

func (t *trends) sample(elapsed time.Duration, totals *lanes.Totals, conns []*conn) {
	t.wire.sample(elapsed, totals.BytesSent, totals.BytesReceived)
	t.drops.sample(elapsed, totals.SendDrops.Total()+totals.ReceiveDrops.Total())
	t.loss.add(min(t.packetsLost.growth(totals.PacketsLost)/max(t.packetsSent.growth(totals.PacketsSent), 1), 1))

	rtts := make([]time.Duration, 0, len(conns))
	for _, c := range conns {
		if c.row.Ended.IsZero() {
			rtts = append(rtts, c.row.RTT)
		}
	}
	if slices.Sort(rtts); len(rtts) == 0 {
		rtts = append(rtts, 0)
	}
	t.medianRTT.add(rtts[len(rtts)/2].Seconds())
	t.slowRTT.add(rtts[len(rtts)*99/100].Seconds())
}
