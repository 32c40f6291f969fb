package lanes

import (
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/lanes/lanes/internal/monitor"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/pool"
)

// A SendOption applies to one message.
type SendOption struct {
	oversize    Oversize
	hasOversize bool
	ttl         time.Duration
	label       string
	settled     func(Receipt)
	progress    func(confirmed, total int)
}

// WithOversize overrides the lane's [Oversize] policy.
func WithOversize(policy Oversize) SendOption { return SendOption{oversize: policy, hasOversize: true} }

// WithTTL gives the message a time to live. After it the message is neither sent nor resent, and an
// ordered lane moves on without it. Zero is no limit.
func WithTTL(ttl time.Duration) SendOption { return SendOption{ttl: ttl} }

// WithLabel names the message's type for a [Trace] at either end. It is cut to 32 bytes.
func WithLabel(label string) SendOption { return SendOption{label: label} }

// WithReceipt has report called once with the message's fate, unless the send returns an error.
// A connection makes its reports one at a time, on a goroutine of its own, and all before it is Done.
func WithReceipt(report func(Receipt)) SendOption { return SendOption{settled: report} }

// WithProgress has report called as the peer confirms the bytes of a long reliable message, and with all of
// them when a message is delivered. Reports are made as for [WithReceipt].
func WithProgress(report func(confirmed, total int)) SendOption { return SendOption{progress: report} }

// Send queues a copy of p as one message on a lane. It leaves as soon as the path has room.
//
// On a reliable lane Send waits while the lane is full, until the write deadline or a close at either end.
// On an unreliable lane it never waits: a full lane drops its oldest message.
func (c *Conn) Send(lane int, p []byte, opts ...SendOption) error {
	return c.send(call{deadline: &c.self.writeDeadline}, lane, p, opts)
}

// TrySend is like [Conn.Send], but returns [ErrWouldBlock] where that would wait.
func (c *Conn) TrySend(lane int, p []byte, opts ...SendOption) error {
	return c.send(call{deadline: &c.self.writeDeadline, try: true}, lane, p, opts)
}

// A call says when a read or a send stops waiting.
type call struct {
	deadline *monitor.Deadline
	closed   *bool // if set, the state of a view, guarded by the connection's lock
	try      bool
}

// interrupted returns the error that ends a call whatever the lanes hold, if any.
func (c *Conn) interrupted(how *call) error {
	switch {
	case c.closed || how.closed != nil && *how.closed:
		return net.ErrClosed
	case how.deadline.Passed():
		return os.ErrDeadlineExceeded
	}
	return nil
}

// An outgoing is a message on its way into a lane.
type outgoing struct {
	form
	data     []byte
	framed   []byte // if set, a parcel's data that holds just this message
	shared   bool   // framed belongs to a broadcast
	reliable bool
	oversize Oversize
	now      mono.Time // zero until the clock is read
	expires  mono.Time
	receipt  *receipt
}

// batchable reports whether the message may share a parcel, and so its fate.
func (m *outgoing) batchable() bool {
	return len(m.data) <= MaxUnfragmented && m.expires == mono.Never && m.receipt == nil
}

func (c *Conn) send(how call, lane int, p []byte, opts []SendOption) error {
	if c.joinBurst(&how, lane, p, opts) {
		return nil
	}
	return c.sendAny(how, lane, p, opts)
}

// joinBurst is the short way for a small message that is like the one before it, which has not left yet.
// That one has settled the form, and woken the link. It reports false if the message needs sendAny.
func (c *Conn) joinBurst(how *call, lane int, p []byte, opts []SendOption) (joined bool) {
	var label string
	if len(opts) == 1 {
		label = opts[0].label
	}
	if len(opts) > 0 && label == "" || uint(lane) >= uint(len(c.senders)) || len(p) > min(MaxUnfragmented, c.sizeLimit(true)) {
		return false
	}
	label = c.label(lane, label, p)
	s := &c.senders[lane]
	c.mu.Lock()
	if open := s.open; open != nil && open.label == label && !open.wrapped() && c.transform.Load() == nil &&
		open.reliable == s.Kind.reliable() && (!open.reliable || s.hasRoom()) && c.sendError(how, s) == nil {
		c.turn.send()
		joined = s.join(open, p)
	}
	c.mu.Unlock()
	return joined
}

func (c *Conn) sendAny(how call, lane int, p []byte, opts []SendOption) error {
	m := outgoing{data: p}
	if err := c.prepare(&m, lane, opts); err != nil {
		return err
	}
	if t := c.transform.Load(); t != nil {
		defer pool.Put(t.wrap(&m))
	}
	if len(m.data) > maxBatch { // a long copy is made outside the lock
		m.framed = frame(m.data)
	}
	s := &c.senders[lane]
	c.mu.Lock()
	for {
		err := c.sendError(&how, s)
		if err == nil && (!m.reliable || s.hasRoom()) {
			break
		}
		if err == nil && how.try {
			err = ErrWouldBlock
		}
		if err != nil {
			c.mu.Unlock()
			pool.Put(m.framed)
			return err
		}
		c.mu.Wait(monitor.Events{Write: s.bit()}, how.deadline, nil)
		m.now = 0
	}
	c.post(s, &m, c.turn.send() && c.readable == 0)
	return nil
}

// post queues a message, releases the lock, and wakes the link if it rests.
func (c *Conn) post(s *sender, m *outgoing, inline bool) {
	m.epoch, m.phase = c.stage.epoch, c.stage.phase
	s.queue(m)
	c.sendable |= s.bit()
	wake := !c.awake
	c.awake = true
	c.mu.Unlock()
	if wake {
		c.link.Wake(inline)
	}
}

func (c *Conn) sendError(how *call, s *sender) error {
	switch err := c.interrupted(how); {
	case err != nil:
		return err
	case s.closed:
		return errWriteClosed
	case c.ended != nil:
		return c.ended
	}
	return nil
}

// prepare checks a message, and applies its options and its lane's policy.
func (c *Conn) prepare(m *outgoing, lane int, opts []SendOption) error {
	if err := checkLane(lane, len(c.lanes)); err != nil {
		return err
	}
	m.reliable, m.oversize, m.expires = c.lanes[lane].Kind.reliable(), c.lanes[lane].Oversize, mono.Never
	for i := range opts {
		if err := m.apply(&opts[i]); err != nil {
			return fmt.Errorf("lanes: %w", err)
		}
	}
	m.label = c.label(lane, m.label, m.data)
	if !m.reliable && len(m.data) > MaxUnfragmented {
		if err := c.applyOversize(m, lane); err != nil {
			return err
		}
	}
	if limit := c.sizeLimit(m.reliable); len(m.data) > limit {
		return fmt.Errorf("%w: it has %d bytes, and lane %d takes at most %d", ErrMessageTooLarge, len(m.data), lane, limit)
	}
	return nil
}

func (m *outgoing) apply(o *SendOption) error {
	switch {
	case o.hasOversize:
		m.oversize = o.oversize
		return o.oversize.check()
	case o.label != "":
		m.label = o.label
	case o.ttl != 0:
		m.now = mono.Now()
		m.expires = m.now.Add(o.ttl)
	case o.settled != nil || o.progress != nil:
		if m.receipt == nil {
			m.receipt = &receipt{total: len(m.data)}
		}
		if o.settled != nil {
			m.receipt.settled = o.settled
		} else {
			m.receipt.progress = o.progress
		}
	}
	return nil
}

func (c *Conn) applyOversize(m *outgoing, lane int) error {
	size := len(m.data)
	notify := func(level slog.Level, msg string) {
		c.log.log(level, msg, slog.Int("lane", lane), slog.Int("size", size), slog.Int("limit", MaxUnfragmented))
	}
	switch m.oversize {
	case UpgradeToReliable:
		m.reliable = true
		notify(slog.LevelWarn, "an oversize unreliable message is sent reliably")
	case Drop:
		notify(slog.LevelError, "an oversize unreliable message is dropped")
		c.mu.Lock()
		defer c.mu.Unlock()
		s := &c.senders[lane]
		s.stats.messages++
		s.stats.bytes += uint64(size)
		s.drop(&s.stats, Traffic{Outbound: true, Drop: DropOversize, Label: m.label, Messages: 1, Bytes: size})
		return fmt.Errorf("%w: it has %d bytes, and the Drop policy allows at most %d on lane %d",
			ErrMessageTooLarge, size, MaxUnfragmented, lane)
	case Fragment:
	}
	return nil
}

// owe notes a new reliable parcel.
func (c *Conn) owe(now mono.Time) {
	if c.owed++; c.owed == 1 {
		c.progress = now
	}
}

// A turn recognises request and reply: one message sent for each that is read. Then nothing is gained by
// leaving a message to the link's goroutine in the hope that others will share its packet.
type turn struct {
	sent   int  // since the last read
	single bool // the last turn had one message
}

// send reports whether this message is likely the last for now.
func (t *turn) send() bool {
	t.sent = min(t.sent+1, 2)
	return t.sent == 1 && t.single
}

func (t *turn) read() {
	if t.sent > 0 {
		t.sent, t.single = 0, t.sent == 1
	}
}
