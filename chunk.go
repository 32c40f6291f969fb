package lanes

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
)

// This file is the wire format of what a backend carries. docs/chunks.md describes it.

// The first byte of a data chunk is a set of flags.
const (
	flagReliable = 1 << iota
	flagFragment
	flagOrder
	flagVerdict
	flagStage
	flagCompressed
	flagLabel
	flagNotice // not a data chunk: the other bits are a noticeKind
)

const (
	// maxBatch is the largest parcel that may hold several messages.
	maxBatch = 2048
	// parcelOverhead is what a reliable parcel costs of its lane's window, beyond its bytes.
	parcelOverhead = 64
	// maxParcels bounds a lane's reliable parcels from the oldest that is not confirmed. Tiny ones take
	// several times their cost in memory.
	maxParcels = 1 << 15
	maxLabel   = 32
	// maxHeader is room for the longest header of a data chunk.
	maxHeader = 128
	// maxPosition keeps sums of positions from overflowing.
	maxPosition = 1 << 62
)

var errMalformedChunk = errors.New("malformed chunk")

// A stage is where the sender stood when it sent a message. All three numbers count up from zero.
type stage struct {
	epoch uint32 // changes of phase, compression or key
	phase uint32
	key   uint32 // which of the keys given to SetEncryption; zero is none
}

// A form is what all messages of a parcel have in common.
type form struct {
	stage
	compressed bool
	label      string
}

// wrapped reports whether a message must be decrypted or decompressed.
func (f *form) wrapped() bool { return f.key != 0 || f.compressed }

// A header describes a parcel: one or more messages, each after its length.
type header struct {
	form
	// id is a reliable parcel's position among its lane's reliable bytes, or the number of unreliable
	// messages that were sent on the lane before an unreliable one.
	id uint64
	// order ranks the parcels of a lane, reliable or not.
	order    uint64
	size     int
	reliable bool
	verdict  bool // the receiver must say what became of it
}

// cost is how far a reliable parcel moves its lane's position.
func (h *header) cost() uint64 { return uint64(h.size) + parcelOverhead }

// appendTo appends all of a chunk's header but the part that says which bytes follow.
func (h *header) appendTo(b []byte, lane *laneInfo) []byte {
	start := len(b)
	b = binary.AppendUvarint(append(b, 0, lane.index), h.id)
	var flags byte
	if h.reliable {
		flags |= flagReliable
	}
	if h.verdict {
		flags |= flagVerdict
	}
	if h.compressed {
		flags |= flagCompressed
	}
	if h.order != h.id && (h.verdict || lane.Kind.sequenced()) {
		flags |= flagOrder
		b = binary.AppendUvarint(b, h.order)
	}
	if h.epoch != 0 {
		flags |= flagStage
		b = appendUvarints(b, uint64(h.epoch), uint64(h.phase), uint64(h.key))
	}
	if h.label != "" {
		flags |= flagLabel
		b = append(append(b, byte(len(h.label))), h.label...)
	}
	b[start] = flags
	return b
}

// A noticeKind says what a notice's three numbers mean.
type noticeKind uint8

const (
	// The first four restate a part of their lane's state, so only the latest of each matters.
	noticeCredit noticeKind = iota // the position up to which parcels may begin
	noticeEpoch                    // the position at which an epoch begins; the epoch
	noticeTally                    // how many unreliable messages were sent
	noticeEnd                      // the position after which nothing is sent

	noticeSkip    // a parcel's id and cost; its number of messages << 8 | why it was abandoned
	noticeVerdict // a parcel's order; its Fate
	noticeKinds
)

// A notice is a chunk that is about a lane, and carries no message.
type notice struct {
	kind    noticeKind
	lane    uint8
	a, b, c uint64
}

func (n notice) appendTo(b []byte) []byte {
	return appendUvarints(append(b, flagNotice|byte(n.kind), n.lane), n.a, n.b, n.c)
}

// A chunk is a notice, or some bytes of a parcel.
type chunk struct {
	isNotice bool
	notice   // the lane is set for both
	header
	offset   int
	data     []byte
	messages int // in the parcel, if this is a fragment
}

// parse reads the first chunk of b, and returns what follows it. c.data points into b.
func (c *chunk) parse(b []byte) (rest []byte, err error) {
	if len(b) < 2 {
		return nil, errMalformedChunk
	}
	flags := b[0]
	c.lane, c.isNotice = b[1], flags&flagNotice != 0
	r := reader{rest: b[2:]}
	if c.isNotice {
		c.kind = noticeKind(flags &^ flagNotice)
		c.a, c.b, c.c = r.uvarint(maxPosition), r.uvarint(maxPosition), r.uvarint(maxPosition)
		r.bad = r.bad || c.kind >= noticeKinds
	} else {
		c.parseData(flags, &r)
	}
	if r.bad {
		return nil, errMalformedChunk
	}
	return r.rest, nil
}

func (c *chunk) parseData(flags byte, r *reader) {
	c.reliable, c.verdict, c.compressed = flags&flagReliable != 0, flags&flagVerdict != 0, flags&flagCompressed != 0
	c.id = r.uvarint(maxPosition)
	c.order, c.stage = c.id, stage{}
	if flags&flagOrder != 0 {
		c.order = r.uvarint(maxPosition)
	}
	if flags&flagStage != 0 {
		c.stage = stage{r.uvarint31(), r.uvarint31(), r.uvarint31()}
	}
	if flags&flagLabel == 0 {
		c.label = ""
	} else if label := r.bytes(maxLabel); string(label) != c.label {
		c.label = internLabel(label)
	}
	if flags&flagFragment == 0 {
		c.data = r.bytes(math.MaxInt32)
		c.size, c.offset, c.messages = len(c.data), 0, 0
	} else {
		c.size, c.offset = int(r.uvarint(math.MaxInt32)), int(r.uvarint(math.MaxInt32))
		if c.messages = 1; c.size <= maxBatch {
			c.messages = max(int(r.uvarint(maxBatch)), 1)
		}
		c.data = r.bytes(math.MaxInt32)
	}
	after := c.size - c.offset - len(c.data)
	r.bad = r.bad || len(c.data) == 0 || c.offset > c.size || after < 0 || after > 0 && len(c.data) < minFragment
}

// A reader takes values from the front of a slice. After a fault it is bad, and gives zeros.
type reader struct {
	rest []byte
	bad  bool
}

func (r *reader) uvarint(limit uint64) uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 || v > limit {
		r.rest, r.bad = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// uvarint31 reads a number that fits an int everywhere.
func (r *reader) uvarint31() uint32 { return uint32(r.uvarint(math.MaxInt32)) }

// bytes reads a length, and that many bytes.
func (r *reader) bytes(limit uint64) []byte {
	n := r.uvarint(limit)
	if n > uint64(len(r.rest)) {
		r.rest, r.bad = nil, true
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

func appendUvarints(b []byte, values ...uint64) []byte {
	for _, v := range values {
		b = binary.AppendUvarint(b, v)
	}
	return b
}

// appendBytes appends what [reader.bytes] reads. It is also how a message lies in a parcel.
func appendBytes(b, p []byte) []byte { return append(binary.AppendUvarint(b, uint64(len(p))), p...) }

func uvarintLen(n int) int { return (bits.Len(uint(n)|1) + 6) / 7 }

// framedLen is the room that a message of n bytes takes in a parcel.
func framedLen(n int) int { return uvarintLen(n) + n }
