package lanes_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

// onLoopback runs f for each backend, in real time.
func onLoopback(t *testing.T, f func(t *testing.T, scheme string)) {
	for _, scheme := range lanetest.Schemes {
		t.Run(scheme, func(t *testing.T) { f(t, scheme) })
	}
}

func listenOnLoopback(t *testing.T, scheme string, cfg *lanes.Config) *lanes.Listener {
	t.Helper()
	l, err := lanes.Listen(scheme+"://127.0.0.1:0", cfg)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// connectOnLoopback makes a connection, uses it and closes it.
func connectOnLoopback(t *testing.T, l *lanes.Listener, url string, cfg *lanes.Config) {
	t.Helper()
	client, err := lanes.Dial(t.Context(), url, cfg)
	must(t, err)
	defer client.Abort(0, "")
	server, err := l.AcceptConn(t.Context())
	must(t, err)
	defer server.Abort(0, "")
	bounce(t, client, server, 1)
}

func loopbackSocket(t *testing.T) net.PacketConn {
	t.Helper()
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

// ipv6Loopback returns ::1 if this machine has it.
func ipv6Loopback() []netip.Addr {
	socket, err := net.ListenPacket("udp", "[::1]:0")
	if err != nil {
		return nil
	}
	defer socket.Close()
	return []netip.Addr{netip.IPv6Loopback()}
}

func loggerTo(w io.Writer) *slog.Logger { return slog.New(slog.NewTextHandler(w, nil)) }

// keptIdentity returns a listener's TLS config with a certificate that outlives it.
func keptIdentity(t *testing.T) *tls.Config {
	t.Helper()
	identity, err := lanes.NewIdentity()
	must(t, err)
	cert, err := tls.X509KeyPair(identity, identity)
	must(t, err)
	return &tls.Config{Certificates: []tls.Certificate{cert}}
}

func TestListenerCloseLeavesAcceptedConnections(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(nil)
		client, server := w.Connect(l, nil)
		unaccepted, err := w.Dial(l.URL(), nil)
		must(t, err)
		must(t, l.Close())

		_, err = unaccepted.Receive(t.Context(), nil)
		_ = wantCause(t, err, lanes.ErrAborted, "the listener has closed")
		if c, err := l.Accept(); c != nil || !errors.Is(err, net.ErrClosed) || !errors.Is(l.Close(), net.ErrClosed) {
			t.Errorf("Accept after Close: %v, %v", c, err)
		}
		if _, err := w.Dial(l.URL(), nil); err == nil {
			t.Error("a closed listener admitted a dialer")
		}
		bounce(t, client, server, 3)
	})
}

func TestAcceptIsInterrupted(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := l.AcceptConn(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("past the context's deadline: %v", err)
		}
		time.AfterFunc(time.Second, func() { _ = l.Close() })
		if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("closed meanwhile: %v", err)
		}
	})
}

func TestListenerClosesDuringAdmit(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(&lanes.Config{Admit: func(lanes.Applicant) error {
			time.Sleep(2 * time.Second)
			return nil
		}})
		time.AfterFunc(time.Second, func() { _ = l.Close() })
		if _, err := w.Dial(l.URL(), nil); err == nil {
			t.Error("a closed listener admitted a dialer")
		}
		if time.Sleep(2 * time.Second); l.Stats().Admitted != 0 {
			t.Error("a closed listener counts a dialer")
		}
	})
}

func TestSocketGoesWithLastConnection(t *testing.T) {
	onLoopback(t, func(t *testing.T, scheme string) {
		l := listenOnLoopback(t, scheme, nil)
		client, err := lanes.Dial(t.Context(), l.URL(), nil)
		must(t, err)
		defer client.Close()
		server, err := l.AcceptConn(t.Context())
		must(t, err)
		must(t, l.Close())
		if portIsFree(l.Addr()) {
			t.Fatal("the socket was closed under a connection")
		}
		bounce(t, client, server, 1)
		if must(t, server.Close()); !portIsFree(l.Addr()) {
			t.Error("the socket outlived the last connection")
		}
	})
}

func portIsFree(addr net.Addr) bool {
	socket, err := net.ListenPacket("udp", addr.String())
	return err == nil && socket.Close() == nil
}

func TestDialsLeaveNothingBehind(t *testing.T) {
	held := func() [2]int {
		descriptors, _ := os.ReadDir("/proc/self/fd") // elsewhere than on Linux, only goroutines are counted
		return [2]int{runtime.NumGoroutine(), len(descriptors)}
	}
	loopbackSocket(t) // starts the runtime's poller
	onLoopback(t, func(t *testing.T, scheme string) {
		before := held()
		l := listenOnLoopback(t, scheme, &lanes.Config{Logger: slog.New(slog.DiscardHandler)})
		for range 1000 {
			connectOnLoopback(t, l, l.URL(), nil)
		}
		for i := range 200 {
			_, err := lanes.Dial(t.Context(), l.URL(), &lanes.Config{ProtocolID: 1})
			_ = wantCause(t, err, lanes.ErrWrongProtocolID)

			ctx, cancel := context.WithCancel(t.Context())
			c, err := lanes.Dial(ctx, l.URL(), &lanes.Config{OnState: func(s lanes.State) {
				if s == lanes.SendingConnectionRequest+lanes.State(i%2) {
					cancel()
				}
			}})
			if cancel(); err == nil { // the answer may outrun the cancellation
				c.Abort(0, "")
			} else if !errors.Is(err, context.Canceled) {
				t.Fatal(err)
			}
		}
		must(t, l.Close())
		// A goroutine counts until it has returned, which is a moment after it says that it is done.
		for patience := time.Now().Add(5 * time.Second); ; time.Sleep(time.Millisecond) {
			if now := held(); now[0] <= before[0] && now[1] <= before[1] {
				break
			} else if time.Now().After(patience) {
				t.Fatalf("goroutines and descriptors went from %v to %v", before, now)
			}
		}
		if !portIsFree(l.Addr()) {
			t.Error("the port is still bound")
		}
	})
}

func TestAcceptQueueIsBounded(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(nil)
		l.ShrinkBacklog(3)
		var admitted atomic.Int32
		for _, want := range []int32{3, 4} {
			var dialers sync.WaitGroup
			for range 10 {
				dialers.Go(func() {
					if _, err := w.Dial(l.URL(), nil); err == nil {
						admitted.Add(1)
					} else if !errors.Is(err, lanes.ErrServerFull) {
						t.Error(err)
					}
				})
			}
			if dialers.Wait(); admitted.Load() != want {
				t.Errorf("%d got in, want %d", admitted.Load(), want)
			}
			w.Accept(l)
		}
	})
}

func TestRestartedListenerResetsItsClients(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		cfg := lanes.Config{TLS: keptIdentity(t), Timeout: 30 * time.Second}
		first := w.Config(&cfg, lanetest.ServerAddr)
		l := w.Listen(first)
		client, _ := w.Connect(l, &lanes.Config{Timeout: 30 * time.Second})
		time.Sleep(time.Second)
		must(t, first.Socket.Close()) // it dies without a word
		restarted, start := w.Listen(&cfg), time.Now()
		var err error
		for ; err == nil; time.Sleep(50 * time.Millisecond) {
			err = client.Send(us, []byte("input"))
		}
		_ = wantCause(t, err, lanes.ErrReset)
		wantTook(t, start, 0, 2*time.Second)

		client, err = w.Dial(l.URL(), nil)
		must(t, err)
		bounce(t, client, w.Accept(restarted), 1)
	})
}

func TestDataMayOvertakeTheAnswer(t *testing.T) {
	const clients, messages = 100, 50
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		var answering sync.Map // the next packet to each of these addresses is late
		var late atomic.Int32
		l := w.Listen(&lanes.Config{
			Admit: func(a lanes.Applicant) error {
				synctest.Wait()
				answering.Store(a.Addr.String(), true)
				return nil
			},
			Socket: &meddledSocket{PacketConn: w.Socket(lanetest.ServerAddr), write: func(to net.Addr, send func()) {
				if _, hold := answering.LoadAndDelete(to.String()); hold {
					late.Add(1)
					time.AfterFunc(200*time.Millisecond, send)
				} else {
					send()
				}
			}},
		})
		for range clients {
			go func() {
				server := w.Accept(l)
				for i := range messages {
					if err := errors.Join(server.Send(uu, nil), server.Send(ro, lanetest.Payload(i, 1000))); err != nil {
						t.Error(err)
					}
				}
				if err := server.Close(); err != nil {
					t.Error(err)
				}
			}()
			client, err := w.Dial(l.URL(), nil)
			must(t, err)
			got := drain(t, client, ro)
			for i := range messages {
				if i >= len(got) || !slices.Equal(got[i], lanetest.Payload(i, 1000)) {
					t.Fatalf("message %d is not among the %d that came", i, len(got))
				}
			}
		}
		if late.Load() != clients {
			t.Errorf("%d answers were late, want %d", late.Load(), clients)
		}
	})
}

// recordPackets keeps a copy of each packet on a clean link, and returns a function that stops and returns them.
func recordPackets(w *lanetest.World) (stop func() []netsim.Packet) {
	var mu sync.Mutex
	var packets []netsim.Packet
	link := lanetest.Clean
	link.Drop = func(p netsim.Packet) bool {
		mu.Lock()
		defer mu.Unlock()
		p.Data = slices.Clone(p.Data)
		packets = append(packets, p)
		return false
	}
	w.Impair(link)
	return func() []netsim.Packet {
		w.Impair(lanetest.Clean)
		mu.Lock()
		defer mu.Unlock()
		return packets
	}
}

func TestForgedFirstPacketsCostNothing(t *testing.T) {
	const rounds, senders = 40, 500
	heap := func() int64 {
		synctest.Wait()
		runtime.GC()
		runtime.GC() // the second empties the pools
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(nil)
		stop := recordPackets(w)
		client, server := w.Connect(l, nil)
		var firsts [][]byte // a dialer's packets before and after the listener has checked its address
		for _, p := range stop() {
			if p.To.String() == lanetest.ServerAddr && len(firsts) < 4 {
				firsts = append(firsts, p.Data)
			}
		}
		flood := func(round int) {
			for i := range senders {
				socket, err := w.Network.Listen(fmt.Sprint("198.51.100.9:", 1024+round*senders+i))
				must(t, err)
				packet := slices.Clone(firsts[i%len(firsts)])
				if round%2 == 1 {
					copy(packet[6:], lanetest.Payload(round*senders+i, 3+4)[4:]) // another connection ID
				}
				_, err = socket.WriteTo(packet, l.Addr())
				must(t, errors.Join(err, socket.Close()))
			}
			start := time.Now()
			bounce(t, client, server, 1)
			wantTook(t, start, 0, 55*time.Millisecond)
		}
		flood(rounds) // grows the network's own queues
		flood(rounds + 1)
		before, goroutines, answers := heap(), runtime.NumGoroutine(), w.Stats().Unreachable.Packets
		for round := range rounds {
			flood(round)
		}
		grown := heap() - before
		if n := runtime.NumGoroutine() - goroutines; grown > 10*rounds*senders || n > 0 {
			t.Errorf("%d packets left %d bytes and %d goroutines", rounds*senders, grown, n)
		}
		if w.Stats().Unreachable.Packets == answers {
			t.Error("the listener took none of them for a first packet")
		}
		w.Connect(l, nil)
	})
}

func TestKeepAliveRate(t *testing.T) {
	for keepAlive, want := range map[time.Duration][2]int{0: {20, 110}, 100 * time.Millisecond: {590, 1300}} {
		t.Run(keepAlive.String(), func(t *testing.T) {
			lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
				client, _ := w.Connect(w.Listen(nil), &lanes.Config{KeepAlive: keepAlive})
				stop := recordPackets(w)
				time.Sleep(time.Minute)
				sent := slices.DeleteFunc(stop(), func(p netsim.Packet) bool { return p.To.String() != lanetest.ServerAddr })
				if len(sent) < want[0] || len(sent) > want[1] || client.Err() != nil {
					t.Errorf("an idle minute took %d packets, want %v; error %v", len(sent), want, client.Err())
				}
			})
		})
	}
}

func TestGoodbyeIsRepeated(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(nil)
		for setting, want := range map[int]int{0: 10, 1: 1, 30: 30} {
			client, _ := w.Connect(l, &lanes.Config{DisconnectPackets: setting})
			time.Sleep(time.Second)
			synctest.Wait()
			stop := recordPackets(w)
			must(t, client.Close())
			if sent := len(stop()); sent != want {
				t.Errorf("with DisconnectPackets %d, Close sent %d packets", setting, sent)
			}
		}
	})
}
