package netsim_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes/netsim"
)

func wantIs(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("error %v, want %v", err, target)
	}
}

func TestPacketConnContract(t *testing.T) {
	for kind, open := range map[string]func(*testing.T) (a, b net.PacketConn){
		"Conn": func(t *testing.T) (_, _ net.PacketConn) {
			_, a, b := pair(t, 1, netsim.Link{Delay: ms})
			return a, b
		},
		"Wrapper": func(t *testing.T) (_, _ net.PacketConn) {
			_, a, b := pair(t, 1, netsim.Link{})
			return wrap(t, a, netsim.Link{Delay: ms}), b
		},
	} {
		blockedRead := func(c net.PacketConn) <-chan error {
			done := make(chan error, 1)
			go func() {
				_, _, err := c.ReadFrom(nil)
				done <- err
			}()
			synctest.Wait()
			return done
		}
		inBubble(t, kind+"/datagrams", func(t *testing.T) {
			a, b := open(t)
			data, to := []byte("copied"), b.LocalAddr().(*net.UDPAddr)
			_, err := a.WriteTo(data, to)
			must(t, err)
			data[0], to.Port = 'X', 1
			from := expect(t, b, "copied")
			send(t, b, from, "too long")
			send(t, b, from, "")
			if n, from, err := a.ReadFrom(data[:3]); err != nil || string(data[:n]) != "too" || from.String() != "192.0.2.2:2000" {
				t.Errorf("read %q from %v: %v", data[:n], from, err)
			}
			expect(t, a, "")
			_, err = a.WriteTo(make([]byte, 65508), to)
			wantIs(t, err, syscall.EMSGSIZE)
			_, err = a.WriteTo(data, nil)
			wantError(t, err, "destination")
		})
		inBubble(t, kind+"/deadlines", func(t *testing.T) {
			a, b := open(t)
			start, first, second := time.Now(), blockedRead(a), blockedRead(a)
			must(t, a.SetDeadline(start.Add(ms)))
			must(t, a.SetDeadline(start.Add(50*ms)))
			readErrs := []error{<-first, <-second}
			wantNear(t, "wait", time.Since(start).Seconds(), 0.05, 0)
			_, writeErr := a.WriteTo(nil, b.LocalAddr())
			send(t, b, a.LocalAddr(), "kept")
			time.Sleep(time.Second)
			for _, err := range append(readErrs, writeErr, <-blockedRead(a)) {
				wantIs(t, err, os.ErrDeadlineExceeded)
				if ne, ok := errors.AsType[net.Error](err); !ok || !ne.Timeout() {
					t.Errorf("%v is no timeout", err)
				}
			}
			must(t, a.SetDeadline(time.Time{}))
			send(t, a, expect(t, a, "kept"), "usable")
			expect(t, b, "usable")
		})
		inBubble(t, kind+"/close", func(t *testing.T) {
			a, b := open(t)
			read := blockedRead(a)
			send(t, a, b.LocalAddr(), "goodbye")
			must(t, a.Close())
			_, writeErr := a.WriteTo(nil, b.LocalAddr())
			for _, err := range []error{<-read, <-blockedRead(a), writeErr, a.SetDeadline(time.Time{}), a.Close()} {
				wantIs(t, err, net.ErrClosed)
			}
			expect(t, b, "goodbye")
		})
	}
}

func TestListen(t *testing.T) {
	n := netsim.New(1, netsim.Link{})
	for _, addr := range []string{"", ":0", "0.0.0.0:1", "[::]:1", "example.com:1", "192.0.2.1"} {
		_, err := n.Listen(addr)
		wantError(t, err, "IP address and a port")
	}
	c := listen(t, n, "192.0.2.1:49152")
	_, err := n.Listen("[::ffff:192.0.2.1]:49152")
	wantIs(t, err, syscall.EADDRINUSE)
	for range 16383 {
		_, err := n.Listen("192.0.2.1:0")
		must(t, err)
	}
	_, err = n.Listen("192.0.2.1:0")
	wantIs(t, err, syscall.EADDRINUSE)
	must(t, c.Close())
	if got := listen(t, n, "192.0.2.1:0").AddrPort(); got != c.AddrPort() {
		t.Errorf("bound to %v, want the one free port", got)
	}
}

func TestIPv6HeadersCount(t *testing.T) {
	n := netsim.New(1, netsim.Link{})
	a, b := listen(t, n, "[2001:db8::1]:0"), listen(t, n, "[2001:db8::2]:0")
	send(t, a, b.LocalAddr(), "hi")
	expect(t, b, "hi")
	wantNear(t, "wire bytes", float64(n.Stats().Delivered.Bytes), 50, 0)
}

func TestRebind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, a, b := pair(t, 1, netsim.Link{Delay: ms})
		send(t, b, a.LocalAddr(), "to the old address")
		wantIs(t, a.Rebind("192.0.2.2:2000"), syscall.EADDRINUSE)
		must(t, a.Rebind("198.51.100.1:7"))
		send(t, a, b.LocalAddr(), "moved")
		from := expect(t, b, "moved")
		if from.String() != "198.51.100.1:7" {
			t.Errorf("the sender is %v", from)
		}
		send(t, b, from, "welcome")
		expect(t, a, "welcome")
		wantNear(t, "Unreachable", float64(n.Stats().Unreachable.Packets), 1, 0)
		must(t, a.Close())
		wantIs(t, a.Rebind("198.51.100.1:8"), net.ErrClosed)
	})
}

func TestRoutes(t *testing.T) {
	wantDelay := func(t *testing.T, from, to net.PacketConn, want time.Duration) {
		t.Helper()
		if got := stream(t, from, to, 1, 97, 0); !slices.Equal(got, []arrival{{0, want}}) {
			t.Errorf("%v to %v: %v, want a delay of %v", from.LocalAddr(), to.LocalAddr(), got, want)
		}
	}
	inBubble(t, "a route is one way and outlasts SetLink", func(t *testing.T) {
		n, a, b := pair(t, 1, netsim.Link{Delay: ms})
		wantDelay(t, b, a, ms)
		must(t, n.SetRoute(a.AddrPort().Addr(), b.AddrPort().Addr(), netsim.Link{Delay: 7 * ms}))
		must(t, n.SetLink(netsim.Link{Delay: 3 * ms}))
		wantDelay(t, a, b, 7*ms)
		wantDelay(t, b, a, 3*ms)
		wantError(t, n.SetRoute(netip.Addr{}, b.AddrPort().Addr(), netsim.Link{}), "IP addresses")
	})
	inBubble(t, "flows between two hosts share a queue", func(t *testing.T) {
		n, a, b := pair(t, 1, netsim.Link{Rate: 1_000_000}) // 1 ms a packet
		sibling, sink := listen(t, n, "192.0.2.1:0"), listen(t, n, "192.0.2.2:0")
		fill := func() {
			for range 10 {
				send(t, sibling, sink.LocalAddr(), string(make([]byte, 97)))
			}
		}
		fill()
		wantDelay(t, a, b, 11*ms)
		fill()
		wantDelay(t, b, a, ms)
		fill()
		wantDelay(t, listen(t, n, "192.0.2.3:0"), b, ms)
	})
	inBubble(t, "a fast packet does not wait for a slow one's timer", func(t *testing.T) {
		n, a, b := pair(t, 1, netsim.Link{Delay: time.Hour})
		send(t, b, a.LocalAddr(), "slow")
		must(t, n.SetLink(netsim.Link{Delay: ms}))
		wantDelay(t, a, b, ms)
		time.Sleep(time.Hour)
		expect(t, a, "slow")
	})
}

func TestBounds(t *testing.T) {
	inBubble(t, "a thousand dialers fit the receive buffer", func(t *testing.T) {
		n, _, server := pair(t, 1, netsim.Link{Delay: ms})
		var wg sync.WaitGroup
		for i := range 1000 {
			c := listen(t, n, fmt.Sprintf("198.51.100.%d:0", i%250+1))
			wg.Go(func() {
				for range 4 {
					send(t, c, server.LocalAddr(), string(make([]byte, 1200)))
				}
			})
		}
		wg.Wait()
		time.Sleep(time.Second)
		wantNear(t, "Delivered", float64(n.Stats().Delivered.Packets), 4000, 0)
	})
	inBubble(t, "a full receive buffer drops", func(t *testing.T) {
		n, a, b := pair(t, 1, netsim.Link{})
		wantError(t, b.SetReadBuffer(-1), "negative")
		must(t, b.SetReadBuffer(2*257))
		for _, text := range []string{"1", "2", "3"} {
			send(t, a, b.LocalAddr(), text)
		}
		expect(t, b, "1")
		send(t, a, b.LocalAddr(), "4")
		expect(t, b, "2")
		expect(t, b, "4")
		wantNear(t, "Overflow", float64(n.Stats().Overflow.Packets), 1, 0)
	})
	inBubble(t, "a link without a rate holds 256 MiB", func(t *testing.T) {
		n, a, b := pair(t, 1, netsim.Link{Delay: ms})
		packet := make([]byte, 1<<16-256)
		for range 4096 + 5 {
			_, err := a.WriteTo(packet, b.LocalAddr())
			must(t, err)
		}
		wantNear(t, "Overflow", float64(n.Stats().Overflow.Packets), 5, 0)
	})
}

func BenchmarkNetwork(b *testing.B) {
	for name, link := range map[string]netsim.Link{"perfect": {}, "delayed": {Delay: 100 * time.Microsecond}} {
		b.Run(name, func(b *testing.B) {
			_, from, to := pair(b, 1, link)
			buf := make([]byte, 1200)
			for range 5000 { // enough in flight that no read waits for the timer
				_, err := from.WriteToUDPAddrPort(buf, to.AddrPort())
				must(b, err)
			}
			b.ReportAllocs()
			for b.Loop() {
				_, err := from.WriteToUDPAddrPort(buf, to.AddrPort())
				if err == nil {
					_, _, err = to.ReadFromUDPAddrPort(buf)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
