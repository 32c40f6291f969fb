package handler

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lanes/lanes"
)

// MaxEvents is how many posted events may wait for one handler.
const MaxEvents = 4096

// A Ref is a handle on one handler of one connection, for any goroutine. Once that handler has left, its
// methods return [ErrLeft], so nothing that was meant for one phase lands in the next. Refs are comparable.
// The zero Ref is that of a handler that has left.
type Ref struct{ term *term }

// A term is one handler's time on a connection. Its identity is the state cookie that a Ref carries.
type term struct {
	*link
	tenure context.Context
	expire context.CancelFunc
	sends  sync.WaitGroup // from Refs, which a change of phase waits for

	// These are guarded by the link's lock.
	events []any
	groups map[*lanes.Group]func()
}

func newTerm(l *link) *term {
	t := &term{link: l}
	t.tenure, t.expire = context.WithCancel(l.ctx)
	return t
}

// whileCurrent calls f with the link locked, unless the handler has left.
func (t *term) whileCurrent(f func()) error {
	if t == nil {
		return ErrLeft
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.tenure.Err() != nil {
		return ErrLeft
	}
	f()
	return nil
}

// close makes the term's Refs fail, and takes the connection out of their groups.
func (t *term) close() {
	t.mu.Lock()
	t.expire()
	groups := t.groups
	t.events, t.groups = nil, nil
	t.mu.Unlock()
	for _, leave := range groups {
		leave()
	}
}

// fail ends the connection, unless the handler has left.
func (t *term) fail(cause error) error { return t.whileCurrent(func() { t.interrupt(cause) }) }

func (t *term) enqueue(event any) {
	t.events = append(t.events, event)
	t.rouse()
}

// after calls f after d, unless the handler has left or stop was called.
func (t *term) after(d time.Duration, f func()) (stop func()) {
	ctx, stop := context.WithTimeout(t.tenure, d)
	context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			f()
		}
	})
	return stop
}

func (t *term) watch(f func(context.Context) error) {
	var cause error
	defer func() {
		if cause != nil {
			_ = t.fail(cause) // it is meant to end once the handler has left
		} else if cause = panicked(recover()); t.fail(cause) != nil {
			t.report("a watched goroutine failed after its handler had left", cause)
		}
	}()
	if err := f(t.tenure); err != nil {
		cause = ErrCrashed.errorf("a watched goroutine ended: %w", err)
	} else {
		cause = ErrCrashed.errorf("a watched goroutine ended")
	}
}

func (t *term) watchContext(ctx context.Context) {
	stop := context.AfterFunc(ctx, func() {
		_ = t.fail(ErrCrashed.errorf("a watched context ended: %w", context.Cause(ctx)))
	})
	context.AfterFunc(t.tenure, func() { stop() })
}

// Context returns a context that ends when the handler leaves, or the connection ends.
func (r Ref) Context() context.Context {
	if r.term == nil {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		return ctx
	}
	return r.term.tenure
}

// Send sends a packet now, as [Transitions.Send] would.
func (r Ref) Send(lane int, packet any, opts ...lanes.SendOption) error {
	return r.inPhase(func(e *encoder) error { return r.term.send(e, lane, packet, opts, true) })
}

// TrySend is like [Ref.Send], but returns [lanes.ErrWouldBlock] where that would wait.
func (r Ref) TrySend(lane int, packet any, opts ...lanes.SendOption) error {
	return r.inPhase(func(e *encoder) error { return r.term.send(e, lane, packet, opts, false) })
}

// SendRaw is like [Ref.Send], for bytes that bypass the codec.
func (r Ref) SendRaw(lane int, data []byte, opts ...lanes.SendOption) error {
	return r.inPhase(func(*encoder) error { return r.term.sendRaw(lane, nil, data, opts, true) })
}

// BroadcastOthers is like [Broadcast], but leaves out this connection.
func (r Ref) BroadcastOthers(g *lanes.Group, lane int, packet any, opts ...lanes.SendOption) error {
	return r.inPhase(func(e *encoder) error {
		data, opts, err := e.encode(r.term.codec, packet, opts)
		if err != nil {
			return err
		}
		return r.term.wire.broadcastOthers(g, lane, packet, data, opts)
	})
}

// inPhase keeps the next phase from starting while it sends.
func (r Ref) inPhase(send func(*encoder) error) error {
	if err := r.term.whileCurrent(func() { r.term.sends.Add(1) }); err != nil {
		return err
	}
	defer r.term.sends.Done()
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	err := send(e)
	if err != nil && r.term.ended() {
		return ErrLeft
	}
	return err
}

// Join makes the connection a member of g until the handler leaves. The handler reads the connection, so g
// is only to be broadcast to.
func (r Ref) Join(g *lanes.Group) error {
	t := r.term
	return t.whileCurrent(func() {
		if t.groups == nil {
			t.groups = make(map[*lanes.Group]func())
		}
		t.groups[g] = t.wire.join(g)
	})
}

// Post has Handle called with event as the [Message.Value]. It never waits. Events are handled in order,
// and those that still wait when the handler leaves are dropped.
func (r Ref) Post(event any) error {
	var busy error
	err := r.term.whileCurrent(func() {
		if len(r.term.events) >= MaxEvents {
			busy = ErrBusy
			return
		}
		r.term.enqueue(event)
	})
	if err != nil {
		return err
	}
	return busy
}

// After posts event after d, even past [MaxEvents], unless the handler has left or stop was called by then.
func (r Ref) After(d time.Duration, event any) (stop func(), err error) {
	t := r.term
	stop = func() {}
	err = t.whileCurrent(func() {
		stop = t.after(d, func() { _ = t.whileCurrent(func() { t.enqueue(event) }) })
	})
	return stop, err
}

// Close closes the connection as [Transitions.Close] does, without waiting for the handler or the peer.
func (r Ref) Close(code uint32, reason string) error { return r.term.fail(closedWith(code, reason)) }
