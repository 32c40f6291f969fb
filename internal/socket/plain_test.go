package socket

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

type textAddr string

func (textAddr) Network() string  { return "text" }
func (a textAddr) String() string { return string(a) }

// scriptedConn takes its reads from a function, and its writes from a pipe that nobody reads.
type scriptedConn struct {
	net.Conn
	read func(p []byte) (int, net.Addr, error)
}

func script(read func(p []byte) (int, net.Addr, error)) scriptedConn {
	pipe, _ := net.Pipe()
	return scriptedConn{pipe, read}
}

func (c scriptedConn) ReadFrom(p []byte) (int, net.Addr, error)  { return c.read(p) }
func (c scriptedConn) WriteTo(p []byte, _ net.Addr) (int, error) { return c.Write(p) }

func TestReadErrorsAreLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		passing := []error{syscall.ECONNRESET, syscall.EMSGSIZE, os.ErrDeadlineExceeded, errors.New("odd")}
		reads, packets, start := 0, 0, time.Now()
		err := New(script(func(p []byte) (int, net.Addr, error) {
			switch reads++; {
			case reads > 300:
				return 0, nil, io.EOF
			case reads%3 == 0:
				return 0, nil, passing[reads%len(passing)]
			case reads%3 == 1:
				return copy(p, "no address"), textAddr("pipe"), nil
			default:
				return copy(p, "packet"), textAddr("198.51.100.1:7"), nil
			}
		}), false).Serve(func(batch []Datagrams) { packets += len(batch) })
		if !errors.Is(err, io.EOF) || packets != 100 || time.Since(start) != 0 {
			t.Errorf("Serve = %v after %d packets and %v; want EOF after 100 and no pause", err, packets, time.Since(start))
		}
	})
}

func TestEndlessErrorsAreNoBusyLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reads := 0
		s := New(script(func([]byte) (int, net.Addr, error) {
			if reads++; reads > 1000 {
				return 0, nil, io.EOF
			}
			return 0, nil, syscall.ENOBUFS
		}), false)
		result := serve(t, s, nil)
		time.Sleep(time.Second)
		s.Stop()
		if err := <-result; err != nil {
			t.Errorf("Serve = %v after %d reads within a second", err, reads)
		}
	})
}

func TestWriteGivesUpOnAFullSocket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		New(script(nil), false).Write([]Datagrams{datagrams(netip.MustParseAddrPort("198.51.100.1:7"), 640, 10)})
		if waited := time.Since(start); waited != 2*writePatience {
			t.Errorf("Write waited %v, want %v", waited, 2*writePatience)
		}
	})
}

type unfragmentedConn struct{ net.PacketConn }

func (unfragmentedConn) DontFragment() bool { return true }

func TestDontFragmentOfASharedSocket(t *testing.T) {
	conn := loopback(t)
	if New(conn, false).DontFragment() {
		t.Error("a shared socket claims not to fragment")
	}
	if !New(unfragmentedConn{conn}, false).DontFragment() {
		t.Error("the socket's own DontFragment was ignored")
	}
}

func TestAddrPort(t *testing.T) {
	const none = "invalid AddrPort"
	for _, test := range []struct {
		addr net.Addr
		want string
	}{
		{&net.UDPAddr{IP: net.ParseIP("198.51.100.1"), Port: 7}, "198.51.100.1:7"},
		{&net.UDPAddr{IP: net.ParseIP("fe80::1"), Port: 7, Zone: "eth0"}, "[fe80::1%eth0]:7"},
		{textAddr("[::ffff:198.51.100.1]:7"), "198.51.100.1:7"},
		{textAddr("example.com:7"), none},
		{&net.UDPAddr{Port: 7}, none},
		{(*net.UDPAddr)(nil), none},
		{nil, none},
	} {
		got := AddrPort(test.addr)
		if got.String() != test.want || test.want == none && got != (netip.AddrPort{}) {
			t.Errorf("AddrPort(%v) = %v, want %s", test.addr, got, test.want)
		}
	}
}
