package congestion

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

const sec = time.Second

// atLeast and atMost log each figure, so that go test -v is a report.
func atLeast[T float64 | time.Duration](t *testing.T, what string, got, limit T) {
	t.Helper()
	check(t, got >= limit, what, got, "at least", limit)
}

func atMost[T float64 | time.Duration](t *testing.T, what string, got, limit T) {
	t.Helper()
	check(t, got <= limit, what, got, "at most", limit)
}

func check[T float64 | time.Duration](t *testing.T, ok bool, what string, got T, relation string, limit T) {
	t.Helper()
	format := "%s: %.4v, want %s %.4v"
	if _, ok := any(got).(time.Duration); ok {
		format = "%s: %v, want %s %v"
	}
	if ok {
		t.Logf(format, what, got, relation, limit)
	} else {
		t.Errorf("MISSED "+format, what, got, relation, limit)
	}
}

func TestRandomLossKeepsTheRate(t *testing.T) {
	for seed := range uint64(6) {
		s := newSim(link{mbit: 50, rtt: 50 * ms, queue: 50 * ms, loss: 0.02, lossFirst: seed%2 == 0}, seed)
		f := s.bulk()
		atLeast(t, "Mbit/s", s.measure(10*sec, f)[0], 44)
		atMost(t, "wire bytes per byte", float64(f.wire)/float64(f.payload), 1.13)
	}
}

func TestBulkKeepsTheQueueShort(t *testing.T) {
	for seed := range uint64(4) {
		s := newSim(link{mbit: 20, rtt: 50 * ms, queue: 250 * ms}, seed)
		f := s.bulk()
		for _, d := range []time.Duration{10 * sec, 50 * sec} {
			atLeast(t, "Mbit/s", s.measure(d, f)[0], 17.5)
			atMost(t, "p99 of the queue", percentile(s.delays, 99), 16*ms)
		}
	}
}

func TestSharing(t *testing.T) {
	ours := (*sim).bulk
	renoByLoss := func(s *sim) *flow { return s.reno(0) }
	renoByDelay := func(s *sim) *flow { return s.reno(100) }
	for _, tc := range []struct {
		name          string
		first, second func(*sim) *flow
		share         float64
	}{
		{"ours then ours", ours, ours, 0.38},
		{"ours then Reno", ours, renoByLoss, 0.25},
		{"ours then gentle Reno", ours, renoByDelay, 0.25},
		{"Reno then ours", renoByLoss, ours, 0.25},
		{"gentle Reno then ours", renoByDelay, ours, 0.25},
	} {
		for _, queue := range []time.Duration{50 * ms, 250 * ms} {
			for _, lead := range []time.Duration{0, 5 * sec} {
				s := newSim(link{mbit: 20, rtt: 50 * ms, queue: queue}, 1)
				a := tc.first(s)
				s.run(lead)
				r := s.measure(25*sec, a, tc.second(s))
				what := fmt.Sprintf("%s, queue %v, lead %v, %.1f Mbit/s: lesser share", tc.name, queue, lead, r)
				atLeast(t, what, min(r[0], r[1])/s.payloadMbit(), tc.share)
			}
		}
	}
}

// during returns a function of time that is value in [from, till), and otherwise rest.
func during(from, till time.Duration, value, rest float64) func(time.Duration) float64 {
	return func(t time.Duration) float64 {
		if from <= t && t < till {
			return value
		}
		return rest
	}
}

func TestLossThatComesAndGoes(t *testing.T) {
	s := newSim(link{mbit: 20, rtt: 100 * ms, queue: 100 * ms, extra: during(5*sec, 25*sec, 0.05, 0)}, 1)
	f := s.bulk()
	s.run(5 * sec)
	atLeast(t, "share under loss", s.measure(20*sec, f)[0]/s.payloadMbit(), 0.85)
	atLeast(t, "share afterwards", s.measure(2*sec, f)[0]/s.payloadMbit(), 0.9)
}

func TestOutage(t *testing.T) {
	s := newSim(link{mbit: 50, rtt: 50 * ms, queue: 50 * ms, extra: during(3*sec, 8*sec, 1, 0)}, 1)
	f := s.bulk()
	s.run(8*sec + 500*ms)
	atLeast(t, "share half a second later", s.measure(500*ms, f)[0]/s.payloadMbit(), 0.85)
}

func TestLongOutage(t *testing.T) {
	s := newSim(link{mbit: 20, rtt: 50 * ms, queue: 50 * ms, extra: during(3*sec, 63*sec, 1, 0)}, 1)
	f := s.bulk()
	s.run(64 * sec)
	atLeast(t, "share a second later", s.measure(sec, f)[0]/s.payloadMbit(), 0.85)
}

// TestCrowdedLink guards against collapse. Flows that each make up for the others' overflow lose half
// of their packets.
func TestCrowdedLink(t *testing.T) {
	for queue, overflow := range map[time.Duration]float64{10 * ms: 0.22, 50 * ms: 0.12, 250 * ms: 0.05} {
		s := newSim(link{mbit: 40, rtt: 50 * ms, queue: queue}, 1)
		var flows []*flow
		for range 8 {
			flows = append(flows, s.bulk())
			s.run(300 * ms)
		}
		rates := s.measure(20*sec, flows...)
		var sent, overflows int
		for _, f := range flows {
			sent, overflows = sent+len(f.sent), overflows+f.overflows
		}
		what := fmt.Sprintf("queue %v, %.1f Mbit/s", queue, rates)
		atLeast(t, what+": least part of an even share", slices.Min(rates)*8/s.payloadMbit(), 0.35)
		atMost(t, what+": overflow", float64(overflows)/float64(sent), overflow)
	}
}

func TestMaxRate(t *testing.T) {
	s := newSim(link{mbit: 50, rtt: 50 * ms, queue: 50 * ms}, 1)
	f, c := s.quiet()
	c.Reset(s.now, s.rtt, fullPacket, 1e6)
	got := s.measure(10*sec, f.flood())[0] * fullPacket / (fullPacket - framing)
	atLeast(t, "Mbit/s", got, 7.6)
	atMost(t, "Mbit/s", got, 8)
}

func TestNewPath(t *testing.T) {
	s := newSim(link{mbit: 100, rtt: 20 * ms, queue: 100 * ms}, 1)
	f, c := s.quiet()
	f.flood()
	s.run(2 * sec)
	s.mbit, s.rtt = 10, 100*ms
	c.Reset(s.now, s.rtt, fullPacket, 0)
	s.delays = nil
	atLeast(t, "share", s.measure(10*sec, f)[0]/s.payloadMbit(), 0.9)
	atMost(t, "p99 of the queue", percentile(s.delays, 99), 40*ms)
	f.bulk = false
	s.run(sec)
	if n := c.InFlight(); n != 0 {
		t.Errorf("%d bytes are in flight after all was acknowledged", n)
	}
}

func TestFastHosts(t *testing.T) {
	// A stall of the receiver overflows a small buffer at any window that fills the path.
	for buffer, overflow := range map[int]float64{4 << 20: 0.1, 208 << 10: 0.25} {
		for _, l := range []link{
			{mbit: 12000, senderMbit: 8000, rtt: 20 * time.Microsecond, batch: 30 * time.Microsecond},
			{mbit: 6000, senderMbit: 15000, rtt: 20 * time.Microsecond, batch: 100 * time.Microsecond},
			{mbit: 10000, senderMbit: 12000, rtt: 100 * time.Microsecond, batch: 800 * time.Microsecond},
		} {
			for _, l.stalls = range []float64{0, 0.1} {
				l.queue = wireTime(buffer, l.mbit)
				s := newSim(l, 1)
				f := s.bulk()
				got := s.measure(400*ms, f)[0]
				l := l
				l.mbit = min(l.mbit, l.senderMbit) * (1 - l.stalls) * (1 - l.stalls)
				what := fmt.Sprintf("buffer %d, %.0f Mbit/s, batch %v, stalls %v", buffer, l.mbit, l.batch, l.stalls)
				atLeast(t, what+": share", got/l.payloadMbit(), 0.9)
				atMost(t, what+": overflow", f.overflow(), overflow)
			}
		}
	}
}

func TestNothingAllocates(t *testing.T) {
	var c Controller
	now := origin
	c.Reset(now, 10*ms, fullPacket, 0)
	allocs := testing.AllocsPerRun(1000, func() {
		c.Allowance(now)
		p, q := c.Sent(now, fullPacket), c.Sent(now, fullPacket)
		now = now.Add(10 * ms)
		c.Acked(now, &q)
		c.Lost(now, &p)
		c.Update(now, 10*ms)
	})
	atMost(t, "allocations", allocs, 0)
}
