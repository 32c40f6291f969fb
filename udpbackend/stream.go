package udpbackend

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/lanes/lanes/internal/backend"
)

// The payload of a handshake packet is one frame. See docs/protocol.md, "Handshake packets".
const (
	frameStream = iota // an offset, and bytes of the level's stream
	frameAbort         // a TLS alert
	frameDone          // the dialer has its answer

	streamFrameSize = 1 + 4
	// maxStream bounds each stream, and so the size of a certificate chain.
	maxStream = 64 << 10
	// maxPieces bounds the pieces that wait for an earlier one.
	maxPieces = 16
)

type handshakeFrame struct {
	kind   byte
	alert  byte
	offset int
	data   []byte
}

func (f handshakeFrame) append(b []byte) []byte {
	b = append(b, f.kind)
	switch f.kind {
	case frameStream:
		return append(binary.BigEndian.AppendUint32(b, uint32(f.offset)), f.data...)
	case frameAbort:
		return append(b, f.alert)
	default:
		return b
	}
}

func parseHandshakeFrame(payload []byte) (f handshakeFrame, ok bool) {
	in := cursor{rest: payload}
	switch f.kind = in.take(1)[0]; f.kind {
	case frameStream:
		f.offset, f.data = int(min(binary.BigEndian.Uint32(in.take(4)), maxStream+1)), in.rest
	case frameAbort:
		f.alert = in.take(1)[0]
	}
	return f, !in.failed && f.kind <= frameDone && f.offset+len(f.data) <= maxStream
}

// An assembler puts the pieces of a stream in order.
type assembler struct {
	next    int
	waiting []handshakeFrame // by offset
}

// add keeps a piece. It returns the bytes that are now in order, and whether the piece was news.
func (a *assembler) add(f handshakeFrame) (ready []byte, news bool) {
	i, known := slices.BinarySearchFunc(a.waiting, f.offset, func(p handshakeFrame, offset int) int { return p.offset - offset })
	if known || f.offset+len(f.data) <= a.next {
		return nil, false
	}
	a.waiting = slices.Insert(a.waiting, i, f)
	for len(a.waiting) > 0 && a.waiting[0].offset <= a.next {
		p := a.waiting[0]
		fresh := p.data[min(a.next-p.offset, len(p.data)):]
		ready, a.next, a.waiting = append(ready, fresh...), a.next+len(fresh), slices.Delete(a.waiting, 0, 1)
	}
	a.waiting = slices.Delete(a.waiting, min(len(a.waiting), maxPieces), len(a.waiting))
	return ready, true
}

// frameMessage returns the Admission stream that carries a request or an answer.
func frameMessage(message []byte) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)
}

// readMessage returns the message in an Admission stream, once that is whole.
func readMessage(stream []byte) (message []byte, whole bool, err error) {
	if len(stream) < 2 {
		return nil, false, nil
	}
	size := int(binary.BigEndian.Uint16(stream))
	if err := checkMessageSize(size); err != nil || len(stream)-2 < size {
		return nil, false, err
	}
	return stream[2:][:size], true, nil
}

func checkMessageSize(size int) error {
	if size > backend.MaxHandshakeMessage {
		return fmt.Errorf("a handshake message of %d bytes exceeds the limit of %d", size, backend.MaxHandshakeMessage)
	}
	return nil
}
