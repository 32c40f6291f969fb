package netsim

import (
	"container/heap"
	"errors"
	"net"
	"sync"
	"time"
)

// maxInFlight bounds what a sender can pile into a link with a delay and no rate.
const maxInFlight = 256 << 20

// A simulator holds packets until they are due. One timer serves all its
// paths, and no goroutine waits on it. Network, Wrapper and Relay differ only
// in where packets come from and go to.
type simulator struct {
	seed  uint64
	start time.Time

	dropMu sync.Mutex // serializes Link.Drop, which runs without mu

	mu           sync.Mutex // guards the paths too
	link         Link
	stats        Stats
	inFlight     byArrival
	inFlightCost int
	serial       uint64
	timer        *time.Timer
}

func (s *simulator) init(seed uint64, link Link) {
	s.seed, s.link, s.start = seed, link, time.Now()
	s.timer = time.AfterFunc(maxDuration, s.flush)
	s.timer.Stop()
}

// SetLink changes the link for packets sent from now on. Those already queued
// or on their way arrive as they would have. An invalid link changes nothing.
func (s *simulator) SetLink(link Link) error {
	if err := link.Validate(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.link = link
	return nil
}

// Stats returns the counts so far.
func (s *simulator) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

func (s *simulator) now() time.Duration { return time.Since(s.start) }

// pathTo returns a path that follows SetLink and ends in the given mailbox.
func (s *simulator) pathTo(name string, box *mailbox) *path {
	return newPath(s.seed, name, &s.link, func(*packet) *mailbox { return box })
}

// send takes p over and offers it to the path.
func (s *simulator) send(pa *path, p *packet) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.Offered.add(p.wireSize())
	if drop := pa.link.Drop; drop != nil && s.filter(drop, p) {
		p.discard(&s.stats.Filtered)
		return
	}
	now := s.now()
	if cause := pa.cross(now, p, &s.stats); cause != nil {
		p.discard(cause)
		return
	}
	p.path = pa
	if pa.chance(pa.link.Duplicate) {
		s.stats.Duplicated.add(p.wireSize())
		s.launch(now, p.clone())
	}
	s.launch(now, p)
}

// filter releases mu while the user's function runs.
func (s *simulator) filter(drop func(Packet) bool, p *packet) bool {
	s.mu.Unlock()
	defer s.mu.Lock()
	s.dropMu.Lock()
	defer s.dropMu.Unlock()
	return drop(p.Packet)
}

func (s *simulator) launch(now time.Duration, p *packet) {
	// The timer may be late, and what is due must not be overtaken.
	s.deliverDue(now)
	switch {
	case p.arrival <= now:
		s.deliver(p)
	case s.inFlightCost+p.cost() > maxInFlight:
		p.discard(&s.stats.Overflow)
	default:
		s.serial++
		p.serial = s.serial
		s.inFlightCost += p.cost()
		heap.Push(&s.inFlight, p)
		if s.inFlight[0] == p {
			s.timer.Reset(p.arrival - now)
		}
	}
}

// flush delivers what is due and sets the timer for the rest.
func (s *simulator) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	s.deliverDue(now)
	if len(s.inFlight) > 0 {
		s.timer.Reset(s.inFlight[0].arrival - now)
	}
}

func (s *simulator) deliverDue(now time.Duration) {
	for len(s.inFlight) > 0 && s.inFlight[0].arrival <= now {
		p := heap.Pop(&s.inFlight).(*packet)
		s.inFlightCost -= p.cost()
		s.deliver(p)
	}
}

func (s *simulator) deliver(p *packet) {
	size := p.wireSize() // p is the reader's once it is in the mailbox
	err := net.ErrClosed
	if box := p.path.destination(p); box != nil {
		err = box.put(p)
	}
	switch {
	case err == nil:
		s.stats.Delivered.add(size)
	case errors.Is(err, errFull):
		p.discard(&s.stats.Overflow)
	default:
		p.discard(&s.stats.Unreachable)
	}
}

// abandon drops every packet still on its way. Nothing may send afterwards.
func (s *simulator) abandon() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer.Stop()
	for _, p := range s.inFlight {
		p.discard(&s.stats.Unreachable)
	}
	s.inFlight, s.inFlightCost = nil, 0
}

// forward writes what arrives in box to a real socket, until box has ended.
// It runs on its own goroutine so that a slow write holds no lock.
func (s *simulator) forward(box *mailbox, write func(*packet) error) {
	for {
		p, err := box.take()
		if err != nil {
			return
		}
		if write(p) == nil {
			p.free()
			continue
		}
		s.mu.Lock()
		s.stats.Delivered.remove(p.wireSize())
		p.discard(&s.stats.Unreachable)
		s.mu.Unlock()
	}
}

// untilEmpty returns the time until the last packet now on the path arrives.
func (s *simulator) untilEmpty(pa *path) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	var last time.Duration
	for _, p := range s.inFlight {
		if p.path == pa {
			last = max(last, p.arrival)
		}
	}
	return last - s.now()
}
