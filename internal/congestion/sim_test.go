package congestion

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	ms = time.Millisecond

	fullPacket = 1472 // UDP payload
	headers    = 28   // IP and UDP
	framing    = 47   // of a packet's UDP payload, what is not the application's
	ackSize    = 80   // on the wire

	origin = mono.Time(time.Hour)
)

// link describes a simulated path. Loss, outages and jitter apply in both directions.
type link struct {
	mbit      float64
	rtt       time.Duration
	queue     time.Duration // at the rate mbit
	loss      float64
	lossFirst bool          // random loss strikes before the bottleneck, and so costs none of its rate
	fading    float64       // share of the time lost in outages that average 20 ms
	jitter    time.Duration // uniform, and keeps the order
	reorder   float64       // share of packets that are held back by a quarter of the round trip
	backMbit  float64       // of the return path; zero is unlimited

	// scale gives the rate, as a multiple of mbit, and extra the added loss, at a time into the run.
	scale, extra func(time.Duration) float64

	// Hosts that are limited by their CPU. The bottleneck is then the receiver, and its queue the socket buffer.
	senderMbit float64
	batch      time.Duration // the receiver reads for this long before it acknowledges
	stalls     float64       // share of the time that each end loses in stalls of 1 to 4 ms
}

func wireTime(bytes int, mbit float64) time.Duration {
	return time.Duration(float64(bytes) * 8e3 / mbit)
}

// blackouts is a random sequence of intervals, asked about in rising order of time.
type blackouts struct {
	share      float64
	mean       time.Duration
	length     func() float64 // with a mean of 1
	from, till mono.Time
}

// end returns when the interval that covers now is over, or now if none does.
func (b *blackouts) end(now mono.Time, rng *rand.Rand) mono.Time {
	if b.share == 0 {
		return now
	}
	for b.till = max(b.till, origin); b.till <= now; {
		b.from = b.till.Add(time.Duration(rng.ExpFloat64() * float64(b.mean) * (1 - b.share) / b.share))
		b.till = b.from.Add(time.Duration(b.length() * float64(b.mean)))
	}
	if now < b.from {
		return now
	}
	return b.till
}

// direction is the state of one direction of a link.
type direction struct {
	free, lastArrival, stalled mono.Time
	outages, stalls            blackouts
}

type event struct {
	at  mono.Time
	seq int
	run func(int)
	arg int
}

func (e *event) before(o *event) bool { return e.at < o.at || e.at == o.at && e.seq < o.seq }

// sim is a deterministic discrete-event simulation of flows that share one link.
type sim struct {
	link
	rng         *rand.Rand
	now         mono.Time
	events      []event // a binary heap; container/heap would allocate for each one
	seq         int
	forth, back direction
	delays      []time.Duration // the bottleneck's queue, sampled at 60 Hz
}

func newSim(l link, seed uint64) *sim {
	s := &sim{link: l, rng: rand.New(rand.NewPCG(seed, 1)), now: origin}
	s.forth.outages = blackouts{share: l.fading, mean: 20 * ms, length: s.rng.ExpFloat64}
	s.forth.stalls = blackouts{share: l.stalls, mean: 2500 * time.Microsecond,
		length: func() float64 { return 0.4 + 1.2*s.rng.Float64() }}
	s.back = s.forth
	s.every(time.Second/60, func() { s.delays = append(s.delays, max(s.forth.free.Sub(s.now), 0)) })
	return s
}

func (s *sim) at(t mono.Time, run func(int), arg int) {
	s.seq++
	s.events = append(s.events, event{max(t, s.now), s.seq, run, arg})
	h := s.events
	for i := len(h) - 1; i > 0 && h[i].before(&h[(i-1)/2]); i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
}

func (s *sim) pop() event {
	first, last := s.events[0], len(s.events)-1
	s.events[0] = s.events[last]
	s.events = s.events[:last]
	for h, i := s.events, 0; ; {
		child := 2*i + 1
		if child+1 < last && h[child+1].before(&h[child]) {
			child++
		}
		if child >= last || !h[child].before(&h[i]) {
			return first
		}
		h[i], h[child], i = h[child], h[i], child
	}
}

func (s *sim) every(d time.Duration, f func()) {
	var tick func(int)
	tick = func(int) { f(); s.at(s.now.Add(d), tick, 0) }
	s.at(s.now, tick, 0)
}

func (s *sim) run(d time.Duration) {
	end := s.now.Add(d)
	for s.events[0].at <= end {
		e := s.pop()
		s.now = e.at
		e.run(e.arg)
	}
	s.now = end
}

// measure runs for d, and returns the Mbit/s of payload that each flow delivered meanwhile.
func (s *sim) measure(d time.Duration, flows ...*flow) []float64 {
	rates := make([]float64, len(flows))
	for i, f := range flows {
		rates[i] = float64(f.payload)
	}
	s.run(d)
	for i, f := range flows {
		rates[i] = (float64(f.payload) - rates[i]) * 8e-6 / d.Seconds()
	}
	return rates
}

func (s *sim) drops(d *direction) bool {
	loss := s.loss
	if s.extra != nil {
		loss += s.extra(s.now.Sub(origin))
	}
	return d.outages.end(s.now, s.rng) > s.now || loss > 0 && s.rng.Float64() < loss
}

func (s *sim) arrival(d *direction, left mono.Time) mono.Time {
	d.lastArrival = max(d.lastArrival, left.Add(s.rtt/2+time.Duration(s.rng.Float64()*float64(s.jitter))))
	return d.lastArrival
}

// carry sends a data packet, and calls deliver if it arrives. It reports whether the queue overflowed.
func (s *sim) carry(size int, deliver func(int), arg int) (overflow bool) {
	dropped, d, mbit := s.drops(&s.forth), &s.forth, s.mbit
	if dropped && s.lossFirst {
		return false
	}
	if s.scale != nil {
		mbit *= s.scale(s.now.Sub(origin))
	}
	awake := d.stalls.end(s.now, s.rng)
	if awake > max(d.stalled, s.now) {
		d.free, d.stalled = max(d.free, s.now).Add(awake.Sub(s.now)), awake
	}
	start := max(d.free, s.now)
	if float64(start.Sub(awake))*mbit > float64(max(s.queue, wireTime(3*fullPacket, s.mbit)))*s.mbit {
		return true
	}
	d.free = start.Add(wireTime(size+headers, mbit))
	if !dropped {
		at := s.arrival(d, d.free)
		if s.reorder > 0 && s.rng.Float64() < s.reorder {
			at = at.Add(s.rtt / 4)
		}
		s.at(at, deliver, arg)
	}
	return false
}

// carryBack sends an acknowledgement.
func (s *sim) carryBack(deliver func(int), arg int) {
	d := &s.back
	if s.drops(d) || d.free.Sub(s.now) > max(s.queue, 20*ms) {
		return
	}
	d.free = max(d.free, s.now)
	if s.backMbit > 0 {
		d.free = d.free.Add(wireTime(ackSize, s.backMbit))
	}
	s.at(s.arrival(d, d.free), deliver, arg)
}

// payloadMbit is the most payload that the link can deliver at its nominal rate.
func (l link) payloadMbit() float64 {
	mbit := l.mbit * (fullPacket - framing) / (fullPacket + headers) * (1 - l.fading)
	if !l.lossFirst {
		mbit *= 1 - l.loss
	}
	return mbit
}

func percentile(samples []time.Duration, p float64) time.Duration {
	return slices.Sorted(slices.Values(samples))[int(math.Ceil(p/100*float64(len(samples))))-1]
}
