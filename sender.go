package lanes

import (
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/ring"
)

// laneInfo is what both directions of a lane know.
type laneInfo struct {
	conn *Conn
	*LaneConfig
	index uint8
}

func (l *laneInfo) bit() uint64 { return 1 << (l.index % MaxLanes) }

func (l *laneInfo) class(p *parcel) backend.Class {
	switch {
	case !p.reliable:
		return backend.Unreliable
	case l.Kind == ReliableOrdered:
		return backend.Ordered
	case l.Kind.sequenced() || p.expires != mono.Never:
		return backend.Sequenced
	default:
		return backend.Unordered
	}
}

// A sender is the outgoing half of a lane. This file queues its messages, sender_pull.go hands them out, and
// reliability.go has what happens to them then. The connection's lock guards it.
type sender struct {
	laneInfo
	open   *parcel // the last parcel, while more messages may join it
	closed bool
	order  uint64 // messages queued on an unreliable lane

	reliable    ring.Ring[*parcel] // from the oldest that is not confirmed
	first       uint64             // the serial of that one
	fresh       uint64             // the serial of the first with bytes that were never sent
	resend      ring.Ring[uint64]  // the serials of those with lost bytes
	end, limit  uint64             // the position after the last parcel, and the peer's credit
	unconfirmed int                // the cost of those that are not confirmed
	window      window             // bounds that
	starved     int                // parcels superseded since one was confirmed
	epochStart  uint64             // the position at which the current epoch began

	unreliable ring.Ring[*parcel]
	waiting    int    // the cost of those
	tally      uint64 // unreliable messages that have begun to leave
	latest     uint64 // the id of the last parcel of those
	flying     int    // unreliable chunks whose fate is not known

	deficit int // bytes left of its turn; see scheduler
	quantum int
	stats   counters
}

// hasRoom reports whether a reliable message of any size may be queued. The peer then has room for it too.
func (s *sender) hasRoom() bool {
	return s.end < s.limit && s.unconfirmed < s.window.size && s.reliable.Len() < maxParcels
}

// queue adds a message to the open parcel if it may join it, or else to a new one.
func (s *sender) queue(m *outgoing) {
	if p := s.open; p == nil || !m.batchable() || p.form != m.form || p.reliable != m.reliable || !s.join(p, m.data) {
		s.begin(m)
	}
}

// join adds a message to the open parcel, if it fits.
func (s *sender) join(p *parcel, message []byte) bool {
	size := framedLen(len(message))
	if p.size+size+len(p.label) > s.conn.batchLimit {
		return false
	}
	if p.shared || p.size+size > cap(p.data) {
		before := cap(p.data)
		p.grow()
		s.conn.memory.add(cap(p.data) - before)
	}
	p.data = appendBytes(p.data, message)
	p.size += size
	p.messages++
	p.payload += len(message)
	s.account(p, len(message), size)
	return true
}

func (s *sender) begin(m *outgoing) {
	if m.now == 0 {
		m.now = mono.Now()
	}
	// A parcel that follows a full one which has not left is part of a burst, and likely to fill.
	p := newParcel(m, m.now, s.open != nil && s.open.size > maxBatch/2 && m.batchable())
	s.conn.memory.add(cap(p.data))
	s.seal()
	if p.order = s.order; s.Kind.reliable() {
		p.order = s.end
	}
	if p.reliable {
		p.id, p.serial = s.end, s.first+uint64(s.reliable.Len())
		s.reliable.Push(p)
		s.conn.owe(m.now)
	} else {
		s.makeRoom()
		s.unreliable.Push(p)
	}
	if p.receipt != nil {
		// A reliable parcel that has arrived is sure to be delivered, unless a newer one got there first.
		p.verdict = !p.reliable || s.Kind.sequenced()
		s.conn.receipts.expect(s.index, p)
	}
	s.account(p, len(m.data), int(p.cost()))
	if s.open = p; !m.batchable() {
		s.seal()
	}
}

// account counts a message that added to the cost of p.
func (s *sender) account(p *parcel, bytes, cost int) {
	s.stats.messages++
	s.stats.bytes += uint64(bytes)
	s.order++
	if p.reliable {
		s.end += uint64(cost)
		s.unconfirmed += cost
	} else {
		s.waiting += cost
	}
}

// seal lets no more messages join the open parcel.
func (s *sender) seal() {
	if p := s.open; p != nil {
		s.open = nil
		s.traffic(Traffic{Outbound: true, Label: p.label, Messages: p.messages, Bytes: p.payload})
	}
}

// makeRoom drops the oldest unreliable parcels of a full queue. One that has begun to leave may finish.
func (s *sender) makeRoom() {
	limit := s.conn.memory.unreliableLimit()
	for s.waiting > limit {
		i := min(s.unreliable.At(0).sent, 1)
		if i == s.unreliable.Len() {
			return
		}
		s.dropUnreliable(i, DropQueueFull)
	}
}

// dropUnreliable gives up a queued parcel. If a part of it has left, the peer counts it, and we do not.
func (s *sender) dropUnreliable(i int, why DropReason) {
	p := s.unreliable.At(i)
	s.giveUp(p, why)
	s.dequeueUnreliable(i)
}

func (s *sender) dequeueUnreliable(i int) {
	p := s.unreliable.Remove(i)
	s.waiting -= int(p.cost())
	s.release(p)
	p.free()
}

// giveUp reports that the rest of p will not be sent.
func (s *sender) giveUp(p *parcel, why DropReason) {
	if p == s.open {
		s.seal()
	}
	if p.sent == 0 {
		s.drop(&s.stats, Traffic{Outbound: true, Drop: why, Label: p.label, Messages: p.messages, Bytes: p.payload})
	}
	if p.receipt != nil {
		s.conn.receipts.settle(s.index, p.order, why.fate())
	}
}

// release frees the data of p.
func (s *sender) release(p *parcel) {
	s.conn.memory.add(-cap(p.data))
	p.dropData()
}

// parcel returns the reliable parcel with a serial, or nil if it is gone or still to come.
func (s *sender) parcel(serial uint64) *parcel {
	if i := serial - s.first; i < uint64(s.reliable.Len()) {
		return s.reliable.At(int(i))
	}
	return nil
}

// noteDrained acts on progress in the unreliable queue, which the end of the lane and Close wait for.
func (s *sender) noteDrained() {
	if s.closed {
		s.announceEnd()
	}
	if s.conn.closed {
		s.conn.events.Write |= s.bit()
	}
}

// close ends the lane's sending, after what is queued.
func (s *sender) close() {
	if !s.closed {
		s.closed = true
		s.announceEnd()
	}
}

// announceEnd tells the peer of the lane's end once no unreliable message could arrive after that.
func (s *sender) announceEnd() {
	if s.unreliable.Len() == 0 && s.flying == 0 {
		s.conn.notices.raise(noticeEnd, s.bit())
	}
}

// oldest returns how long the oldest message has been queued or unconfirmed.
func (s *sender) oldest(now mono.Time) time.Duration {
	since := now
	for _, queue := range []*ring.Ring[*parcel]{&s.reliable, &s.unreliable} {
		if queue.Len() > 0 {
			since = min(since, queue.At(0).queued)
		}
	}
	return now.Sub(since)
}

// discard frees all that is queued, when the connection has ended.
func (s *sender) discard() {
	for s.unreliable.Len() > 0 {
		s.dropUnreliable(0, DropClosed)
	}
	for s.reliable.Len() > 0 {
		p := s.reliable.Pop()
		if p.data != nil {
			s.giveUp(p, DropClosed)
			s.release(p)
		}
		p.free()
	}
	s.resend, s.unconfirmed = ring.Ring[uint64]{}, 0
}
