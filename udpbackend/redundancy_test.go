package udpbackend_test

import (
	"flag"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/netsim"
)

var redundancySeeds = flag.Uint64("redundancy.seeds", 5, "number of runs on each link in TestRedundancy")

var (
	lossy  = netsim.Link{Delay: 25 * ms, Loss: 0.05}
	fading = netsim.Link{Delay: 60 * ms, BurstLoss: 0.08}
)

// updates is 30 s of messages.
func updates(hertz, size int) flow { return flow{30 * hertz, size, time.Second / time.Duration(hertz)} }

// echo is upload, with each message sent back as it arrives. The delays are round trips.
func (p *pair) echo(f flow) result {
	go func() {
		for range f.count {
			if m, err := p.server.Receive(p.t.Context(), nil); err != nil || p.server.Send(0, m.Data) != nil {
				return
			}
		}
	}()
	r := p.carry(p.client, p.client, f)
	r.wire /= 2
	return r
}

// TestRedundancy times new connections, so the time that they take to learn of the loss counts.
func TestRedundancy(t *testing.T) {
	upload, echo := (*pair).upload, (*pair).echo
	for _, tc := range []struct {
		name  string
		link  netsim.Link
		carry func(*pair, flow) result
		flow  flow
		p99   time.Duration
		wire  float64
	}{
		{"clean", netsim.Link{Delay: 25 * ms}, upload, updates(60, 100), 25 * ms, 2.3},
		{"lossy", lossy, upload, updates(60, 100), 28 * ms, 5},
		{"lossy 20 Hz", lossy, upload, updates(20, 100), 28 * ms, 7},
		{"lossy 30 Hz 600 bytes", lossy, upload, updates(30, 600), 28 * ms, 4},
		{"lossy 120 Hz 30 bytes", lossy, upload, updates(120, 30), 28 * ms, 10},
		{"lossy 120 Hz 600 bytes", lossy, upload, updates(120, 600), 28 * ms, 4},
		{"lossy echo", lossy, echo, updates(60, 100), 70 * ms, 5},
		{"1% loss", netsim.Link{Delay: 50 * ms, Loss: 0.01}, upload, updates(60, 100), 55 * ms, 5},
		{"10% loss", netsim.Link{Delay: 100 * ms, Loss: 0.1}, upload, updates(60, 100), 228 * ms, 6},
		{"jitter", with(lossy, func(l *netsim.Link) { l.Jitter = 3 * ms }), upload, updates(60, 100), 32 * ms, 5},
		{"jitter 600 bytes", with(lossy, func(l *netsim.Link) { l.Jitter = 10 * ms }), upload, updates(60, 600), 45 * ms, 4},
		{"fading", fading, upload, updates(60, 100), 180 * ms, 5},
		{"fading 20 Hz", fading, upload, updates(20, 100), 180 * ms, 6},
		{"fading 30 Hz 600 bytes", fading, upload, updates(30, 600), 180 * ms, 4},
		{"fading 120 Hz 30 bytes", fading, upload, updates(120, 30), 180 * ms, 10},
		{"fading echo", fading, echo, updates(60, 100), 300 * ms, 5},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var p99s []time.Duration
			var wires []float64
			for seed := range *redundancySeeds {
				synctest.Test(t, func(t *testing.T) {
					r := tc.carry(connectSeeded(t, seed, tc.link, lanes.Config{}), tc.flow)
					p99s, wires = append(p99s, r.p99().Round(ms)), append(wires, r.wire)
				})
			}
			slices.Sort(p99s)
			t.Log("p99 of each run:", p99s)
			atMost(t, "median p99", p99s[len(p99s)/2], tc.p99)
			atMost(t, "most wire", slices.Max(wires), tc.wire)
		})
	}
}

// TestRedundancyYields sends updates over links that can carry them, but not their copies.
func TestRedundancyYields(t *testing.T) {
	for _, queue := range []time.Duration{20 * ms, 200 * ms} {
		bubble(t, queue.String(), func(t *testing.T) {
			p := connect(t, netsim.Link{Delay: 25 * ms, Loss: 0.05, Rate: 250e3, Queue: queue}, lanes.Config{})
			r := p.upload(updates(60, 200))
			atMost(t, "share of packets that overflow", float64(p.Stats().QueueFull.Packets)/float64(p.Stats().Offered.Packets), 0.04)
			atMost(t, "p99", r.p99(), 250*ms)
			atMost(t, "wire", r.wire, 2.5)
		})
	}
}
