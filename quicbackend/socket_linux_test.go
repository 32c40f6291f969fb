package quicbackend_test

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/socket"
)

func TestWildcardRepliesFromTheDialedAddress(t *testing.T) {
	for _, network := range []string{"udp4", "udp"} {
		t.Run(network, func(t *testing.T) {
			listener := must(net.ListenPacket(network, ":0"))
			listen(t, listener, admitTo(t, make(chan *session, 1)))
			addr := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), socket.AddrPort(listener.LocalAddr()).Port())
			// A connected socket hears no other address. Wrapped, it takes the plain path.
			connected := must(net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(addr)))
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			link, _, err := newEndpoint(t, connectedSocket{connected, connected}).Dial(ctx, addr, dialing())
			check(t, err)
			client := start(t, link)
			client.send(backend.Ordered, 1000, 100)
			within(t, time.Minute, "confirmations", client.settled)
		})
	}
}

type connectedSocket struct {
	net.PacketConn
	conn net.Conn
}

func (s connectedSocket) WriteTo(p []byte, _ net.Addr) (int, error) { return s.conn.Write(p) }

func TestRefusedOffloadLosesNothing(t *testing.T) {
	dialer := loopback()
	client, _ := connectSockets(t, dialer, loopback())
	// Without checksums, the kernel refuses to segment with EINVAL.
	check(t, must(dialer.(*net.UDPConn).SyscallConn()).Control(func(fd uintptr) {
		check(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_NO_CHECK, 1))
	}))
	client.send(backend.Unreliable, 1000, 20)
	within(t, time.Minute, "reports", client.settled)
	client.send(backend.Ordered, 1000, 100)
	within(t, time.Minute, "confirmations", client.settled)
	if stats := client.link.Stats(); stats.PacketsLost > 0 {
		t.Errorf("lost %d of %d packets", stats.PacketsLost, stats.PacketsSent)
	}
}

func TestLargePacketsGrow(t *testing.T) {
	client, _ := connectSockets(t, loopback(), loopback())
	within(t, time.Minute, "larger packets", func() bool {
		client.send(backend.Ordered, 1000, 10)
		return client.link.Stats().MTU > 1400
	})
}

func TestDatagramBurstKeepsItsOrder(t *testing.T) {
	client, server := connectSockets(t, loopback(), loopback())
	client.send(backend.Ordered, 1000, 1000) // opens the window
	within(t, time.Minute, "confirmations", client.settled)
	// No more than the 128 that quic-go holds for a slow reader.
	for _, size := range []int{1000, 700, 1100, 1100, 600} {
		client.send(backend.Unreliable, size, 20)
		client.send(backend.Unreliable, size-100, 1)
	}
	within(t, time.Minute, "all datagrams", server.holds(func() bool { return len(server.delivered) == int(client.count) }))
	if _, _, delivered := server.fates(); !slices.IsSorted(delivered) {
		t.Errorf("delivered %v", delivered[1000:])
	}
}
