package netsim_test

import (
	"math"
	"math/bits"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lanes/lanes/netsim"
)

func inOrder(got []arrival) bool {
	return slices.IsSortedFunc(got, func(a, b arrival) int { return a.number - b.number })
}

func TestImpairments(t *testing.T) {
	const count = 10000
	for _, tc := range []struct {
		name  string
		link  netsim.Link
		check func(*testing.T, []arrival, netsim.Stats)
	}{
		{"delay", netsim.Link{Delay: 25 * ms}, func(t *testing.T, got []arrival, _ netsim.Stats) {
			wantNear(t, "arrivals", float64(len(got)), count, 0)
			for i, a := range got {
				if a != (arrival{i, 25 * ms}) {
					t.Fatalf("arrival %d is %v", i, a)
				}
			}
		}},
		{"jitter", netsim.Link{Delay: 10 * ms, Jitter: 20 * ms}, func(t *testing.T, got []arrival, _ netsim.Stats) {
			var sum time.Duration
			for _, a := range got {
				if sum += a.delay; a.delay < 10*ms || a.delay >= 30*ms {
					t.Fatalf("a packet took %v", a.delay)
				}
			}
			wantNear(t, "mean delay", sum.Seconds()/count, 0.020, 0.0003)
			if inOrder(got) {
				t.Error("no packet overtook another")
			}
		}},
		{"jitter in order", netsim.Link{Jitter: 20 * ms, KeepOrder: true}, func(t *testing.T, got []arrival, _ netsim.Stats) {
			if len(got) != count || !inOrder(got) || slices.ContainsFunc(got, func(a arrival) bool { return a.delay >= 20*ms }) {
				t.Error("packets were lost, out of order or later than Jitter")
			}
		}},
		{"loss", netsim.Link{Loss: 0.2}, func(t *testing.T, _ []arrival, s netsim.Stats) {
			wantNear(t, "share lost", float64(s.Lost.Packets)/count, 0.2, 0.015)
		}},
		{"endless outage", netsim.Link{BurstLoss: 1}, func(t *testing.T, _ []arrival, s netsim.Stats) {
			wantNear(t, "packets lost", float64(s.Outage.Packets), count, 0)
		}},
		{"tiny outages", netsim.Link{BurstLoss: 0.5, BurstLength: 1}, func(t *testing.T, _ []arrival, s netsim.Stats) {
			wantNear(t, "share lost", float64(s.Outage.Packets)/count, 0.5, 0.02)
		}},
		{"duplicate", netsim.Link{Delay: ms, Duplicate: 0.1}, func(t *testing.T, got []arrival, _ netsim.Stats) {
			wantNear(t, "share duplicated", float64(len(got))/count-1, 0.1, 0.012)
			wantNear(t, "distinct packets", float64(len(slices.Compact(got))), count, 0)
		}},
		{"reorder", netsim.Link{Delay: 5 * ms, Reorder: 0.1, KeepOrder: true}, func(t *testing.T, got []arrival, s netsim.Stats) {
			if inOrder(got) {
				t.Error("no packet overtook another")
			}
			held := slices.DeleteFunc(got, func(a arrival) bool { return a.delay != 10*ms })
			wantNear(t, "share held back", float64(len(held))/count, 0.1, 0.012)
			wantNear(t, "Reordered", float64(s.Reordered.Packets), float64(len(held)), 0)
		}},
		{"at the MTU", netsim.Link{MTU: 97}, func(t *testing.T, got []arrival, _ netsim.Stats) {
			wantNear(t, "arrivals", float64(len(got)), count, 0)
		}},
		{"over the MTU", netsim.Link{MTU: 96}, func(t *testing.T, _ []arrival, s netsim.Stats) {
			wantNear(t, "TooLarge", float64(s.TooLarge.Packets), count, 0)
		}},
		// 125 bytes on the wire each millisecond are 1 Mbit/s: twice the rate.
		{"rate", netsim.Link{Rate: 500_000, Queue: 100 * ms}, func(t *testing.T, got []arrival, s netsim.Stats) {
			wantNear(t, "arrivals", float64(len(got)), count/2+50, 1)
			wantNear(t, "QueueFull", float64(s.QueueFull.Packets), count/2-50, 1)
			wantNear(t, "first delay", got[0].delay.Seconds(), 0.002, 0)
			wantNear(t, "last delay", got[len(got)-1].delay.Seconds(), 0.102, 0.001)
		}},
		{"loss spends the rate", netsim.Link{Rate: 500_000, Loss: 0.5}, func(t *testing.T, got []arrival, _ netsim.Stats) {
			wantNear(t, "arrivals", float64(len(got)), count/4, 150)
		}},
	} {
		inBubble(t, tc.name, func(t *testing.T) {
			n, a, b := pair(t, 1, tc.link)
			got := stream(t, a, b, count, 97, ms)
			s := n.Stats()
			if s.Offered != (netsim.Count{Packets: count, Bytes: count * 125}) || s.Delivered.Packets != int64(len(got)) {
				t.Errorf("%d arrived, but the counts are %+v", len(got), s)
			}
			wantBalanced(t, s)
			tc.check(t, got, s)
		})
	}
}

func TestOutages(t *testing.T) {
	link := netsim.Link{BurstLoss: 0.2, BurstLength: 40 * ms}
	inBubble(t, "share and length", func(t *testing.T) {
		const count = 100_000 // 200 s, or about 1,000 outages
		_, a, b := pair(t, 1, link)
		got := stream(t, a, b, count, 4, 2*ms)
		outages := 0
		for i := 1; i < len(got); i++ {
			if got[i].number != got[i-1].number+1 {
				outages++
			}
		}
		lost := float64(count - len(got))
		wantNear(t, "share lost", lost/count, 0.2, 0.025)
		wantNear(t, "mean length in ms", 2*lost/float64(outages), 40, 5)
	})
	inBubble(t, "more traffic does not move them", func(t *testing.T) {
		_, a, b := pair(t, 1, link)
		sparse := stream(t, a, b, 500, 4, 10*ms)
		_, a, b = pair(t, 1, link)
		var sampled []arrival
		for _, a := range stream(t, a, b, 5000, 4, ms) {
			if a.number%10 == 0 {
				sampled = append(sampled, arrival{number: a.number / 10})
			}
		}
		if len(sparse) == 500 || !slices.Equal(sparse, sampled) {
			t.Errorf("%d of the sparse packets arrived, and %d dense ones sent at the same times", len(sparse), len(sampled))
		}
	})
}

func TestCorruptFlipsOneBitOfACopy(t *testing.T) {
	n, a, b := pair(t, 1, netsim.Link{Corrupt: 1})
	send(t, a, b.LocalAddr(), "")
	expect(t, b, "")
	sent, got := make([]byte, 50), make([]byte, 50)
	for range 100 {
		_, err := a.WriteTo(sent, b.LocalAddr())
		must(t, err)
		_, _, err = b.ReadFrom(got)
		must(t, err)
		flipped := 0
		for i := range got {
			flipped += bits.OnesCount8(got[i] ^ sent[i])
		}
		wantNear(t, "bits flipped", float64(flipped), 1, 0)
	}
	wantNear(t, "Corrupted", float64(n.Stats().Corrupted.Packets), 100, 0)
}

func TestSeedDecidesAll(t *testing.T) {
	link := netsim.Link{Delay: 5 * ms, Jitter: 5 * ms, Loss: 0.1, BurstLoss: 0.1, Duplicate: 0.1, Reorder: 0.1}
	inBubble(t, "whatever other hosts do", func(t *testing.T) {
		run := func(seed uint64, noise int) []arrival {
			n, a, b := pair(t, seed, link)
			stream(t, listen(t, n, "192.0.2.3:0"), b, noise, 4, 0)
			return stream(t, a, b, 500, 4, ms)
		}
		if !slices.Equal(run(1, 0), run(1, 100)) {
			t.Error("one seed gave two outcomes")
		}
		if slices.Equal(run(1, 0), run(2, 0)) {
			t.Error("two seeds gave one outcome")
		}
	})
}

func TestDropSeesPacketsAndMayChangeTheLink(t *testing.T) {
	n, a, b := pair(t, 1, netsim.Link{})
	must(t, n.SetLink(netsim.Link{Drop: func(p netsim.Packet) bool {
		if p.From != a.AddrPort() || p.To != b.AddrPort() || string(p.Data) != "first" {
			t.Errorf("Drop saw %v", p)
		}
		return n.SetLink(netsim.Link{}) == nil
	}}))
	send(t, a, b.LocalAddr(), "first")
	send(t, a, b.LocalAddr(), "second")
	expect(t, b, "second")
	wantNear(t, "Filtered", float64(n.Stats().Filtered.Packets), 1, 0)
}

func TestInvalidLinks(t *testing.T) {
	n, a, b := pair(t, 1, netsim.Link{})
	for field, link := range map[string]netsim.Link{
		"Delay": {Delay: -1}, "Jitter": {Jitter: math.MaxInt64}, "Loss": {Loss: 5},
		"BurstLoss": {BurstLoss: -0.1}, "BurstLength": {BurstLength: -1},
		"Duplicate": {Duplicate: math.NaN()}, "Reorder": {Reorder: 2}, "Corrupt": {Corrupt: math.Inf(1)},
		"Rate": {Rate: -1}, "Queue": {Queue: -1}, "MTU": {MTU: -1},
	} {
		_, listenErr := netsim.New(1, link).Listen("192.0.2.1:0")
		_, wrapErr := netsim.Wrap(a, 1, link)
		_, relayErr := netsim.NewRelay("127.0.0.1:0", "127.0.0.1:0", 1, link)
		routeErr := n.SetRoute(a.AddrPort().Addr(), b.AddrPort().Addr(), link)
		for _, err := range []error{link.Validate(), listenErr, wrapErr, relayErr, routeErr, n.SetLink(link)} {
			wantError(t, err, ": "+field+" is")
		}
	}
	send(t, a, b.LocalAddr(), "unharmed")
	expect(t, b, "unharmed")
}

func TestPresets(t *testing.T) {
	for _, name := range netsim.PresetNames() {
		link, err := netsim.Preset(name)
		must(t, err)
		must(t, link.Validate())
	}
	// Published figures rest on these.
	for name, want := range map[string]string{
		"perfect":   "perfect",
		"lossy":     "25ms delay, 5% loss, MTU 1472",
		"fading":    "60ms delay, 8% of the time in outages of 20ms, MTU 1472",
		"lossybulk": "50 Mbit/s with 50ms of queue, 25ms delay, 2% loss, MTU 1472",
		"mixed":     "20 Mbit/s with 250ms of queue, 25ms delay, MTU 1472",
	} {
		if link, err := netsim.Preset(name); err != nil || link.String() != want {
			t.Errorf("%s is %v (%v), want %s", name, link, err, want)
		}
	}
	_, err := netsim.Preset("pigeon")
	wantError(t, err, strings.Join(netsim.PresetNames(), ", "))
}
