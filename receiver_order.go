package lanes

import (
	"sort"

	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/ring"
)

// This file moves a lane on through its reliable positions and its epochs, and grants credit behind it.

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
