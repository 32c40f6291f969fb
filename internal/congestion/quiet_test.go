package congestion

import (
	"fmt"
	"testing"
)

func TestSmallMessagesNeverWait(t *testing.T) {
	for _, l := range []link{
		{mbit: 20, rtt: 50 * ms, queue: 50 * ms, loss: 0.05},
		{mbit: 20, rtt: 120 * ms, queue: 50 * ms, fading: 0.08},
		{mbit: 20, rtt: 300 * ms, queue: 50 * ms, loss: 0.08, jitter: 20 * ms},
		{mbit: 100, rtt: 5 * ms, queue: 50 * ms, fading: 0.08},
	} {
		for _, size := range []int{100, 1000} {
			if 240*float64(size)*l.rtt.Seconds() > initialPackets*fullPacket {
				continue // more than a first window in each round trip is bulk
			}
			s := newSim(l, 1)
			f, c := s.quiet()
			first := c.Bandwidth()
			for range 4 { // the message and three copies
				s.every(sec/60, func() { f.offer(size) })
				s.run(3 * ms)
			}
			s.run(30 * sec)
			what := fmt.Sprintf("%d bytes, round trip %v", size, l.rtt)
			atMost(t, what+": longest wait", percentile(f.waits, 100), 0)
			atLeast(t, what+": estimate", float64(c.Bandwidth()), float64(first))
		}
	}
}

func TestBurstsWaitOnlyForTheLink(t *testing.T) {
	const size = 100_000
	for _, l := range []link{
		{mbit: 20, rtt: 50 * ms, queue: 100 * ms},
		{mbit: 20, rtt: 20 * ms, queue: 100 * ms, jitter: 20 * ms},
		{mbit: 20, rtt: 50 * ms, queue: 10 * ms},
		{mbit: 20, rtt: 10 * ms, queue: 50 * ms, loss: 0.05},
		{mbit: 50, rtt: 200 * ms, queue: 50 * ms, loss: 0.05},
		{mbit: 100, rtt: 50 * ms, queue: 50 * ms, fading: 0.08},
	} {
		s := newSim(l, 1)
		f, _ := s.quiet()
		s.every(100*ms, func() { f.offer(size) })
		s.run(2 * sec)
		f.waits = nil
		s.run(28 * sec)
		what := fmt.Sprintf("%v Mbit/s, round trip %v", l.mbit, l.rtt)
		atMost(t, what+": p95 of the wait", percentile(f.waits, 95), wireTime(size, l.mbit)*5/4+timerSlack)
		atMost(t, what+": overflow", f.overflow(), 0.05)
	}
}

func TestBurstAfterIdling(t *testing.T) {
	const size = 1 << 20
	s := newSim(link{mbit: 50, rtt: 50 * ms, queue: 50 * ms}, 1)
	f := s.bulk()
	s.run(2 * sec)
	f.bulk = false
	s.run(60 * sec)
	f.offer(size)
	s.run(sec)
	atMost(t, "longest wait", percentile(f.waits, 100), wireTime(size, s.payloadMbit())*11/10)
	atMost(t, "overflow", float64(f.overflows), 0)
}

func TestOnlyOverflowIsCongestion(t *testing.T) {
	congested := func(l link, size int) float64 {
		s := newSim(l, 1)
		f, c := s.quiet()
		var ticks, yes float64
		s.every(sec/240, func() {
			f.offer(size)
			if ticks++; c.Congested() {
				yes++
			}
		})
		s.run(30 * sec)
		return yes / ticks
	}
	atMost(t, "share of the time under random loss", congested(link{mbit: 20, rtt: 50 * ms, queue: 50 * ms, loss: 0.1}, 100), 0)
	atMost(t, "share of the time under outages", congested(link{mbit: 20, rtt: 120 * ms, queue: 50 * ms, fading: 0.08}, 100), 0.05)
	atLeast(t, "share of the time under overload", congested(link{mbit: 1, rtt: 100 * ms, queue: 10 * ms}, 1000), 0.5)
}
