// Package message makes the messages that every contestant carries, and checks them on arrival.
//
// A message begins with its own length and channel, so that a byte stream needs no framing and every
// contestant moves the same payload.
package message

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// Channel is the service that a message asks for.
type Channel uint8

// The channels.
const (
	Ordered    Channel = iota // reliable and ordered
	Urgent                    // the same, ahead of Ordered
	Unreliable                // at most once, in any order

	Channels = iota // how many there are
)

// The bounds of a message's length.
const (
	HeaderSize = 16
	MaxSize    = math.MaxUint16
)

// Offsets in the header, which starts with a 16-bit length.
const (
	channelAt = 2
	numberAt  = 4
	stampAt   = 8
)

// Each body is cut from pattern at a place that follows from the message's number, so that a piece of one
// message cannot pass for a piece of its neighbour.
const shifts = 4093

var pattern = Random(MaxSize + shifts)

// Random returns bytes that do not compress, and are the same in every process.
func Random(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

func body(number uint32, size int) []byte { return pattern[number%shifts:][:size-HeaderSize] }

// Len returns the length of the message that p begins. p holds its header at least.
func Len(p []byte) int { return int(binary.LittleEndian.Uint16(p)) }

// ChannelOf returns the channel of a message.
func ChannelOf(p []byte) Channel { return Channel(p[channelAt]) }

// Stamp returns the time that a message was stamped with.
func Stamp(p []byte) time.Time { return time.Unix(0, int64(binary.LittleEndian.Uint64(p[stampAt:]))) }

// A Source makes numbered messages of one size for one channel.
type Source struct {
	buf  []byte
	next uint32
}

// NewSource returns a source of messages of size bytes, from HeaderSize to MaxSize.
func NewSource(ch Channel, size int) *Source {
	buf := make([]byte, size)
	binary.LittleEndian.PutUint16(buf, uint16(size))
	buf[channelAt] = byte(ch)
	return &Source{buf: buf}
}

// Next returns the next message, which is valid until the next call.
func (s *Source) Next() []byte {
	binary.LittleEndian.PutUint32(s.buf[numberAt:], s.next)
	copy(s.buf[HeaderSize:], body(s.next, len(s.buf)))
	s.next++
	return s.buf
}

// NextStamped is Next for a message that carries a time.
func (s *Source) NextStamped(t time.Time) []byte {
	binary.LittleEndian.PutUint64(s.buf[stampAt:], uint64(t.UnixNano()))
	return s.Next()
}

// A Checker checks what arrives on one connection. Different channels may be checked concurrently.
type Checker struct{ next [Unreliable]uint32 }

// Check returns an error unless p is intact and, on a reliable channel, the next in order.
func (c *Checker) Check(p []byte) error {
	if len(p) < HeaderSize || Len(p) != len(p) || ChannelOf(p) >= Channels {
		return fmt.Errorf("a message of %d bytes has a damaged header", len(p))
	}
	number := binary.LittleEndian.Uint32(p[numberAt:])
	if !bytes.Equal(p[HeaderSize:], body(number, len(p))) {
		return fmt.Errorf("message %d is damaged", number)
	}
	if ch := ChannelOf(p); ch != Unreliable {
		if number != c.next[ch] {
			return fmt.Errorf("message %d came in place of message %d", number, c.next[ch])
		}
		c.next[ch]++
	}
	return nil
}
