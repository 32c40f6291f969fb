package lanes

import (
	"fmt"
	"math/bits"
	"net"
	"runtime"
	"strings"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/monitor"
	"github.com/lanes/lanes/internal/mono"
)

const (
	// maxLingers is how many times Linger a Close may take in all.
	maxLingers = 12
	// unreliableGrace, and some round trips, is how long Close lets queued unreliable messages leave.
	unreliableGrace = 100 * time.Millisecond
)

// Close waits until the peer has all reliable data, whatever the write deadline, and then says goodbye.
// The peer reads all that was sent, however late, and then [io.EOF]. What this end has not read is dropped.
//
// Close returns a [*CloseError] if reliable data may be lost: because the connection failed, or because
// the data was stuck for [Config.Linger], or took twelve times that in all.
func (c *Conn) Close() error { return c.CloseWithReason(0, "") }

// CloseWithReason is like [Conn.Close], but after the last message the peer reads a [*CloseError] with
// the code and the reason, which is cut to 1000 bytes.
func (c *Conn) CloseWithReason(code uint32, reason string) error {
	c.mu.Lock()
	if !c.shut() {
		c.mu.Unlock()
		return net.ErrClosed
	}
	if c.owed > 0 && c.link != nil && !c.starting && c.ended == nil {
		c.unlock()
		c.link.Probe()
		c.mu.Lock()
	}
	g := backend.Goodbye{Code: code, Reason: cutReason(reason)}
	err := c.drain()
	if err != nil {
		g.Cause = backend.Aborted
	}
	c.conclude(g)
	return err
}

// Abort closes the connection at once, abandoning what is not delivered. The peer reads what did arrive,
// and then a [*CloseError] with the code and the reason. It also cuts short a Close that is waiting.
func (c *Conn) Abort(code uint32, reason string) {
	c.mu.Lock()
	c.shut()
	c.conclude(backend.Goodbye{Cause: backend.Aborted, Code: code, Reason: cutReason(reason)})
}

// CloseWrite ends this end's sending on all lanes. The peer reads what was sent and then [io.EOF], and may
// go on sending.
func (c *Conn) CloseWrite() error { return c.closeLanes(c.allLanes) }

func (c *Conn) closeLanes(lanes uint64) error {
	c.mu.Lock()
	defer c.unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.events.Write |= lanes
	for ; lanes != 0; lanes &= lanes - 1 {
		c.senders[bits.TrailingZeros64(lanes)].close()
	}
	return nil
}

// Done returns a channel that is closed when the connection has ended, for any reason.
// Messages that arrived before may still be unread.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err returns nil until the connection has ended, and then a [*CloseError] that says how.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended == nil {
		return nil
	}
	return c.ended
}

// shut ends the user's calls, and reports whether it was the first to.
func (c *Conn) shut() bool {
	if c.closed {
		return false
	}
	c.closed = true
	c.discardUnread()
	c.events = monitor.All
	c.signal()
	return true
}

// drain waits until what is queued is delivered, and returns an error if reliable data may not be.
func (c *Conn) drain() error {
	start := mono.Now()
	var timer monitor.Deadline
	defer timer.Set(time.Time{})
	for c.ended == nil {
		until, now := c.drainDeadline(start), mono.Now()
		if now >= until {
			break
		}
		timer.Set(time.Now().Add(until.Sub(now)))
		c.mu.Wait(monitor.Events{Write: c.allLanes}, &timer, nil)
	}
	switch {
	case c.owed == 0 || c.ended != nil && c.ended.finished(): // a peer that has closed wants no more
		return nil
	case c.ended != nil:
		return c.ended
	}
	reason := fmt.Sprintf("Close gave up on reliable data that the peer did not confirm within Linger (%v)", c.cfg.Linger)
	return &CloseError{State: Disconnected, Cause: ErrAborted, Reason: reason}
}

// drainDeadline returns until when a Close that began at start waits, as things stand.
func (c *Conn) drainDeadline(start mono.Time) mono.Time {
	linger := min(c.cfg.Linger, time.Duration(mono.Never/maxLingers))
	if c.owed > 0 {
		return min(c.progress.Add(linger), start.Add(maxLingers*linger))
	}
	unsent := false
	for i := range c.senders {
		unsent = unsent || c.senders[i].unreliable.Len() > 0
	}
	switch {
	case unsent && c.link == nil:
		return start.Add(linger)
	case unsent || c.receipts.reliable > 0:
		return max(start, c.attached).Add(min(linger, unreliableGrace+4*c.path.RTT))
	}
	return 0
}

// conclude ends the connection from this end unless it has ended, releases the lock, and returns once the
// link is closed.
func (c *Conn) conclude(g backend.Goodbye) {
	first := c.end(closeErrorOf(g, false))
	for !first && !c.released {
		c.mu.Wait(monitor.All, nil, nil)
	}
	c.mu.Unlock()
	if first {
		c.finish(g)
	}
}

// terminate ends the connection without waiting, and leaves what has arrived to be read.
func (c *Conn) terminate(why *CloseError, g backend.Goodbye) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.end(why) {
		go c.finish(g)
	}
}

// dismiss terminates the connection from this end.
func (c *Conn) dismiss(cause backend.Cause, reason string) {
	g := backend.Goodbye{Cause: cause, Reason: reason}
	c.terminate(closeErrorOf(g, false), g)
}

// end stops all traffic, and reports whether it was the first to. If so, finish must follow.
func (c *Conn) end(why *CloseError) bool {
	if c.ended != nil {
		return false
	}
	for i := range c.receivers {
		r := &c.receivers[i]
		if why.finished() { // all reliable messages are here, though word of the last epoch may not be
			r.enter(c.epochs.newest)
			_ = r.advance() // a malformed parcel stays held, and is dropped next
		}
		r.discardHeld()
		c.senders[i].discard()
	}
	if c.ended = why; c.onEnd != nil {
		c.onEnd(c)
	}
	c.stopKeyWait()
	c.receipts.close()
	if c.sweeper != nil {
		c.sweeper.Stop()
	}
	c.events = monitor.All
	c.signal()
	return true
}

// finish frees what an ended connection holds, and then tells the user.
func (c *Conn) finish(g backend.Goodbye) {
	c.mu.Lock()
	for c.starting {
		c.mu.Wait(monitor.All, nil, nil)
	}
	link, release := c.link, c.release
	if c.memory.held > 0 { // unread messages count until they are read or the Conn is forgotten
		runtime.AddCleanup(c, (*account).close, c.memory)
	}
	c.mu.Unlock()
	if link != nil {
		link.Close(g)
		release(c)
	}

	c.mu.Lock()
	c.released = true
	c.mu.Signal(monitor.All)
	reporting := c.receipts.reporting
	if reporting {
		c.receipts.then = c.announceEnd
	}
	c.mu.Unlock()
	if !reporting {
		c.announceEnd()
	}
}

func (c *Conn) announceEnd() {
	if c.trace != nil && c.trace.Closed != nil {
		c.trace.Closed()
	}
	if c.onState != nil {
		c.onState(c.State())
	}
	close(c.done)
}

func closeErrorOf(g backend.Goodbye, remote bool) *CloseError {
	e := &CloseError{State: Disconnected, Code: g.Code, Reason: g.Reason, Remote: remote}
	switch g.Cause {
	case backend.Finished:
	case backend.Silence:
		e.State, e.Remote = ConnectionTimedOut, false
	case backend.Violation:
		e.Cause = ErrProtocol
	case backend.Broken:
		e.Cause = ErrBroken
	case backend.Reset:
		e.Cause = ErrReset
	case backend.Replaced:
		e.Cause = ErrReplaced
	case backend.TooSlow:
		e.Cause = ErrTooSlow
	default:
		e.Cause = ErrAborted
	}
	return e
}

func cutReason(reason string) string { return cutText(reason, backend.MaxReason) }

// cutText cuts text to at most limit bytes, and leaves no part of a character.
func cutText(text string, limit int) string {
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "")
	}
	return text
}
