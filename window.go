package lanes

import (
	"sync/atomic"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
)

const (
	// initialWindow is the credit that each lane begins with, without being told.
	initialWindow = 1 << 20
	// tightWindow is a lane's window while its listener is short of memory.
	tightWindow = 64 << 10
	// unreliableQueue bounds a lane's unreliable messages at each end, but for the newest.
	// The largest message leaves some room in it.
	unreliableQueue = MaxUnreliableMessageSize + 64<<10
)

// A window is how many reliable bytes a lane may hold at one end. It grows while it, and not the path or
// the reader, sets the pace.
type window struct {
	size, moved int
	since       mono.Time
}

// nearlyFull reports whether n bytes leave less than a quarter of the window.
func (w *window) nearlyFull(n uint64) bool { return n > uint64(w.size-w.size/4) }

// stretch doubles a window that is smaller than need, and reports whether it grew. It is for bytes that wait
// for the path, in flight or behind a gap, and so keep the window from turning over.
func (w *window) stretch(need uint64, memory *account) bool {
	if need <= uint64(w.size) || w.size == backend.MaxWindow || memory.tight() {
		return false
	}
	w.size = min(2*w.size, backend.MaxWindow)
	return true
}

// advance counts n bytes that have left the window. One that turns over within fast is too small.
func (w *window) advance(now mono.Time, n int, fast time.Duration, memory *account) {
	if memory.tight() {
		*w = window{size: tightWindow, since: now}
		return
	}
	if w.moved += min(n, backend.MaxWindow); w.moved < w.size {
		return
	}
	switch took := now.Sub(w.since); {
	case took < fast || w.size < initialWindow:
		w.size = min(2*w.size, backend.MaxWindow)
	case took > 16*fast:
		w.size = max(w.size/2, initialWindow)
	}
	w.moved, w.since = 0, now
}

// holdsUp reports whether so much has left since p that even the largest window will soon wait for it.
func (s *sender) holdsUp(p *parcel) bool {
	sent := s.end
	if next := s.parcel(s.fresh); next != nil {
		sent = next.id
	}
	return sent > p.id+backend.MaxWindow/3
}

// A budget bounds the memory of a listener's connections. Past half of it their windows shrink. Past all
// of it they take only what lets a reader go on, and past twice that, those that ask for more are closed.
type budget struct {
	limit int64
	used  atomic.Int64
}

// An account is one connection's part of a budget. The connection's lock guards it.
type account struct {
	budget  *budget // nil is no limit
	held    int64
	inbound int64 // the part of that which the peer has sent
}

func (a *account) addInbound(n int) {
	a.inbound += int64(n)
	a.add(n)
}

func (a *account) add(n int) {
	a.held += int64(n)
	if a.budget != nil && n != 0 {
		a.budget.used.Add(int64(n))
	}
}

// tight reports whether the connection should make do with little.
func (a *account) tight() bool { return a.budget != nil && a.budget.used.Load() > a.budget.limit/2 }

// unreliableLimit returns the bound of a lane's unreliable queue, at either end.
func (a *account) unreliableLimit() int {
	if a.tight() {
		return tightWindow
	}
	return unreliableQueue
}

// over reports whether the budget is spent so many times over, and this connection holds its share.
func (a *account) over(times int64) bool {
	return a.held > tightWindow && a.budget != nil && a.budget.used.Load()/times > a.budget.limit
}

// forfeit reports whether the connection must be closed to save memory. A few messages of the largest size
// may finish however small the budget is, but not one for each connection.
func (a *account) forfeit(largest int) bool {
	spare := 2 * int64(largest)
	return a.over(2) && (a.held > spare || a.inbound > tightWindow && (a.budget.used.Load()-2*spare)/2 > a.budget.limit)
}

// close gives back all that is held.
func (a *account) close() {
	if a.budget != nil {
		a.budget.used.Add(-a.held)
		a.budget = nil
	}
}
