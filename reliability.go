package lanes

import (
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
)

// This file decides what each kind of lane delivers, skips and resends.

const (
	// patience is how long a queued sequenced message may wait for the link before a newer one takes its
	// place. A burst that the link can carry gets through whole.
	patience = 50 * time.Millisecond
	// After maxStarved superseded parcels in a row, a long one is repaired in spite of newer ones.
	// Otherwise a lossy path would let none of a lane's long messages through.
	maxStarved = 2
)

// due reports whether a complete parcel may be delivered now.
func (r *receiver) due(h *header) bool {
	if h.reliable && h.id == r.done.Prefix() {
		return true
	}
	return r.Kind != ReliableOrdered && h.epoch <= r.epoch
}

// stale reports whether it is too late to deliver a parcel.
func (r *receiver) stale(h *header) bool {
	if r.Kind.sequenced() && h.order < r.newest {
		return true
	}
	return !h.reliable && h.epoch < max(r.conn.epochs.read, r.inbox.lastEpoch())
}

// supersedes reports whether the next parcel of the lane, which may be nil, can stand in for p.
func (s *sender) supersedes(next, p *parcel) bool {
	return s.Kind.sequenced() && next != nil && next.epoch == p.epoch
}

// outdated says why the unsent bytes of p are no longer worth sending, if they are not.
func (s *sender) outdated(now mono.Time, p, next *parcel) DropReason {
	switch {
	case now > p.expires:
		return DropExpired
	case p.sent == 0 && s.supersedes(next, p) && now.Sub(p.queued) > patience:
		return DropSuperseded
	}
	return 0
}

// obsolete says why bytes of p that were sent are not worth sending again, if they are not.
func (s *sender) obsolete(now mono.Time, p *parcel) DropReason {
	switch {
	case now > p.expires:
		return DropExpired
	case s.superseded(p):
		return DropSuperseded
	}
	return 0
}

func (s *sender) superseded(p *parcel) bool {
	starving := s.starved >= maxStarved && p.size > s.conn.path.Room
	return !starving && s.supersedes(s.parcel(p.serial+1), p)
}

// abandon gives up a reliable parcel. The peer must still be told, so that its lane can move on.
func (s *sender) abandon(p *parcel, why DropReason) {
	if why == DropSuperseded && p.sent > 0 {
		s.starved++
	}
	s.giveUp(p, why)
	s.release(p)
	p.abandoned = why
}

// skip hands out the notice that takes the place of an abandoned parcel, if there is room.
func (s *sender) skip(pk *packer, p *parcel) bool {
	var uncounted uint64 // only the peer knows whether messages that were sent have arrived
	if p.sent > 0 {
		uncounted = uint64(p.messages)
	}
	c := pk.note(notice{noticeSkip, s.index, p.id, p.cost(), uncounted<<8 | uint64(p.abandoned)})
	if c != nil {
		c.Parcel = p.serial
	}
	return c != nil
}

// pullLost hands out lost bytes again.
func (s *sender) pullLost(pk *packer, limit int) bool {
	p := s.unconfirmedParcel(s.resend.At(0))
	if p == nil {
		s.resend.Pop()
		return true
	}
	if p.abandoned == 0 && len(p.lost) > 0 {
		if why := s.obsolete(pk.now, p); why != 0 {
			s.abandon(p, why)
		}
	}
	switch {
	case p.abandoned != 0 && p.serial < s.fresh: // otherwise pullReliable comes to it
		if !s.skip(pk, p) {
			return false
		}
	case p.abandoned == 0 && len(p.lost) > 0:
		gap := p.lost[0]
		c := pk.cut(&s.laneInfo, p, int(gap.From), int(gap.To), limit)
		if c == nil {
			return false
		}
		s.stats.resent += uint64(c.Length)
		c.Urgent = !s.NoRedundancy && (s.holdsUp(p) || int(c.Length) == p.size && s.unconfirmed <= urgentBacklog)
		if p.lost.Remove(gap.From, gap.From+uint64(c.Length)); len(p.lost) > 0 {
			return true
		}
	}
	p.resending = false
	s.resend.Pop()
	return true
}

// urgentBacklog is the most that a lane may have unconfirmed for its repairs to be worth spare copies.
const urgentBacklog = 16 << 10

// repeat hands out another copy of a chunk that is not known to be lost, if the peer still needs it.
func (s *sender) repeat(pk *packer, c *backend.Chunk) {
	p := s.unconfirmedParcel(c.Parcel)
	switch from, to := span(c); {
	case p == nil:
	case p.abandoned != 0:
		s.skip(pk, p)
	case s.obsolete(pk.now, p) == 0 && !p.acked.Contains(from, to):
		if c := pk.cut(&s.laneInfo, p, int(from), int(to), backend.MaxChunk); c != nil {
			s.stats.redundant += uint64(c.Length)
		}
	}
}

// acked notes that the peer has a chunk of a reliable parcel, or the notice that took its place.
func (s *sender) acked(now mono.Time, c *backend.Chunk) {
	p := s.unconfirmedParcel(c.Parcel)
	if p == nil {
		return
	}
	s.conn.progress = now
	if c.Class != backend.Control && int(c.Length) < p.size {
		from, to := span(c)
		if p.receipt != nil && p.abandoned == 0 {
			s.conn.receipts.advance(p, from, to)
		}
		p.acked.Add(from, to)
		p.lost.Remove(from, to)
		if p.acked.Prefix() < uint64(p.size) {
			return
		}
	}
	s.confirm(now, p)
}

func (s *sender) confirm(now mono.Time, p *parcel) {
	if p.abandoned == 0 {
		s.starved = 0
		if s.Kind != ReliableOrdered && p.epoch == 0 { // otherwise the peer may be holding it behind a gap
			s.reportDelivered(p)
		}
		s.release(p)
	}
	p.confirmed = true
	if p.serial == s.fresh { // a resent fragment ran on to its end
		s.fresh++
	}
	s.unconfirmed -= int(p.cost())
	s.window.advance(now, int(p.cost()), 2*s.conn.path.RTT, s.conn.memory)
	for s.reliable.Len() > 0 && s.reliable.At(0).confirmed {
		s.reportDelivered(s.reliable.At(0))
		s.reliable.Pop().free()
		s.first++
	}
	if s.conn.owed--; s.reliable.Len() > int(s.fresh-s.first) { // a broadcast may have queued more than maxParcels
		s.conn.sendable |= s.bit()
	}
	// Waking a writer for each confirmation would have it write one message at a time.
	if !s.window.nearlyFull(uint64(s.unconfirmed)) {
		s.conn.events.Write |= s.bit()
	}
}

// reportDelivered settles the receipt of a confirmed parcel, unless it is settled or waits for a verdict.
func (s *sender) reportDelivered(p *parcel) {
	if p.receipt != nil && !p.verdict {
		s.conn.receipts.settle(s.index, p.order, Delivered)
	}
}

// lost queues the bytes of a chunk of a reliable parcel again, or the notice that took its place.
func (s *sender) lost(c *backend.Chunk) {
	p := s.unconfirmedParcel(c.Parcel)
	if p == nil {
		return
	}
	if from, to := span(c); c.Class != backend.Control {
		if p.abandoned != 0 || p.acked.Contains(from, to) {
			return
		}
		p.lost.Add(from, to)
	}
	if !p.resending {
		p.resending = true
		s.resend.Push(p.serial)
	}
}

// landed notes the fate of an unreliable chunk.
func (s *sender) landed(c *backend.Chunk, lost bool) {
	s.flying--
	if lost && c.Parcel == s.latest { // no later message will show the peer the gap
		s.conn.notices.raise(noticeTally, s.bit())
	}
	if lost && c.Type == flagVerdict {
		s.conn.receipts.crash(s.index, c.Parcel)
	}
	if s.closed {
		s.announceEnd()
	}
}

func (s *sender) unconfirmedParcel(serial uint64) *parcel {
	if p := s.parcel(serial); p != nil && !p.confirmed {
		return p
	}
	return nil
}

func span(c *backend.Chunk) (from, to uint64) {
	return uint64(c.Offset), uint64(c.Offset) + uint64(c.Length)
}
