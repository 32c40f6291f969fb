package measure

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	"github.com/lanes/lanes"
)

// The bounds of a message's length.
const (
	MinSize = 16 // a header
	MaxSize = lanes.MaxUnreliableMessageSize
)

// A header has a checksum of all that follows it, the message's number on its connection, and the time on
// the sender's clock. A time that is not zero asks for an echo.
const (
	numberAt = 4
	sentAt   = 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// source makes the messages of one connection.
type source struct {
	buf  []byte
	made uint32
}

func newSource(size int) *source {
	s := &source{buf: make([]byte, size)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(s.buf)
	return s
}

// next returns a message that is valid until the next call.
func (s *source) next(sent time.Duration) []byte {
	s.made++
	binary.LittleEndian.PutUint32(s.buf[numberAt:], s.made)
	binary.LittleEndian.PutUint64(s.buf[sentAt:], uint64(sent))
	binary.LittleEndian.PutUint32(s.buf, crc32.Checksum(s.buf[numberAt:], castagnoli))
	return s.buf
}

func numberOf(p []byte) uint32 { return binary.LittleEndian.Uint32(p[numberAt:]) }

func sentTime(p []byte) time.Duration { return time.Duration(binary.LittleEndian.Uint64(p[sentAt:])) }

// checker holds the messages of one lane to the guarantee of its kind.
type checker struct {
	last   uint32
	recent [1 << 14]uint32 // the latest number seen with each remainder
}

func (c *checker) check(kind lanes.Kind, p []byte) error {
	if len(p) < MinSize || binary.LittleEndian.Uint32(p) != crc32.Checksum(p[numberAt:], castagnoli) {
		return errors.New("a message arrived damaged")
	}
	number := numberOf(p)
	slot := &c.recent[number%uint32(len(c.recent))]
	switch {
	case *slot == number:
		return fmt.Errorf("message %d arrived twice", number)
	case kind == lanes.ReliableOrdered && number != c.last+1, kind.Ordering() == lanes.Sequenced && number < c.last:
		return fmt.Errorf("message %d arrived after message %d", number, c.last)
	}
	*slot, c.last = number, number
	return nil
}
