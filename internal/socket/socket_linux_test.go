package socket

import (
	"net"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"
)

// offloaded returns a sender with GSO on, and the packets and address of a receiver.
func offloaded(t *testing.T, host string) (*Socket, *batchWriter, <-chan Datagrams, netip.AddrPort) {
	from, to := exclusive(listen(t, "udp", host)), exclusive(listen(t, "udp", host))
	w := from.writer.(*batchWriter)
	if !w.gso {
		t.Skip("no GSO")
	}
	return from, w, collect(t, to), to.LocalAddr()
}

func TestOffloadKeepsPacketsTogether(t *testing.T) {
	for disable, want := range map[string]int{"": 3000, "1": 1000} {
		t.Setenv("LANES_DISABLE_GSO", disable)
		from, to := exclusive(loopback(t)), exclusive(loopback(t))
		if disable == "" && !from.writer.(*batchWriter).gso {
			t.Skip("no GSO")
		}
		sizes := make(chan int, 3)
		serve(t, to, func(batch []Datagrams) { sizes <- len(batch[0].Data) })
		from.Write([]Datagrams{datagrams(to.LocalAddr(), 3000, 1000)})
		if got := await(t, sizes); got != want {
			t.Errorf("LANES_DISABLE_GSO=%s: read %d bytes at once, want %d", disable, got, want)
		}
	}
}

func TestWildcardRepliesFromTheAddressDialed(t *testing.T) {
	for _, test := range []struct{ network, client, dialed string }{
		{"udp4", "127.0.0.1", "127.0.0.2"},
		{"udp", "127.0.0.1", "127.0.0.2"},
		{"udp", "::1", "::1"},
	} {
		t.Run(test.network+" "+test.dialed, func(t *testing.T) {
			client, server := exclusive(listen(t, "udp", test.client)), exclusive(listen(t, test.network, ""))
			dialed := netip.AddrPortFrom(netip.MustParseAddr(test.dialed), server.LocalAddr().Port())
			requests, replies := collect(t, server), collect(t, client)
			for _, size := range []int{100, 250} {
				d := datagrams(dialed, size, 100)
				client.Write([]Datagrams{d})
				d.Path = expect(t, requests, d)
				if want := (Path{Remote: client.LocalAddr(), Local: dialed.Addr()}); d.Path != want {
					t.Fatalf("request on %v, want %v", d.Path, want)
				}
				server.Write([]Datagrams{d})
				if got := expect(t, replies, d).Remote; got != dialed {
					t.Fatalf("reply from %v, want %v", got, dialed)
				}
			}
		})
	}
}

func TestGSOFailureFallsBack(t *testing.T) {
	for name, sabotage := range map[string]func(*batchWriter){
		// The kernel will not segment for a socket that sends no checksums.
		"EINVAL": func(w *batchWriter) { w.set(unix.SOL_SOCKET, unix.SO_NO_CHECK, 1) },
		"EIO": func(w *batchWriter) {
			sendmmsg := w.sendmmsg
			w.sendmmsg = func(fd uintptr, headers []unix.Mmsghdr) (int, unix.Errno) {
				if headers[0].Hdr.Controllen > 0 {
					return 0, unix.EIO
				}
				return sendmmsg(fd, headers[:1])
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			from, w, packets, to := offloaded(t, "127.0.0.1")
			sabotage(w)
			batch := []Datagrams{datagrams(to, 9, 9), datagrams(to, 6400, 100), datagrams(to, 250, 100)}
			for range 2 {
				from.Write(batch)
				expect(t, packets, batch...)
				if w.gso {
					t.Fatal("GSO is still on")
				}
			}
		})
	}
}

func TestOtherFailuresLeaveGSOOn(t *testing.T) {
	from, w, packets, to := offloaded(t, "::1")
	if !from.DontFragment() || !w.set(unix.IPPROTO_IPV6, unix.IPV6_MTU, 1280) {
		t.Fatal("cannot limit the packet size")
	}
	probes, gone, good := datagrams(to, 2810, 1400), datagrams(to, 300, 100), datagrams(to, 2400, 1200)
	gone.Path.Local = netip.MustParseAddr("fe80::dead%lo")
	noPort := datagrams(netip.AddrPortFrom(to.Addr(), 0), 300, 100)
	from.Write([]Datagrams{datagrams(to, 1400, 1400), gone, noPort, probes, good})

	expect(t, packets, Datagrams{Data: probes.Data[2800:], Segment: 10}, good)
	if !w.gso {
		t.Error("GSO was turned off")
	}
}

func TestFullSendBufferLosesOnlyThatBatch(t *testing.T) {
	from, w, packets, to := offloaded(t, "127.0.0.1")
	sendmmsg := w.sendmmsg
	w.sendmmsg = func(uintptr, []unix.Mmsghdr) (int, unix.Errno) { return 0, unix.EAGAIN }
	from.Write([]Datagrams{datagrams(to, 10, 10)})

	w.sendmmsg = sendmmsg
	next := datagrams(to, 20, 20)
	from.Write([]Datagrams{next})
	expect(t, packets, next)
}

func TestInboxFollowsTheLoad(t *testing.T) {
	var r batchReader
	for range inboxSizes {
		r.resize(inboxSizes[r.class])
	}
	if r.class != len(inboxSizes)-1 {
		t.Fatalf("full batches grew the inbox only to %d", inboxSizes[r.class])
	}
	for range len(inboxSizes) * shrinkAfter {
		r.resize(1)
	}
	if r.class != 0 {
		t.Fatalf("lone packets left the inbox at %d", inboxSizes[r.class])
	}
}

func TestSockaddrKeepsZones(t *testing.T) {
	lo, err := net.InterfaceByName("lo")
	if err != nil {
		t.Skip(err)
	}
	for text, index := range map[string]int{
		"[fe80::1%lo]:258": lo.Index, "[fe80::1%999999]:1": 999999, "[2001:db8::1]:9": 0, "198.51.100.1:7": 0,
	} {
		var a sockaddr
		want := netip.MustParseAddrPort(text)
		a.set(want, true, new(zones))
		if got := a.get(new(zones)); got != want || int(a.Scope_id) != index {
			t.Errorf("%v came back as %v through interface %d, want %d", want, got, a.Scope_id, index)
		}
	}
}
