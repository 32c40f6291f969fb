package lanes

import (
	"context"
	"errors"
	"io"
	"math/bits"
	"strings"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/monitor"
	"github.com/lanes/lanes/internal/pool"
)

// maxLockedCopy bounds what one Read copies with the connection locked.
const maxLockedCopy = 256 << 10

var errNoKey = errors.New("lanes: the connection has ended, and what is left of it needs a key from SetEncryption")

// Message is a message and the lane that it came on.
type Message struct {
	Lane int
	Data []byte
	// Phase is how many times the peer had called [Conn.NextPhase] when it sent the message.
	Phase int
}

// Receive waits for the next message on the given lanes, or on all if none is given. Lanes of higher
// priority go first. The message's data is in buf if it fits its capacity, and in a new slice otherwise.
//
// After the last message, Receive returns [io.EOF] if the peer closed or ended those lanes with nothing lost
// and nothing to say, and a [*CloseError] otherwise.
func (c *Conn) Receive(ctx context.Context, buf []byte, from ...int) (Message, error) {
	var how read
	how.ctx = ctx
	data, err := c.receiveFrom(&how, buf, from)
	return Message{how.lane, data, how.phase}, err
}

// TryReceive is like [Conn.Receive], but returns [ErrWouldBlock] where that would wait.
func (c *Conn) TryReceive(buf []byte, from ...int) (Message, error) {
	var how read
	how.try = true
	data, err := c.receiveFrom(&how, buf, from)
	return Message{how.lane, data, how.phase}, err
}

func (c *Conn) receiveFrom(how *read, buf []byte, from []int) (_ []byte, err error) {
	if how.lanes, err = c.laneSet(from); err != nil {
		return nil, err
	}
	how.deadline = &c.self.readDeadline
	return c.receive(how, buf)
}

// A read is a call that takes a message. It is filled in field by field and passed by pointer: copying it,
// or a Message, costs as much as the rest of reading a small message.
type read struct {
	call
	ctx   context.Context // may be nil
	lanes uint64
	fit   fit
	// watcher, if set, is woken when a read that would have waited is worth trying again.
	watcher *monitor.Waiter

	lane, phase int // of the message that was taken
}

// cancelled returns the context's channel, or its error once that is closed.
func (r *read) cancelled() (<-chan struct{}, error) {
	if r.ctx == nil {
		return nil, nil
	}
	return r.ctx.Done(), r.ctx.Err()
}

// A fit is what a read does with a message that is longer than its buffer.
type fit uint8

const (
	fitGrow   fit = iota // make a new buffer
	fitCut               // lose the rest
	fitStream            // on a ReliableOrdered lane keep the rest; skip empty messages
)

func (c *Conn) receive(how *read, buf []byte) ([]byte, error) {
	c.mu.Lock()
	ready := c.readable & how.lanes
	if ready == 0 || ready&(ready-1) != 0 || c.epochs.gated || c.interrupted(&how.call) != nil {
		return c.receiveAny(how, buf)
	}
	// The short way: a small message that fits, in the middle of a block. Nobody needs to hear that it is read.
	r := &c.receivers[bits.TrailingZeros64(ready)]
	a := r.inbox.head
	size := a.unread()
	if a.messages == 1 || a.wrapped() || size == 0 || size > len(buf) {
		return c.receiveAny(how, buf)
	}
	copy(buf, a.pieces[0].data[a.at:a.at+size])
	r.noteRead(how)
	r.countWhole(size)
	r.pass()
	c.mu.Unlock()
	return buf[:size], nil
}

// receiveAny is receive with the lock held, which it releases.
func (c *Conn) receiveAny(how *read, buf []byte) ([]byte, error) {
	for {
		r, err := c.await(how)
		if err != nil {
			c.mu.Unlock()
			return nil, err
		}
		r.noteRead(how)
		data, err := r.deliver(how.fit, buf)
		if how.fit != fitStream || len(data) > 0 || err != nil {
			return data, err
		}
		c.mu.Lock()
	}
}

// noteRead notes that a read takes the lane's first message.
func (r *receiver) noteRead(how *read) {
	c, a := r.conn, r.inbox.head
	how.lane, how.phase = int(r.index), int(a.phase)
	c.turn.read()
	c.epochs.read = max(c.epochs.read, a.epoch)
}

func (r *receiver) countWhole(bytes int) {
	r.stats.messages++
	r.stats.bytes += uint64(bytes)
}

// await returns a lane that has a message to be read.
func (c *Conn) await(how *read) (*receiver, error) {
	for {
		if err := c.interrupted(&how.call); err != nil {
			return nil, err
		}
		ready := c.readable & how.lanes
		if c.epochs.gated && ready != 0 {
			ready = c.passable(how.lanes)
		}
		if ready&(ready-1) != 0 {
			i, level := c.readOrder.pick(ready)
			level.turn++
			return &c.receivers[i], nil
		}
		if ready != 0 {
			return &c.receivers[bits.TrailingZeros64(ready)], nil
		}
		if err := c.exhausted(how.lanes); err != nil {
			return nil, err
		}
		if how.try {
			if how.watcher != nil {
				c.mu.Watch(how.watcher)
			}
			return nil, ErrWouldBlock
		}
		cancel, err := how.cancelled()
		if err != nil {
			return nil, err
		}
		c.mu.Wait(monitor.Events{Read: how.lanes}, how.deadline, cancel)
	}
}

// exhausted returns the error for a read of lanes that will have no more messages, if so.
func (c *Conn) exhausted(lanes uint64) error {
	switch {
	case c.ended == nil:
	case c.ended.finished() && c.readable&lanes != 0:
		return errNoKey
	case !c.ended.orderly():
		return c.ended
	default:
		return io.EOF
	}
	for ; lanes != 0; lanes &= lanes - 1 {
		if !c.receivers[bits.TrailingZeros64(lanes)].finished() {
			return nil
		}
	}
	return io.EOF
}

// deliver takes the lane's first message, or a part of it, and releases the lock.
func (r *receiver) deliver(fit fit, buf []byte) (data []byte, err error) {
	c, a := r.conn, r.inbox.head
	size := a.unread()
	if c.epochs.gated {
		c.events.Read = c.allLanes // this message may be what others wait for
	}
	switch {
	case a.wrapped():
		return r.deliverWrapped(fit, buf)
	case size > len(buf) && r.keepsRest(fit):
		data = buf[:min(len(buf), maxLockedCopy)]
		a.read(data)
		r.stats.bytes += uint64(len(data))
		c.unlock()
		return data, nil
	}
	err = r.count(fit, a.label, size, len(buf), size)
	if a.block {
		data = fit.buffer(buf, size)
		a.read(data)
		r.pass()
		c.unlock()
		return data, err
	}
	r.unlink()
	c.unlock()
	data = fit.buffer(buf, size)
	a.read(data)
	a.free()
	return data, err
}

func (r *receiver) keepsRest(fit fit) bool { return fit == fitStream && r.Kind == ReliableOrdered }

// buffer returns where a message of size bytes goes, or as much of it as the reader takes.
func (f fit) buffer(buf []byte, size int) []byte {
	switch {
	case f != fitGrow:
		return buf[:min(size, len(buf))]
	case size > cap(buf):
		return make([]byte, size)
	default:
		return buf[:size]
	}
}

// count notes the read of a message of size bytes into room, and returns the read's error.
// carried is its size on the way.
func (r *receiver) count(fit fit, label string, size, room, carried int) error {
	if fit == fitGrow || size <= room {
		r.countWhole(carried)
		return nil
	}
	r.drop(&r.stats, Traffic{Drop: DropCutShort, Label: label, Messages: 1, Bytes: carried})
	if r.Kind.reliable() {
		return io.ErrShortBuffer
	}
	return nil
}

// deliverWrapped is deliver for a message that must be decrypted or decompressed, which is done unlocked.
func (r *receiver) deliverWrapped(fit fit, buf []byte) ([]byte, error) {
	c, a := r.conn, r.inbox.head
	carried, stage, label, limit := a.unread(), a.stage, a.label, c.sizeLimit(a.reliable)
	w, raw := newWrapping(carried)
	if w.compressed = a.compressed; a.key != 0 {
		w.opener = c.openers[a.key-1]
	}
	a.read(raw)
	r.pass()
	c.unlock()

	message, err := w.unwrap(limit)
	defer pool.Put(w.buf)
	if err != nil {
		return nil, c.reject(err, strings.TrimPrefix(err.Error(), "lanes: "))
	}
	data := fit.buffer(buf, len(message))
	n := copy(data, message)

	c.mu.Lock()
	defer c.unlock()
	if n < len(message) && r.keepsRest(fit) && !c.closed {
		r.putBack(stage, message[n:])
		r.stats.bytes += uint64(carried) - uint64(len(message)-n) // reading the rest adds its length
		return data, nil
	}
	return data, r.count(fit, label, len(message), len(buf), carried)
}

// reject ends the connection over a message that cannot be unwrapped. What follows it is not delivered,
// since that would leave a gap.
func (c *Conn) reject(cause error, reason string) error {
	err := &CloseError{State: Disconnected, Cause: ErrProtocol, Reason: reason, err: cause}
	c.terminate(err, backend.Goodbye{Cause: backend.Violation, Reason: err.Reason})
	c.mu.Lock()
	defer c.unlock()
	c.ended = err
	c.discardUnread()
	return err
}

func (c *Conn) discardUnread() {
	for i := range c.receivers {
		for r := &c.receivers[i]; !r.inbox.empty(); {
			r.dropFirst(DropClosed)
		}
	}
}
