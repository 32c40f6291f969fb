package workload

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanes/lanes/bench/internal/message"
)

// Window is the time that is measured. The processes share a machine, and so a clock.
type Window struct{ Start, End time.Time }

// Meter counts what one process sends and receives. It is safe for concurrent use.
type Meter struct {
	window atomic.Pointer[Window]

	bytes   atomic.Int64 // of all messages received
	sent    atomic.Int64 // messages stamped in the window
	arrived atomic.Int64 // the same, from the peer

	mu        sync.Mutex
	latencies []time.Duration
}

// Open sets the window, which has not begun yet.
func (m *Meter) Open(w Window) { m.window.Store(&w) }

func (m *Meter) covers(t time.Time) bool {
	w := m.window.Load()
	return w != nil && !t.Before(w.Start) && t.Before(w.End)
}

// Bytes returns the payload received so far, inside the window or not.
func (m *Meter) Bytes() int64 { return m.bytes.Load() }

// Sent returns how many messages were sent with a stamp inside the window.
func (m *Meter) Sent() int64 { return m.sent.Load() }

// Arrived returns how many messages with a stamp inside the window have arrived, however late.
func (m *Meter) Arrived() int64 { return m.arrived.Load() }

// Latencies returns the ages at which those messages arrived, if the workload times them.
func (m *Meter) Latencies() []time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.latencies
}

// stamp returns the source's next message, stamped and counted.
func (m *Meter) stamp(source *message.Source, t time.Time) []byte {
	if m.covers(t) {
		m.sent.Add(1)
	}
	return source.NextStamped(t)
}

// count notes the arrival of a stamped message.
func (m *Meter) count(p []byte) error {
	if m.covers(message.Stamp(p)) {
		m.arrived.Add(1)
	}
	return nil
}

// time notes the arrival of a stamped message, and its age.
func (m *Meter) time(p []byte) error {
	if stamp := message.Stamp(p); m.covers(stamp) {
		age := time.Since(stamp)
		m.mu.Lock()
		m.latencies = append(m.latencies, age)
		m.mu.Unlock()
		m.arrived.Add(1)
	}
	return nil
}
