//go:build linux

package udpbackend_test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
)

// socketsOn counts the IPv4 UDP sockets that are bound to a port.
func socketsOn(t *testing.T, port int) int {
	t.Helper()
	table, err := os.ReadFile("/proc/net/udp")
	lanetest.Must(t, err)
	return strings.Count(string(table), fmt.Sprintf(":%04X 00000000:0000", port))
}

// A rover is a socket that can change its port, as one behind a NAT does.
type rover struct {
	net.PacketConn
	server  net.Addr
	current atomic.Pointer[net.UDPConn]
}

func (r *rover) WriteTo(p []byte, addr net.Addr) (int, error) {
	return r.current.Load().WriteTo(p, addr)
}

// move takes a new port, and passes what comes to it on to the socket that is read.
func (r *rover) move(t *testing.T) {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort("127.0.0.1:0")))
	lanetest.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	r.current.Store(conn)
	go func() {
		for buf := make([]byte, 2048); ; {
			n, _, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(buf[:n], r.LocalAddr())
		}
	}()
}

// ReadFrom hides the detour.
func (r *rover) ReadFrom(p []byte) (int, net.Addr, error) {
	n, _, err := r.PacketConn.ReadFrom(p)
	return n, r.server, err
}

func TestListenerHasASocketForEachCore(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	l, err := lanes.Listen("udp://127.0.0.1:0", nil)
	lanetest.Must(t, err)
	port := l.Addr().(*net.UDPAddr).Port
	if n := socketsOn(t, port); n != 4 {
		t.Errorf("%d sockets on four cores", n)
	}
	if second, err := lanes.Listen("udp://"+l.Addr().String(), nil); err == nil {
		_ = second.Close()
		t.Error("a second listener shares the port")
	}

	inner, err := net.ListenPacket("udp", "127.0.0.1:0")
	lanetest.Must(t, err)
	defer inner.Close()
	socket := &rover{PacketConn: inner, server: l.Addr()}
	socket.move(t)
	client, err := lanes.Dial(t.Context(), l.URL(), &lanes.Config{Socket: socket})
	lanetest.Must(t, err)
	server, err := l.Accept()
	lanetest.Must(t, err)
	lanetest.Must(t, l.Close())
	echoed := make(chan error)
	go func() {
		_, _ = io.Copy(server, server) // the client sees any failure
		echoed <- server.Close()
	}()

	// Twenty ports all but surely lead to every socket.
	lanetest.Must(t, client.SetDeadline(time.Now().Add(time.Minute)))
	for range 20 {
		socket.move(t)
		for server.RemoteAddr().String() != socket.current.Load().LocalAddr().String() {
			_, err := client.Write([]byte("x"))
			lanetest.Must(t, err)
			_, err = client.Read(make([]byte, 1))
			lanetest.Must(t, err)
		}
	}
	lanetest.Must(t, client.Close())
	lanetest.Must(t, <-echoed)
	if n := socketsOn(t, port); n != 0 {
		t.Errorf("%d sockets are left", n)
	}
}

func TestShardsShakeHandsAtOnce(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	l, err := lanes.Listen("udp://127.0.0.1:0", nil)
	lanetest.Must(t, err)
	defer l.Close()
	var dials sync.WaitGroup
	for range 32 {
		dials.Go(func() {
			c, err := lanes.Dial(t.Context(), l.URL(), nil)
			if err != nil {
				t.Error(err)
				return
			}
			c.Abort(0, "")
		})
	}
	dials.Wait()
}
