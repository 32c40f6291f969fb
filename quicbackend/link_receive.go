package quicbackend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
)

// A buffer holds the largest frame.
type buffer [maxHeader + maxParcel]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

var errPipeClosed = errors.New("the peer closed a stream that must stay open")

// acceptPipes reads the streams of the peer's ordered lanes.
func (l *link) acceptPipes() {
	for {
		stream, err := l.conn.AcceptStream(context.Background())
		if err != nil {
			return
		}
		l.readers.Go(func() { l.readPipe(stream) })
	}
}

// readPipe handles the frames of a long-lived stream. It holds no buffer while it waits between two.
func (l *link) readPipe(stream *quic.Stream) {
	var first [1]byte
	_, err := stream.Peek(first[:])
	for err == nil {
		if err = l.readFrames(stream); err == nil {
			_, err = stream.Peek(first[:])
		}
	}
	if errors.Is(err, io.EOF) {
		l.fail(because(backend.Violation, errPipeClosed))
	}
	l.failIfStreamError(err)
}

// readFrames reads until what it has read ends with a whole frame.
func (l *link) readFrames(stream *quic.Stream) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for held := 0; ; {
		n, err := stream.Read(buf[held:])
		rest := buf[:held+n]
		if _, _, size, bad := parseFrame(rest); size > 0 || bad != nil {
			if !l.receive(func(now mono.Time) (err error) {
				rest, err = l.handleFrames(now, rest)
				return err
			}) {
				return net.ErrClosed
			}
			copy(buf[:], rest)
		}
		if held = len(rest); held == 0 || err != nil {
			return err
		}
	}
}

// readDatagrams returns the error that ended the connection, after the last datagram.
func (l *link) readDatagrams() error {
	// quic-go may report the end once while datagrams still wait.
	for ended := false; ; {
		parcel, err := l.conn.ReceiveDatagram(context.Background())
		switch {
		case err == nil:
			l.receiveParcel(parcel)
		case ended:
			return err
		default:
			ended = true
		}
	}
}

func (l *link) receiveParcel(parcel []byte) {
	l.receive(func(now mono.Time) error { return l.handleParcel(now, parcel) })
}

// receive runs handle under the lock, does what must follow an arrival, and reports whether the link lives.
// An error from handle is the peer's fault.
func (l *link) receive(handle func(now mono.Time) error) bool {
	if !l.enter() {
		return false
	}
	if l.verdict != nil {
		l.mu.Unlock()
		return false
	}
	now := mono.Now()
	l.heard(now, l.conn.ConnectionStats().PacketsReceived)
	l.answer = nil
	err := handle(now)
	l.sendReports(now, false)
	l.session.Settle()
	l.mu.Unlock()

	if err != nil {
		l.fail(because(backend.Violation, err))
		return false
	}
	l.Wake(true)
	return true
}

// handleFrames handles the whole frames at the start of b, and returns the rest.
func (l *link) handleFrames(now mono.Time, b []byte) ([]byte, error) {
	for {
		kind, body, size, err := parseFrame(b)
		if size == 0 {
			return b, err
		}
		if err := l.handleFrame(now, kind, body); err != nil {
			return nil, err
		}
		b = b[size:]
	}
}

func (l *link) handleFrame(now mono.Time, kind byte, body []byte) (err error) {
	switch kind {
	case framePadding:
		l.heardKeepAlive(now)
	case frameParcel:
		err = l.handleParcel(now, body)
	case frameConfirm, frameRefuse:
		var chunks []backend.Chunk
		chunks, err = l.ledger.settle(body)
		if l.endStall(); !l.ledger.empty() {
			l.awaitConfirmation(now)
		}
		if len(chunks) == 0 {
			break
		}
		if kind == frameConfirm {
			l.session.Acked(now, chunks)
		} else {
			l.session.Lost(now, chunks)
		}
	case frameProbe:
		l.receipts.promptBelow, _, err = parseNumber(body)
		l.receipts.urgent = true
	default:
		err = fmt.Errorf("frame of unknown kind %d", kind)
	}
	return err
}

func (l *link) handleParcel(now mono.Time, parcel []byte) error {
	number, chunks, err := parseNumber(parcel)
	if err != nil {
		return err
	}
	switch err := l.session.Deliver(now, chunks); {
	case err == nil:
		return l.receipts.take(now, number, len(chunks))
	case errors.Is(err, backend.ErrBusy):
		// To hold the parcel would fill QUIC's window, and stall the lanes whose readers could free memory.
		return l.receipts.refused.add(number, now.Add(refuseDelay))
	default:
		return err
	}
}
