// Package handler takes a connection through phases, such as handshake, login and play. Each phase is a
// [Handler]: a small state machine that answers each message with [Transitions]. An [Orchestrator] chains the
// handlers, a [Server] runs them on a listener's connections, and [Run] on one that was dialed. Other
// goroutines reach a handler through a [Ref], and a [Harness] tests one without a network.
//
// # Phases
//
// Each change of handler calls [lanes.Conn.NextPhase], and the peer makes the same changes: with handlers of
// its own, or by calling NextPhase on a plain connection. Either end may move first.
//
//   - A message from a phase still to come waits for its handler, for up to [Config.PhaseWait].
//   - A reliable message from a phase that this end has left goes to the present handler, marked as
//     [Message.Late], before any message of a later phase.
//   - An unreliable one is dropped and counted; see [Session.LateDrops].
package handler

import (
	"context"
	"crypto/tls"
	"net"

	"github.com/lanes/lanes"
)

// A Handler runs one phase of one connection. S is the type of the user's value in the [Stash].
// The calls for one connection never run concurrently, so a handler's own fields need no lock.
type Handler[S any] interface {
	// Enter is the first call, with the [Phase.Args].
	Enter(s *Session[S], args any) Transitions[S]
	// Handle is called with each message from the peer, and each event from a [Ref].
	Handle(s *Session[S], m Message) Transitions[S]
	// Leave is the last call, and is made exactly once. The cause is nil after [Transitions.Next]. Otherwise it
	// is why the connection ends: [io.EOF] or a [*lanes.CloseError] for a close at either end, an error that
	// matches a [Fault], or the cause of [Run]'s context.
	Leave(stash Stash[S], cause error)
}

// Base is a [Handler] that does nothing. Embed it to leave out methods.
type Base[S any] struct{}

// Enter does nothing.
func (Base[S]) Enter(*Session[S], any) Transitions[S] { return nil }

// Handle ignores the message.
func (Base[S]) Handle(*Session[S], Message) Transitions[S] { return nil }

// Leave does nothing.
func (Base[S]) Leave(Stash[S], error) {}

// Func is a [Handler] that has only Handle.
type Func[S any] func(s *Session[S], m Message) Transitions[S]

// Enter does nothing.
func (Func[S]) Enter(*Session[S], any) Transitions[S] { return nil }

// Handle calls f.
func (f Func[S]) Handle(s *Session[S], m Message) Transitions[S] { return f(s, m) }

// Leave does nothing.
func (Func[S]) Leave(Stash[S], error) {}

// A Message is a message from the peer, or an event.
type Message struct {
	// Value is the packet that the codec made of Data, or the event. It is nil for raw data.
	Value any
	Lane  int
	// Data is the message as it was sent. It may be given to [Transitions.SendRaw], and must be copied to be kept.
	Data []byte
	// Late says that the peer sent the message in a phase that this end has left. That is no fault of the peer.
	Late bool
	// Posted says that Value is an event from this end.
	Posted bool
}

// A Session is a handler's view of its connection, for use during Enter and Handle.
type Session[S any] struct {
	machine *machine[S]
	ref     Ref
}

// Do returns an empty list to add transitions to. The list's memory is reused once the call has returned.
func (s *Session[S]) Do() Transitions[S] {
	m := s.machine
	if m.lent {
		return nil
	}
	m.lent = true
	return m.scratch[:0]
}

// Stash returns a copy of the stash. [Transitions.Update] changes it.
func (s *Session[S]) Stash() Stash[S] { return s.machine.stash }

// Ref returns the handle by which other goroutines reach this handler.
func (s *Session[S]) Ref() Ref { return s.ref }

// Context returns a context that ends with the connection. Use [context.AfterFunc] on it to release what
// several phases share: a connection may end between one handler's Leave and the next one's Enter.
func (s *Session[S]) Context() context.Context { return s.machine.ctx }

// Peer tells of the other end.
func (s *Session[S]) Peer() Peer { return s.machine.wire }

// LateDrops counts the connection's unreliable messages that were dropped because this end had left their phase.
// Those that a message of a later epoch overtook are counted by [lanes.Conn.Stats], as [lanes.DropStale].
func (s *Session[S]) LateDrops() uint64 { return s.machine.lateDrops }

// Peer has the methods of a [lanes.Conn] that tell of the other end and change nothing.
type Peer interface {
	RemoteAddr() net.Addr
	ClientID() uint64
	UserData() []byte
	TLSState() tls.ConnectionState
	Stats() lanes.Stats
}

// A Stash is the state that passes from one handler to the next.
type Stash[S any] struct {
	Direction Direction
	Mode      Mode
	// PlayMode is empty unless the Mode is Play.
	PlayMode PlayMode
	Value    S
}

// Direction says which end of its connection a handler is at.
type Direction string

// The directions.
const (
	ServerSide Direction = "server"
	ClientSide Direction = "client"
)

// Mode is the stage of the protocol that a handler belongs to. Any other string is a mode of the user's own.
type Mode string

// The usual modes.
const (
	Handshake Mode = "handshake"
	Status    Mode = "status"
	Login     Mode = "login"
	Play      Mode = "play"
)

// PlayMode is where a connection stands within [Play].
type PlayMode string

// The play modes.
const (
	// Init is how the first Play handler finds the connection.
	Init PlayMode = "init"
	// Reset has the stash at its [Config.Baseline]. Only in it may one Play handler hand over to another.
	Reset PlayMode = "reset"
	// InWorld has state that belongs to the present handler.
	InWorld PlayMode = "in-world"
)
