package contestant

import (
	"bufio"
	"fmt"
	"io"

	"github.com/lanes/lanes/bench/internal/message"
)

// stream is a Conn that carries all its channels on one byte stream.
type stream struct {
	w     io.Writer
	batch *bufio.Writer // is w, if messages are gathered
	r     *bufio.Reader
}

// newStream gathers messages if buffered, or if the plan says when to flush them.
func newStream(rw io.ReadWriter, plan Plan, buffered bool) *stream {
	s := &stream{w: rw, r: bufio.NewReaderSize(rw, plan.bufferSize())}
	if buffered || plan.Ticks {
		s.batch = bufio.NewWriterSize(rw, plan.bufferSize())
		s.w = s.batch
	}
	return s
}

func (s *stream) Send(p []byte) error {
	_, err := s.w.Write(p)
	return err
}

func (s *stream) Flush() error {
	if s.batch == nil {
		return nil
	}
	return s.batch.Flush()
}

// Receive hands out messages where they lie in the buffer, without a copy.
func (s *stream) Receive(handle func([]byte) error) error {
	for {
		header, err := s.r.Peek(message.HeaderSize)
		if err != nil {
			return err
		}
		p, err := s.r.Peek(message.Len(header))
		if err != nil {
			return err
		}
		if err := handle(p); err != nil {
			return err
		}
		_, _ = s.r.Discard(len(p))
	}
}

// split is a Conn that has a Conn for each channel. The slots of other channels are nil.
type split [message.Channels]Conn

func (s *split) Send(p []byte) error { return s[message.ChannelOf(p)].Send(p) }

func (s *split) Flush() error {
	for _, c := range s {
		if c != nil {
			if err := c.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *split) Receive(handle func([]byte) error) error {
	failed := make(chan error, len(s))
	for _, c := range s {
		if c != nil {
			go func() { failed <- c.Receive(handle) }()
		}
	}
	return <-failed
}

// simplest spares a lone channel the goroutine that split would cost it.
func (s *split) simplest(plan Plan) Conn {
	if len(plan.Channels) == 1 {
		return s[plan.Channels[0]]
	}
	return s
}

// announce sends a first byte, without which a QUIC or KCP server does not learn of a stream.
func announce(w io.Writer) error {
	_, err := w.Write([]byte{0})
	return err
}

func awaitAnnouncement(r io.Reader) error {
	if _, err := io.ReadFull(r, make([]byte, 1)); err != nil {
		return fmt.Errorf("waiting for a stream's first byte: %w", err)
	}
	return nil
}
