// Package monitor lets goroutines wait for events on shared state, up to a deadline, without allocating.
package monitor

import "sync"

// Events is a set of things to wait for. The Monitor's owner gives the bits their meaning.
type Events struct{ Read, Write uint64 }

// All holds every event.
var All = Events{^uint64(0), ^uint64(0)}

// A Monitor is a mutex with a list of waiters. Its other methods require the lock.
type Monitor struct {
	sync.Mutex
	waiting []*Waiter
	idle    []*Waiter // not a sync.Pool: a channel cannot move between testing/synctest bubbles
}

// A Waiter waits for any of its events, once.
type Waiter struct {
	Events Events
	// Wake runs with the Monitor locked.
	Wake func()

	woken chan struct{}
}

// Watch adds w to the waiters.
func (m *Monitor) Watch(w *Waiter) { m.waiting = append(m.waiting, w) }

// Unwatch removes w from the waiters, and reports whether it was still among them.
func (m *Monitor) Unwatch(w *Waiter) bool {
	for i, other := range m.waiting {
		if other == w {
			m.waiting = append(m.waiting[:i], m.waiting[i+1:]...)
			return true
		}
	}
	return false
}

// Signal wakes and removes all who wait for any of the events.
func (m *Monitor) Signal(e Events) {
	rest := m.waiting[:0]
	for _, w := range m.waiting {
		if w.Events.Read&e.Read|w.Events.Write&e.Write != 0 {
			w.Wake()
		} else {
			rest = append(rest, w)
		}
	}
	clear(m.waiting[len(rest):])
	m.waiting = rest
}

// Wait unlocks m until one of the events is signalled, the deadline passes or cancel is closed.
// The caller checks its condition again afterwards. cancel may be nil.
func (m *Monitor) Wait(e Events, deadline *Deadline, cancel <-chan struct{}) {
	w := m.takeIdle()
	w.Events = e
	m.Watch(w)
	m.Unlock()

	woken := false
	select {
	case <-w.woken:
		woken = true
	case <-deadline.done():
	case <-cancel:
	}

	m.Lock()
	if !woken && !m.Unwatch(w) {
		<-w.woken
	}
	m.idle = append(m.idle, w)
}

func (m *Monitor) takeIdle() *Waiter {
	if n := len(m.idle) - 1; n >= 0 {
		w := m.idle[n]
		m.idle = m.idle[:n]
		return w
	}
	woken := make(chan struct{}, 1)
	return &Waiter{woken: woken, Wake: func() { woken <- struct{}{} }}
}
