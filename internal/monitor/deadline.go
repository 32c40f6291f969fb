package monitor

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Deadline is a time, as a net.Conn's is: it can be moved while calls wait for it. The zero Deadline
// and a nil one never pass. It is safe for concurrent use.
type Deadline struct {
	passed atomic.Bool

	mu     sync.Mutex
	at     time.Time
	timer  *time.Timer
	signal chan struct{} // made for the first to wait, and closed when the deadline passes
}

// closed is never waited on, so it may be shared by testing/synctest bubbles.
var closed = func() chan struct{} { c := make(chan struct{}); close(c); return c }()

// Set moves the deadline to t. The zero time is no deadline.
func (d *Deadline) Set(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.at = t
	d.update()
}

// Passed reports whether the deadline has passed.
func (d *Deadline) Passed() bool { return d != nil && d.passed.Load() }

func (d *Deadline) update() {
	if d.timer != nil {
		d.timer.Stop()
	}
	if d.at.IsZero() {
		d.passed.Store(false)
		return
	}
	left := time.Until(d.at)
	d.passed.Store(left <= 0)
	switch {
	case left > 0 && d.timer != nil:
		d.timer.Reset(left)
	case left > 0:
		d.timer = time.AfterFunc(left, d.fire)
	case d.signal != nil:
		close(d.signal)
		d.signal = nil
	}
}

// fire judges afresh, since Set may have moved the deadline while the timer went off.
func (d *Deadline) fire() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.update()
}

func (d *Deadline) done() <-chan struct{} {
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.passed.Load() {
		return closed
	}
	if d.signal == nil {
		d.signal = make(chan struct{})
	}
	return d.signal
}
