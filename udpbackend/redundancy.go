package udpbackend

import (
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
)

const (
	// Where losses are independent, the first copy waits quickCopy for a ride, and others about nextCopy.
	quickCopy = 2 * time.Millisecond
	nextCopy  = 16 * time.Millisecond

	// A chunk of up to tinyChunk bytes costs less than a packet's headers, and so gets one more copy.
	tinyChunk = 58

	// calmTime is how long the path must be without a queue for each copy that one took away to return.
	calmTime = 3 * time.Second

	// Copies may take a share of the bandwidth, or leastBudget bytes a second if that is more.
	budgetShare = 16
	leastBudget = 256 << 10
	budgetDepth = 250 * time.Millisecond
	maxPlans    = 128

	// copySlack allows for a copy having a longer header than its original.
	copySlack = 16
)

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

	yielded   int // copies of each chunk that are left out
	yieldedAt mono.Time
}

// schedule times the next copy of p, and reports false if there is none.
//
// Where losses come in spells, copies keep apart so as not to die together, but the second still leaves
// before a resend could. Only where they may be independent does the first follow at once.
func (r *redundancy) schedule(now mono.Time, p *plan, rtt time.Duration) bool {
	spell, quick, gap := r.spell(), min(quickCopy, rtt/8), rtt*2/5
	switch {
	case r.unsure():
	case spell > 0:
		gap = min(gap, max(4*spell, quick))
	default:
		gap = min(gap, nextCopy)
	}
	overdue := p.pulledAt.Add(rtt + maxAckDelay)
	switch {
	case p.left > 0 && (spell == 0 || r.unsure()) && now == p.pulledAt:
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

// yield gives up a copy for each round trip that shows a queue, which may be of the copies' making.
func (r *redundancy) yield(now mono.Time, queued bool, rtt time.Duration) {
	switch since := now.Sub(r.yieldedAt); {
	case queued && since > rtt:
		r.yielded, r.yieldedAt = min(r.yielded+1, mostCopies), now
	case r.yielded > 0 && since > calmTime:
		r.yielded, r.yieldedAt = r.yielded-1, now
	}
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
	if copies == 0 {
		return
	}
	r.yield(now, c.congestion.Queued(), c.rtt.smoothed)
	if copies = min(copies, mostCopies-r.yielded); c.congestion.Congested() {
		copies /= 2
	}
	if copies == 0 {
		return
	}
	for _, chunk := range chunks {
		if !chunk.Urgent || len(r.plans) == maxPlans || r.spentTo > now.Add(budgetDepth) {
			continue
		}
		copies := copies
		if chunk.Size <= tinyChunk && copies == 2 && r.yielded == 0 {
			copies++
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
