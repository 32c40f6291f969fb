package udpbackend

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/rangeset"
)

// flags is the first byte of a Data packet's payload. It says which frames follow, in this order; the rest
// of the payload is chunks. See docs/protocol.md, "Data packets".
type flags byte

const (
	flagAck flags = 1 << iota
	flagChallenge
	flagResponse
	flagGoodbye
	flagPing
	flagPadded

	knownFlags = flagPadded<<1 - 1
)

const (
	maxAckRanges = 32
	// maxAckSize lets an ack share a packet with the longest goodbye.
	maxAckSize   = 128
	ackDelayUnit = 4 * time.Microsecond
	longestDelay = time.Minute

	challengeSize = 8
	paddingMark   = 0x80
)

var errMalformed = errors.New("malformed packet")

// A span is a run of packet numbers.
type span = rangeset.Range

type ackFrame struct {
	delay time.Duration // since the highest-numbered packet that asked for an ack arrived
	count int
	buf   [maxAckRanges]span
}

// spans returns what was acknowledged, from the highest down. There is at least one.
func (a *ackFrame) spans() []span { return a.buf[:a.count] }

// frames is a parsed payload. Its chunks point into the packet.
type frames struct {
	flags               flags
	ack                 ackFrame
	challenge, response uint64
	goodbye             backend.Goodbye
	chunks              []byte
}

func (f *frames) elicitsAck() bool { return len(f.chunks) > 0 || f.flags&flagPing != 0 }

func (f *frames) parse(payload []byte) error {
	in := cursor{rest: payload}
	f.flags = flags(in.take(1)[0])
	if f.flags&flagPadded != 0 {
		var marked bool
		if in.rest, marked = bytes.CutSuffix(bytes.TrimRight(in.rest, "\x00"), []byte{paddingMark}); !marked {
			return errMalformed
		}
	}
	if f.flags&flagAck != 0 {
		f.ack.parse(&in)
	}
	if f.flags&flagChallenge != 0 {
		f.challenge = binary.BigEndian.Uint64(in.take(challengeSize))
	}
	if f.flags&flagResponse != 0 {
		f.response = binary.BigEndian.Uint64(in.take(challengeSize))
	}
	if f.flags&flagGoodbye != 0 {
		f.goodbye.Cause = backend.Cause(in.take(1)[0])
		f.goodbye.Code = binary.BigEndian.Uint32(in.take(4))
		f.goodbye.Reason, in.rest = string(in.rest), nil
	}
	if in.failed || f.flags&^knownFlags != 0 || len(f.goodbye.Reason) > backend.MaxReason {
		return errMalformed
	}
	f.chunks = in.rest
	return nil
}

// A cursor reads fields. Past the end it yields zeros and remembers the failure, so callers check once.
type cursor struct {
	rest   []byte
	failed bool
}

var zeros [challengeSize]byte

func (c *cursor) take(n int) (field []byte) {
	if len(c.rest) < n {
		c.failed = true
		return zeros[:n]
	}
	field, c.rest = c.rest[:n], c.rest[n:]
	return field
}

func (c *cursor) uvarint() uint64 {
	v, n := binary.Uvarint(c.rest)
	if n <= 0 {
		c.failed = true
		return 0
	}
	c.rest = c.rest[n:]
	return v
}

// minus returns a-b, which must not be negative.
func (c *cursor) minus(a, b uint64) uint64 {
	c.failed = c.failed || b > a
	return a - b
}

func (a *ackFrame) parse(in *cursor) {
	a.count = int(in.take(1)[0])
	a.delay = time.Duration(min(in.uvarint(), uint64(longestDelay/ackDelayUnit))) * ackDelayUnit
	in.failed = in.failed || a.count == 0 || a.count > maxAckRanges
	for i := 0; i < a.count && !in.failed; i++ {
		highest := in.uvarint()
		if i > 0 {
			highest = in.minus(in.minus(a.buf[i-1].From, 2), highest)
		}
		a.buf[i] = span{From: in.minus(highest, in.uvarint()), To: highest + 1}
		in.failed = in.failed || a.buf[i].To == 0
	}
}

// appendAck reports the highest of spans, which ascend, and as many more as fit down to the number floor.
func appendAck(b []byte, delay time.Duration, spans []span, floor uint64) []byte {
	start := len(b)
	b = binary.AppendUvarint(append(b, 0), uint64(max(delay, 0)/ackDelayUnit))
	for i := len(spans) - 1; i >= 0; i-- {
		s, top := spans[i], spans[i].To-1
		if i < len(spans)-1 {
			if s.To <= floor || b[start] == maxAckRanges || len(b)-start > maxAckSize-2*binary.MaxVarintLen64 {
				break
			}
			top = spans[i+1].From - s.To - 1
		}
		b = binary.AppendUvarint(binary.AppendUvarint(b, top), s.To-s.From-1)
		b[start]++
	}
	return b
}

func appendGoodbye(b []byte, g backend.Goodbye) []byte {
	b = binary.BigEndian.AppendUint32(append(b, byte(g.Cause)), g.Code)
	return append(b, g.Reason[:min(len(g.Reason), backend.MaxReason)]...)
}

// appendPadding appends n bytes, at least one.
func appendPadding(b []byte, n int) []byte {
	b = append(b, paddingMark)
	b = b[:len(b)+n-1]
	clear(b[len(b)-n+1:])
	return b
}
