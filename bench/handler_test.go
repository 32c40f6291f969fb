package main

import (
	"context"
	"encoding"
	"errors"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/bench/internal/message"
	"github.com/lanes/lanes/handler"
)

// A blob is a packet that makes a message of 64 bytes, with its type ID.
type blob struct{ body [63]byte }

var _ encoding.BinaryAppender = (*blob)(nil)

func (p *blob) AppendBinary(b []byte) ([]byte, error) { return append(b, p.body[:]...), nil }

func (p *blob) UnmarshalBinary(b []byte) error {
	if copy(p.body[:], b) != len(p.body) {
		return errors.New("too short")
	}
	return nil
}

type (
	echoSession     = handler.Session[struct{}]
	echoTransitions = handler.Transitions[struct{}]
)

// BenchmarkHandlerEcho echoes 64-byte messages flat out, through a handler and on a bare Conn by turns. The
// metric handler/bare is the ratio of their message rates, whose target is 0.8 or more. "raw" bypasses the
// codec, and "packet" decodes and encodes each message, which the bare Conn does not.
func BenchmarkHandlerEcho(b *testing.B) {
	codec := handler.NewCodec(handler.Packet[blob](1).Reused())
	payload, _, err := codec.Append(nil, &blob{[63]byte(message.Random(63))})
	must(b, err)
	for _, scheme := range []string{"udp", "quic"} {
		b.Run(scheme+"/raw", func(b *testing.B) {
			compareEchoes(b, scheme, payload, nil, func(s *echoSession, m handler.Message) echoTransitions {
				return s.Do().SendRaw(m.Lane, m.Data)
			})
		})
		b.Run(scheme+"/packet", func(b *testing.B) {
			compareEchoes(b, scheme, payload, codec, func(s *echoSession, m handler.Message) echoTransitions {
				return s.Do().Send(m.Lane, m.Value)
			})
		})
	}
}

func compareEchoes(b *testing.B, scheme string, payload []byte, codec handler.Codec, echo handler.Func[struct{}]) {
	toBare, bare := connect(b, scheme)
	go func() {
		for buf := make([]byte, len(payload)); ; {
			m, err := bare.Receive(context.Background(), buf)
			if err != nil || bare.Send(m.Lane, m.Data) != nil {
				return
			}
		}
	}()
	server, err := handler.NewServer(handler.Config[struct{}]{
		Codec: codec,
		Orchestrator: func(handler.Stash[struct{}], any) handler.Phase[struct{}] {
			return handler.Phase[struct{}]{Mode: handler.Play, Handler: echo}
		},
	})
	must(b, err)
	defer server.Close()
	toHandler, handled := connect(b, scheme)
	go server.ServeConn(handled) //nolint:errcheck // The other end sees any failure.

	const turn = 100_000 // messages; taking turns exposes both to the same noise
	var bareTime, handlerTime time.Duration
	b.ReportAllocs()
	b.ResetTimer()
	for left := b.N; left > 0; left -= turn {
		bareTime += timeEchoes(b, toBare, payload, min(left, turn))
		handlerTime += timeEchoes(b, toHandler, payload, min(left, turn))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(b.N)/bareTime.Seconds(), "bare-msg/s")
	b.ReportMetric(float64(b.N)/handlerTime.Seconds(), "handler-msg/s")
	b.ReportMetric(bareTime.Seconds()/handlerTime.Seconds(), "handler/bare")
}

func timeEchoes(b *testing.B, c *lanes.Conn, payload []byte, n int) time.Duration {
	start, buf, ctx := time.Now(), make([]byte, len(payload)), b.Context()
	go func() {
		for range n {
			if c.Send(0, payload) != nil {
				return // Receive fails too
			}
		}
	}()
	for range n {
		m, err := c.Receive(ctx, buf)
		must(b, errorUnless(m.Data, payload, err))
	}
	return time.Since(start)
}
