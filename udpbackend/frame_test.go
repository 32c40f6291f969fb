package udpbackend

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lanes/lanes/internal/backend"
)

func TestFramesRoundTrip(t *testing.T) {
	spans := []span{{From: 0, To: 4}, {From: 5, To: 6}, {From: 300, To: 1 << 40}}
	for padding := 1; padding < 4; padding++ {
		payload := appendAck([]byte{byte(flagAck | flagPadded)}, time.Millisecond, spans, 4)
		var f frames
		if err := f.parse(appendPadding(append(payload, "chunk\x80\x00"...), padding)); err != nil {
			t.Fatal(err)
		}
		if !slices.Equal(f.ack.spans(), []span{spans[2], spans[1]}) || f.ack.delay != time.Millisecond || string(f.chunks) != "chunk\x80\x00" {
			t.Errorf("got %v after %v, and %q", f.ack.spans(), f.ack.delay, f.chunks)
		}
	}

	g := backend.Goodbye{Cause: 200, Code: 1 << 31, Reason: strings.Repeat("x", backend.MaxReason)}
	var f frames
	if err := f.parse(appendGoodbye([]byte{byte(flagGoodbye)}, g)); err != nil || f.goodbye != g || f.elicitsAck() {
		t.Errorf("got %+v, %v", f.goodbye, err)
	}
}

func TestAckIsBounded(t *testing.T) {
	for _, step := range []uint64{4, 1 << 50} {
		var spans []span
		for i := range uint64(100) {
			spans = append(spans, span{From: i * step, To: i*step + step/2})
		}
		payload := appendAck([]byte{byte(flagAck)}, time.Hour, spans, 0)
		var f frames
		if err := f.parse(payload); err != nil || len(payload)-1 > maxAckSize || f.ack.spans()[0] != spans[99] {
			t.Errorf("step %d: %d bytes, %v, %v", step, len(payload), f.ack.spans(), err)
		}
	}
}

var malformedPayloads = map[string]string{
	"empty":               "",
	"unknown flag":        "\x40",
	"no ranges":           "\x01\x00\x00",
	"too many ranges":     "\x01\x21\x00\xff\x7f" + strings.Repeat("\x00", 65),
	"range below zero":    "\x01\x01\x00\x05\x06",
	"gap below zero":      "\x01\x02\x00\x05\x04\x00\x00",
	"range past the top":  "\x01\x01\x00" + strings.Repeat("\xff", 9) + "\x01\x00",
	"short ack":           "\x01\x02\x00\x09\x01",
	"short challenge":     "\x021234567",
	"short goodbye":       "\x08\x00\x00",
	"long goodbye":        "\x08" + strings.Repeat("x", 5+backend.MaxReason+1),
	"padding is unmarked": "\x20abc\x00",
}

func TestMalformedFrames(t *testing.T) {
	for name, payload := range malformedPayloads {
		if new(frames).parse([]byte(payload)) == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x31\x02\x07\x09\x01\x00\x02chunks\x80\x00"))
	for _, payload := range malformedPayloads {
		f.Add([]byte(payload))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		var got frames
		if got.parse(payload) != nil {
			return
		}
		spans := got.ack.spans()
		for i, s := range spans {
			if s.From >= s.To || i > 0 && s.To >= spans[i-1].From {
				t.Fatalf("spans %v do not descend", spans)
			}
		}
	})
}

func FuzzHandshakeFrame(f *testing.F) {
	f.Add(handshakeFrame{data: frameMessage([]byte("request"))}.append(nil))
	f.Add(handshakeFrame{kind: frameAbort, alert: 42}.append(nil))
	f.Add([]byte("\x00\xff\xff\xff\xffx"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		frame, ok := parseHandshakeFrame(payload)
		if !ok {
			return
		}
		if again := frame.append(nil); !bytes.HasPrefix(payload, again) {
			t.Fatalf("%x came back as %x", payload, again)
		}
		if message, whole, _ := readMessage(frame.data); whole && !bytes.HasPrefix(frame.data, frameMessage(message)) {
			t.Fatalf("%x holds no message %x", frame.data, message)
		}
	})
}

func TestAssembler(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	stream := make([]byte, 5000)
	for i := range stream {
		stream[i] = byte(rng.Uint32())
	}
	var a assembler
	var got []byte
	for range 5000 {
		offset := rng.IntN(len(stream))
		offset -= offset % 50
		ready, _ := a.add(handshakeFrame{offset: offset, data: stream[offset:min(offset+1+rng.IntN(200), len(stream))]})
		if got = append(got, ready...); len(a.waiting) > maxPieces {
			t.Fatalf("%d pieces wait", len(a.waiting))
		}
	}
	if !bytes.Equal(got, stream) {
		t.Errorf("got %d bytes that are not the stream's %d", len(got), len(stream))
	}
}
