// Package udpbackend carries lanes over UDP with a reliability layer of its own: a TLS 1.3 handshake,
// protected packets, acknowledgements, loss recovery, pacing and redundancy. docs/protocol.md describes the
// wire format.
//
// Programs use it through package lanes, with a udp:// URL.
package udpbackend

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/socket"
)

// An endpoint has two goroutines for each socket, a reader and a sender, which serve all of its connections.
// A handshake has its own.
//
// Locks are taken in this order: the sender's baton, a connection's mutex, and then any one other.
type endpoint struct {
	config   backend.Config
	socket   *socket.Socket
	sender   *sender // of socket
	shards   []shard
	listener atomic.Pointer[listener]

	ctx     context.Context // ends when the endpoint is closed or its socket fails
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup

	meter                         backend.Meter
	garbage, badVersion, deferred atomic.Uint64

	mu         sync.RWMutex
	conns      map[connID]*conn
	byToken    map[resetToken]*conn
	handshakes map[connID]*handshake
	graveyard  graveyard
}

// New starts an endpoint on the socket in cfg.
func New(cfg backend.Config) backend.Endpoint {
	e := &endpoint{
		config:     cfg,
		socket:     socket.New(cfg.Socket, cfg.Exclusive),
		conns:      make(map[connID]*conn),
		byToken:    make(map[resetToken]*conn),
		handshakes: make(map[connID]*handshake),
	}
	e.ctx, e.cancel = context.WithCancelCause(context.Background())
	e.sender = e.serve(e.socket)
	return e
}

// fail ends everything, because the socket is gone.
func (e *endpoint) fail(err error) {
	e.mu.Lock()
	e.cancel(err)
	conns := slices.Collect(maps.Values(e.conns))
	e.mu.Unlock()
	for _, c := range conns {
		c.fail(backend.Goodbye{Cause: backend.Broken, Reason: err.Error()}, false)
	}
}

func (e *endpoint) Stats() backend.EndpointStats {
	return backend.EndpointStats{
		Wire: e.meter.Read(), Garbage: e.garbage.Load(), BadVersion: e.badVersion.Load(), Deferred: e.deferred.Load(),
	}
}

func (e *endpoint) Close() {
	e.mu.Lock()
	e.cancel(net.ErrClosed) // under the lock, so that no handshake starts after it
	e.mu.Unlock()
	e.socket.Stop()
	for _, s := range e.shards {
		s.socket.Stop()
	}
	e.workers.Wait()
	for _, s := range e.shards {
		_ = s.conn.Close() // nothing is buffered that an error could speak of
	}
}

// A route is what a connection ID leads to. A connection and its handshake overlap for a while.
type route struct {
	conn      *conn
	handshake *handshake
	tombstone *tombstone
}

func (e *endpoint) route(now mono.Time, id connID) route {
	e.mu.Lock()
	defer e.mu.Unlock()
	return route{e.conns[id], e.handshakes[id], e.graveyard.find(now, id)}
}

func (e *endpoint) conn(id connID) *conn {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.conns[id]
}

func (e *endpoint) connByToken(token resetToken) *conn {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.byToken[token]
}

// beginHandshake routes packets to h, unless the endpoint has stopped. endHandshake must follow.
func (e *endpoint) beginHandshake(h *handshake) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := context.Cause(e.ctx); err != nil {
		return err
	}
	if e.handshakes[h.id] != nil { // the same dialer, at another address, came to another socket
		return errors.New("the handshake has begun already")
	}
	e.handshakes[h.id] = h
	e.workers.Add(1)
	return nil
}

func (e *endpoint) endHandshake(h *handshake) {
	if h.tls != nil {
		_ = h.tls.Close() // ends its goroutine; any error was seen before
	}
	e.mu.Lock()
	delete(e.handshakes, h.id)
	e.mu.Unlock()
	e.workers.Done()
}

// register routes packets to c, unless the endpoint has stopped.
func (e *endpoint) register(c *conn) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := context.Cause(e.ctx); err != nil {
		return err
	}
	e.conns[c.id] = c
	if c.dialed {
		e.byToken[c.token] = c
	}
	return nil
}

// forget undoes register, and leaves a tombstone if there is one.
func (e *endpoint) forget(now mono.Time, c *conn, t *tombstone) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.conns, c.id)
	if e.byToken[c.token] == c {
		delete(e.byToken, c.token)
	}
	if t != nil {
		e.graveyard.add(now, c.id, t)
	}
}
