package congestion

import (
	"slices"
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	maxAckDelay = 35 * ms
	timerSlack  = 1100 * time.Microsecond
	gsoPackets  = 44
)

// controller is what a flow needs of a Controller, so that Reno can stand in.
type controller interface {
	Allowance(mono.Time) (int, mono.Time)
	Sent(mono.Time, int) Packet
	Idle()
	Acked(mono.Time, *Packet)
	Lost(mono.Time, *Packet)
	Passed(*Packet)
	Discard(*Packet)
	Spurious()
	Update(mono.Time, time.Duration)
	InFlight() int
}

type fate uint8

const (
	flying fate = iota
	acked
	lost
)

type sentPacket struct {
	Packet
	fate fate
}

type queuedPacket struct {
	size  int
	since mono.Time
}

// ack covers the first count arrivals.
type ack struct {
	count int
	delay time.Duration
}

// flow is both ends of a connection: RFC 9002 loss detection, and the transport's policy for acknowledging.
type flow struct {
	*sim
	cc   controller
	bulk bool // always has a full packet to send

	backlog             []queuedPacket
	sent                []sentPacket
	oldest, largest     int // oldest in flight; largest acknowledged
	heard               int // arrivals that the sender knows of
	srtt, rttvar, least time.Duration
	latest              time.Duration
	packetGap           int
	timeGap             time.Duration
	probes              int
	lastSent, lossAt    mono.Time
	wakeAt, busy        mono.Time

	arrivals          []int
	acks              []ack
	expected, waiting int
	lastAck, ackAt    mono.Time
	newestAt          mono.Time
	ackEvery          int // packets that force an acknowledgement

	payload, wire, overflows int
	waits                    []time.Duration // of each offered packet, at the sender

	onWake, onArrival, onAck, onAckTimer func(int) // bound once, since a method value allocates
}

func (s *sim) newFlow(cc controller) *flow {
	rtt := s.rtt + s.jitter
	f := &flow{sim: s, cc: cc, largest: -1, srtt: rtt, rttvar: rtt / 2, least: rtt, packetGap: 3, ackEvery: 32,
		wakeAt: mono.Never, ackAt: mono.Never, lossAt: mono.Never}
	f.onWake, f.onArrival, f.onAck, f.onAckTimer = f.wake, f.arrive, f.acknowledged, f.ackTimer
	return f
}

// quiet starts a flow under a Controller that sends only what it is offered. Its first round trip is as
// rough as a handshake's.
func (s *sim) quiet() (*flow, *Controller) {
	c := new(Controller)
	c.Reset(s.now, s.rtt+s.jitter+max(s.forth.free.Sub(s.now), 0)+2*ms, fullPacket, 0)
	return s.newFlow(c), c
}

func (s *sim) bulk() *flow {
	f, _ := s.quiet()
	return f.flood()
}

func (f *flow) flood() *flow {
	f.bulk = true
	f.send()
	return f
}

func (f *flow) offer(bytes int) {
	for ; bytes > 0; bytes -= fullPacket - framing {
		f.backlog = append(f.backlog, queuedPacket{min(bytes+framing, fullPacket), f.now})
	}
	f.send()
}

// overflow returns the share of packets that the bottleneck dropped.
func (f *flow) overflow() float64 { return float64(f.overflows) / float64(len(f.sent)) }

func (f *flow) send() {
	next := f.busy
	if f.now >= f.busy {
		next = f.burst()
	}
	if timer := min(next, f.lossAt, f.probeAt()); timer < f.wakeAt {
		f.wakeAt = timer
		if timer != f.busy {
			timer = timer.Add(time.Duration(f.rng.Int64N(int64(timerSlack))))
		}
		f.at(timer, f.onWake, int(f.wakeAt%1e9))
	}
}

// burst sends what is allowed, and returns when to try again.
func (f *flow) burst() mono.Time {
	for {
		allowed, next := f.cc.Allowance(f.now)
		if allowed <= 0 {
			return next
		}
		n := 0
		for ; allowed > 0 && n < gsoPackets; n++ {
			size := fullPacket
			if len(f.backlog) > 0 {
				size = f.backlog[0].size
				f.waits = append(f.waits, f.now.Sub(f.backlog[0].since))
				f.backlog = f.backlog[1:]
			} else if !f.bulk {
				f.cc.Idle()
				return mono.Never
			}
			f.transmit(size)
			allowed -= size
		}
		if f.senderMbit > 0 {
			f.busy = f.back.stalls.end(f.now, f.rng).Add(wireTime(n*fullPacket, f.senderMbit))
			return f.busy
		}
	}
}

func (f *flow) transmit(size int) {
	f.sent = append(f.sent, sentPacket{Packet: f.cc.Sent(f.now, size)})
	f.lastSent = f.now
	f.wire += size + headers
	if f.carry(size, f.onArrival, len(f.sent)-1) {
		f.overflows++
	}
}

func (f *flow) probeAt() mono.Time {
	if f.cc.InFlight() == 0 {
		return mono.Never
	}
	pto := f.srtt + max(4*f.rttvar, ms) + maxAckDelay
	return f.lastSent.Add(min(pto<<min(f.probes, 8), max(pto, 400*ms)))
}

func (f *flow) wake(id int) {
	if id != int(f.wakeAt%1e9) {
		return
	}
	f.wakeAt = mono.Never
	if f.now >= f.lossAt {
		f.detectLoss()
		f.cc.Update(f.now, 0)
	} else if f.now >= f.probeAt() {
		for f.probes++; f.probes >= 3 && f.oldest < len(f.sent); f.oldest++ {
			if p := &f.sent[f.oldest]; p.fate == flying {
				p.fate = lost
				f.cc.Discard(&p.Packet)
			}
		}
		f.transmit(framing)
		f.transmit(framing)
	}
	f.send()
}

func (f *flow) acknowledged(i int) {
	if awake := f.back.stalls.end(f.now, f.rng); awake > f.now {
		f.at(awake, f.onAck, i)
		return
	}
	a := f.acks[i]
	if a.count <= f.heard {
		return
	}
	numbers := f.arrivals[f.heard:a.count]
	slices.Sort(numbers)
	f.heard, f.probes = a.count, 0
	for _, n := range numbers {
		p := &f.sent[n]
		if p.fate == lost {
			f.packetGap = max(f.packetGap, f.largest-n+1)
			f.timeGap = min(f.timeGap+f.srtt/8, f.srtt)
			f.cc.Spurious()
		} else {
			f.cc.Acked(f.now, &p.Packet)
		}
		p.fate = acked
	}
	var rtt time.Duration
	if n := numbers[len(numbers)-1]; n > f.largest {
		f.largest, f.latest = n, f.now.Sub(f.sent[n].SentAt)
		rtt = f.latest - a.delay
		f.least = min(f.least, rtt)
		f.rttvar += ((f.srtt - rtt).Abs() - f.rttvar) / 4
		f.srtt += (rtt - f.srtt) / 8
	}
	f.detectLoss()
	f.cc.Update(f.now, rtt)
	f.send()
}

func (f *flow) detectLoss() {
	f.lossAt = mono.Never
	patience := max(max(f.srtt, f.latest)*9/8+f.timeGap, ms)
	for ; f.oldest <= f.largest; f.oldest++ {
		p := &f.sent[f.oldest]
		if p.fate != flying {
			f.cc.Passed(&p.Packet)
			continue
		}
		if due := p.SentAt.Add(patience); f.largest-f.oldest < f.packetGap && f.now < due {
			f.lossAt = due
			return
		}
		p.fate = lost
		f.cc.Lost(f.now, &p.Packet)
	}
}

func (f *flow) arrive(n int) {
	f.payload += int(f.sent[n].Size) - framing
	f.arrivals = append(f.arrivals, n)
	gap := n != f.expected
	if n >= f.expected {
		f.expected, f.newestAt = n+1, f.now
	}
	f.waiting++
	due := f.now.Add(maxAckDelay)
	switch {
	case gap || f.waiting >= f.ackEvery:
		due = f.now.Add(f.batch)
	case f.waiting >= 4:
		due = min(due, max(f.now.Add(f.batch), f.lastAck.Add(f.least/8)))
	case f.waiting >= 2:
		due = min(due, max(f.now.Add(f.batch), f.lastAck.Add(f.least/3)))
	}
	if due < f.ackAt {
		f.ackAt = due
		f.at(due, f.onAckTimer, 0)
	}
}

func (f *flow) ackTimer(int) {
	if f.now < f.ackAt {
		return
	}
	f.ackAt, f.lastAck, f.waiting = mono.Never, f.now, 0
	f.acks = append(f.acks, ack{len(f.arrivals), f.now.Sub(f.newestAt)})
	f.wire += ackSize
	f.carryBack(f.onAck, len(f.acks)-1)
}
