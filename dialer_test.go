package lanes_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
)

func meshDialer(w *lanetest.World, url string) *lanes.Dialer {
	return &lanes.Dialer{URL: url, Config: w.Config(&lanes.Config{SharedKey: meshKey}, lanetest.ClientAddr)}
}

func TestDialerGivesTheFormOfTheNetwork(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(&lanes.Config{SharedKey: meshKey})
		for _, network := range []string{"tcp", "tcp4", "udp", "udp4"} {
			c, err := meshDialer(w, w.Scheme+"://").DialContext(t.Context(), network, lanetest.ServerAddr)
			must(t, err)
			if _, packets := c.(net.PacketConn); packets != strings.HasPrefix(network, "udp") {
				t.Errorf("network %q gave a %T", network, c)
			}
			_, err = io.WriteString(c, network)
			must(t, errors.Join(err, c.(interface{ CloseWrite() error }).CloseWrite()))
			if got, err := io.ReadAll(w.Accept(l)); string(got) != network || err != nil {
				t.Errorf("network %q carried %q, %v", network, got, err)
			}
			must(t, c.Close())
		}
	})
}

func TestDialerNeedsAStreamForTCP(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		ann := newNode(w, annAddr, meshConfig())
		c, err := meshDialer(w, ann.URL()).Dial("tcp", annAddr)
		errorMentions(t, err, "lane 0", "reliable-ordered", "unreliable-unordered")
		if c != nil {
			t.Errorf("it returned a %T too", c)
		}
		ann.hearNothing()
		ann.wantConns(0)
	})
}

func TestDialerWithAnAddressAlwaysGoesThere(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		d := lanes.Dialer{URL: w.Listen(nil).URL(), Config: w.Config(nil, lanetest.ClientAddr)}
		c, err := d.Dial("tcp6", "elsewhere.test:80")
		must(t, err)
		defer c.Close()
		if got := c.RemoteAddr().String(); got != lanetest.ServerAddr {
			t.Errorf("it reached %v", got)
		}
	})
}

func TestZeroDialer(t *testing.T) {
	var d lanes.Dialer
	c, err := d.Dial("tcp", listenOnLoopback(t, "udp", nil).Addr().String())
	must(t, err)
	must(t, c.Close())
}

func TestDialerLooksUpOnlyItsIPVersion(t *testing.T) {
	// Package net makes channels at its first lookup, which must not be in a bubble.
	_, err := loopbackResolver().LookupHost(t.Context(), "game.test")
	must(t, err)
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		servers := map[string]string{"tcp4": "127.0.0.1:4000", "udp6": "[::1]:4000"}
		for _, addr := range servers {
			w.Listen(&lanes.Config{SharedKey: meshKey, Socket: w.Socket(addr)})
		}
		for network, want := range servers {
			d := meshDialer(w, w.Scheme+"://")
			d.Config.Resolver = loopbackResolver()
			c, err := d.Dial(network, "game.test:4000")
			must(t, err)
			if got := c.RemoteAddr().String(); got != want {
				t.Errorf("network %q reached %v", network, got)
			}
			must(t, c.Close())
		}
	})
}

func TestDialerErrors(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		base := w.Scheme + "://"
		for _, tc := range []struct{ url, network, address, want string }{
			{base, "unix", annAddr, "unknown network unix: use one of tcp, "},
			{base, "tcp46", annAddr, "unknown network"},
			{base, "tcp", "192.0.2.1", "missing port"},
			{base, "tcp", "192.0.2.1:0", "1 to 65535"},
			{base, "tcp", "", "no address"},
			{base, "udp6", annAddr, `"udp6" cannot reach 192.0.2.1`},
			{w.Scheme, "tcp", annAddr, "no scheme"},
		} {
			_, err := meshDialer(w, tc.url).Dial(tc.network, tc.address)
			errorMentions(t, err, tc.want)
		}
		_, err := meshDialer(w, base).Dial("tcp", annAddr)
		if failure, ok := errors.AsType[net.Error](err); !ok || !failure.Timeout() {
			t.Errorf("a dial to nobody gave %v", err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := meshDialer(w, base).DialContext(ctx, "tcp", annAddr); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled dial gave %v", err)
		}
	})
}
