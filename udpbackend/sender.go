package udpbackend

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/socket"
)

// A turn is a connection's place with its sender.
type turn struct {
	queued atomic.Bool // it is on the ready list
	at     mono.Time   // its key among the timers, or zero
	index  int
}

// A sender writes the packets of many connections to one socket, in rounds that give each a turn.
//
// Whoever holds the baton may run a round. The socket's reader and a caller with a lone message take it if it
// is free, which saves waking a goroutine; all other work falls to serve.
type sender struct {
	socket *socket.Socket
	sent   *backend.Flow
	work   chan struct{} // tells serve that connections are ready
	inline atomic.Bool   // a caller may run a round; each batch that is read allows one

	mu    sync.Mutex
	ready queue[*conn]

	baton   chan struct{} // full while held; unlike a mutex, it is handed over in order
	timers  timers
	alarm   *time.Timer
	alarmAt mono.Time
}

func newSender(s *socket.Socket, sent *backend.Flow) *sender {
	alarm := time.NewTimer(time.Hour)
	alarm.Stop()
	return &sender{
		socket:  s,
		sent:    sent,
		work:    make(chan struct{}, 1),
		baton:   make(chan struct{}, 1),
		alarm:   alarm,
		alarmAt: mono.Never,
	}
}

// serve runs the rounds that nobody else does, until stop is closed.
func (s *sender) serve(stop <-chan struct{}) {
	defer s.alarm.Stop()
	for {
		select {
		case <-stop:
			return
		case <-s.work:
		case <-s.alarm.C:
		}
		for more := true; more; {
			s.baton <- struct{}{}
			more = s.round()
			<-s.baton
		}
	}
}

// enqueue puts c on the ready list. If it was not there, it reports true, and the caller must see to a round.
func (s *sender) enqueue(c *conn) bool {
	if c.turn.queued.Load() || c.turn.queued.Swap(true) {
		return false
	}
	s.mu.Lock()
	s.ready.push(c)
	s.mu.Unlock()
	return true
}

func (s *sender) dequeue() *conn {
	s.mu.Lock()
	ready := s.ready.items()
	c := ready[0]
	ready[0] = nil
	s.ready.drop(1)
	s.mu.Unlock()
	c.turn.queued.Store(false)
	return c
}

func (s *sender) waiting() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.ready.items())
}

// wake gives c a turn. Callers that answer a whole batch of packets get only one round inline between them,
// so that the other answers share a system call.
func (s *sender) wake(c *conn, inline bool) {
	switch {
	case !s.enqueue(c):
	case inline && s.inline.Swap(false):
		s.flush()
	default:
		s.delegate()
	}
}

func (s *sender) delegate() {
	select {
	case s.work <- struct{}{}:
	default:
	}
}

// flush runs one round if the baton is free, and leaves the rest to serve.
func (s *sender) flush() {
	more := true
	select {
	case s.baton <- struct{}{}:
		more = s.round()
		<-s.baton
	default:
	}
	if more {
		s.delegate()
	}
}

// round gives a turn to as many ready connections as fit in one write, and reports whether any still wait.
func (s *sender) round() (more bool) {
	now := mono.Now()
	for s.timers.earliest() <= now {
		s.enqueue(s.timers.pop())
	}
	out := newBatch()
	for n := s.waiting(); n > 0 && !out.full(); n-- {
		c := s.dequeue()
		if next := c.transmit(now, out); next <= now {
			s.enqueue(c)
		} else {
			s.timers.set(c, next)
		}
	}
	s.write(out)

	if s.alarmAt <= now {
		s.alarmAt = mono.Never
	}
	if at := s.timers.earliest(); at < s.alarmAt {
		s.alarmAt = at
		s.alarm.Reset(at.Sub(now))
	}
	return s.waiting() > 0
}

// send waits for the baton, and writes what build puts in a batch.
func (s *sender) send(build func(*batch)) {
	s.baton <- struct{}{}
	out := newBatch()
	build(out)
	s.write(out)
	<-s.baton
}

func (s *sender) write(out *batch) {
	for i := range out.runs {
		s.sent.Add(len(out.runs[i].Data), out.runs[i].Segment)
	}
	s.socket.Write(out.runs)
	out.free()
}
