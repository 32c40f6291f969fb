package lanes

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// This file checks what a peer sends against the format, the size limit and its credit.

var (
	errOverdrawn  = errors.New("more data than flow control allows")
	errMalformed  = errors.New("malformed parcel")
	errManyGaps   = errors.New("too many gaps in a lane")
	errManyHeld   = errors.New("too many incomplete or early parcels in a lane")
	errOverlap    = errors.New("parcels that overlap")
	errUnreliable = errors.New("unreliable data on a reliable lane")
)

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
