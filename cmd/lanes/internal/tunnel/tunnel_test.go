package tunnel

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/netsim"
	"github.com/lanes/lanes/token"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestParseForward(t *testing.T) {
	for text, want := range map[string]string{
		"80:Example.COM:080":                   "127.0.0.1:80 example.com:80/tcp",
		"0:192.0.2.1:53/UDP":                   "127.0.0.1:0 192.0.2.1:53/udp",
		":80:a:1":                              ":80 a:1/tcp",
		"*:80:a:1/tcp":                         ":80 a:1/tcp",
		"localhost:80:a:1":                     "localhost:80 a:1/tcp",
		"[::1]:80:[2001:DB8:0::1]:1":           "[::1]:80 [2001:db8::1]:1/tcp",
		"192.0.2.1:80:[::ffff:198.51.100.1]:1": "192.0.2.1:80 198.51.100.1:1/tcp",
		"":                                     "",
		"80:a":                                 "",
		"80::1":                                "",
		"80:::1:1":                             "",
		"80:a:0":                               "",
		"80:a:65536":                           "",
		"65536:a:1":                            "",
		"80:a:1/sctp":                          "",
	} {
		got := ""
		if f, err := ParseForward(text); err == nil {
			got = f.Local + " " + f.String()
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

// A world is a server that takes tokens, on a network in memory. Its target is only ever checked, never dialed.
type world struct {
	*netsim.Network
	t      *testing.T
	url    string
	cfg    lanes.Config
	stop   func()
	client *Client
}

var (
	serverAddr = netip.MustParseAddrPort("192.0.2.1:4000")
	tokenKey   = bytes.Repeat([]byte{1}, token.KeySize)
	target     = Target{"tcp", "192.0.2.2:80"}
	quiet      = slog.New(slog.DiscardHandler)
)

func inWorlds(t *testing.T, test func(*testing.T, *world)) {
	for _, url := range []string{"udp://", "quic://"} {
		t.Run(url[:len(url)-3], func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := &world{Network: netsim.New(1, netsim.Link{Delay: 10 * time.Millisecond}), t: t, url: url}
				socket := must(w.Listen("198.51.100.1:0"))
				defer socket.Close()
				claims := token.Claims{ClientID: 42, Servers: []netip.AddrPort{serverAddr}, Expires: time.Now().Add(time.Hour)}
				w.cfg = lanes.Config{Token: must(token.Mint(tokenKey, claims)), Socket: socket, Logger: quiet, Timeout: time.Second}
				w.client = NewClient(url, w.cfg)
				w.start()
				defer func() { w.stop() }()
				w.expect(nil)
				test(t, w)
			})
		})
	}
}

func (w *world) start() {
	socket := must(w.Listen(serverAddr.String()))
	server := must(Listen(w.url, lanes.Config{TokenKey: tokenKey, Socket: socket, Logger: quiet}, []Target{target}))
	ctx, cancel := context.WithCancel(w.t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(ctx) })
	w.stop = func() {
		cancel()
		serving.Wait()
		socket.Close()
	}
}

func (w *world) expect(want error) {
	w.t.Helper()
	if err := w.client.Check(w.t.Context(), target); !errors.Is(err, want) {
		w.t.Fatalf("got %v, want %v", err, want)
	}
}

func TestPassesLastAsLongAsTheToken(t *testing.T) {
	inWorlds(t, func(t *testing.T, w *world) {
		for range walletSize/(maxGrant-1) + 2 {
			w.expect(nil)
		}
		w.stop()
		w.expect(context.DeadlineExceeded)
		if held := len(w.client.wallet.passes); held != walletSize {
			t.Errorf("after an outage the wallet holds %d passes, want %d", held, walletSize)
		}
		w.start()
		time.Sleep(50 * time.Minute)
		w.expect(nil)
		time.Sleep(10 * time.Minute)
		w.expect(lanes.ErrTokenExpired)
	})
}

func TestATokenServesOneClient(t *testing.T) {
	inWorlds(t, func(_ *testing.T, w *world) {
		w.client = NewClient(w.url, w.cfg)
		w.expect(lanes.ErrTokenUsed)
	})
}

func TestASpentPassIsSkipped(t *testing.T) {
	inWorlds(t, func(t *testing.T, w *world) {
		w.cfg.Token = w.client.wallet.passes[0]
		must(lanes.Dial(t.Context(), w.url, &w.cfg)).Close()
		w.expect(nil)
	})
}

func TestAPassIsNoTokenElsewhere(t *testing.T) {
	inWorlds(t, func(t *testing.T, w *world) {
		pass := must(token.Parse(w.client.wallet.passes[0]))
		if _, err := token.Open(tokenKey, 0, pass.Request()); !errors.Is(err, token.ErrSeal) {
			t.Errorf("opening a pass with the token key: %v", err)
		}
	})
}

func TestPassesNeedTheTicketThatAdmitted(t *testing.T) {
	inWorlds(t, func(t *testing.T, w *world) {
		another := must(token.Parse(w.cfg.Token)).Request()
		w.cfg.Token = w.client.wallet.passes[0]
		conn := must(dial(t.Context(), w.url, &w.cfg, request{Target: target, Check: true, Passes: 1, Ticket: another}))
		defer conn.Close()
		if _, err := conn.Receive(t.Context(), nil); !closedWith(err, codeBadRequest) {
			t.Errorf("got %v", err)
		}
	})
}

func TestFlowsAreBounded(t *testing.T) {
	silent := must(net.ListenPacket("udp", "127.0.0.1:0"))
	defer silent.Close()
	client := NewClient("udp://"+silent.LocalAddr().String(), lanes.Config{Logger: quiet, Timeout: time.Minute})
	port := must(client.Listen(Forward{"127.0.0.1:0", Target{"udp", silent.LocalAddr().String()}})).(*flowPort)
	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	port.limit = 3
	serving.Go(func() { port.Serve(ctx) })

	senders := make([]net.Conn, 4)
	for i := range senders {
		senders[i] = must(net.Dial("udp", port.Addr().String()))
		defer senders[i].Close()
	}
	flowOf := func(sender int) *flow {
		port.mu.Lock()
		defer port.mu.Unlock()
		return port.flows[senders[sender].LocalAddr().(*net.UDPAddr).AddrPort()]
	}
	for _, i := range []int{0, 1, 2, 0, 3} {
		must(senders[i].Write(nil))
		time.Sleep(time.Millisecond)
	}
	for flowOf(3) == nil {
		time.Sleep(time.Millisecond)
	}
	if flowOf(0) == nil || flowOf(1) != nil || flowOf(2) == nil {
		t.Error("the flow that gave way is not the idlest")
	}
	if port.forgetIdle(time.Now()); flowOf(0) == nil {
		t.Error("a live flow was forgotten")
	}
	if port.forgetIdle(time.Now().Add(flowIdle)); flowOf(0) != nil {
		t.Error("an idle flow was kept")
	}
}

func TestAFlowHoldsLittleWhileItConnects(t *testing.T) {
	for size, want := range map[int]int{0: maxEarlyDatagrams, maxEarlyBytes / 4: 4} {
		var f flow
		for range 1000 {
			f.send(make([]byte, size))
		}
		if len(f.early) != want {
			t.Errorf("it holds %d datagrams of %d bytes, want %d", len(f.early), size, want)
		}
	}
}
