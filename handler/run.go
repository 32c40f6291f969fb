package handler

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/lanes/lanes"
)

// Run takes a dialed connection through its handlers, on the caller's goroutine, and closes it. It returns
// nil if either end closed with nothing lost and nothing to say, and otherwise the cause that Leave was
// given. The end of ctx closes the connection.
func Run[S any](ctx context.Context, c *lanes.Conn, cfg Config[S]) error {
	resolved, err := cfg.resolve()
	if err != nil {
		c.Abort(goodbye(ErrCrashed))
		return err
	}
	r := newRunner(ctx, resolved, c, ClientSide)
	defer context.AfterFunc(ctx, func() { r.interrupt(context.Cause(ctx)) })()
	return r.run()
}

// A runner feeds a machine from a connection.
type runner[S any] struct {
	*machine[S]
	conn connWire

	peerPhase int            // of the last message
	warned    bool           // that the peer stays behind
	allDrops  *atomic.Uint64 // a server's count of late drops, or nil
}

func newRunner[S any](ctx context.Context, cfg *Config[S], c *lanes.Conn, direction Direction) *runner[S] {
	r := &runner[S]{conn: connWire{c, make(chan error, 1)}}
	r.machine = newMachine(ctx, cfg, &r.conn, direction)
	r.lanes = c.Lanes()
	return r
}

func (r *runner[S]) run() (err error) {
	defer func() { // deferred, since a handler may call runtime.Goexit
		if r.lateDrops > 0 && r.peerPhase == 0 {
			r.warnBehind()
		}
		r.finish()
		err = <-r.conn.closed
		if cause := context.Cause(r.ctx); !orderly(cause) {
			err = cause
		}
	}()
	r.guard(func() {
		r.advance(Start{r.wire})
		r.read()
	})
	return nil
}

// orderly reports whether a cause is a close with nothing to say.
func orderly(cause error) bool {
	if _, fault := errors.AsType[Fault](cause); fault {
		return false
	}
	if e, ok := errors.AsType[*lanes.CloseError](cause); ok {
		return *e == lanes.CloseError{State: lanes.Disconnected}
	}
	return errors.Is(cause, io.EOF)
}

// read handles messages and events until the connection ends.
func (r *runner[S]) read() {
	var buf []byte
	for !r.alert.Load() || r.attend() {
		in, err := r.conn.Receive(r.awake, buf)
		if err != nil {
			if !errors.Is(err, r.awake.Err()) {
				r.end(err)
			}
			continue
		}
		if cap(in.Data) <= maxKept {
			buf = in.Data
		}
		if r.peerPhase = in.Phase; in.Phase > r.phase && !r.hold() {
			return
		}
		late := in.Phase < r.phase
		if !late || !r.dropLate(&in) {
			var m Message
			m.Lane, m.Data, m.Late = in.Lane, in.Data, late
			r.receive(&m)
		}
	}
}

// hold handles only events until this end is in the peer's phase, and reports whether it got there.
// Meanwhile nothing is read, so flow control bounds what waits.
func (r *runner[S]) hold() bool {
	limit := time.NewTimer(r.cfg.PhaseWait)
	defer limit.Stop()
	for r.phase < r.peerPhase {
		select {
		case <-r.awake.Done():
		case <-limit.C:
			r.end(ErrOutOfStep.errorf("a message of phase %d has waited %v for the %s, which is in phase %d (%s): "+
				"each end must make the same changes of phase", r.peerPhase, r.cfg.PhaseWait, r.stash.Direction, r.phase, r.stash.Mode))
		}
		if !r.attend() {
			return false
		}
	}
	return true
}

// dropLate reports whether a message from a phase that this end has left is dropped, and counts it if so.
func (r *runner[S]) dropLate(in *lanes.Message) bool {
	// An oversize message may have been sent reliably, whatever its lane.
	if !r.unreliable(in.Lane) || len(in.Data) > lanes.MaxUnfragmented {
		return false
	}
	if time.Since(r.moved) > r.cfg.PhaseWait {
		r.warnBehind()
		return false
	}
	r.lateDrops++
	if r.allDrops != nil {
		r.allDrops.Add(1)
	}
	return true
}

func (r *runner[S]) warnBehind() {
	if !r.warned {
		r.warned = true
		r.log(slog.LevelWarn, "the peer has not followed a change of phase: it must call NextPhase, or the Phase be Unmirrored",
			"phase", r.phase, "peer_phase", r.peerPhase, "dropped", r.lateDrops)
	}
}

// A connWire is the wire of a real connection.
type connWire struct {
	*lanes.Conn
	closed chan error
}

func (c *connWire) transmit(lane int, _ any, data []byte, opts []lanes.SendOption, wait bool) error {
	if wait {
		return c.Send(lane, data, opts...)
	}
	return c.TrySend(lane, data, opts...)
}

func (c *connWire) join(g *lanes.Group) func() {
	g.Add(c.Conn)
	return func() { g.Remove(c.Conn) }
}

func (c *connWire) broadcastOthers(g *lanes.Group, lane int, _ any, data []byte, opts []lanes.SendOption) error {
	return g.BroadcastExcept(c.Conn, lane, data, opts...)
}

func (c *connWire) hangUp(code uint32, reason string) {
	go func() { c.closed <- c.CloseWithReason(code, reason) }()
}
