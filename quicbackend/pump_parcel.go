package quicbackend

import (
	"context"
	"errors"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/quicvarint"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
)

// maxQueuedWrite is the longest parcel that is left in a stream's queue. quic-go allocates a copy of a longer
// one, unless the writer waits while it is sent.
const maxQueuedWrite = maxPacketSize

// A parcel is a run of chunks that travel together, with its header.
type parcel struct {
	data []byte
	pipe *quic.Stream     // a long-lived stream, or
	lone *quic.SendStream // one of its own, or neither for a datagram
}

func (p *pump) sendPulled(wait bool) error {
	for p.next.data != nil || len(p.chunks) > 0 {
		if p.next.data == nil {
			if err := p.wrap(wait); err != nil {
				return err
			}
		}
		if err := p.send(p.next, wait); err != nil {
			return err
		}
		p.next = parcel{}
	}
	return nil
}

// wrap makes the next parcel from the first of the chunks.
func (p *pump) wrap(wait bool) error {
	next, err := p.route(p.chunks[0], wait)
	if err != nil {
		return err
	}
	count, size := measureParcel(p.chunks)
	l := p.link
	if !l.enter() {
		return context.Canceled
	}
	now := mono.Now()
	number := l.ledger.add(now, p.chunks[:count], next.lone)
	l.spoke(now)
	l.mu.Unlock()

	header := make([]byte, 0, maxHeader)
	if next.pipe != nil {
		header = appendFrameHeader(header, frameParcel, quicvarint.Len(number)+size)
	}
	header = quicvarint.Append(header, number)
	// The header overwrites the end of the parcel before, which quic-go has copied.
	next.data = p.buf[p.offset-len(header) : p.offset+size]
	copy(next.data, header)
	p.next, p.chunks, p.offset = next, p.chunks[count:], p.offset+size
	p.credit -= size
	return nil
}

// measureParcel says how many of the chunks travel with the first, and their size. Those that must not wait
// for each other share no more than a packet.
func measureParcel(chunks []backend.Chunk) (count, size int) {
	first := chunks[0]
	piped := first.Class == backend.Control || first.Class == backend.Ordered
	for _, c := range chunks {
		sameStream := c.Class == first.Class && (c.Class != backend.Ordered || c.Lane == first.Lane)
		if count > 0 && (!sameStream || !piped && size+int(c.Size) > room) {
			break
		}
		count, size = count+1, size+int(c.Size)
	}
	return count, size
}

// route finds or opens the stream for a parcel that begins with c.
func (p *pump) route(c backend.Chunk, wait bool) (to parcel, err error) {
	conn := p.link.conn
	switch c.Class {
	case backend.Control:
		to.pipe = p.link.control
	case backend.Ordered:
		if to.pipe = p.pipes[c.Lane]; to.pipe != nil {
			break
		}
		if to.pipe, err = openStream(wait, conn.OpenStream, conn.OpenStreamSync); err == nil {
			if p.pipes == nil {
				p.pipes = make(map[uint8]*quic.Stream)
			}
			p.pipes[c.Lane] = to.pipe
		}
	case backend.Unordered, backend.Sequenced:
		if to.lone, err = openStream(wait, conn.OpenUniStream, conn.OpenUniStreamSync); err == nil {
			to.lone.SetPriority(parcelUrgency, false) // one after the other, so that they arrive in order
		}
	}
	return to, err
}

func openStream[S any](wait bool, now func() (S, error), later func(context.Context) (S, error)) (S, error) {
	if wait {
		return later(context.Background())
	}
	stream, err := now()
	if err != nil {
		err = quic.ErrWouldBlock
	}
	return stream, err
}

func (p *pump) send(next parcel, wait bool) error {
	switch {
	case next.pipe != nil:
		return write(next.pipe, next.data, wait)
	case next.lone != nil:
		err := write(next.lone, next.data, wait)
		if cancelled, ok := errors.AsType[*quic.StreamError](err); ok && !cancelled.Remote {
			return nil // superseded meanwhile
		}
		if err == nil {
			_ = next.lone.Close() // fails only if it is superseded
		}
		return err
	case !wait:
		return quic.ErrWouldBlock // SendDatagram may wait, and has no variant that does not
	default:
		p.queuedDatagram(len(next.data))
		return p.link.conn.SendDatagram(next.data)
	}
}

type streamWriter interface {
	Write(p []byte) (int, error)
	TryWriteAll(p []byte) error
}

func write(stream streamWriter, data []byte, wait bool) error {
	err := quic.ErrWouldBlock
	if len(data) <= maxQueuedWrite {
		err = stream.TryWriteAll(data)
	}
	if wait && errors.Is(err, quic.ErrWouldBlock) {
		_, err = stream.Write(data)
	}
	return err
}
