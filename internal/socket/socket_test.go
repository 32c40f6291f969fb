package socket

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// patience only keeps a broken test from hanging.
const patience = 10 * time.Second

var raceDetector bool

// onlyPacketConn hides all but the methods of net.PacketConn.
type onlyPacketConn struct{ net.PacketConn }

type opener func(*net.UDPConn) *Socket

func exclusive(conn *net.UDPConn) *Socket { return New(conn, true) }

func eachMode(t *testing.T, test func(*testing.T, opener)) {
	t.Run("exclusive", func(t *testing.T) { test(t, exclusive) })
	t.Run("no offload", func(t *testing.T) {
		t.Setenv("LANES_DISABLE_GSO", "1")
		test(t, exclusive)
	})
	t.Run("shared", func(t *testing.T) {
		test(t, func(conn *net.UDPConn) *Socket { return New(conn, false) })
	})
	t.Run("PacketConn", func(t *testing.T) {
		test(t, func(conn *net.UDPConn) *Socket { return New(onlyPacketConn{conn}, false) })
	})
}

func listen(t testing.TB, network, host string) *net.UDPConn {
	t.Helper()
	conn, err := net.ListenUDP(network, &net.UDPAddr{IP: net.ParseIP(host)})
	if err != nil && host == "::1" {
		t.Skipf("no IPv6: %v", err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func loopback(t testing.TB) *net.UDPConn { return listen(t, "udp", "127.0.0.1") }

func serve(t testing.TB, s *Socket, handle func([]Datagrams)) <-chan error {
	result := make(chan error, 1)
	go func() { result <- s.Serve(handle) }()
	t.Cleanup(s.Stop)
	return result
}

// collect serves s and delivers a copy of each packet.
func collect(t testing.TB, s *Socket) <-chan Datagrams {
	packets := make(chan Datagrams, 1024)
	serve(t, s, func(batch []Datagrams) {
		for _, d := range batch {
			for packet := range slices.Chunk(d.Data, d.Segment) {
				packets <- Datagrams{Path: d.Path, Data: bytes.Clone(packet), Segment: len(packet)}
			}
		}
	})
	return packets
}

func await[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

func datagrams(to netip.AddrPort, size, segment int) Datagrams {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(size + i%251)
	}
	return Datagrams{Path: Path{Remote: to}, Data: data, Segment: segment}
}

// expect checks that the next packets are exactly those of want, and returns the path of the last.
func expect(t *testing.T, packets <-chan Datagrams, want ...Datagrams) (path Path) {
	t.Helper()
	for i, d := range want {
		for packet := range slices.Chunk(d.Data, d.Segment) {
			got := await(t, packets)
			if !bytes.Equal(got.Data, packet) {
				t.Fatalf("entry %d: got a packet of %d bytes that is not the next one, of %d", i, len(got.Data), len(packet))
			}
			path = got.Path
		}
	}
	return path
}

func TestPacketsArriveWholeAndInOrder(t *testing.T) {
	eachMode(t, func(t *testing.T, open opener) {
		for _, host := range []string{"127.0.0.1", "::1"} {
			t.Run(host, func(t *testing.T) {
				from, to := open(listen(t, "udp", host)), open(listen(t, "udp", host))
				packets, addr := collect(t, to), to.LocalAddr()
				batches := [][]Datagrams{
					{datagrams(addr, 1, 1)},
					{datagrams(addr, 9000, 9000)},
					{datagrams(addr, 3601, 1200), datagrams(addr, 7, 7), datagrams(addr, 2400, 1200)},
					{datagrams(addr, MaxSegments*100, 100), datagrams(addr, 30, 10)},
					{datagrams(addr, MaxBytes, 1452)},
					slices.Repeat([]Datagrams{datagrams(addr, 20, 20)}, 130),
				}
				for _, batch := range batches {
					from.Write(batch)
					if got, want := expect(t, packets, batch...), (Path{Remote: from.LocalAddr()}); got != want {
						t.Fatalf("path = %v, want %v", got, want)
					}
				}
			})
		}
	})
}

func TestBadDestinationSparesTheBatch(t *testing.T) {
	eachMode(t, func(t *testing.T, open opener) {
		from, to := open(loopback(t)), open(loopback(t))
		packets, good := collect(t, to), datagrams(to.LocalAddr(), 250, 100)
		from.Write([]Datagrams{
			datagrams(netip.MustParseAddrPort("127.0.0.1:0"), 300, 100), good,
			datagrams(netip.AddrPortFrom(netip.IPv6Loopback(), to.LocalAddr().Port()), 10, 10), good,
			datagrams(to.LocalAddr(), 70000, 70000), {}, datagrams(netip.AddrPort{}, 10, 10), good,
		})
		expect(t, packets, good, good, good)
	})
}

func TestEmptyPacketIsDropped(t *testing.T) {
	eachMode(t, func(t *testing.T, open opener) {
		conn, to := loopback(t), open(loopback(t))
		packets, d := collect(t, to), datagrams(to.LocalAddr(), 5, 5)
		if _, err := conn.WriteToUDPAddrPort(nil, to.LocalAddr()); err != nil {
			t.Fatal(err)
		}
		open(conn).Write([]Datagrams{d})
		expect(t, packets, d)
	})
}

func TestConnectedSocket(t *testing.T) {
	eachMode(t, func(t *testing.T, open opener) {
		peer := loopback(t)
		conn, err := net.DialUDP("udp", nil, peer.LocalAddr().(*net.UDPAddr))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		s, echo := open(conn), exclusive(peer)
		if _, hidden := s.pc.(onlyPacketConn); hidden {
			t.Skip("a connected socket cannot be written through WriteTo")
		}
		packets, d := collect(t, s), datagrams(echo.LocalAddr(), 30, 10)
		serve(t, echo, echo.Write)
		s.Write([]Datagrams{d})
		expect(t, packets, d)
	})
}

// Each packet here is sent only once the one before has been handled, so one lost wake-up stalls the test.
func TestNoWakeUpIsLost(t *testing.T) {
	from, to := exclusive(loopback(t)), exclusive(loopback(t))
	handled := make(chan int, 64)
	serve(t, to, func(batch []Datagrams) { handled <- len(batch) })
	one := []Datagrams{datagrams(to.LocalAddr(), 8, 8)}
	for round := range 3000 {
		burst := 1 + round%41
		for range burst {
			from.Write(one)
		}
		for burst > 0 {
			burst -= await(t, handled)
		}
	}
}

// flood keeps s from ever finding its socket empty, and returns once that is under way.
func flood(t *testing.T, s *Socket) <-chan error {
	from := exclusive(loopback(t))
	more := slices.Repeat([]Datagrams{datagrams(s.LocalAddr(), 8, 8)}, 64)
	from.Write(more)
	var batches atomic.Int64
	flooded := make(chan struct{})
	result := serve(t, s, func([]Datagrams) {
		from.Write(more)
		if batches.Add(1) == 20 {
			close(flooded)
		}
	})
	await(t, flooded)
	return result
}

func TestStopUnderFlood(t *testing.T) {
	eachMode(t, func(t *testing.T, open opener) {
		conn := loopback(t)
		s := open(conn)
		result := flood(t, s)
		var stops sync.WaitGroup
		for range 3 {
			stops.Go(s.Stop)
		}
		if err := await(t, result); err != nil {
			t.Errorf("Serve = %v, want nil", err)
		}
		stops.Wait()
		if _, _, err := conn.ReadFrom(make([]byte, 8)); err != nil {
			t.Errorf("reading after Stop: %v", err)
		}
	})
}

func TestCloseEndsServe(t *testing.T) {
	eachMode(t, func(t *testing.T, open opener) {
		idle, busy := loopback(t), loopback(t)
		results := []<-chan error{serve(t, open(idle), func([]Datagrams) {}), flood(t, open(busy))}
		go idle.Close()
		go busy.Close()
		for _, result := range results {
			if err := await(t, result); !errors.Is(err, net.ErrClosed) {
				t.Errorf("Serve = %v, want net.ErrClosed", err)
			}
		}
	})
}

func TestStopRacesServe(t *testing.T) {
	eachMode(t, func(t *testing.T, open opener) {
		conn := loopback(t)
		for round := range 200 {
			s := open(conn)
			if round == 0 {
				s.Stop()
			}
			result := serve(t, s, func([]Datagrams) {})
			var stops sync.WaitGroup
			stops.Go(s.Stop)
			stops.Go(s.Stop)
			if err := await(t, result); err != nil {
				t.Fatalf("Serve = %v, want nil", err)
			}
			stops.Wait()
		}
	})
}

// roundTrip returns a function that sends a batch to an echo server and waits for all of it.
func roundTrip(t testing.TB, open opener, size, segment int) func() {
	client, server := open(loopback(t)), open(loopback(t))
	serve(t, server, server.Write)
	received := make(chan int, MaxSegments)
	serve(t, client, func(batch []Datagrams) {
		for _, d := range batch {
			received <- len(d.Data)
		}
	})
	batch := []Datagrams{datagrams(server.LocalAddr(), size, segment)}
	return func() {
		client.Write(batch)
		for left := size; left > 0; {
			left -= <-received
		}
	}
}

func TestSteadyStateDoesNotAllocate(t *testing.T) {
	if raceDetector {
		t.Skip("sync.Pool drops items under the race detector")
	}
	eachMode(t, func(t *testing.T, open opener) {
		if _, hidden := open(loopback(t)).pc.(onlyPacketConn); hidden {
			t.Skip("ReadFrom allocates its address")
		}
		if allocs := testing.AllocsPerRun(200, roundTrip(t, open, 12000, 1200)); allocs != 0 {
			t.Errorf("a round trip allocates %v times", allocs)
		}
	})
}

func BenchmarkRoundTrip(b *testing.B) {
	for name, size := range map[string]int{"lone": 64, "full": 44 * 1452} {
		b.Run(name, func(b *testing.B) {
			trip := roundTrip(b, exclusive, size, min(size, 1452))
			b.SetBytes(int64(2 * size))
			b.ReportAllocs()
			for b.Loop() {
				trip()
			}
		})
	}
}
