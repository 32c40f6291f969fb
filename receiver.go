package lanes

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sort"
	"time"

	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/rangeset"
	"github.com/lanes/lanes/internal/ring"
)

const (
	// maxGaps bounds the gaps among a lane's reliable parcels, at the most that loss can cause.
	maxGaps = maxParcels/2 + 1
	// maxLoose bounds the memory of a lane's incomplete unreliable messages.
	maxLoose = 4 << 20
	// fragmentLife, and some round trips, is how long an unreliable message waits for another fragment.
	fragmentLife = 2 * time.Second
)

var (
	errOverdrawn  = errors.New("more data than flow control allows")
	errMalformed  = errors.New("malformed parcel")
	errManyGaps   = errors.New("too many gaps in a lane")
	errManyHeld   = errors.New("too many incomplete or early parcels in a lane")
	errOverlap    = errors.New("parcels that overlap")
	errUnreliable = errors.New("unreliable data on a reliable lane")
)

// A receiver is the incoming half of a lane. It holds parcels until they are complete and due, and then
// moves their messages to its inbox. The connection's lock guards it.
type receiver struct {
	laneInfo
	inbox  inbox
	newest uint64 // one more than the highest order that was delivered

	reliable ring.Ring[*arrival] // by id
	done     rangeset.Set        // the positions of parcels that are delivered or skipped
	claimed  uint64              // the cost of all reliable parcels seen
	consumed uint64              // the cost of those that are read or dropped
	credited uint64              // what consumed was at the last grant of credit
	limit    uint64
	window   window

	unreliable  ring.Ring[*arrival] // by id
	loose       int                 // the memory of those
	floor       uint64              // fragments below this id start no new message
	tally, seen uint64              // unreliable messages that the peer sent, and that we saw any of

	epoch    uint32 // all reliable parcels of earlier epochs are done
	released uint32 // no complete parcel is held for this epoch or an earlier one
	boundary boundary
	ending   bool
	end      uint64 // if ending, the position after the last reliable parcel

	stats counters
}

// A boundary is the position at which an epoch begins.
type boundary struct {
	epoch    uint32
	position uint64
}

// finished reports whether the peer has ended the lane, and all of it is read.
func (r *receiver) finished() bool { return r.ending && r.done.Prefix() >= r.end && r.inbox.empty() }

func (r *receiver) held(reliable bool) *ring.Ring[*arrival] {
	if reliable {
		return &r.reliable
	}
	return &r.unreliable
}

// find returns the held parcel with an id, or nil and the place for it.
func find(held *ring.Ring[*arrival], id uint64) (int, *arrival) {
	n := held.Len()
	if n == 0 || held.At(n-1).id < id {
		return n, nil
	}
	i := n - 1
	if held.At(i).id > id {
		i = sort.Search(i, func(i int) bool { return held.At(i).id >= id })
	}
	if a := held.At(i); a.id == id {
		return i, a
	}
	return i, nil
}

// take handles a data chunk.
func (r *receiver) take(now mono.Time, c *chunk) error {
	if c.reliable && r.done.Contains(c.id, c.id+1) {
		return nil
	}
	held := r.held(c.reliable)
	i, a := find(held, c.id)
	if a == nil {
		messages, err := r.meet(c)
		switch {
		case err != nil || messages == 0:
			return err
		case r.stale(&c.header):
			r.reject(&c.header, messages, DropStale)
			return r.advance()
		case len(c.data) == c.size && c.size <= maxBatch && r.due(&c.header):
			if err := r.accept(&c.header, c.data, nil); err != nil {
				return err
			}
			return r.advance()
		}
		a = newArrival(&c.header)
		a.messages = messages
		held.Insert(i, a)
		r.charge(a, a.memory)
	}
	if a.size != c.size {
		return errMalformed
	}
	before := a.memory
	a.write(c.offset, c.data)
	a.touched = now
	r.charge(a, a.memory-before)
	if a.complete() && r.due(&a.header) {
		if err := r.acceptHeld(held, i); err != nil {
			return err
		}
		return r.advance()
	}
	if !a.reliable {
		for r.loose > maxLoose {
			r.evict(&r.unreliable, 0, DropFragmentLost)
		}
		r.conn.watchFragments()
	}
	return nil
}

// meet checks the first chunk to come of a parcel, and returns how many messages it holds.
// It returns none for a fragment of a message that is given up.
func (r *receiver) meet(c *chunk) (messages int, err error) {
	if limit := r.conn.sizeLimit(c.reliable); c.size > max(maxBatch, framedLen(limit+sealOverhead)) {
		return 0, fmt.Errorf("a message of about %d bytes, past the limit of %d", c.size, limit)
	}
	r.conn.epochs.see(c.stage)
	whole := len(c.data) == c.size
	// accept counts a reliable parcel, unless it may be dropped first.
	if messages = max(c.messages, 1); whole && (!c.reliable || !r.due(&c.header) || r.stale(&c.header)) {
		if messages, _, err = r.measure(&c.header, c.data); err != nil {
			return 0, err
		}
	}
	switch {
	case c.reliable:
		return messages, r.claim(c.id, c.cost())
	case r.Kind.reliable():
		return 0, errUnreliable
	case !whole && c.id < r.floor:
		r.judge(&c.header, Lost)
		return 0, nil
	}
	r.seen += uint64(messages)
	r.tally = max(r.tally, c.id+uint64(messages))
	return messages, nil
}

// claim checks a new reliable parcel against the credit that was granted. The sum matters as much as the
// position, since a peer could make its parcels overlap.
func (r *receiver) claim(id, cost uint64) error {
	largest := uint64(max(maxBatch, framedLen(r.conn.sizeLimit(true)+sealOverhead))) + parcelOverhead
	switch r.claimed += cost; {
	case id >= r.limit || cost > largest || r.claimed > r.limit+largest:
		return errOverdrawn
	case len(r.done) > maxGaps:
		return errManyGaps
	case r.reliable.Len() >= maxParcels:
		return errManyHeld
	}
	// While a reader waits, all that we hold is behind a gap. More credit must be on its way long before
	// that fills the window, since the sender may double its rate in each round trip.
	if r.consumed > 0 && r.inbox.empty() && r.window.stretch(4*(r.claimed-cost-r.consumed), r.conn.memory) {
		r.grant()
	}
	return nil
}

// measure checks that a complete parcel holds whole messages, and counts them and their bytes.
// Of a parcel longer than maxBatch, which holds one message, it needs only the start.
func (r *receiver) measure(h *header, start []byte) (messages, bytes int, err error) {
	limit := uint64(r.conn.sizeLimit(h.reliable))
	if h.key != 0 {
		limit += sealOverhead
	}
	for at := 0; at < h.size; messages++ {
		if messages > 0 && h.size > maxBatch {
			return 0, 0, errMalformed
		}
		n, width := binary.Uvarint(start[at:])
		if width <= 0 || n > uint64(h.size-at-width) {
			return 0, 0, errMalformed
		}
		if n > limit {
			return 0, 0, fmt.Errorf("a message of %d bytes, past the limit of %d", n, limit)
		}
		at += width + int(n)
		bytes += int(n)
	}
	return messages, bytes, nil
}

// charge counts memory that a held parcel has taken, or given back.
func (r *receiver) charge(a *arrival, n int) {
	r.conn.memory.addInbound(n)
	if !a.reliable {
		r.loose += n
	}
}

func (r *receiver) unhold(held *ring.Ring[*arrival], i int) *arrival {
	a := held.Remove(i)
	r.charge(a, -a.memory)
	return a
}

func (r *receiver) acceptHeld(held *ring.Ring[*arrival], i int) error {
	a := r.unhold(held, i)
	if a.size > maxBatch {
		return r.accept(&a.header, a.pieces[0].data, a)
	}
	defer a.free()
	return r.accept(&a.header, a.pieces[0].data, nil)
}

// accept delivers a parcel that is complete and due: a batch, which it copies, or else long, which it keeps.
func (r *receiver) accept(h *header, start []byte, long *arrival) error {
	messages, bytes, err := r.measure(h, start)
	if err != nil {
		return err
	}
	var why DropReason
	switch {
	case r.conn.closed || !h.reliable && r.finished(): // a reader may have been told io.EOF
		why = DropClosed
	case r.stale(h):
		why = DropStale
	case !h.reliable && !r.makeRoom():
		why = DropQueueFull
	}
	if why != 0 {
		r.reject(h, messages, why)
		if long != nil {
			long.free()
		}
		return nil
	}
	if h.reliable {
		r.finish(h)
	}
	r.judge(h, Delivered)
	if r.conn.trace != nil {
		r.traceArrival(h, start, messages, bytes)
	}
	r.newest = max(r.newest, h.order+1)
	r.enqueue(h, start, long, messages)
	if r.Kind.sequenced() {
		r.evictOlder(&r.reliable)
		r.evictOlder(&r.unreliable)
	}
	return nil
}

// finish marks a reliable parcel as done.
func (r *receiver) finish(h *header) {
	if h.epoch > r.epoch && h.id == r.done.Prefix() {
		r.enter(h.epoch)
	}
	r.done.Add(h.id, h.id+h.cost())
}

func (r *receiver) enter(epoch uint32) {
	r.epoch = epoch
	r.conn.events.Read = r.conn.allLanes // messages of other lanes may have waited for this
}

// reject drops a parcel for good.
func (r *receiver) reject(h *header, messages int, why DropReason) {
	if h.reliable {
		r.finish(h)
		r.consume(h.cost())
	} else {
		r.floor = max(r.floor, h.id+1)
	}
	r.judge(h, why.fate())
	r.drop(&r.stats, Traffic{Drop: why, Label: h.label, Messages: messages, Bytes: h.size - uvarintLen(h.size)})
}

func (r *receiver) evict(held *ring.Ring[*arrival], i int, why DropReason) {
	a := r.unhold(held, i)
	r.reject(&a.header, a.messages, why)
	a.free()
}

func (r *receiver) evictOlder(held *ring.Ring[*arrival]) {
	for held.Len() > 0 && held.At(0).order < r.newest {
		if held.At(0).reliable {
			r.evict(held, 0, DropSuperseded)
		} else {
			r.evict(held, 0, DropFragmentLost)
		}
	}
}

// expire drops the unreliable messages that have had no fragment since a time.
func (r *receiver) expire(before mono.Time) {
	for i := r.unreliable.Len() - 1; i >= 0; i-- {
		if r.unreliable.At(i).touched < before {
			r.evict(&r.unreliable, i, DropFragmentLost)
		}
	}
}

// judge tells the peer what became of a parcel, if it asked.
func (r *receiver) judge(h *header, fate Fate) {
	if h.verdict {
		r.conn.notices.verdicts.Push(notice{kind: noticeVerdict, lane: r.index, a: h.order, b: uint64(fate)})
	}
}

// skip moves on without a reliable parcel that the peer has abandoned.
func (r *receiver) skip(n *notice) error {
	id, cost, why := n.a, n.b, DropReason(n.c)
	if cost <= parcelOverhead || why != DropExpired && why != DropSuperseded {
		return errMalformedChunk
	}
	if r.done.Contains(id, id+1) {
		return nil
	}
	dropped := Traffic{Drop: why, Messages: int(min(n.c>>8, maxBatch))}
	if i, a := find(&r.reliable, id); a != nil {
		cost, dropped.Label = a.cost(), a.label
		r.unhold(&r.reliable, i).free()
	} else if err := r.claim(id, cost); err != nil {
		return err
	}
	r.done.Add(id, id+cost)
	r.consume(cost)
	if dropped.Bytes = int(cost - parcelOverhead); dropped.Messages > 0 {
		r.drop(&r.stats, dropped)
	}
	return r.advance()
}

// advance delivers the held parcels that have become due.
func (r *receiver) advance() (err error) {
	for err == nil {
		prefix := r.done.Prefix()
		if r.boundary.epoch > r.epoch && prefix >= r.boundary.position {
			r.enter(r.boundary.epoch)
		}
		switch held := r.reliable.Len() > 0; {
		case held && r.reliable.At(0).id < prefix:
			return errOverlap
		case held && r.reliable.At(0).id == prefix && r.reliable.At(0).complete():
			err = r.acceptHeld(&r.reliable, 0)
		case r.released < r.epoch && r.Kind != ReliableOrdered:
			from, to := r.released, r.epoch
			r.released = to
			if err = r.release(&r.reliable, from, to); err == nil {
				err = r.release(&r.unreliable, from, to)
			}
		default:
			if r.ending {
				r.conn.events.Read |= r.bit()
			}
			return nil
		}
	}
	return err
}

// release delivers the complete parcels of the epochs after from, up to to. Epochs rise with ids, so it
// looks at no parcel twice, however many epochs a peer begins.
func (r *receiver) release(held *ring.Ring[*arrival], from, to uint32) error {
	i := sort.Search(held.Len(), func(i int) bool { return held.At(i).epoch > from })
	for i < held.Len() && held.At(i).epoch > from && held.At(i).epoch <= to {
		next := held.At(i).id + 1
		if held.At(i).complete() {
			if err := r.acceptHeld(held, i); err != nil {
				return err
			}
		}
		i, _ = find(held, next)
	}
	return nil
}

// consume counts the cost of reliable parcels that take no more room, and grants the peer more when
// that is worth a notice.
func (r *receiver) consume(cost uint64) {
	r.consumed += cost
	freed := r.consumed - r.credited
	if freed < uint64(min(r.window.size/4, initialWindow)) || r.conn.closed {
		return
	}
	r.window.advance(mono.Now(), int(min(freed, largestMessage)), 4*r.conn.path.RTT, r.conn.memory)
	r.credited = r.consumed
	r.grant()
}

// grant lets the peer send a window beyond what was consumed.
func (r *receiver) grant() {
	if limit := r.consumed + uint64(r.window.size); limit > r.limit && !r.conn.closed {
		r.limit = limit
		r.conn.notices.raise(noticeCredit, r.bit())
	}
}

// needs reports whether a data chunk is one that a reader waits for, which is taken however short memory is.
func (r *receiver) needs(c *chunk) bool {
	if !c.reliable {
		return false
	}
	// A reader may be waiting for another lane to finish an earlier epoch. To refuse this lane would keep the
	// sender repeating it, and the other's turn might never come.
	for i := range r.conn.receivers {
		if other := &r.conn.receivers[i]; other.epoch < c.epoch && other.inbox.empty() {
			return true
		}
	}
	// Likewise for what lies behind a gap: to the sender a refusal is a loss, and the repair would queue behind it.
	return r.inbox.empty()
}

// discardHeld frees the parcels that can no longer become due, when the connection has ended.
func (r *receiver) discardHeld() {
	for r.reliable.Len() > 0 {
		r.evict(&r.reliable, 0, DropClosed)
	}
	r.expire(mono.Never)
}
