package netsim

import (
	"errors"
	"os"
	"sync"
	"time"
)

// defaultReadBuffer holds some 11,000 packets of 1200 bytes: the first flights
// of thousands of dialers at once.
const defaultReadBuffer = 16 << 20

var errFull = errors.New("netsim: receive buffer full")

// A mailbox is a bounded queue of packets that have arrived.
type mailbox struct {
	mu          sync.Mutex
	changed     sync.Cond
	first, last *packet
	cost, limit int
	deadline    time.Time
	timer       *time.Timer // wakes readers at the deadline
	err         error       // why no more will arrive
}

func newMailbox() *mailbox {
	m := &mailbox{limit: defaultReadBuffer}
	m.changed.L = &m.mu
	return m
}

// put takes p over unless it fails. An empty mailbox has room for any packet.
func (m *mailbox) put(p *packet) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.err != nil:
		return m.err
	case m.first == nil:
		m.first = p
	case m.cost+p.cost() > m.limit:
		return errFull
	default:
		m.last.next = p
	}
	m.last = p
	m.cost += p.cost()
	m.changed.Signal()
	return nil
}

// take waits for a packet, the deadline, or the end.
func (m *mailbox) take() (*packet, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for {
		switch p := m.first; {
		case p == nil && m.err != nil:
			return nil, m.err
		case passed(m.deadline):
			return nil, os.ErrDeadlineExceeded
		case p != nil:
			m.first, p.next = p.next, nil
			m.cost -= p.cost()
			return p, nil
		}
		m.changed.Wait()
	}
}

// end lets readers take what is queued, and then gives them err.
func (m *mailbox) end(err error) {
	m.update(func() { m.err = err })
}

// close is end without the wait: it throws away what is queued.
func (m *mailbox) close(err error) {
	m.setDeadline(time.Time{})
	m.update(func() { m.err, m.first, m.last, m.cost = err, nil, nil, 0 })
}

func (m *mailbox) setDeadline(t time.Time) {
	m.update(func() {
		if m.timer != nil {
			m.timer.Stop()
		}
		m.deadline = t
		if wait := time.Until(t); wait > 0 {
			m.deadline = time.Now().Add(wait) // on the timer's clock, whatever the wall clock does
			m.timer = time.AfterFunc(wait, func() { m.update(func() {}) })
		}
	})
}

// update makes a change that every waiting reader must see.
func (m *mailbox) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.changed.Broadcast()
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && time.Until(deadline) <= 0 }
