package handler

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/lanes/lanes"
)

// A machine takes one connection from handler to handler. All but its link belongs to one goroutine.
type machine[S any] struct {
	link
	cfg   *Config[S]
	lanes []lanes.LaneConfig
	raw   uint64 // the lanes that are not decoded

	stash   Stash[S]
	handler Handler[S] // nil once it has left
	session *Session[S]
	awake   context.Context // until the link is roused

	phase     int       // how many times NextPhase was called
	moved     time.Time // when it last was
	lateDrops uint64

	// These spare the allocations of a message.
	scratch    [4]transition
	lent       bool
	encoder    encoder
	lastPacket any
}

func newMachine[S any](ctx context.Context, cfg *Config[S], w wire, direction Direction) *machine[S] {
	m := &machine[S]{
		link: link{wire: w, codec: cfg.Codec, sendTimeout: cfg.SendTimeout, logger: cfg.Logger},
		cfg:  cfg, stash: Stash[S]{Direction: direction, Mode: Handshake},
	}
	for _, lane := range cfg.RawLanes {
		m.raw |= 1 << lane
	}
	m.ctx, m.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	m.awake, m.wake = context.WithCancel(m.ctx)
	return m
}

// guard calls f, and makes a crash of its panic.
func (m *machine[S]) guard(f func()) {
	returned := false
	defer func() {
		if returned {
			return
		}
		cause := panicked(recover())
		if m.ended() {
			m.report("a call failed as its connection ended", cause)
		}
		m.end(cause)
	}()
	f()
	returned = true
}

// advance goes on to the handler that follows from result, and past those that leave as they enter.
func (m *machine[S]) advance(result any) {
	for next := true; next && !m.ended(); {
		m.leave(nil)
		p := m.cfg.Orchestrator(m.stash, result)
		if p.Handler == nil {
			m.end(closedWith(0, ""))
			return
		}
		if err := m.begin(&p); err != nil {
			m.end(ErrCrashed.errorf("%w", err))
		}
		if m.ended() {
			return
		}
		result, next = m.enter(&p)
	}
}

// begin brings the stash and the connection into a phase.
func (m *machine[S]) begin(p *Phase[S]) error {
	mode, first := cmp.Or(p.Mode, m.stash.Mode), m.session == nil
	switch {
	case mode != Play:
		m.stash.PlayMode = ""
	case m.stash.Mode != Play || first:
		m.stash.PlayMode = cmp.Or(m.stash.PlayMode, Init)
	case m.stash.PlayMode != Reset:
		return fmt.Errorf("a Play handler handed over to %T in the play mode %q: SetPlayMode(Reset) must come before Next",
			p.Handler, m.stash.PlayMode)
	default:
		m.stash.Value = m.cfg.Baseline(m.stash.Value) // it may have been updated since the reset
	}
	m.stash.Mode = mode
	if first {
		return nil
	}
	m.session.ref.term.sends.Wait()
	if p.Unmirrored {
		return nil
	}
	m.phase, m.moved = m.phase+1, time.Now()
	return m.wire.NextPhase()
}

func (m *machine[S]) enter(p *Phase[S]) (result any, next bool) {
	t, mode := newTerm(&m.link), m.stash.Mode
	m.handler, m.session = p.Handler, &Session[S]{machine: m, ref: Ref{t}}
	if d := p.timeout(mode); d > 0 {
		t.after(d, func() { _ = t.fail(ErrTimeout.errorf("%s took more than %v", mode, d)) })
	}
	return m.carryOut(m.handler.Enter(m.session, p.Args))
}

func (m *machine[S]) leave(cause error) {
	if h := m.handler; h != nil {
		m.handler = nil
		m.session.ref.term.close()
		h.Leave(m.stash, cause)
	}
}

// receive decodes a message from the peer, and handles it.
func (m *machine[S]) receive(msg *Message) {
	if m.codec != nil && m.raw&(1<<uint(msg.Lane)) == 0 {
		packet, err := m.codec.Decode(msg.Data, m.lastPacket)
		if err != nil {
			m.end(ErrBadPacket.errorf("on lane %d: %w", msg.Lane, err))
			return
		}
		msg.Value, m.lastPacket = packet, packet
		if len(msg.Data) > maxKept {
			m.lastPacket = nil
		}
	}
	m.handle(msg)
}

func (m *machine[S]) handle(msg *Message) {
	if result, next := m.carryOut(m.handler.Handle(m.session, *msg)); next {
		m.advance(result)
	}
}

// attend handles the events that wait, and reports whether the connection goes on.
func (m *machine[S]) attend() bool {
	m.mu.Lock()
	m.alert.Store(false)
	if m.ended() {
		m.mu.Unlock()
		return false
	}
	m.wake()
	m.awake, m.wake = context.WithCancel(m.ctx)
	t := m.session.ref.term
	events := t.events
	t.events = nil
	m.mu.Unlock()

	for _, event := range events {
		if t.tenure.Err() != nil {
			break
		}
		m.handle(&Message{Value: event, Posted: true})
	}
	if m.draining.Load() && !m.ended() {
		m.handle(&Message{Value: Shutdown{}, Posted: true})
		m.end(ErrServerClosed)
	}
	return !m.ended()
}

// finish lets the last handler leave, and then starts to close the connection, which has ended.
func (m *machine[S]) finish() {
	cause := context.Cause(m.ctx)
	defer m.interrupt(cause)
	m.report("a connection ended", cause, "mode", m.stash.Mode, "handler", fmt.Sprintf("%T", m.handler))
	m.guard(func() { m.leave(cause) })
}

func (m *machine[S]) unreliable(lane int) bool {
	return lane < len(m.lanes) && m.lanes[lane].Kind.Reliability() == lanes.Unreliable
}
