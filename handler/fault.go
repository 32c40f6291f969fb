package handler

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/lanes/lanes"
)

var (
	// ErrLeft is from a [Ref] whose handler has left, or is about to because the connection is ending.
	ErrLeft = errors.New("handler: the handler has left the connection")
	// ErrBusy is from [Ref.Post] when [MaxEvents] events wait for the handler.
	ErrBusy = errors.New("handler: too many events wait for the handler")
)

// A Fault is a reason for which this package ends a connection. It is an error, to be matched with
// [errors.Is], and the peer reads it as the [lanes.CloseError.Code].
type Fault uint32

// The faults. Codes from 0xFFFFFF00 up are this package's.
const (
	ErrCrashed      Fault = 0xFFFFFF00 + iota // a panic, the end of something watched, or an impossible transition
	ErrBadPacket                              // a message would not decode
	ErrTimeout                                // see Phase.Timeout
	ErrOutOfStep                              // see Config.PhaseWait
	ErrStalled                                // see Config.SendTimeout
	ErrServerClosed                           // by Server.Shutdown or Server.Close
)

var faultNames = map[Fault]string{
	ErrCrashed: "crashed", ErrBadPacket: "bad packet", ErrTimeout: "phase timed out",
	ErrOutOfStep: "phases out of step", ErrStalled: "send stalled", ErrServerClosed: "server closed",
}

// Error names the fault in a few words.
func (f Fault) Error() string { return "handler: " + cmp.Or(faultNames[f], "unknown fault") }

func (f Fault) errorf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", f, fmt.Errorf(format, args...))
}

// A panicError is a recovered panic, or a call of runtime.Goexit if its value is nil.
type panicError struct {
	value any
	stack []byte
}

func panicked(value any) error { return ErrCrashed.errorf("%w", &panicError{value, debug.Stack()}) }

func (p *panicError) Error() string {
	if p.value == nil {
		return "runtime.Goexit was called"
	}
	return fmt.Sprint("panic: ", p.value)
}

func closedWith(code uint32, reason string) error {
	return &lanes.CloseError{State: lanes.Disconnected, Code: code, Reason: reason}
}

// goodbye returns what the peer is told of a cause. The details of a crash may be secret, and stay here.
func goodbye(cause error) (code uint32, reason string) {
	if f, ok := errors.AsType[Fault](cause); ok {
		if f == ErrCrashed {
			cause = f
		}
		return uint32(f), cause.Error()
	}
	if e, ok := errors.AsType[*lanes.CloseError](cause); ok && !e.Remote {
		return e.Code, e.Reason
	}
	return 0, ""
}
