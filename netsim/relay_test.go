package netsim_test

import (
	"encoding/binary"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/lanes/lanes/netsim"
)

func loopback(tb testing.TB) net.PacketConn {
	tb.Helper()
	c, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(tb, err)
	tb.Cleanup(func() { c.Close() })
	return c
}

// eventually polls, since real sockets cannot run in simulated time.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(ms) {
		if time.Since(start) > 30*time.Second {
			t.Fatal("never saw " + what)
		}
	}
}

func TestRelayKeepsClientsApart(t *testing.T) {
	server := loopback(t)
	relay, err := netsim.NewRelay("127.0.0.1:0", server.LocalAddr().String(), 1, netsim.Link{Delay: ms})
	must(t, err)
	defer relay.Close()

	var clients []net.PacketConn
	var names []net.Addr
	for i := range 20 {
		clients = append(clients, loopback(t))
		send(t, clients[i], relay.Addr(), strconv.Itoa(i))
		names = append(names, expect(t, server, strconv.Itoa(i)))
	}
	for i, c := range clients {
		send(t, server, names[i], strconv.Itoa(i))
		if from := expect(t, c, strconv.Itoa(i)); from.String() != relay.Addr().String() {
			t.Errorf("the reply came from %v", from)
		}
	}

	must(t, relay.SetLink(netsim.Link{Loss: 1}))
	send(t, clients[0], relay.Addr(), "lost")
	send(t, server, names[0], "lost")
	eventually(t, "a loss each way", func() bool { return relay.Stats().Lost.Packets == 2 })

	// At this rate one packet fills the queue, whichever client sent it.
	must(t, relay.SetLink(netsim.Link{Rate: 1}))
	send(t, clients[0], relay.Addr(), "queued")
	send(t, clients[1], relay.Addr(), "dropped")
	eventually(t, "a shared queue", func() bool { return relay.Stats().QueueFull.Packets == 1 })

	must(t, relay.Close())
	wantIs(t, relay.Close(), net.ErrClosed)
	wantNear(t, "Delivered", float64(relay.Stats().Delivered.Packets), 40, 0)
	wantBalanced(t, relay.Stats())
}

func TestRelayBoundsClients(t *testing.T) {
	server, first, second := loopback(t), loopback(t), loopback(t)
	relay, err := netsim.NewSmallRelay(server.LocalAddr().String(), 1, time.Hour)
	must(t, err)
	defer relay.Close()
	send(t, first, relay.Addr(), "in")
	expect(t, server, "in")
	send(t, second, relay.Addr(), "no room")
	eventually(t, "a refusal", func() bool { return relay.Stats().Unreachable.Packets == 1 })
	send(t, first, relay.Addr(), "still in")
	expect(t, server, "still in")
}

func TestRelayForgetsIdleClients(t *testing.T) {
	server, first, second := loopback(t), loopback(t), loopback(t)
	relay, err := netsim.NewSmallRelay(server.LocalAddr().String(), 1, 50*ms)
	must(t, err)
	defer relay.Close()
	for _, client := range []net.PacketConn{first, second} {
		name, buf := client.LocalAddr().String(), make([]byte, 64)
		eventually(t, "room for "+name, func() bool {
			send(t, client, relay.Addr(), name)
			must(t, server.SetReadDeadline(time.Now().Add(10*ms)))
			n, _, _ := server.ReadFrom(buf)
			return string(buf[:n]) == name
		})
	}
}

func TestRelayBadAddresses(t *testing.T) {
	taken := loopback(t)
	addr := taken.LocalAddr().String()
	for _, target := range []string{"", ":9", "0.0.0.0:9", "127.0.0.1:0", "127.0.0.1"} {
		_, err := netsim.NewRelay("127.0.0.1:0", target, 1, netsim.Link{})
		wantError(t, err, "target")
	}
	_, err := netsim.NewRelay(addr, addr, 1, netsim.Link{})
	wantError(t, err, "relay's address")
	must(t, taken.Close())
	_, err = netsim.NewRelay(addr, addr, 1, netsim.Link{})
	wantError(t, err, "its own address")
}

// BenchmarkRelayLateness reports how much later than the link's 25 ms packets
// arrive, in real time, at 100 Mbit/s.
func BenchmarkRelayLateness(b *testing.B) {
	const delay, interval, size = 25 * ms, 100 * time.Microsecond, 1250 - 28
	client, server := loopback(b), loopback(b)
	relay, err := netsim.NewRelay("127.0.0.1:0", server.LocalAddr().String(), 1, netsim.Link{Delay: delay})
	must(b, err)
	defer relay.Close()

	start, result := time.Now(), make(chan []time.Duration)
	go func() {
		var late []time.Duration
		for buf := make([]byte, size); ; {
			if _, _, err := server.ReadFrom(buf); err != nil {
				result <- late
				return
			}
			late = append(late, time.Since(start)-time.Duration(binary.BigEndian.Uint64(buf))-delay)
		}
	}()
	buf, sent := make([]byte, size), 0
	for b.Loop() {
		time.Sleep(time.Duration(sent)*interval - time.Since(start))
		binary.BigEndian.PutUint64(buf, uint64(time.Since(start)))
		_, err := client.WriteTo(buf, relay.Addr())
		must(b, err)
		sent++
	}
	must(b, server.SetReadDeadline(time.Now().Add(10*delay)))
	late := <-result
	if len(late) == 0 {
		b.Fatal("nothing arrived")
	}
	slices.Sort(late)
	b.ReportMetric(100*float64(len(late))/float64(sent), "%arrived")
	b.ReportMetric(late[len(late)/2].Seconds()*1e3, "p50-ms")
	b.ReportMetric(late[len(late)*99/100].Seconds()*1e3, "p99-ms")
}
