package lanes

import (
	"encoding/binary"

	"github.com/lanes/lanes/internal/pool"
)

// maxBlock is the most that an inbox gathers in one buffer.
const maxBlock = 32 << 10

// An inbox is a lane's messages that wait to be read: a list of arrivals, each of which holds either one
// long message or a block into which batches were copied.
type inbox struct {
	head, tail *arrival
	bytes      int
	loose      int // the memory of the unreliable arrivals
}

// reading is an arrival's state in an inbox.
type reading struct {
	next     *arrival
	block    bool
	messages int    // not yet read to their end
	credit   uint64 // the cost of the reliable parcels in it
	at       int    // the offset of the next byte to read
	left     int    // if begun, what is left of the current message
	begun    bool
}

func (in *inbox) empty() bool { return in.head == nil }

func (in *inbox) lastEpoch() uint32 {
	if in.tail == nil {
		return 0
	}
	return in.tail.epoch
}

// nextBlock returns the room for a new block. It follows what the last one holds, not the whole inbox, since
// each change of epoch or compression leaves a block part empty.
func (in *inbox) nextBlock() int {
	if in.tail == nil || !in.tail.block {
		return 0
	}
	return min(2*in.tail.size, maxBlock)
}

// promised reports whether the sender was told that the messages will be delivered.
func (h *header) promised() bool { return h.reliable || h.verdict }

// enqueue adds a parcel's messages to the inbox: long itself, or else a copy of batch.
func (r *receiver) enqueue(h *header, batch []byte, long *arrival, messages int) {
	in := &r.inbox
	a := long
	if a != nil {
		a.messages = 0
		r.link(a)
	} else {
		if a = in.tail; a == nil || !a.takes(h) {
			a = newBlock(h, max(h.size, in.nextBlock()))
			r.link(a)
		} else if a.label != h.label {
			a.label = "" // a drop from a mixed block must not be blamed on one type
		}
		a.pieces[0].data = append(a.pieces[0].data, batch...)
		a.size += h.size
	}
	in.bytes += h.size
	a.messages += messages
	if h.reliable {
		a.credit += h.cost()
	}
	if h.epoch < r.conn.epochs.newest {
		r.conn.epochs.gated = true
	}
	r.conn.readable |= r.bit()
	r.conn.events.Read |= r.bit()
}

func newBlock(h *header, room int) *arrival {
	a := newArrival(h)
	a.size, a.block = 0, true
	a.pieces = append(a.pieces, piece{data: pool.Get(room)[:0]})
	a.memory += cap(a.pieces[0].data)
	return a
}

// takes reports whether a batch may be added to a. Its label does not matter, unless it may be dropped.
func (a *arrival) takes(h *header) bool {
	return a.block && a.size+h.size <= cap(a.pieces[0].data) && a.stage == h.stage && a.compressed == h.compressed &&
		a.reliable == h.reliable && a.promised() == h.promised() && (h.promised() || a.label == h.label)
}

func (r *receiver) link(a *arrival) {
	in := &r.inbox
	if in.tail == nil {
		in.head = a
	} else {
		in.tail.next = a
	}
	in.tail = a
	r.conn.memory.addInbound(a.memory)
	if !a.reliable {
		in.loose += a.weight()
	}
}

// weight is what an unreliable arrival counts against the inbox's bound. A long message counts by its size,
// so that the bound holds the largest whatever buffers it came in.
func (a *arrival) weight() int {
	if a.block {
		return a.memory
	}
	return a.size
}

// unlink takes the first arrival out of the inbox. The caller frees it.
func (r *receiver) unlink() *arrival {
	in := &r.inbox
	a := in.head
	if in.head = a.next; in.head == nil {
		in.tail = nil
		r.conn.readable &^= r.bit()
		if r.ending {
			r.conn.events.Read |= r.bit()
		}
	}
	in.bytes -= a.size
	r.conn.memory.addInbound(-a.memory)
	if a.reliable {
		r.consume(a.credit)
	} else {
		in.loose -= a.weight()
	}
	return a
}

// putBack makes the rest of a message, which was taken whole to be unwrapped, the next to be read.
func (r *receiver) putBack(s stage, rest []byte) {
	s.key = 0
	a := newBlock(&header{form: form{stage: s}, reliable: true}, len(rest))
	a.pieces[0].data = append(a.pieces[0].data, rest...)
	a.size, a.messages, a.left, a.begun = len(rest), 1, len(rest), true
	in := &r.inbox
	if a.next, in.head = in.head, a; in.tail == nil {
		in.tail = a
	}
	in.bytes += a.size
	r.conn.memory.addInbound(a.memory)
	r.conn.readable |= r.bit()
	r.conn.events.Read |= r.bit()
}

// makeRoom drops the oldest unreliable messages of a full inbox, and reports whether there is room now.
func (r *receiver) makeRoom() bool {
	limit := r.conn.memory.unreliableLimit()
	for r.inbox.loose > limit {
		if r.inbox.head.promised() {
			return false
		}
		r.dropFirst(DropQueueFull)
	}
	return true
}

func (r *receiver) dropFirst(why DropReason) {
	a := r.unlink()
	r.drop(&r.stats, Traffic{Drop: why, Label: a.label, Messages: a.messages, Bytes: a.size - a.at})
	a.free()
}

// unread returns the length of what is left of the current message, beginning the next if there is none.
func (a *arrival) unread() int {
	if !a.begun {
		n, width := binary.Uvarint(a.pieces[0].data[a.at:])
		a.at, a.left, a.begun = a.at+width, int(n), true
	}
	return a.left
}

// unreadPayload returns the bytes of all that is left of its messages.
func (a *arrival) unreadPayload() (bytes int) {
	for rest := *a; rest.messages > 0; rest.messages-- {
		bytes += rest.unread()
		rest.at, rest.begun = rest.at+rest.left, false
	}
	return bytes
}

// read fills dst from the current message.
func (a *arrival) read(dst []byte) {
	a.readAt(dst, a.at)
	a.at += len(dst)
	a.left -= len(dst)
}

// pass moves on from the current message of the first arrival, and frees that after its last.
func (r *receiver) pass() {
	a := r.inbox.head
	a.at, a.begun = a.at+a.left, false
	if a.messages--; a.messages == 0 {
		r.unlink().free()
	}
}
