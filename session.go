package lanes

import (
	"errors"
	"fmt"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/monitor"
	"github.com/lanes/lanes/internal/mono"
)

var errOverBudget = errors.New("the listener is out of memory")

// A session is a Conn as its backend sees it. [backend.Session] documents the methods.
type session struct{ *Conn }

func (s session) Pull(now mono.Time, buf []byte, chunks []backend.Chunk) ([]byte, []backend.Chunk, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended != nil {
		return buf, chunks, false
	}
	pk := packer{now, buf, chunks, s.path.Room}
	more := s.notices.pending() && !s.pullNotices(&pk) || s.pullLanes(&pk)
	// Pulling from a lane may have ended it.
	s.awake = more || s.notices.pending() && !s.pullNotices(&pk)
	return pk.buf, pk.chunks, s.awake
}

func (s session) Repeat(now mono.Time, buf []byte, chunks []backend.Chunk, c backend.Chunk) ([]byte, []backend.Chunk) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pk := packer{now, buf, chunks, s.path.Room}
	switch {
	case s.ended != nil || c.Class == backend.Unreliable:
	case ofParcel(&c):
		s.senders[c.Lane].repeat(&pk, &c)
	default:
		pk.note(s.recall(&c))
	}
	return pk.buf, pk.chunks
}

// ofParcel reports whether a chunk held a parcel's bytes or the notice that took their place.
func ofParcel(c *backend.Chunk) bool {
	return c.Class != backend.Control || c.Type == flagNotice|byte(noticeSkip)
}

func (s session) Superseded(c backend.Chunk) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	out := &s.senders[c.Lane]
	p := out.unconfirmedParcel(c.Parcel)
	return p == nil || p.abandoned != 0 || out.obsolete(mono.Now(), p) != 0
}

func (s session) Acked(now mono.Time, chunks []backend.Chunk) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range chunks {
		switch c := &chunks[i]; {
		case c.Class == backend.Unreliable:
			s.senders[c.Lane].landed(c, false)
		case ofParcel(c):
			s.senders[c.Lane].acked(now, c)
		}
	}
}

func (s session) Lost(_ mono.Time, chunks []backend.Chunk) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range chunks {
		switch c := &chunks[i]; {
		case c.Class == backend.Unreliable:
			s.senders[c.Lane].landed(c, true)
		case ofParcel(c):
			s.senders[c.Lane].lost(c)
			s.sendable |= 1 << c.Lane
		default:
			s.notices.renew(s.recall(c))
		}
	}
}

func (s session) Deliver(now mono.Time, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended != nil {
		return backend.ErrBusy // the peer must not take it for delivered
	}
	busy := s.memory.over(1) && !s.wanted(data)
	if !busy && s.memory.forfeit(s.sizeLimit(true)) {
		return errOverBudget
	}
	var c chunk
	for len(data) > 0 {
		var err error
		switch data, err = c.parse(data); {
		case err != nil:
		case int(c.lane) >= len(s.receivers):
			err = fmt.Errorf("a chunk for lane %d of %d", c.lane, len(s.receivers))
		case c.isNotice: // heeded even if busy: it may be what frees memory, and a repeat does no harm
			err = s.heed(&c.notice)
		case !busy:
			err = s.receivers[c.lane].take(now, &c)
		}
		if err != nil {
			return err
		}
	}
	switch {
	case s.notices.verdicts.Len() > maxVerdicts:
		return errManyVerdicts
	case busy:
		return backend.ErrBusy
	}
	return nil
}

// wanted reports whether chunks are worth taking when memory is short.
func (s session) wanted(data []byte) bool {
	var c chunk
	hasData := false
	for len(data) > 0 {
		var err error
		if data, err = c.parse(data); err != nil || int(c.lane) >= len(s.receivers) {
			return true // so that the fault is found
		}
		if !c.isNotice && s.receivers[c.lane].needs(&c) {
			return true
		}
		hasData = hasData || !c.isNotice
	}
	return !hasData
}

func (s session) Settle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.signal()
}

// signal wakes those who wait for what has happened since the last call.
func (c *Conn) signal() {
	if c.events != (monitor.Events{}) {
		c.mu.Signal(c.events)
		c.events = monitor.Events{}
	}
}

// batchHeader is the room that a batch leaves in a packet for its header, besides its label.
const batchHeader = 32

func (s session) SetPath(p backend.Path) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setPath(p)
}

func (c *Conn) setPath(p backend.Path) {
	c.path, c.batchLimit = p, min(p.Room-batchHeader, maxBatch)
}

func (s session) Ended(g backend.Goodbye, remote bool) { s.terminate(closeErrorOf(g, remote), g) }

// watchFragments sees to it that incomplete unreliable messages are dropped in time.
func (c *Conn) watchFragments() {
	if c.sweeping {
		return
	}
	if c.sweeping = true; c.sweeper == nil {
		c.sweeper = time.AfterFunc(fragmentLife/2, c.sweepFragments)
	} else {
		c.sweeper.Reset(fragmentLife / 2)
	}
}

func (c *Conn) sweepFragments() {
	c.mu.Lock()
	defer c.unlock()
	c.sweeping = false
	before := mono.Now().Add(-fragmentLife - 4*c.path.RTT)
	for i := range c.receivers {
		r := &c.receivers[i]
		if r.expire(before); r.unreliable.Len() > 0 {
			c.watchFragments()
		}
	}
}
