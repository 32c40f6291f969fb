package lanes

import (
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
