package quicbackend_test

import (
	"bytes"
	"fmt"
	"log"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/netsim"
	"github.com/lanes/lanes/quicbackend"
)

func TestTrafficResumesAfterAnOutage(t *testing.T) {
	client := netip.MustParseAddrPort(clientAddr)
	for name, drop := range map[string]func(netsim.Packet) bool{
		"both ways": func(netsim.Packet) bool { return true },
		"outward":   func(p netsim.Packet) bool { return p.From == client },
		"returning": func(p netsim.Packet) bool { return p.From != client },
	} {
		// They end at various points between quic-go's probes, and around its first change of keys.
		for _, ms := range []int{300, 711, 1264, 1548, 2675, 5547, 8000} {
			outage := time.Duration(ms) * time.Millisecond
			for i := range 4 {
				link, chatty := []netsim.Link{wan, {Delay: 5 * time.Millisecond}}[i/2], i%2 == 1
				t.Run(fmt.Sprintf("%s/%v/delay=%v/chatty=%v", name, outage, link.Delay, chatty), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) { testOutage(t, link, drop, outage, chatty) })
				})
			}
		}
	}
}

// testOutage has the dialer fill its window during an outage. A chatty listener sends a little meanwhile.
func testOutage(t *testing.T, link netsim.Link, drop func(netsim.Packet) bool, outage time.Duration, chatty bool) {
	network := netsim.New(1, link)
	client, server := connect(t, network)
	time.Sleep(10 * time.Second) // keep-alives have slowed
	client.send(backend.Ordered, 100, 1)
	within(t, time.Second, "the first confirmation", client.settled)
	check(t, network.SetLink(netsim.Link{Delay: link.Delay, Drop: drop}))
	client.send(backend.Ordered, 1000, 200)
	for end := time.Now().Add(outage); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		if chatty {
			server.send(backend.Ordered, 20, 1)
		}
	}
	_, _, before := server.fates()
	check(t, network.SetLink(link))
	within(t, 500*time.Millisecond, "new data", server.holds(func() bool { return len(server.delivered) > len(before)+4 }))
	within(t, 3*time.Second, "the rest", client.settled)
}

func TestDialerChangesAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := netsim.New(1, wan)
		dialer := must(network.Listen(clientAddr))
		client, server := connectSockets(t, dialer, must(network.Listen(serverAddr)))
		for _, addr := range []string{"198.51.100.1:5001", "198.51.100.2:5000"} {
			client.send(backend.Ordered, 1000, 100)
			time.Sleep(2 * wan.Delay)
			check(t, dialer.Rebind(addr))
			within(t, time.Second, "confirmations", client.settled)
			if _, remote := server.link.Addrs(); remote.String() != addr {
				t.Errorf("the listener sees %v, want %v", remote, addr)
			}
		}
	})
}

func TestRestartedListenerResets(t *testing.T) {
	for name, speak := range map[string]func(*session){
		"keep-alive":     func(*session) {},
		"tiny datagrams": func(s *session) { s.send(backend.Unreliable, chunkHeader, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := netsim.New(1, wan)
				listener := must(network.Listen(serverAddr))
				client, server := connectSockets(t, must(network.Listen(clientAddr)), listener)
				time.Sleep(200 * time.Millisecond)
				listener.Close()
				listen(t, must(network.Listen(serverAddr)), refuse)
				within(t, time.Second, "the reset", func() bool {
					speak(client)
					time.Sleep(45 * time.Millisecond)
					return client.ended()
				})
				if client.goodbye.Cause != backend.Reset || !server.ended() || server.goodbye.Cause != backend.Broken {
					t.Errorf("client got %+v and server %+v", client.goodbye, server.goodbye)
				}
			})
		})
	}
}

// A faultySocket fails every fifth call.
type faultySocket struct {
	net.PacketConn
	reads, writes atomic.Int32
}

func (s *faultySocket) ReadFrom(p []byte) (int, net.Addr, error) {
	if s.reads.Add(1)%5 == 1 {
		return 0, nil, syscall.ECONNREFUSED
	}
	return s.PacketConn.ReadFrom(p)
}

func (s *faultySocket) WriteTo(p []byte, addr net.Addr) (int, error) {
	if s.writes.Add(1)%5 == 1 {
		return 0, syscall.ENETUNREACH
	}
	return s.PacketConn.WriteTo(p, addr)
}

func TestSocketErrorsAreLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := netsim.New(1, netsim.Link{Delay: wan.Delay, MTU: 1200})
		client, _ := connectSockets(t,
			&faultySocket{PacketConn: must(network.Listen(clientAddr))},
			&faultySocket{PacketConn: must(network.Listen(serverAddr))})
		client.send(backend.Ordered, 1000, 100)
		within(t, time.Minute, "confirmations", client.settled)
	})
}

func TestGarbageIsCountedAndTheSocketLeftUsable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := netsim.New(1, netsim.Link{})
		ours, theirs := must(network.Listen(serverAddr)), must(network.Listen(clientAddr))
		e := listen(t, ours, refuse)
		garbage := [][]byte{[]byte("\x00noise"), []byte("@short"), bytes.Repeat([]byte("@"), 100), {0xc0, 0, 0, 0, 1, 200}}
		for _, packet := range garbage {
			must(theirs.WriteTo(packet, ours.LocalAddr()))
		}
		synctest.Wait()
		if got := e.Stats().Garbage; got != uint64(len(garbage)) {
			t.Errorf("counted %d of %d", got, len(garbage))
		}
		e.Close()
		must(theirs.WriteTo([]byte("hello"), ours.LocalAddr()))
		if n, _, err := ours.ReadFrom(make([]byte, 10)); n != 5 || err != nil {
			t.Errorf("read %d bytes and %v after Close", n, err)
		}
	})
}

func TestMaxSendRate(t *testing.T) {
	const limit = 200_000
	forEachClass(t, func(t *testing.T, class backend.Class) {
		network := netsim.New(1, wan)
		listen(t, must(network.Listen(serverAddr)), admitTo(t, make(chan *session, 1)))
		e := quicbackend.New(backend.Config{Socket: must(network.Listen(clientAddr)), MaxSendRate: limit})
		t.Cleanup(e.Close)
		link, _, err := dial(t.Context(), e, dialing())
		check(t, err)
		start(t, link).send(class, 1000, 2000)
		time.Sleep(5 * time.Second)
		if rate := link.Stats().BytesSent / 5; rate < limit*95/100 || rate > limit*102/100 {
			t.Errorf("sent %d bytes a second", rate)
		}
	})
}

func TestDatagramFloodStarvesNoStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := connect(t, netsim.New(1, netsim.Link{Delay: wan.Delay, Rate: 1e6, Loss: 0.02}))
		for range 100 {
			client.send(backend.Unreliable, backend.MinRoom, 9)
			client.send(backend.Ordered, 1000, 1)
		}
		time.Sleep(4 * time.Second)
		_, _, delivered := server.fates()
		ordered := 0
		for _, number := range delivered {
			if number%10 == 9 {
				ordered++
			}
		}
		if len(delivered) < 200 || len(delivered) > 900 || ordered < len(delivered)/10-3 {
			t.Errorf("%d of %d chunks were ordered, want a tenth, with the flood still going", ordered, len(delivered))
		}
	})
}

func loopback() net.PacketConn { return must(net.ListenPacket("udp", "127.0.0.1:0")) }

func TestSystemSocket(t *testing.T) {
	var logged bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)

	client, server := connectSockets(t, loopback(), loopback())
	client.send(backend.Ordered, 1000, 5000)
	within(t, time.Minute, "confirmations", client.settled)
	client.link.Close(backend.Goodbye{Code: 7})
	within(t, time.Minute, "the goodbye", server.ended)
	if _, _, delivered := server.fates(); len(delivered) != 5000 || server.goodbye.Code != 7 || logged.Len() > 0 {
		t.Errorf("delivered %d chunks, then %+v; logged %q", len(delivered), server.goodbye, &logged)
	}
}
