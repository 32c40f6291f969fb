package handler

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lanes/lanes"
)

// Shutdown is the last event that a handler gets from [Server.Shutdown]. What it sends in answer is delivered.
type Shutdown struct{}

// A Server runs handlers on the connections that it accepts, each on one goroutine. It is safe for
// concurrent use, and cannot be used again after Shutdown or Close.
type Server[S any] struct {
	cfg       *Config[S]
	lateDrops atomic.Uint64
	closing   context.Context
	stop      context.CancelFunc
	idle      chan struct{} // closed once it is closing and has no connection

	mu        sync.Mutex
	listeners map[*lanes.Listener]struct{}
	runners   map[*runner[S]]struct{}
}

// NewServer returns a server, or what is wrong with cfg.
func NewServer[S any](cfg Config[S]) (*Server[S], error) {
	resolved, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	s := &Server[S]{
		cfg: resolved, idle: make(chan struct{}),
		listeners: make(map[*lanes.Listener]struct{}), runners: make(map[*runner[S]]struct{}),
	}
	s.closing, s.stop = context.WithCancel(context.Background())
	return s, nil
}

// Serve serves the listener's connections, and closes it when it returns. After Shutdown or Close it
// returns [ErrServerClosed] at once: wait for Shutdown before the program exits.
func (s *Server[S]) Serve(l *lanes.Listener) error {
	s.mu.Lock()
	s.listeners[l] = struct{}{}
	s.mu.Unlock()
	defer func() {
		_ = l.Close() // it may be closed
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.listeners, l)
	}()
	for {
		c, err := l.AcceptConn(s.closing)
		switch {
		case err == nil:
			go s.ServeConn(c) //nolint:errcheck // The cause is logged.
		case s.closing.Err() != nil:
			return ErrServerClosed
		default:
			return err
		}
	}
}

// ServeConn is like [Run], for a connection that the caller accepted.
func (s *Server[S]) ServeConn(c *lanes.Conn) error {
	r := newRunner(context.Background(), s.cfg, c, ServerSide)
	r.allDrops = &s.lateDrops
	if !s.add(r) {
		c.Abort(goodbye(ErrServerClosed))
		return ErrServerClosed
	}
	defer s.remove(r)
	return r.run()
}

func (s *Server[S]) add(r *runner[S]) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Err() != nil {
		return false
	}
	s.runners[r] = struct{}{}
	return true
}

func (s *Server[S]) remove(r *runner[S]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.runners, r); len(s.runners) == 0 && s.closing.Err() != nil {
		close(s.idle)
	}
}

// Shutdown closes the listeners, and each connection gracefully: its handler finishes the call that it is in,
// gets a [Shutdown] event and leaves, and all that it sent is delivered. Shutdown returns once all are closed,
// or with the context's error if that ends first; [Server.Close] then ends the rest.
func (s *Server[S]) Shutdown(ctx context.Context) error {
	for _, r := range s.stopAccepting() {
		r.drain()
	}
	select {
	case <-s.idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close closes the listeners and aborts all connections. It does not wait for the handlers to leave.
func (s *Server[S]) Close() {
	for _, r := range s.stopAccepting() {
		r.end(ErrServerClosed)
		r.conn.Abort(goodbye(ErrServerClosed))
	}
}

// stopAccepting closes the listeners, and returns the connections that are left.
func (s *Server[S]) stopAccepting() []*runner[S] {
	s.mu.Lock()
	if s.closing.Err() == nil && len(s.runners) == 0 {
		close(s.idle)
	}
	s.stop()
	listeners, runners := slices.Collect(maps.Keys(s.listeners)), slices.Collect(maps.Keys(s.runners))
	s.mu.Unlock()
	for _, l := range listeners {
		_ = l.Close() // Serve may be first
	}
	return runners
}

// LateDrops sums [Session.LateDrops] over all connections, past and present.
func (s *Server[S]) LateDrops() uint64 { return s.lateDrops.Load() }
