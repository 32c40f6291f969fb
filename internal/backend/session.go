package backend

import (
	"errors"
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	// MaxLanes bounds [Chunk.Lane].
	MaxLanes = 64
	// MinRoom is the least that [Path.Room] may be.
	MinRoom = 1140
	// MaxChunk is the most that one call may pull.
	MaxChunk = 64 << 10
	// MaxWindow is the most that a session has unconfirmed on one lane, but for the lane's last message.
	MaxWindow = 32 << 20
)

// ErrBusy is from [Session.Deliver] when it has no memory to spare. Nothing was delivered: the backend
// must not confirm those chunks, and offers them again later or has the peer report them lost.
var ErrBusy = errors.New("no memory to spare")

// A Session is the lanes of one connection, as its [Link] sees them. It is safe for concurrent use, and
// no method blocks. After Deliver, Acked or Lost there may be more to pull, without a call to Wake.
type Session interface {
	// Pull appends the most urgent chunks to buf, within its capacity, and a description of each to
	// chunks. It always makes progress when buf has [MinRoom] to spare. While it reports more, the link
	// must pull again as soon as it has room; once it does not, the link may rest until Wake.
	Pull(now mono.Time, buf []byte, chunks []Chunk) (_ []byte, _ []Chunk, more bool)
	// Repeat appends another copy of a reliable chunk, or of as much of it as fits, if the peer still
	// needs it. The copy is a chunk in its own right.
	Repeat(now mono.Time, buf []byte, chunks []Chunk, c Chunk) ([]byte, []Chunk)
	// Superseded reports whether the session would not resend a [Sequenced] chunk if it were lost.
	Superseded(c Chunk) bool
	// Acked reports that the peer's session has taken the chunks. Each chunk that was pulled is reported
	// exactly once, as acked or as lost, unless the link ends first.
	Acked(now mono.Time, chunks []Chunk)
	// Lost reports chunks that the link has given up on. They may have arrived all the same.
	Lost(now mono.Time, chunks []Chunk)
	// Deliver takes any number of whole chunks from the peer, and does not keep data. An [Unreliable]
	// chunk must be delivered at most once. An error other than [ErrBusy] is the peer's fault: the link
	// says goodbye with [Violation] and the error's text, and ends.
	Deliver(now mono.Time, data []byte) error
	// Settle wakes the goroutines that Deliver, Acked, Lost and Pull have given something to do.
	// A link calls it at the end of each burst of those.
	Settle()
	// SetPath describes the path, before the first Pull and whenever it has changed much.
	SetPath(p Path)
	// Ended reports, at most once, that the link has ended by itself, after all that arrived was
	// delivered. The session still calls Close.
	Ended(g Goodbye, remote bool)
}

// Path is what a session needs to know of the network.
type Path struct {
	// Room is how many bytes of chunks fit in one packet. No unreliable chunk, and no chunk that holds
	// several messages, is larger.
	Room int
	RTT  time.Duration
}

// A Class says what a chunk needs from the backend.
type Class uint8

const (
	// Control chunks are reliable, small and urgent.
	Control Class = iota
	// Ordered chunks are reliable, and may wait for earlier ones of their lane.
	Ordered
	// Unordered chunks are reliable, and wait for no other chunk.
	Unordered
	// Sequenced chunks are like Unordered ones, until they are superseded or expire.
	Sequenced
	// Unreliable chunks are sent once.
	Unreliable
)

// A Chunk describes bytes that were pulled. A backend reads the first four fields, and hands all back.
type Chunk struct {
	Size   uint32 // bytes that it took in the buffer
	Lane   uint8
	Class  Class
	Urgent bool // small and reliable: worth repeating before it is known to be lost

	Type           uint8
	Offset, Length uint32
	Parcel         uint64
}

// A Goodbye says why a connection ended.
type Goodbye struct {
	Cause  Cause
	Code   uint32
	Reason string // at most MaxReason bytes
}

// MaxReason bounds [Goodbye.Reason], so that a goodbye fits one packet.
const MaxReason = 1000

// A Cause is the kind of a [Goodbye]. A backend carries values that it does not know.
type Cause uint8

const (
	// Finished is a close after all reliable data was confirmed.
	Finished Cause = iota
	// Aborted is a close that may have abandoned data.
	Aborted
	// Violation means that one end broke the protocol.
	Violation
	// Silence means that nothing was heard for the whole timeout. It is not sent.
	Silence
	// Broken means that the socket or the backend failed. It is not sent.
	Broken
	// Reset means that the peer no longer knows the connection. It is not sent.
	Reset
	// Replaced means that the listener admitted the same client again.
	Replaced
	// TooSlow means that the peer fell too far behind what is broadcast to it.
	TooSlow
)
