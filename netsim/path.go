package netsim

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"
)

// A path is one direction of a link. It decides the fate of each packet and
// reads no clock: its times count from the simulator's start.
type path struct {
	link        *Link
	destination func(*packet) *mailbox // nil if nobody is there

	rand        *rand.Rand
	outages     outages
	busyUntil   time.Duration // when the queue will have drained
	lastInOrder time.Duration // the latest arrival of a packet that was not held back
}

func newPath(seed uint64, name string, link *Link, destination func(*packet) *mailbox) *path {
	// Hashing keeps the streams of neighbouring seeds and hosts unrelated.
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s", seed, name))
	stream := func(b []byte) *rand.Rand {
		return rand.New(rand.NewPCG(binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])))
	}
	return &path{link: link, destination: destination, rand: stream(sum[:16]), outages: outages{rand: stream(sum[16:])}}
}

// cross takes p over the link. It sets p.arrival and returns nil, or returns
// the count in stats that the dropped packet belongs in.
func (pa *path) cross(now time.Duration, p *packet, stats *Stats) (dropped *Count) {
	link := pa.link
	if link.MTU > 0 && len(p.Data) > link.MTU {
		return &stats.TooLarge
	}
	departure := now
	if link.Rate > 0 {
		if pa.busyUntil-now > link.queue() {
			return &stats.QueueFull
		}
		departure = max(now, pa.busyUntil) + time.Duration(p.wireSize())*8*time.Second/time.Duration(link.Rate)
	}
	pa.busyUntil = departure
	if pa.outages.cover(departure, link.BurstLoss, link.burstLength()) {
		return &stats.Outage
	}
	if pa.chance(link.Loss) {
		return &stats.Lost
	}

	p.arrival = departure + link.Delay
	if link.Jitter > 0 {
		p.arrival += time.Duration(pa.rand.Int64N(int64(link.Jitter)))
	}
	if link.KeepOrder {
		p.arrival = max(p.arrival, pa.lastInOrder)
	}
	pa.lastInOrder = max(p.arrival, pa.lastInOrder)
	if pa.chance(link.Reorder) {
		p.arrival += max(link.Delay, time.Millisecond)
		stats.Reordered.add(p.wireSize())
	}
	if len(p.Data) > 0 && pa.chance(link.Corrupt) {
		p.Data[pa.rand.IntN(len(p.Data))] ^= 1 << pa.rand.IntN(8)
		stats.Corrupted.add(p.wireSize())
	}
	return nil
}

func (pa *path) chance(share float64) bool { return share > 0 && pa.rand.Float64() < share }

// outages alternates between up and down. It has a random stream of its own,
// so that sending more packets does not move the outages.
type outages struct {
	rand   *rand.Rand
	share  float64
	length time.Duration

	down  bool
	until float64 // when down next changes, in nanoseconds; a float, since a gap may outlast any Duration
}

// cover reports whether the link is down at the given time.
func (o *outages) cover(at time.Duration, share float64, length time.Duration) bool {
	changed := share != o.share || length != o.length
	o.share, o.length = share, length
	if share == 0 || share == 1 {
		return share == 1
	}
	// The process has no memory, so after a long silence a fresh start is as
	// good as a replay of every outage that nobody saw.
	const longSilence = 1000 // outages
	now := float64(at)
	if changed || now-o.until > longSilence*float64(length)/share {
		o.down = o.rand.Float64() < share
		o.until = now + o.spell()
	}
	for o.until < now {
		o.down = !o.down
		o.until += o.spell()
	}
	return o.down
}

// spell draws the length of the current outage or gap: at least enough to
// move until on.
func (o *outages) spell() float64 {
	mean := float64(o.length)
	if !o.down {
		mean *= (1 - o.share) / o.share
	}
	return max(o.rand.ExpFloat64()*mean, o.until*0x1p-52)
}
