package lanes

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/lanes/lanes/internal/monitor"
	"github.com/lanes/lanes/internal/ring"
)

// A fanIn takes messages from many connections in turn, without a goroutine for each.
// Each source is in turns, in woken, or waiting in its connection's monitor.
type fanIn[T any] struct {
	// hurried, if set, says that a source is to be read to its end before any that is behind it.
	hurried func(T) bool

	closed   atomic.Bool
	anyWoken atomic.Bool

	reading sync.Mutex // held across calls of a connection, which may take mu
	turns   ring.Ring[*source[T]]

	mu    monitor.Monitor
	woken ring.Ring[*source[T]]
}

// A source is some lanes of a connection.
type source[T any] struct {
	conn      *Conn
	value     T
	waiter    monitor.Waiter
	unseen    bool // its next turn only announces it
	withdrawn bool // guarded by the connection's lock
}

var errNewSource = errors.New("a new source")

// add makes the lanes of c a source. With announce, its first turn ends in errNewSource.
func (f *fanIn[T]) add(c *Conn, lanes uint64, value T, announce bool) *source[T] {
	s := &source[T]{conn: c, value: value, unseen: announce}
	s.waiter = monitor.Waiter{Events: monitor.Events{Read: lanes}, Wake: func() { f.wake(s) }}
	f.wake(s)
	return s
}

func (f *fanIn[T]) wake(s *source[T]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.woken.Push(s)
	f.anyWoken.Store(true)
	f.mu.Signal(monitor.All)
}

// withdraw makes the source's next turn its last, ending in net.ErrClosed.
func (s *source[T]) withdraw() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.withdrawn = true
	if s.conn.mu.Unwatch(&s.waiter) {
		s.waiter.Wake()
	}
}

// next gives the next source a turn, and returns what it read. A source that returns an error without a
// message has had its last turn. If the source is nil, the error is the call's own.
func (f *fanIn[T]) next(how *read, buf []byte) (*source[T], []byte, error) {
	f.reading.Lock()
	defer f.reading.Unlock()
	for {
		if err := f.await(how); err != nil {
			return nil, nil, err
		}
		s := f.turns.At(0)
		if s.unseen {
			s.unseen = false
			return s, nil, errNewSource
		}
		var poll read
		poll.closed, poll.try, poll.lanes, poll.fit, poll.watcher = &s.withdrawn, true, s.waiter.Events.Read, how.fit, &s.waiter
		data, err := s.conn.receive(&poll, buf)
		how.lane, how.phase = poll.lane, poll.phase
		switch {
		case !gotMessage(err):
			if f.turns.Pop(); errors.Is(err, ErrWouldBlock) {
				continue
			}
		case f.turns.Len() > 1 && (f.hurried == nil || !f.hurried(s.value)):
			f.turns.Push(f.turns.Pop())
		}
		return s, data, err
	}
}

// gotMessage reports whether a read that returned err took a message.
func gotMessage(err error) bool { return err == nil || errors.Is(err, io.ErrShortBuffer) }

// await returns once a source has a turn. It unlocks f.reading while it waits.
func (f *fanIn[T]) await(how *read) error {
	for {
		if f.anyWoken.Load() {
			f.collect()
		}
		switch {
		case f.closed.Load():
			return net.ErrClosed
		case how.deadline.Passed():
			return os.ErrDeadlineExceeded
		case f.turns.Len() > 0:
			return nil
		case how.try:
			return ErrWouldBlock
		}
		cancel, err := how.cancelled()
		if err != nil {
			return err
		}
		f.mu.Lock()
		f.reading.Unlock()
		if f.woken.Len() == 0 && !f.closed.Load() {
			f.mu.Wait(monitor.All, how.deadline, cancel)
		}
		f.mu.Unlock()
		f.reading.Lock()
	}
}

func (f *fanIn[T]) collect() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.woken.Len() > 0 {
		f.turns.Push(f.woken.Pop())
	}
	f.anyWoken.Store(false)
}

// prune forgets the sources that wait for a turn and are not worth one.
func (f *fanIn[T]) prune(worthless func(*source[T]) bool) {
	f.reading.Lock()
	defer f.reading.Unlock()
	f.collect()
	for range f.turns.Len() {
		if s := f.turns.Pop(); !worthless(s) {
			f.turns.Push(s)
		}
	}
}

// close ends all calls of next.
func (f *fanIn[T]) close() {
	f.closed.Store(true)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.mu.Signal(monitor.All)
}
