package quicbackend

import (
	"bytes"
	"slices"
	"testing"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/rangeset"
)

func FuzzFrame(f *testing.F) {
	f.Add(appendFrame(nil, frameParcel, make([]byte, 100)))
	f.Add([]byte{frameParcel, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, b []byte) {
		kind, body, size, err := parseFrame(b)
		if size == 0 {
			if err == nil && len(b) >= len(buffer{}) {
				t.Fatal("a full buffer holds neither a frame nor an error")
			}
			return
		}
		if _, _, size, err := parseFrame(b[:size-1]); size != 0 || err != nil {
			t.Fatalf("a cut frame gave size %d and %v", size, err)
		}
		if k, again, _, _ := parseFrame(appendFrame(nil, kind, body)); k != kind || !bytes.Equal(again, body) {
			t.Fatalf("%d %x came back as %d %x", kind, body, k, again)
		}
	})
}

func FuzzRanges(f *testing.F) {
	const limit = 1 << 40
	f.Add(appendRanges(nil, rangeset.Set{{From: 0, To: 3}, {From: 70, To: 71}, {From: 1 << 30, To: limit}}))
	f.Add(bytes.Repeat([]byte{0xff}, 32))
	f.Fuzz(func(t *testing.T, b []byte) {
		var set, again rangeset.Set
		_ = parseRanges(b, limit, func(r rangeset.Range) {
			if r.From >= r.To || r.To > limit || len(set) > 0 && r.From < set[len(set)-1].To {
				t.Fatalf("%v after %v", r, set)
			}
			set = append(set, r)
		})
		err := parseRanges(appendRanges(nil, set), limit, func(r rangeset.Range) { again = append(again, r) })
		if err != nil || !slices.Equal(set, again) {
			t.Fatalf("%v came back as %v, %v", set, again, err)
		}
	})
}

func FuzzMessage(f *testing.F) {
	f.Add(append(encodeMessage([]byte("greeting")), "more"...))
	f.Add(encodeMessage(make([]byte, backend.MaxHandshakeMessage+1)))
	f.Fuzz(func(t *testing.T, b []byte) {
		r := bytes.NewReader(b)
		message, err := readMessage(r)
		if err != nil {
			return
		}
		kind, body, size, _ := parseFrame(b)
		if kind != version || !bytes.Equal(message, body) || r.Len() != len(b)-size || len(body) > backend.MaxHandshakeMessage {
			t.Fatalf("read %x and left %d bytes", message, r.Len())
		}
	})
}

func FuzzFarewell(f *testing.F) {
	code, phrase := farewell{backend.Goodbye{Cause: backend.Aborted, Code: 7, Reason: "why"}, []byte("yes"), []byte{0, 1}}.encode()
	f.Add(uint64(code), phrase)
	f.Add(uint64(codeVersion), "")
	f.Fuzz(func(t *testing.T, code uint64, phrase string) {
		got := parseFarewell(quic.ApplicationErrorCode(code), phrase)
		reencoded, phrase := got.encode()
		if again := parseFarewell(reencoded, phrase); again.Goodbye != got.Goodbye || len(phrase) > maxFarewell {
			t.Fatalf("%+v came back as %+v, in %d bytes", got, again, len(phrase))
		}
	})
}
