package lanes_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

var shuffling = netsim.Link{Delay: 10 * time.Millisecond, Jitter: 40 * time.Millisecond, Reorder: 0.3, Loss: 0.1}

func messageKey(n int) []byte { return lanetest.Payload(n, 32) }

// compressible returns a Payload that is padded with zeros. Its first 16 bytes have the number.
func compressible(n, size int) []byte {
	return append(lanetest.Payload(n, 16), make([]byte, size-16)...)
}

func TestEpochsDoNotOvertakeEachOther(t *testing.T) {
	lanetest.Run(t, shuffling, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		const phases, perPhase = 40, 20
		sizeOf := func(n int) int { return []int{16, 200, 5000}[n%3] }
		for n := range phases * perPhase {
			must(t, client.Send(n%5, compressible(n, sizeOf(n))))
			time.Sleep(2 * time.Millisecond)
			if phase := n / perPhase; n%perPhase == perPhase-1 {
				must(t, client.SetCompression(100-200*(phase%2)))
				must(t, client.SetEncryption(messageKey(phase)))
				must(t, client.NextPhase())
			}
		}
		must(t, client.Close())
		<-server.Done()

		// The reader sets each key only when it can go no further without it.
		var counts [uu + 1]int
		for phase := 0; phase < phases; {
			m, err := server.Receive(t.Context(), nil)
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				must(t, server.SetEncryption(messageKey(phase)))
				phase++
				continue
			}
			must(t, err)
			n := numbers(t, [][]byte{m.Data[:16]})[0]
			if m.Phase != phase || n/perPhase != phase || !bytes.Equal(m.Data, compressible(n, sizeOf(n))) {
				t.Fatalf("in phase %d, got message %d of phase %d", phase, n, m.Phase)
			}
			counts[m.Lane]++
		}
		if each := phases * perPhase / 5; counts[ro] != each || counts[ru] != each || counts[rs] < phases || counts[us]*counts[uu] == 0 {
			t.Errorf("of %d on each lane, these arrived: %v", each, counts)
		}
	})
}

func TestPhaseWaitsForTheLoginBeforeIt(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		time.Sleep(time.Second)
		w.Impair(netsim.Link{Delay: time.Second})
		must(t, client.Send(uu, []byte("late")))
		time.Sleep(time.Millisecond)
		w.Cut()
		must(t, client.Send(ro, []byte("login")))
		time.Sleep(time.Millisecond)
		w.Impair(lanetest.Clean)
		must(t, client.NextPhase())
		must(t, client.Send(uu, []byte("play")))
		for phase, want := range []string{"login", "play"} {
			if m, err := server.Receive(t.Context(), nil); err != nil || string(m.Data) != want || m.Phase != phase {
				t.Fatalf("got %q in phase %d, %v; want %q", m.Data, m.Phase, err, want)
			}
		}
		time.Sleep(2 * time.Second)
		stats := server.Stats() // quic-go may drop so late a packet itself
		if m, err := server.TryReceive(nil); err == nil || stats.ReceiveDrops[lanes.DropStale]+stats.MessagesLost != 1 ||
			w.Scheme == "udp" && stats.MessagesLost != 0 {
			t.Errorf("the late message: got %q, and the counts are %+v", m.Data, stats.Counts)
		}

		// A lane that nobody reads holds up no reader of another, across epochs too.
		must(t, client.Send(ro, []byte("unread")))
		must(t, client.NextPhase())
		latency(t, client, server, ru)
	})
}

func TestCompression(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		must(t, client.SetCompression(100))
		for _, c := range []struct {
			message []byte
			shrinks bool
		}{
			{make([]byte, 99), false}, {make([]byte, 100), true}, {lanetest.Payload(0, 5000), false},
			{compressible(1, 16<<20), true}, {nil, false},
		} {
			before := client.Stats().PayloadSent
			must(t, client.Send(ro, c.message))
			m, err := server.Receive(t.Context(), nil)
			carried := int(client.Stats().PayloadSent - before)
			if err != nil || !bytes.Equal(m.Data, c.message) || carried > len(c.message) || carried < len(c.message) != c.shrinks {
				t.Errorf("%d bytes went as %d, and came as %d: %v", len(c.message), carried, len(m.Data), err)
			}
		}
		if err := client.Send(ro, make([]byte, 16<<20+1)); !errors.Is(err, lanes.ErrMessageTooLarge) {
			t.Errorf("a message that is small enough only compressed: %v", err)
		}
	})
}

func TestWrappedByteStream(t *testing.T) {
	lanetest.Run(t, lanetest.Lossy, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(&lanes.Config{MaxMessageSize: 50_000})
		must(t, errors.Join(client.SetCompression(0), client.SetEncryption(messageKey(0)), server.SetEncryption(messageKey(0))))
		want := slices.Concat(compressible(0, 70_000), lanetest.Payload(0, 130_000))
		_, err := client.Write(want)
		must(t, errors.Join(err, client.Close()))
		var got bytes.Buffer
		if _, err := io.CopyBuffer(struct{ io.Writer }{&got}, server, make([]byte, 777)); err != nil || !bytes.Equal(got.Bytes(), want) {
			t.Errorf("read %d of %d bytes: %v", got.Len(), len(want), err)
		}
		if out, in := client.Stats(), server.Stats(); out.PayloadSent != in.PayloadReceived || out.MessagesSent != in.MessagesReceived {
			t.Errorf("sent %+v, received %+v", out.Counts, in.Counts)
		}
	})
}

func TestKeyThatIsNeverSet(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		must(t, errors.Join(client.SetEncryption(messageKey(0)), client.Send(ro, []byte("secret"))))
		start := time.Now()
		_, err := server.Receive(t.Context(), nil)
		if !errors.Is(err, lanes.ErrWrongKey) || time.Since(start).Round(time.Second) != 10*time.Second {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
		<-client.Done()
	})
}

func TestWrongEncryptionKey(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		if err := client.SetEncryption([]byte("short")); err == nil {
			t.Error("a short key is accepted")
		}
		must(t, errors.Join(client.SetEncryption(messageKey(0)), client.Send(ro, []byte("secret"))))
		time.Sleep(time.Second)
		if _, err := server.TryReceive(nil); !errors.Is(err, lanes.ErrWouldBlock) {
			t.Errorf("before the key is set: %v", err)
		}
		must(t, server.SetEncryption(messageKey(1)))
		for range 2 {
			if _, err := server.Receive(t.Context(), nil); !errors.Is(err, lanes.ErrWrongKey) {
				t.Errorf("with another key: %v", err)
			}
		}
		_, err := client.Receive(t.Context(), nil)
		if e := closeError(t, err); e.Reason != "the two ends set different encryption keys" {
			t.Errorf("the sender is told %v", err)
		}
	})
}
