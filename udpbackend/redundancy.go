package udpbackend

import (
	"math"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
)

const (
	// The estimates remember about this many packets, and this many losses.
	packetMemory = 512
	lossMemory   = 64
	// burstyAbove is the correlation between neighbouring losses that counts as bursts.
	burstyAbove = 0.2

	// quickCopy is how long the first copy waits for a ride when losses are independent.
	quickCopy = 4 * time.Millisecond

	// Copies may take a share of the bandwidth, or leastBudget bytes a second if that is more.
	budgetShare = 16
	leastBudget = 32 << 10
	budgetDepth = 250 * time.Millisecond
	maxPlans    = 128

	// copySlack allows for a copy having a longer header than its original.
	copySlack = 16
)

// A lossPattern measures how often packets are lost, and how long a bad spell lasts.
type lossPattern struct {
	seen, lost float32
	// Of the packets that followed a lost one: their number, how many were lost too, and their total lag.
	followers, followersLost, lag float32
	lostAt                        mono.Time // when the last packet was sent, if it was lost
}

// observe takes the fate of each packet, in the order of sending.
func (l *lossPattern) observe(sentAt mono.Time, lost bool) {
	var weight float32
	if lost {
		weight = 1
	}
	const keepPacket, keepLoss = 1 - 1.0/packetMemory, 1 - 1.0/lossMemory
	l.seen = l.seen*keepPacket + 1
	if l.lost = l.lost*keepPacket + weight; l.lost < 0.01 {
		l.lost = 0 // or it would decay into denormal numbers, which are slow
	}
	if l.lostAt != 0 {
		l.followers = l.followers*keepLoss + 1
		l.followersLost = l.followersLost*keepLoss + weight
		l.lag = l.lag*keepLoss + float32(sentAt.Sub(l.lostAt))
	}
	if l.lostAt = 0; lost {
		l.lostAt = sentAt
	}
}

// pardon takes back a loss.
func (l *lossPattern) pardon() { l.lost = max(l.lost-1, 0) }

// copies returns how many copies leave about one message in a thousand to be resent.
func (l *lossPattern) copies() int {
	switch {
	case l.lost <= 0.003*l.seen:
		return 0
	case l.lost <= 0.015*l.seen:
		return 1
	case l.lost <= 0.12*l.seen:
		return 2
	default:
		return 3
	}
}

// spell returns the time in which the correlation between losses falls by e, or zero if there is none.
func (l *lossPattern) spell() time.Duration {
	rate := l.lost / l.seen
	excess := l.followersLost - rate*l.followers
	correlation := excess / (l.followers * (1 - rate))
	if excess < 1.5 || correlation < burstyAbove {
		return 0
	}
	return time.Duration(float64(l.lag/l.followers) / -math.Log(min(float64(correlation), 0.95)))
}

// A plan is the copies that remain to be sent of one chunk. The next rides in any packet that leaves after
// from, or else leaves at by.
type plan struct {
	chunk    backend.Chunk
	pulledAt mono.Time
	from, by mono.Time
	left     int
}

// redundancy repeats urgent chunks before any is known to be lost, since a resend costs a round trip.
type redundancy struct {
	lossPattern
	plans   []plan
	dueAt   mono.Time // the earliest by, while there are plans
	spentTo mono.Time // the budget is spent up to this time
}

// schedule times the next copy of p, and reports false if there is none.
//
// Copies keep apart so as not to die together, but the second still leaves before a resend could. Only where
// losses are independent does the first follow at once.
func (r *redundancy) schedule(now mono.Time, p *plan, rtt time.Duration) bool {
	spell, quick, gap := r.spell(), min(quickCopy, rtt/8), rtt*2/5
	if spell > 0 {
		gap = min(gap, max(4*spell, quick))
	}
	overdue := p.pulledAt.Add(rtt + maxAckDelay)
	switch {
	case p.left > 0 && spell == 0 && now == p.pulledAt:
		p.from, p.by = now.Add(quick/4+1), now.Add(quick+1)
	case p.left > 0:
		p.from, p.by = now.Add(gap*3/4+1), now.Add(gap*5/4+1)
	case p.left == 0 && spell > 0 && now < overdue:
		// A spell that takes every copy also delays the news of it. This copy is free if the ack comes in time.
		p.from, p.by = overdue, overdue.Add(gap/2)
	default:
		return false
	}
	return true
}

func (r *redundancy) deadline() mono.Time {
	if len(r.plans) == 0 {
		return mono.Never
	}
	return r.dueAt
}

func (r *redundancy) release() {
	if len(r.plans) == 0 {
		r.plans = nil
	}
}

// planCopies plans copies of the urgent ones among chunks that were just pulled.
func (c *conn) planCopies(now mono.Time, chunks []backend.Chunk) {
	r := &c.redundancy
	copies := r.copies()
	if copies > 0 && c.congestion.Congested() {
		copies /= 2
	}
	if copies == 0 {
		return
	}
	for _, chunk := range chunks {
		if !chunk.Urgent || len(r.plans) == maxPlans || r.spentTo > now.Add(budgetDepth) {
			continue
		}
		budget := max(c.congestion.Bandwidth()/budgetShare, leastBudget)
		r.spentTo = max(r.spentTo, now).Add(time.Duration(copies) * time.Duration(chunk.Size) * time.Second / time.Duration(budget))
		p := plan{chunk: chunk, pulledAt: now, left: copies}
		r.schedule(now, &p, c.rtt.smoothed)
		r.dueAt = min(r.deadline(), p.by)
		r.plans = append(r.plans, p)
	}
}

// appendCopies adds the copies that are ready and fit to a packet.
func (c *conn) appendCopies(now mono.Time, packet []byte) []byte {
	r := &c.redundancy
	kept := r.plans[:0]
	r.dueAt = mono.Never
	for _, p := range r.plans {
		if p.from <= now && cap(packet)-len(packet) >= min(int(p.chunk.Size)+copySlack, backend.MinRoom-maxAckSize) {
			before := len(packet)
			packet, c.flight.chunks.buf = c.session.Repeat(now, packet, c.flight.chunks.buf, p.chunk)
			if p.left--; len(packet) == before || !r.schedule(now, &p, c.rtt.smoothed) {
				continue
			}
		}
		r.dueAt = min(r.dueAt, p.by)
		kept = append(kept, p)
	}
	r.plans = kept
	return packet
}
