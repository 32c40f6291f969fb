package handler

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"

	"github.com/lanes/lanes"
)

// A Harness runs one handler by the rules of a [Server], with no network and on the caller's goroutine. Each
// of its steps returns the handler's effects since the last, in order: values of the types [Sent], [Joined],
// [Encrypted], [Compressed], [Finished] and [Closed]. Under testing/synctest its timers take no time.
type Harness[S any] struct {
	// Peer is what [Session.Peer] returns. The default has a documentation address and nothing else.
	Peer Peer

	machine *machine[S]
	record  recorder
}

// The effects that a [Harness] reports.
type (
	// Sent is a packet, or raw data if Packet is nil. Group is set if it was broadcast to the others there.
	Sent struct {
		Lane   int
		Packet any
		Data   []byte
		Group  *lanes.Group
	}
	// Joined is a call of [Ref.Join].
	Joined struct{ Group *lanes.Group }
	// Encrypted is [Transitions.SetEncryption].
	Encrypted struct{ Key []byte }
	// Compressed is [Transitions.SetCompression].
	Compressed struct{ Threshold int }
	// Finished is [Transitions.Next].
	Finished struct{ Result any }
	// Closed is the end of the connection, as the peer is told of it.
	Closed struct {
		Code   uint32
		Reason string
	}
)

// NewHarness returns a harness whose handler will find the given stash, by default at the server's side.
// cfg needs no Orchestrator, and by default nothing is logged. It panics if cfg is wrong.
func NewHarness[S any](cfg Config[S], stash Stash[S]) *Harness[S] {
	h := &Harness[S]{Peer: nobody{}}
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	cfg.Orchestrator = func(_ Stash[S], result any) Phase[S] {
		if h.machine.session == nil {
			return result.(Phase[S])
		}
		h.record.finish(Finished{result})
		return Phase[S]{}
	}
	resolved, err := cfg.resolve()
	if err != nil {
		panic(err)
	}
	stash.Direction, stash.Mode = cmp.Or(stash.Direction, ServerSide), cmp.Or(stash.Mode, Handshake)
	h.machine = newMachine(context.Background(), resolved, &h.record, stash.Direction)
	h.machine.stash = stash
	return h
}

// Enter is the first step: it gives the connection to the phase's handler.
func (h *Harness[S]) Enter(p Phase[S]) []any {
	if h.machine.session != nil {
		panic("handler: a Harness runs one handler: make another")
	}
	h.record.Peer = h.Peer
	return h.step(func() { h.machine.advance(p) })
}

// Handle gives the handler a message. One without a Value is decoded from its Data.
func (h *Harness[S]) Handle(m Message) []any {
	return h.entered(func() {
		if m.Value == nil {
			h.machine.receive(&m)
		} else {
			h.machine.handle(&m)
		}
	})
}

// Poll gives the handler the events that have been posted, and the timers that have fired.
func (h *Harness[S]) Poll() []any { return h.entered(func() { h.machine.attend() }) }

// Close ends the connection as a peer that leaves does, unless it has ended.
func (h *Harness[S]) Close() []any { return h.entered(func() { h.machine.end(io.EOF) }) }

// Stash returns a copy of the stash.
func (h *Harness[S]) Stash() Stash[S] { return h.machine.stash }

// Err returns the cause that Leave was given, or nil if the handler has not left.
func (h *Harness[S]) Err() error {
	if h.record.finished {
		return nil
	}
	return context.Cause(h.machine.ctx)
}

func (h *Harness[S]) entered(f func()) []any {
	if h.record.Peer == nil {
		panic("handler: call Harness.Enter first")
	}
	return h.step(f)
}

func (h *Harness[S]) step(f func()) []any {
	m := h.machine
	if !m.ended() {
		m.guard(f)
	}
	if m.ended() {
		h.record.once.Do(m.finish)
	}
	return h.record.take()
}

// A recorder is the wire of a Harness.
type recorder struct {
	Peer
	once sync.Once

	mu       sync.Mutex
	effects  []any
	finished bool
}

func (r *recorder) add(effect any) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.finished {
		r.effects = append(r.effects, effect)
	}
	return nil
}

func (r *recorder) finish(last Finished) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.effects, r.finished = append(r.effects, last), true
}

func (r *recorder) take() (effects []any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	effects, r.effects = r.effects, nil
	return effects
}

func (r *recorder) SetEncryption(key []byte) error     { return r.add(Encrypted{slices.Clone(key)}) }
func (r *recorder) SetCompression(threshold int) error { return r.add(Compressed{threshold}) }
func (r *recorder) NextPhase() error                   { return nil }
func (r *recorder) hangUp(code uint32, reason string)  { _ = r.add(Closed{code, reason}) }

func (r *recorder) transmit(lane int, packet any, data []byte, opts []lanes.SendOption, _ bool) error {
	return r.broadcastOthers(nil, lane, packet, data, opts)
}

func (r *recorder) broadcastOthers(g *lanes.Group, lane int, packet any, data []byte, _ []lanes.SendOption) error {
	if packet != nil {
		data = nil
	}
	return r.add(Sent{Lane: lane, Packet: packet, Data: slices.Clone(data), Group: g})
}

func (r *recorder) join(g *lanes.Group) func() {
	_ = r.add(Joined{g})
	return func() {}
}

type nobody struct{}

func (nobody) RemoteAddr() net.Addr          { return &net.UDPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 4000} }
func (nobody) ClientID() uint64              { return 0 }
func (nobody) UserData() []byte              { return nil }
func (nobody) TLSState() tls.ConnectionState { return tls.ConnectionState{} }
func (nobody) Stats() lanes.Stats            { return lanes.Stats{} }
