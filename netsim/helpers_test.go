package netsim_test

import (
	"encoding/binary"
	"math"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes/netsim"
)

const ms = time.Millisecond

// inBubble runs a named test in simulated time.
func inBubble(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("error %v, want one with %q", err, words)
	}
}

func wantNear(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Errorf("%s is %v, want %v ± %v", what, got, want, tolerance)
	}
}

func listen(tb testing.TB, n *netsim.Network, addr string) *netsim.Conn {
	tb.Helper()
	c, err := n.Listen(addr)
	must(tb, err)
	tb.Cleanup(func() { c.Close() })
	return c
}

// pair returns a network and a socket on each of two hosts.
func pair(tb testing.TB, seed uint64, link netsim.Link) (n *netsim.Network, a, b *netsim.Conn) {
	tb.Helper()
	n = netsim.New(seed, link)
	return n, listen(tb, n, "192.0.2.1:1000"), listen(tb, n, "192.0.2.2:2000")
}

func send(t *testing.T, from net.PacketConn, to net.Addr, text string) {
	t.Helper()
	_, err := from.WriteTo([]byte(text), to)
	must(t, err)
}

// expect reads one packet, which must hold text, and returns its sender.
func expect(t *testing.T, c net.PacketConn, text string) net.Addr {
	t.Helper()
	must(t, c.SetReadDeadline(time.Now().Add(30*time.Second)))
	buf := make([]byte, 2048)
	n, from, err := c.ReadFrom(buf)
	must(t, err)
	if string(buf[:n]) != text {
		t.Fatalf("read %q, want %q", buf[:n], text)
	}
	return from
}

type arrival struct {
	number int
	delay  time.Duration
}

// stream sends numbered packets, one each interval, and reports those that arrive.
func stream(t *testing.T, from, to net.PacketConn, count, size int, interval time.Duration) []arrival {
	t.Helper()
	start := time.Now()
	go func() {
		buf := make([]byte, size)
		for i := range count {
			binary.BigEndian.PutUint32(buf, uint32(i))
			if _, err := from.WriteTo(buf, to.LocalAddr()); err != nil {
				t.Error(err)
			}
			time.Sleep(interval)
		}
	}()
	must(t, to.SetReadDeadline(start.Add(time.Duration(count)*interval+time.Minute)))
	var got []arrival
	for buf := make([]byte, size); ; {
		if _, _, err := to.ReadFrom(buf); err != nil {
			return got
		}
		i := int(binary.BigEndian.Uint32(buf))
		got = append(got, arrival{i, time.Since(start) - time.Duration(i)*interval})
	}
}

func wantBalanced(t *testing.T, s netsim.Stats) {
	t.Helper()
	if s.Offered.Packets+s.Duplicated.Packets != s.Delivered.Packets+s.Dropped().Packets ||
		s.Offered.Bytes+s.Duplicated.Bytes != s.Delivered.Bytes+s.Dropped().Bytes {
		t.Errorf("the counts do not add up: %+v", s)
	}
}
