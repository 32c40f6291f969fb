package quicbackend

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/backend"
)

// glance is how long a stream whose end has come is given to prove whole. quic-go has no read that does
// not wait, and fails one whose deadline has passed before it looks.
const glance = 100 * time.Microsecond

// An inbox reads the streams that carry one parcel each, in the order in which their ends arrive. On a clean
// link that is the order sent. A stream costs no goroutine unless it has a hole before its end.
type inbox struct {
	link *link

	mu       sync.Mutex
	ended    []loneStream
	draining bool
}

type loneStream struct {
	*quic.ReceiveStream
	size int64
}

func (in *inbox) accept() {
	for {
		stream, err := in.link.conn.AcceptUniStream(context.Background())
		if err != nil {
			return
		}
		// Most streams come whole. With the claim made first, this goroutine reads them.
		claimed := in.claim()
		stream.SetReceiveFinalSizeCallback(func(size int64) {
			if in.claim(loneStream{stream, size}) {
				in.link.endpoint.group.Go(in.drain)
			}
		})
		if claimed {
			in.drain()
		}
	}
}

// claim queues streams, and reports whether the caller must drain the queue.
func (in *inbox) claim(streams ...loneStream) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.ended = append(in.ended, streams...)
	idle := !in.draining
	in.draining = true
	return idle
}

func (in *inbox) drain() {
	for {
		in.mu.Lock()
		ended := in.ended
		in.ended, in.draining = nil, len(ended) > 0
		in.mu.Unlock()
		if len(ended) == 0 {
			return
		}
		for _, s := range ended {
			in.read(s)
		}
	}
}

func (in *inbox) read(s loneStream) {
	if s.size > maxParcel {
		in.link.fail(because(backend.Violation, fmt.Errorf("parcel of %d bytes, above the limit of %d", s.size, maxParcel)))
		return
	}
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	// The first deadline may only mean that this goroutine was kept from running.
	for range 2 {
		if in.deliver(s, buf[:s.size+1], time.Now().Add(glance)) {
			return
		}
	}
	// The stream counts against the connection's window until it is read, which bounds these buffers.
	in.link.endpoint.group.Go(func() { in.deliver(s, make([]byte, s.size+1), time.Time{}) })
}

// deliver reports false, and consumes nothing, if the stream is not whole by the deadline. buf is a byte
// longer than the stream.
func (in *inbox) deliver(s loneStream, buf []byte, deadline time.Time) bool {
	_ = s.SetReadDeadline(deadline) // never fails
	n, err := s.Peek(buf[:s.size])
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	if err == nil && n > 0 { // or else the sender cancelled it
		in.link.receiveParcel(buf[:n])
	}
	// quic-go frees a stream once its end, or its reset, has been read.
	_ = s.SetReadDeadline(time.Time{})
	for err = nil; err == nil; {
		_, err = s.Read(buf)
	}
	return true
}
