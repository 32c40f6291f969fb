package lanes_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

func closeError(t *testing.T, err error) *lanes.CloseError {
	t.Helper()
	e, ok := errors.AsType[*lanes.CloseError](err)
	if !ok {
		t.Fatalf("got %v, want a *CloseError", err)
	}
	return e
}

const (
	writerEnv = "LANES_TEST_WRITER"
	exitSize  = 10 << 20
)

// TestWriteCloseExit runs itself as the writer, in a process that exits the moment Close returns.
func TestWriteCloseExit(t *testing.T) {
	if url := os.Getenv(writerEnv); url != "" {
		c, err := lanes.Dial(context.Background(), url, nil)
		must(t, err)
		_, err = c.Write(lanetest.Payload(0, exitSize))
		must(t, err)
		must(t, c.Close())
		os.Exit(0)
	}
	for _, scheme := range lanetest.Schemes {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			l, err := lanes.Listen(scheme+"://127.0.0.1:0", nil)
			must(t, err)
			defer l.Close()
			relay, err := netsim.NewRelay("127.0.0.1:0", l.Addr().String(), 1, netsim.Link{Loss: 0.05})
			must(t, err)
			defer relay.Close()

			writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestWriteCloseExit$")
			writer.Env = append(os.Environ(), writerEnv+"="+strings.Replace(l.URL(), l.Addr().String(), relay.Addr().String(), 1))
			if out, err := writer.CombinedOutput(); err != nil {
				t.Fatalf("the writer: %v\n%s", err, out)
			}
			c, err := l.Accept()
			must(t, err)
			defer c.Close()
			if got, err := io.ReadAll(c); err != nil || !bytes.Equal(got, lanetest.Payload(0, exitSize)) {
				t.Errorf("read %d of %d bytes: %v", len(got), exitSize, err)
			}
			if relay.Stats().Lost.Packets == 0 {
				t.Error("the link lost nothing")
			}
		})
	}
}

func TestCloseDeliversAllToALateReader(t *testing.T) {
	lanetest.Run(t, lanetest.Lossy, func(t *testing.T, w *lanetest.World) {
		cfg := &lanes.Config{Lanes: slices.Repeat([]lanes.LaneConfig{{}, {Kind: lanes.ReliableUnordered}}, 5)}
		client, server := w.Pair(cfg)
		for i := range 1000 {
			must(t, client.Send(i%10, lanetest.Payload(i, 100)))
		}
		must(t, client.Send(0, lanetest.Payload(1000, 4<<20)))
		must(t, client.SetWriteDeadline(time.Now()))
		must(t, client.Close())

		time.Sleep(time.Hour)
		var got [][]byte
		for lane := range 10 {
			got = append(got, drain(t, server, lane)...)
		}
		if !slices.Equal(slices.Sorted(slices.Values(numbers(t, got))), upTo(1001)) {
			t.Errorf("%d of 1001 messages arrived", len(got))
		}
		if e := closeError(t, server.Send(0, nil)); !e.Remote || errors.Is(e, net.ErrClosed) || server.State() != lanes.Disconnected {
			t.Errorf("sending to a peer that has closed: %v, in state %v", e, server.State())
		}
		must(t, server.Close())
	})
}

func TestCloseSendsQueuedUnreliableMessages(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		for i := range 100 {
			must(t, client.Send(uu, lanetest.Payload(i, 1000)))
		}
		must(t, client.Close())
		if got := drain(t, server, uu); len(got) != 100 {
			t.Errorf("%d of 100 messages arrived", len(got))
		}
	})
}

func TestCloseGivesUp(t *testing.T) {
	for name, c := range map[string]struct{ stuck, want time.Duration }{
		"at once":                 {0, 5 * time.Second},
		"stuck before the call":   {4 * time.Second, time.Second},
		"stuck for all of Linger": {6 * time.Second, 0},
	} {
		t.Run(name, func(t *testing.T) {
			lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
				client, server := w.Pair(nil)
				w.Cut()
				must(t, client.Send(ro, []byte("lost")))
				time.Sleep(c.stuck)
				start := time.Now()
				err := client.Close()
				if took := time.Since(start); !errors.Is(err, lanes.ErrAborted) || (took-c.want).Abs() > 100*time.Millisecond {
					t.Errorf("Close returned %v after %v, want an error after %v", err, took, c.want)
				}
				if _, err := server.Receive(t.Context(), nil); closeError(t, err).State != lanes.ConnectionTimedOut {
					t.Errorf("the peer read %v", err)
				}
			})
		})
	}
}

func TestCloseTakesTwelveLingersAtMost(t *testing.T) {
	lanetest.Run(t, netsim.Link{Delay: 10 * time.Millisecond, Rate: 1e6}, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(&lanes.Config{Linger: time.Second})
		must(t, client.Send(ro, []byte("first")))
		must(t, client.Send(ro, make([]byte, 8<<20)))
		start := time.Now()
		if err := client.Close(); err == nil || time.Since(start).Round(time.Second) != 12*time.Second {
			t.Errorf("Close returned %v after %v", err, time.Since(start))
		}
		if m, err := server.Receive(t.Context(), nil); err != nil || string(m.Data) != "first" {
			t.Errorf("read %q, %v", m.Data, err)
		}
		// The link's queue is full, and may drop every goodbye.
		_, err := server.Receive(t.Context(), nil)
		if e := closeError(t, err); e.Cause != lanes.ErrAborted && e.State != lanes.ConnectionTimedOut {
			t.Errorf("the peer read %v", err)
		}
	})
}

func TestCloseWithNothingOwedDoesNotWait(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		time.Sleep(time.Second)
		var seen atomic.Int32
		w.Impair(netsim.Link{Delay: 25 * time.Millisecond, Drop: func(netsim.Packet) bool { return seen.Add(1) <= 2 }})
		start := time.Now()
		must(t, client.Close())
		if took := time.Since(start); took > 10*time.Millisecond {
			t.Errorf("Close took %v", took)
		}
		if _, err := server.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || time.Since(start) > 100*time.Millisecond {
			t.Errorf("with two goodbyes lost, the peer read %v after %v", err, time.Since(start))
		}
		<-client.Done()
		<-server.Done()
		_, readErr := client.Read(make([]byte, 1))
		_, writeErr := client.Write(nil)
		for i, err := range []error{readErr, writeErr, client.Close(), client.CloseWrite(), client.NextPhase()} {
			if !errors.Is(err, net.ErrClosed) {
				t.Errorf("call %d after Close: %v", i, err)
			}
		}
	})
}

func TestBothEndsCloseAtOnce(t *testing.T) {
	for _, scheme := range lanetest.Schemes {
		for seed := range uint64(20) {
			lanetest.RunOn(t, scheme, seed, lanetest.Lossy, func(t *testing.T, w *lanetest.World) {
				client, server := w.Pair(nil)
				start := time.Now()
				var closing sync.WaitGroup
				for _, c := range []*lanes.Conn{client, server} {
					closing.Go(func() {
						if err := errors.Join(c.Send(ro, make([]byte, 10_000)), c.Close()); err != nil {
							t.Errorf("%s, seed %d: %v", scheme, seed, err)
						}
					})
				}
				if closing.Wait(); time.Since(start) > time.Second {
					t.Errorf("%s, seed %d: closing took %v", scheme, seed, time.Since(start))
				}
			})
		}
	}
}

func TestReasonFollowsTheData(t *testing.T) {
	lanetest.Run(t, lanetest.Lossy, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		must(t, server.Send(ro, []byte("last words")))
		must(t, server.CloseWithReason(7, "kicked\x1b[2J"+strings.Repeat("é", 1000)))
		if m, err := client.Receive(t.Context(), nil); err != nil || string(m.Data) != "last words" {
			t.Errorf("read %q, %v", m.Data, err)
		}
		_, err := client.Receive(t.Context(), nil)
		e := closeError(t, err)
		if e.Code != 7 || !e.Remote || e.Cause != 0 || e.Reason != "kicked\x1b[2J"+strings.Repeat("é", 495) {
			t.Errorf("got %#v", e)
		}
		if strings.Contains(e.Error(), "\x1b") || !errors.Is(client.Err(), e) {
			t.Errorf("the text is %q, and Err is %v", e.Error(), client.Err())
		}
	})
}

func TestAbort(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		fill(t, server, ro)
		blocked := make(chan error)
		go func() { blocked <- server.Send(ro, nil) }()
		must(t, client.Send(ro, make([]byte, 8<<20)))
		go func() { blocked <- client.Close() }()
		time.Sleep(time.Millisecond)

		start := time.Now()
		client.Abort(3, "enough")
		if took := time.Since(start); took > 10*time.Millisecond {
			t.Errorf("Abort took %v", took)
		}
		_, readErr := server.Receive(t.Context(), nil)
		for _, err := range []error{<-blocked, <-blocked, readErr} {
			if e := closeError(t, err); e.Code != 3 || e.Reason != "enough" || e.Cause != lanes.ErrAborted {
				t.Errorf("got %#v", e)
			}
		}
	})
}

func TestReasonReachesClientsThatAreSending(t *testing.T) {
	lanetest.Run(t, netsim.Link{Delay: 25 * time.Millisecond, Loss: 0.1}, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(nil)
		var all sync.WaitGroup
		for i := range 100 {
			client, server := w.Connect(l, &lanes.Config{Socket: w.Socket(fmt.Sprintf("198.51.100.%d:1", i+2))})
			all.Go(func() {
				_, _ = server.Receive(t.Context(), nil) // whatever it is
				_ = server.CloseWithReason(1, "go away")
			})
			all.Go(func() {
				start := time.Now()
				for client.Send(ro, []byte("hello")) == nil {
					time.Sleep(20 * time.Millisecond)
				}
				if err := client.Err(); !strings.Contains(err.Error(), "go away") || time.Since(start) > 2*time.Second {
					t.Errorf("client %d: %v after %v", i, err, time.Since(start))
				}
			})
		}
		all.Wait()
	})
}

func TestSilence(t *testing.T) {
	lanetest.Run(t, lanetest.Lossy, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		time.Sleep(time.Minute)
		before := w.Stats().Offered.Packets
		time.Sleep(10 * time.Minute)
		if rate := float64(w.Stats().Offered.Packets-before) / 600; client.State() != lanes.Connected || rate > 2.5 {
			t.Errorf("an idle connection is %v, at %.1f packets a second", client.State(), rate)
		}

		must(t, server.Send(ro, []byte("arrives")))
		time.Sleep(time.Second)
		w.Cut()
		start := time.Now()
		<-client.Done()
		if took := time.Since(start); took < 9*time.Second || took > 11*time.Second {
			t.Errorf("the timeout came after %v", took)
		}
		_, err := client.Receive(t.Context(), nil)
		must(t, err)
		_, err = client.Receive(t.Context(), nil)
		if e := closeError(t, err); e.State != lanes.ConnectionTimedOut || e.Timeout() || e.Remote {
			t.Errorf("got %#v", e)
		}
	})
}

func TestFixedKeepAlive(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, _ := w.Connect(w.Listen(nil), &lanes.Config{KeepAlive: 200 * time.Millisecond})
		time.Sleep(time.Minute)
		before := client.Stats().PacketsSent
		time.Sleep(time.Minute)
		// On quic:// the answer to each is acknowledged in its turn.
		if sent := client.Stats().PacketsSent - before; sent < 290 || sent > 620 {
			t.Errorf("%d packets in a minute, want 300 keep-alives", sent)
		}
	})
}
