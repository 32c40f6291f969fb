package udpbackend

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	// packetThreshold is how many later packets must arrive for one to be lost (RFC 9002 §6.1.1).
	packetThreshold = 3
	// reorderMemory is how many losses in a row must be real before reordering is taken to have stopped.
	reorderMemory = 256
	// maxProbes is how many timeouts in a row make an outage.
	maxProbes = 3
)

var errUnsentAcked = errors.New("acknowledged a packet that was never sent")

// numbering hands out packet numbers. It skips one now and then, which only a peer that acknowledges
// packets without having seen them would report (RFC 9000 §21.4).
type numbering struct {
	next            uint64
	skipped, toSkip uint64 // skipped is zero until there is one
}

func (n *numbering) planSkip() {
	period := min(max(n.next, 256), 1<<16)
	n.toSkip = n.next + period + rand.Uint64N(period)
}

func (n *numbering) take() uint64 {
	if n.next == n.toSkip {
		n.skipped = n.next
		n.next++
		n.planSkip()
	}
	n.next++
	return n.next - 1
}

func (n *numbering) sentAll(s span) bool {
	return s.To <= n.next && (n.skipped == 0 || n.skipped < s.From || n.skipped >= s.To)
}

// recovery is the state of loss detection (RFC 9002 §6).
type recovery struct {
	acked   uint64    // one more than the highest number acknowledged
	sampled uint64    // likewise, of packets that asked for an ack
	lossAt  mono.Time // when the oldest packet will count as lost; zero if none is overtaken

	// reorder is how long an overtaken packet has been seen to come late. While it is set, only time
	// makes a packet lost.
	reorder    time.Duration
	realLosses int

	probes    int       // timeouts since the last ack
	probeFrom mono.Time // when the wait for the next began
}

// inOutage reports that the flight was given up, and that only probes leave until one is answered.
func (r *recovery) inOutage() bool { return r.probes >= maxProbes }

// newestAcked is the highest-numbered packet that an ack reports for the first time.
type newestAcked struct {
	number uint64
	sentAt mono.Time // zero if there is none
}

func (n *newestAcked) note(number uint64, sentAt mono.Time) {
	if number >= n.number {
		*n = newestAcked{number, sentAt}
	}
}

func (c *conn) onAck(now mono.Time, ack *ackFrame) error {
	spans := ack.spans()
	for _, s := range spans {
		if !c.numbers.sentAll(s) {
			return errUnsentAcked
		}
	}
	r := &c.recovery
	r.acked = max(r.acked, spans[0].To)
	var newest newestAcked
	for _, s := range slices.Backward(spans) {
		c.ackLost(now, s, &newest)
		c.ackFlight(now, s, &newest)
	}
	if newest.sentAt == 0 {
		return nil
	}
	var rtt time.Duration
	if newest.number >= r.sampled {
		r.sampled = newest.number + 1
		rtt = c.rtt.sample(now.Sub(newest.sentAt), ack.delay)
	}
	r.probes = 0
	c.detectLoss(now, rtt)
	return nil
}

// ackFlight reports the packets in s to the session, each unbroken run of new ones in one call.
func (c *conn) ackFlight(now mono.Time, s span, newest *newestAcked) {
	packets := c.flight.packets.items()
	i := 0
	if len(packets) > 0 && packets[0].number < s.From {
		i = sort.Search(len(packets), func(i int) bool { return packets[i].number >= s.From })
	}
	for ; i < len(packets) && packets[i].number < s.To; i++ {
		first := i
		for ; i < len(packets) && packets[i].number < s.To && !packets[i].acked; i++ {
			p := &packets[i]
			p.acked = true
			c.congestion.Acked(now, &p.Packet)
			c.mtu.acked(now, p)
		}
		if i == first {
			continue
		}
		last := &packets[i-1]
		newest.note(last.number, last.SentAt)
		if chunks := c.flight.chunksOf(&packets[first], last); len(chunks) > 0 {
			c.session.Acked(now, chunks)
		}
	}
}

// ackLost learns from packets in s that were taken for lost.
func (c *conn) ackLost(now mono.Time, s span, newest *newestAcked) {
	q := &c.flight.lost
	lost := q.items()
	if len(lost) == 0 || lost[len(lost)-1].number < s.From {
		return
	}
	first := sort.Search(len(lost), func(i int) bool { return lost[i].number >= s.From })
	end := first
	for ; end < len(lost) && lost[end].number < s.To; end++ {
		p := lost[end]
		newest.note(p.number, p.sentAt)
		if p.blamed {
			c.pardon(now.Sub(p.sentAt))
		}
	}
	q.buf = slices.Delete(q.buf, q.head+first, q.head+end)
}

// pardon takes back the loss of a packet that was acknowledged after the given time.
func (c *conn) pardon(elapsed time.Duration) {
	r, rtt := &c.recovery, c.rtt.smoothed
	r.reorder = min(max(r.reorder, (elapsed-rtt)*5/4, rtt/4, granularity), rtt+maxAckDelay)
	r.realLosses = 0
	c.stats.PacketsLost--
	c.congestion.Spurious()
	c.redundancy.pardon()
}

// detectLoss retires the oldest packets whose fate is known, and acts on that and on a new sample, if any.
func (c *conn) detectLoss(now mono.Time, sample time.Duration) {
	r := &c.recovery
	rtt := max(c.rtt.smoothed, c.rtt.latest)
	patience := rtt + max(rtt/8, granularity, r.reorder)
	packets := c.flight.packets.items()
	r.lossAt = 0
	n := 0
	for ; n < len(packets) && packets[n].number < r.acked; n++ {
		p := &packets[n]
		if p.acked {
			c.congestion.Passed(&p.Packet)
		} else {
			overtaken := r.reorder == 0 && r.acked-p.number > packetThreshold
			if due := p.SentAt.Add(patience); now < due && !overtaken {
				r.lossAt = due
				break
			}
			c.lose(now, p, !p.mtuProbe)
		}
		if !p.mtuProbe {
			c.redundancy.observe(p.SentAt, !p.acked)
		}
	}
	c.flight.drop(n)
	c.congestion.Update(now, sample)
	c.mtu.judge(c.numbers.next)
	c.reportPath()
}

// lose gives up on p. Only with blame does that say something about congestion or reordering.
func (c *conn) lose(now mono.Time, p *sentPacket, blame bool) {
	if blame {
		c.congestion.Lost(now, &p.Packet)
		if c.recovery.realLosses++; c.recovery.realLosses >= reorderMemory {
			c.recovery.reorder = 0
		}
	} else {
		c.congestion.Discard(&p.Packet)
	}
	if !p.mtuProbe {
		c.stats.PacketsLost++
	}
	c.mtu.lost(now, p)
	c.flight.rememberLost(p, blame)
	if p.chunks > 0 {
		c.session.Lost(now, c.flight.chunksOf(p, p))
	}
}

// abandonFlight gives up on every packet, because the path has gone.
func (c *conn) abandonFlight(now mono.Time) {
	packets := c.flight.packets.items()
	for i := range packets {
		if !packets[i].acked {
			c.lose(now, &packets[i], false)
		}
	}
	c.flight.drop(len(packets))
	c.recovery.lossAt = 0
}

// recoveryDeadline returns when a packet will count as lost, or else when to probe.
func (c *conn) recoveryDeadline() mono.Time {
	switch r := &c.recovery; {
	case r.lossAt != 0:
		return r.lossAt
	case c.flight.empty():
		return mono.Never
	default:
		return r.probeFrom.Add(c.rtt.probeWait(r.probes))
	}
}

// recover acts on recoveryDeadline.
func (c *conn) recover(now mono.Time, out *batch) {
	r := &c.recovery
	if r.lossAt != 0 {
		c.detectLoss(now, 0)
		return
	}
	if r.probes++; r.inOutage() {
		c.abandonFlight(now)
	}
	for range min(r.probes, 2) {
		c.sendProbe(now, out)
	}
	r.probeFrom = now
}
