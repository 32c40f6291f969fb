package quicbackend

import (
	"errors"
	"fmt"
	"io"

	"github.com/quic-go/quic-go/quicvarint"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/rangeset"
)

// version begins each handshake message. It changes with the framing.
const version = 1

// The kinds of frame. A frame is its kind, the length of its body, and the body.
const (
	framePadding = iota
	frameParcel  // a number, then chunks
	frameConfirm // ranges of parcels that the session took
	frameRefuse  // ranges of parcels that it had no memory for
	frameProbe   // a number: confirm the parcels below it without delay
	frameAnswer  // in a goodbye: the listener's answer
	frameReason  // in a goodbye: its reason
)

const (
	maxVarint = 8
	// maxParcel is the length of the largest parcel, and of any frame's body.
	maxParcel = maxVarint + backend.MaxChunk
	// maxHeader is the most that precedes a parcel's chunks.
	maxHeader = 1 + 2*maxVarint

	// room is how many bytes of chunks share a packet. With their number, they fit the 1163 bytes that
	// quic-go allows a datagram on every path.
	room = 1150
)

var (
	errMalformed = errors.New("malformed frame")
	errNeverSent = errors.New("confirmation of a parcel that was never sent")
)

func appendFrame(b []byte, kind byte, body []byte) []byte {
	return append(appendFrameHeader(b, kind, len(body)), body...)
}

func appendFrameHeader(b []byte, kind byte, length int) []byte {
	return quicvarint.Append(append(b, kind), uint64(length))
}

// parseFrame returns the frame that begins b, and its size. The size is zero if b holds only part of it.
func parseFrame(b []byte) (kind byte, body []byte, size int, err error) {
	if len(b) == 0 {
		return 0, nil, 0, nil
	}
	length, rest, partial := parseNumber(b[1:])
	if length > maxParcel {
		return 0, nil, 0, fmt.Errorf("frame of %d bytes, above the limit of %d", length, maxParcel)
	}
	if partial == nil && len(rest) >= int(length) {
		kind, body, size = b[0], rest[:length], len(b)-len(rest)+int(length)
	}
	return kind, body, size, nil
}

func parseNumber(b []byte) (number uint64, rest []byte, err error) {
	number, n, err := quicvarint.Parse(b)
	if err != nil {
		return 0, nil, errMalformed
	}
	return number, b[n:], nil
}

// appendRanges encodes each range as its distance from the end of the one before, and its length less one.
func appendRanges(b []byte, set rangeset.Set) []byte {
	var end uint64
	for _, r := range set {
		b = quicvarint.Append(quicvarint.Append(b, r.From-end), r.To-r.From-1)
		end = r.To
	}
	return b
}

// parseRanges calls each for every range in b. It is an error for one to reach past limit.
func parseRanges(b []byte, limit uint64, each func(rangeset.Range)) error {
	for end := uint64(0); len(b) > 0; {
		gap, rest, err := parseNumber(b)
		if err != nil {
			return err
		}
		var extra uint64
		if extra, b, err = parseNumber(rest); err != nil {
			return err
		}
		from := end + gap
		if end = from + extra + 1; end > limit {
			return errNeverSent
		}
		each(rangeset.Range{From: from, To: end})
	}
	return nil
}

// encodeMessage frames a greeting, a request or an answer: a frame whose kind is the version.
func encodeMessage(message []byte) []byte { return appendFrame(nil, version, message) }

// readMessage reads one handshake message, and nothing beyond it.
func readMessage(stream io.Reader) ([]byte, error) {
	r := quicvarint.NewReader(stream)
	if v, err := r.ReadByte(); err != nil {
		return nil, err
	} else if v != version {
		return nil, backend.ErrVersion
	}
	length, err := quicvarint.Read(r)
	if err != nil {
		return nil, err
	}
	if length > backend.MaxHandshakeMessage {
		return nil, fmt.Errorf("handshake message of %d bytes, above the limit of %d", length, backend.MaxHandshakeMessage)
	}
	message := make([]byte, length)
	_, err = io.ReadFull(r, message)
	return message, err
}
