package lanes

import (
	"math"
	"math/bits"
	"net"
)

// NextPhase begins a new phase of the application's protocol, such as play after login. Messages sent from
// now on carry the new number as their [Message.Phase].
//
// Like a change of compression or key, it starts a new epoch, across which lanes do not overtake each
// other: the peer reads no message sent after the call until it has read every reliable message sent before
// it, on the lanes that it is reading. An unreliable message that arrives after that is dropped.
func (c *Conn) NextPhase() error {
	return c.nextEpoch(func(*transform) error {
		c.stage.phase++
		return nil
	})
}

// nextEpoch starts a new epoch, with what change makes of the transform.
func (c *Conn) nextEpoch(change func(*transform) error) error {
	c.mu.Lock()
	defer c.unlock()
	if c.closed {
		return net.ErrClosed
	}
	var t transform
	if old := c.transform.Load(); old != nil {
		t = *old
	}
	if err := change(&t); err != nil {
		return err
	}
	if t.active() {
		c.transform.Store(&t)
	} else {
		c.transform.Store(nil)
	}
	c.stage.epoch++
	for i := range c.senders {
		s := &c.senders[i]
		s.seal()
		s.epochStart = s.end
	}
	c.notices.raise(noticeEpoch, c.allLanes)
	return nil
}

// epochs is what a connection knows of its peer's epochs.
type epochs struct {
	newest uint32 // the highest that was seen
	key    uint32 // the highest key that was seen
	read   uint32 // the highest of which a message was read
	// gated says that a message may have to wait, for an earlier epoch or for its key.
	gated bool
}

func (e *epochs) see(s stage) {
	if s.epoch > e.newest || s.key > e.key {
		e.newest, e.key, e.gated = max(e.newest, s.epoch), max(e.key, s.key), true
	}
}

// passable returns those of the lanes whose first message may be read by a reader of all of them.
func (c *Conn) passable(lanes uint64) uint64 {
	floor := uint32(math.MaxUint32)
	settled := int(c.epochs.key) <= len(c.openers)
	for i := range c.receivers {
		r := &c.receivers[i]
		epoch := r.epoch
		if a := r.inbox.head; a != nil {
			epoch = a.epoch
		}
		if lanes&r.bit() != 0 {
			floor = min(floor, epoch)
		}
		settled = settled && epoch == c.epochs.newest
	}
	c.epochs.gated = !settled

	ready := lanes & c.readable
	for rest := ready; rest != 0; rest &= rest - 1 {
		r := &c.receivers[bits.TrailingZeros64(rest)]
		if a := r.inbox.head; a.epoch > floor {
			ready &^= r.bit()
		} else if int(a.key) > len(c.openers) {
			ready &^= r.bit()
			c.startKeyWait()
		}
	}
	return ready
}
