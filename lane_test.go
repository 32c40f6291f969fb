package lanes_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
)

var (
	_ net.Conn       = (*lanes.Conn)(nil)
	_ net.PacketConn = (*lanes.Conn)(nil)
	_ net.Conn       = (*lanes.Lane)(nil)
	_ net.PacketConn = (*lanes.Lane)(nil)
	_ net.Listener   = (*lanes.Listener)(nil)
)

// loopbackPair returns the two ends of a connection on real sockets.
func loopbackPair(scheme string, cfg *lanes.Config) (client, server *lanes.Conn, err error) {
	l, err := lanes.Listen(scheme+"://127.0.0.1:0", cfg)
	if err != nil {
		return nil, nil, err
	}
	defer l.Close()
	if client, err = lanes.Dial(context.Background(), l.URL(), cfg); err != nil {
		return nil, nil, err
	}
	server, err = l.AcceptConn(context.Background())
	return client, server, err
}

func TestNetConn(t *testing.T) {
	views := map[string]func(*lanes.Conn) net.Conn{
		"Conn":   func(c *lanes.Conn) net.Conn { return c },
		"Stream": (*lanes.Conn).Stream,
		"Lane":   func(c *lanes.Conn) net.Conn { return c.LaneByName("second") },
	}
	cfg := &lanes.Config{Lanes: []lanes.LaneConfig{{}, {Name: "second"}}}
	for _, scheme := range lanetest.Schemes {
		for name, view := range views {
			t.Run(scheme+"/"+name, func(t *testing.T) {
				t.Parallel()
				nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
					client, server, err := loopbackPair(scheme, cfg)
					if err != nil {
						return nil, nil, nil, err
					}
					return view(client), view(server), func() { client.Abort(0, ""); server.Abort(0, "") }, nil
				})
			})
		}
	}
}

func TestShortBuffer(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		for _, size := range []int{300, 10_000} {
			long, buf := lanetest.Payload(1, size), make([]byte, 100)
			for lane := range uu + 1 {
				in := server.Lane(lane)
				var wantErr error
				if lane <= rs {
					wantErr = io.ErrShortBuffer
				}
				must(t, client.Send(lane, long))
				if n, _, err := in.ReadFrom(buf); !errors.Is(err, wantErr) || !bytes.Equal(buf[:n], long[:100]) {
					t.Errorf("lane %d: ReadFrom = %d, %v; want 100, %v", lane, n, err, wantErr)
				}
				must(t, client.Send(lane, long))
				must(t, client.Send(lane, []byte("next")))
				reads := 1
				if lane == ro {
					reads, wantErr = size/100, nil
				}
				for i := range reads {
					if n, err := in.Read(buf); !errors.Is(err, wantErr) || !bytes.Equal(buf[:n], long[100*i:][:100]) {
						t.Fatalf("lane %d: Read %d = %d, %v; want 100, %v", lane, i, n, err, wantErr)
					}
				}
				if n, err := in.Read(buf); err != nil || string(buf[:n]) != "next" {
					t.Errorf("lane %d: the next Read = %q, %v", lane, buf[:n], err)
				}
			}
		}
		if cut := server.Stats().Lanes[uu].ReceiveDrops[lanes.DropCutShort]; cut != 4 {
			t.Errorf("%d messages are counted as cut short, want 4", cut)
		}
	})
}

func TestEmptyMessages(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		buf := make([]byte, 8)
		for lane := range uu + 1 {
			reads := map[string]func() (int, error){
				"Receive": func() (int, error) {
					m, err := server.Receive(t.Context(), buf, lane)
					return len(m.Data), err
				},
				"ReadFrom": func() (int, error) {
					n, _, err := server.Lane(lane).ReadFrom(buf)
					return n, err
				},
				"Read": func() (int, error) { return server.Lane(lane).Read(buf) },
			}
			for name, read := range reads {
				want := []int{0, 1, 0, 2}
				for _, size := range want {
					must(t, client.Send(lane, make([]byte, size)))
				}
				if name == "Read" {
					want = []int{1, 2}
				}
				for _, size := range want {
					if n, err := read(); n != size || err != nil {
						t.Errorf("lane %d: %s = %d, %v; want %d", lane, name, n, err, size)
					}
				}
			}
		}
	})
}

func TestReceiveReusesBuffer(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		buf := make([]byte, 0, 5000)
		for _, size := range []int{10, 5000, 5001} {
			must(t, client.Send(ru, lanetest.Payload(0, size)))
			m, err := server.Receive(t.Context(), buf)
			must(t, err)
			if reused := &m.Data[0] == &buf[:1][0]; reused != (size <= cap(buf)) || m.Lane != ru || len(m.Data) != size {
				t.Errorf("%d bytes: got %d on lane %d, reused %v", size, len(m.Data), m.Lane, reused)
			}
		}
		if _, err := server.TryReceive(buf); !errors.Is(err, lanes.ErrWouldBlock) {
			t.Errorf("TryReceive of nothing: %v", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := server.Receive(ctx, buf); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Receive past its context: %v", err)
		}
	})
}

func TestWriteOfAnySize(t *testing.T) {
	lanetest.Run(t, lanetest.Lossy, func(t *testing.T, w *lanetest.World) {
		client, server := w.Connect(w.Listen(&lanes.Config{MaxMessageSize: 3000}), nil)
		want := lanetest.Payload(0, 100_000)
		if n, err := client.Write(want); n != len(want) || err != nil {
			t.Fatalf("Write = %d, %v", n, err)
		}
		must(t, client.CloseWrite())
		if got, err := io.ReadAll(server); err != nil || !bytes.Equal(got, want) {
			t.Errorf("read %d of %d bytes: %v", len(got), len(want), err)
		}
	})
}

func TestBadLaneOrSize(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		cfg := &lanes.Config{MaxMessageSize: 2 << 20, Lanes: []lanes.LaneConfig{{Name: "chat"}, {Kind: lanes.UnreliableUnordered}}}
		client, server := w.Connect(w.Listen(cfg), nil)
		second := func(_ any, err error) error { return err }
		for _, c := range []struct {
			err  error
			want string
		}{
			{client.Send(2, nil), "no lane 2: the lanes are 0 to 1"},
			{client.TrySend(-1, nil), "no lane -1: the lanes are 0 to 1"},
			{second(client.Receive(t.Context(), nil, 0, 64)), "no lane 64"},
			{second(client.Lane(9).Write(nil)), "no lane 9"},
			{second(client.Lane(9).Read(make([]byte, 1))), "no lane 9"},
			{client.Lane(9).Close(), "no lane 9"},
			{second(client.LaneByName("chit").Write(nil)), `no lane is named "chit": the names are ["chat"]`},
			{client.Send(0, make([]byte, 2<<20+1)), "lane 0 takes at most 2097152"},
			{client.Send(1, make([]byte, 1<<20+1)), "lane 1 takes at most 1048576"},
			{client.Send(1, nil, lanes.WithOversize(7)), "use Fragment, UpgradeToReliable or Drop"},
		} {
			if c.err == nil || !strings.Contains(c.err.Error(), c.want) {
				t.Errorf("got %v, want an error with %q", c.err, c.want)
			}
			if errors.Is(c.err, lanes.ErrMessageTooLarge) != strings.Contains(c.want, "at most") {
				t.Errorf("%v: wrong match of ErrMessageTooLarge", c.err)
			}
		}
		must(t, client.Send(0, make([]byte, 2<<20)))
		if m, err := server.Receive(t.Context(), nil); err != nil || len(m.Data) != 2<<20 {
			t.Errorf("afterwards: %d bytes, %v", len(m.Data), err)
		}
	})
}

func TestDeadlineReachesWaitingCalls(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		sent := fill(t, client, ro)
		buf := make([]byte, fillSize)
		calls := []func() error{
			func() error { _, err := client.Read(buf); return err },
			func() error { _, _, err := client.ReadFrom(buf); return err },
			func() error { _, err := client.Receive(t.Context(), buf); return err },
			func() error { _, err := client.Write(buf); return err },
			func() error { return client.Send(ro, buf) },
		}
		var waiting sync.WaitGroup
		for i, call := range calls {
			waiting.Go(func() {
				err := call()
				if timeout, ok := err.(net.Error); !ok || !timeout.Timeout() || !errors.Is(err, os.ErrDeadlineExceeded) { //nolint:errorlint // as callers do
					t.Errorf("call %d: %v", i, err)
				}
			})
		}
		synctest.Wait()
		start := time.Now()
		must(t, client.SetDeadline(start.Add(50*time.Millisecond)))
		if waiting.Wait(); time.Since(start) != 50*time.Millisecond {
			t.Errorf("the deadline fired after %v", time.Since(start))
		}
		if err := client.Lane(ru).SetDeadline(time.Time{}); err != nil || client.Send(ru, nil) == nil {
			t.Error("a lane's deadline changed the connection's")
		}
		must(t, client.SetDeadline(time.Time{}))
		must(t, client.CloseWrite())
		if got := len(drain(t, server, ro)); got != sent {
			t.Errorf("%d of %d messages arrived", got, sent)
		}
	})
}

const fillSize = 1000

// fill sends on a lane that nobody reads until it takes no more, and returns how many messages it took.
func fill(t *testing.T, c *lanes.Conn, lane int) (sent int) {
	t.Helper()
	for refused := 0; refused < 2; {
		if err := c.TrySend(lane, lanetest.Payload(sent, fillSize)); errors.Is(err, lanes.ErrWouldBlock) {
			refused++
			time.Sleep(2 * time.Second)
		} else if must(t, err); sent < 100_000 {
			sent, refused = sent+1, 0
		} else {
			t.Fatal("the lane never fills")
		}
	}
	return sent
}

// numbers returns the number of each message.
func numbers(t *testing.T, messages [][]byte) (ns []int) {
	t.Helper()
	for _, m := range messages {
		n, err := lanetest.Number(m)
		must(t, err)
		ns = append(ns, n)
	}
	return ns
}

func upTo(n int) []int {
	ns := make([]int, n)
	for i := range ns {
		ns[i] = i
	}
	return ns
}

func TestLaneClose(t *testing.T) {
	lanetest.Run(t, lanetest.Lossy, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		view := client.Lane(ru)
		for i := range 50 {
			must(t, client.Send(ru, lanetest.Payload(i, 500)))
		}
		must(t, view.Close())
		if got := numbers(t, drain(t, server, ru)); !slices.Equal(slices.Sorted(slices.Values(got)), upTo(50)) {
			t.Errorf("before the end: %v", got)
		}
		if _, err := view.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) || !errors.Is(client.Send(ru, nil), net.ErrClosed) {
			t.Errorf("the closed view still works: %v", err)
		}
		// The other direction, and the other lanes, go on.
		must(t, server.Send(ru, []byte("back")))
		must(t, client.Send(ro, []byte("forth")))
		buf := make([]byte, 8)
		if n, err := client.Lane(ru).Read(buf); err != nil || string(buf[:n]) != "back" {
			t.Errorf("read %q, %v", buf[:n], err)
		}
		if m, err := server.Receive(t.Context(), buf); err != nil || string(m.Data) != "forth" {
			t.Errorf("read %q, %v", m.Data, err)
		}
	})
}

func TestEachMessageHasOneReader(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		var mu sync.Mutex
		var got [][]byte
		var readers, writers sync.WaitGroup
		for g := range 16 {
			readers.Go(func() {
				messages := drain(t, server, ro)
				mu.Lock()
				defer mu.Unlock()
				got = append(got, messages...)
			})
			writers.Go(func() {
				for i := range 100 {
					if err := client.Send(ro, lanetest.Payload(100*g+i, 10+i*i/2)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		writers.Wait()
		must(t, client.Close())
		readers.Wait()
		if !slices.Equal(slices.Sorted(slices.Values(numbers(t, got))), upTo(1600)) {
			t.Errorf("the readers got %d messages, not each of 1600 once", len(got))
		}
	})
}

func TestStreamHasNoPacketMethods(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, _ := w.Pair(nil)
		_, packets := client.Stream().(net.PacketConn)
		_, halfCloses := client.Stream().(interface{ CloseWrite() error })
		if packets || !halfCloses {
			t.Errorf("is a PacketConn: %v; has CloseWrite: %v", packets, halfCloses)
		}
	})
}

func TestKinds(t *testing.T) {
	for k := range lanes.UnreliableUnordered + 1 {
		name := k.Reliability().String() + "-" + k.Ordering().String()
		for _, spelling := range []string{name, strings.ToUpper(name), strings.ReplaceAll(name, "-", "_"), strings.ReplaceAll(name, "-", "")} {
			if got, err := lanes.ParseKind(spelling); err != nil || got != k || k.String() != name {
				t.Errorf("ParseKind(%q) = %v, %v; want %v", spelling, got, err, k)
			}
		}
	}
	if _, err := lanes.ParseKind("reliable"); err == nil || !strings.Contains(err.Error(), "reliable-ordered") {
		t.Errorf("an unknown kind: %v", err)
	}
}
