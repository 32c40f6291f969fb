package handler

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/lanes/lanes"
)

const (
	defaultPhaseWait    = 10 * time.Second
	defaultSendTimeout  = 30 * time.Second
	defaultPhaseTimeout = 30 * time.Second
)

// Config describes one end of a protocol. Only the Orchestrator is required.
type Config[S any] struct {
	Orchestrator Orchestrator[S]
	// Codec turns packets into messages and back; see [NewCodec]. Without one, all lanes are raw.
	Codec Codec
	// RawLanes are the lanes whose messages reach the handler undecoded.
	RawLanes []int
	// Baseline returns what is kept of the stash's value in the [Reset] play mode. The default keeps nothing.
	Baseline func(S) S
	// PhaseWait is how long the two ends may be in different phases. A message that waits longer for its
	// handler ends the connection with [ErrOutOfStep]. A peer that stays behind for longer is logged, and its
	// unreliable messages are then handled as Late, not dropped. The default is 10 s.
	PhaseWait time.Duration
	// SendTimeout is how long a send waits for room on a reliable lane before the connection ends with
	// [ErrStalled]. The default is 30 s; a negative one is for ever.
	SendTimeout time.Duration
	// Logger gets the cause of each fault. The default is [slog.Default].
	Logger *slog.Logger
}

// resolve returns a checked copy with the defaults filled in.
func (c Config[S]) resolve() (*Config[S], error) {
	if c.PhaseWait < 0 {
		return nil, fmt.Errorf("handler: Config.PhaseWait is %v: it must be positive, or zero for the default", c.PhaseWait)
	}
	if c.Orchestrator == nil {
		return nil, errors.New("handler: Config.Orchestrator is nil: it must pick the first handler")
	}
	for _, lane := range c.RawLanes {
		if lane < 0 || lane >= lanes.MaxLanes {
			return nil, fmt.Errorf("handler: Config.RawLanes has %d: a lane is from 0 to %d", lane, lanes.MaxLanes-1)
		}
	}
	if c.Baseline == nil {
		c.Baseline = func(S) (zero S) { return zero }
	}
	c.PhaseWait = cmp.Or(c.PhaseWait, defaultPhaseWait)
	c.SendTimeout = cmp.Or(c.SendTimeout, defaultSendTimeout)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return &c, nil
}

// An Orchestrator picks a connection's next phase from the result that the last handler gave to
// [Transitions.Next], once that handler has left. For the first phase the result is a [Start].
// The zero Phase closes the connection. Calls for different connections are concurrent.
type Orchestrator[S any] func(stash Stash[S], result any) Phase[S]

// Start is the result from which an [Orchestrator] picks the first handler.
type Start struct{ Peer Peer }

// A Phase is a handler and the terms on which it gets the connection.
type Phase[S any] struct {
	Handler Handler[S]
	// Args is passed to Enter.
	Args any
	// Mode goes into the stash. The default is the mode so far, which is [Handshake] at first.
	Mode Mode
	// Timeout ends the connection with [ErrTimeout] unless the handler has left by then. The default is 30 s
	// in the modes Handshake, Status and Login, and none in the others. A negative Timeout is none.
	Timeout time.Duration
	// Unmirrored says that the peer knows nothing of this change of handler, and stays in its phase.
	Unmirrored bool
}

func (p *Phase[S]) timeout(mode Mode) time.Duration {
	if p.Timeout == 0 && (mode == Handshake || mode == Status || mode == Login) {
		return defaultPhaseTimeout
	}
	return p.Timeout
}
