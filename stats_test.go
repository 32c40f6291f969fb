package lanes_test

import (
	"encoding/json"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

// sendMixture sends small, fragmented, short-lived and refused messages on every lane.
func sendMixture(t *testing.T, c *lanes.Conn, rounds int, between func()) {
	t.Helper()
	for i := range rounds {
		size := []int{20, 20, 300, 5000}[i%4]
		var opts []lanes.SendOption
		switch i % 25 {
		case 7:
			opts = append(opts, lanes.WithOversize(lanes.Drop))
		case 9:
			opts = append(opts, lanes.WithTTL(time.Millisecond))
		}
		for lane := range c.Lanes() {
			if err := c.Send(lane, lanetest.Payload(i, size), opts...); !errors.Is(err, lanes.ErrMessageTooLarge) {
				must(t, err)
			}
		}
		time.Sleep(20 * time.Millisecond)
		between()
	}
}

func TestEveryMessageIsCountedOnce(t *testing.T) {
	const rounds = 300
	for name, link := range map[string]netsim.Link{"lossy": lanetest.Lossy, "hostile": lanetest.Hostile} {
		t.Run(name, func(t *testing.T) {
			lanetest.Run(t, link, func(t *testing.T, w *lanetest.World) {
				l := w.Listen(nil)
				client, server := w.Connect(l, nil)
				var delivered [5]uint64
				read := func() {
					for m, err := server.TryReceive(nil); err == nil; m, err = server.TryReceive(nil) {
						delivered[m.Lane]++
					}
				}
				sendMixture(t, client, rounds, read)
				for range 120 {
					time.Sleep(time.Second)
					read()
				}

				sender, receiver := client.Stats(), server.Stats()
				for lane, out := range sender.Lanes {
					in := receiver.Lanes[lane]
					accounted := delivered[lane] + out.SendDrops.Total() + in.ReceiveDrops.Total() + in.MessagesLost
					if out.MessagesSent != rounds || accounted != rounds || in.MessagesReceived != delivered[lane] {
						t.Errorf("lane %d: %d of %d are accounted for, %d delivered\nsender %+v\nreceiver %+v",
							lane, accounted, rounds, delivered[lane], out, in)
					}
				}
				if receiver.MessagesLost == 0 || receiver.ReceiveDrops[lanes.DropFragmentLost] == 0 ||
					sender.SendDrops[lanes.DropOversize] == 0 || sender.PacketsLost == 0 {
					t.Errorf("the test lost too little to prove anything: %+v, %+v", sender.Totals, receiver.Totals)
				}
				server.Abort(0, "")
				if sum := l.Stats(); sum.Counts != receiver.Counts {
					t.Errorf("the listener sums %+v, and its one connection has %+v", sum.Counts, receiver.Counts)
				}
			})
		})
	}
}

func TestWireCountsAreWhatTheNetworkSaw(t *testing.T) {
	lanetest.Run(t, lanetest.Lossy, func(t *testing.T, w *lanetest.World) {
		const headers = 28 // of IPv4 and UDP, which netsim counts
		check := func(when string, ends ...lanes.Wire) {
			t.Helper()
			var sum lanes.Wire
			for _, end := range ends {
				sum.Add(&end)
			}
			count := func(packets, bytes uint64) netsim.Count {
				return netsim.Count{Packets: int64(packets), Bytes: int64(bytes + headers*packets)}
			}
			sent, received := count(sum.PacketsSent, sum.BytesSent), count(sum.PacketsReceived, sum.BytesReceived)
			if saw := w.Stats(); sent != saw.Offered || received != saw.Delivered {
				t.Errorf("%s: sent %+v and received %+v, but the network saw %+v and %+v", when, sent, received, saw.Offered, saw.Delivered)
			}
		}
		l := w.Listen(nil)
		socket := w.Socket(lanetest.ClientAddr)
		client, server := w.Connect(l, &lanes.Config{Socket: socket})
		synctest.Wait()
		check("after the handshake", client.Stats().Wire, l.Stats().Wire)

		sendMixture(t, client, 40, func() {})
		sendMixture(t, server, 40, func() {})
		must(t, socket.Rebind("198.51.100.2:0"))
		sendMixture(t, client, 40, func() {})
		synctest.Wait()
		check("after traffic and a move", client.Stats().Wire, l.Stats().Wire)

		must(t, client.Close())
		must(t, socket.Close()) // so that the network delivers nothing that nobody reads
		time.Sleep(time.Minute)
		check("after the goodbyes", client.Stats().Wire, l.Stats().Wire)
	})
}

// Real sockets send and receive many packets in one call.
func TestWireCountsSeeThroughOffload(t *testing.T) {
	for _, scheme := range lanetest.Schemes {
		t.Run(scheme, func(t *testing.T) {
			l, err := lanes.Listen(scheme+"://127.0.0.1:0", nil)
			must(t, err)
			defer l.Close()
			client, err := lanes.Dial(t.Context(), l.URL(), nil)
			must(t, err)
			server, err := l.AcceptConn(t.Context())
			must(t, err)
			defer server.Close()
			must(t, client.Send(ro, make([]byte, 512<<10)))
			must(t, client.Close())

			out, in := client.Stats(), l.Stats()
			if in.BytesReceived < 512<<10 || in.BytesReceived > out.BytesSent || in.PacketsReceived > out.PacketsSent ||
				in.PacketsReceived < in.BytesReceived/uint64(2*out.MTU) {
				t.Errorf("sent %+v with an MTU of %d, and received %+v", out.Wire, out.MTU, in.Wire)
			}
		})
	}
}

func TestStatsDescribeThePathAndTheQueue(t *testing.T) {
	const rate = 1_000_000 // bytes per second
	lanetest.Run(t, netsim.Link{Delay: 25 * time.Millisecond, Rate: 8 * rate, MTU: 1472}, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(nil)
		client, server := w.Connect(l, nil)
		must(t, client.Send(ro, make([]byte, 4*rate)))
		time.Sleep(3 * time.Second)
		s := client.Stats()
		if s.MinRTT < 50*time.Millisecond || s.RTT < s.MinRTT || s.RTT > 110*time.Millisecond || s.MTU < 1200 || s.MTU > 1472 {
			t.Errorf("the round trip is %v, at least %v, and the MTU %d", s.RTT, s.MinRTT, s.MTU)
		}
		if s.Bandwidth < rate/2 || s.Bandwidth > 2*rate {
			t.Errorf("the bandwidth of %d B/s is estimated at %d", rate, s.Bandwidth)
		}
		if lane := s.Lanes[ro]; lane.SendQueue < rate || lane.Oldest != 3*time.Second || s.Lanes[uu].Oldest != 0 {
			t.Errorf("the queue holds %d bytes, since %v", lane.SendQueue, lane.Oldest)
		}

		time.Sleep(10 * time.Second)
		if err := client.Send(uu, make([]byte, rate/2), lanes.WithOversize(lanes.Drop)); err == nil {
			t.Error("an oversize message was not dropped")
		}
		if s = client.Stats(); s.SendQueue != 0 || s.Oldest != 0 || s.Overhead() != s.BytesSent-4*rate {
			t.Errorf("at rest, the overhead is %d of %+v", s.Overhead(), s.Totals)
		}
		synctest.Wait()
		if one, sum := server.Stats(), l.Stats(); one.ReceiveQueue < 4*rate || sum.RTT != one.RTT || sum.RTT == 0 {
			t.Errorf("the server has %+v, and its listener %+v", one, sum)
		}
	})
}

func TestDropsAreNamedInJSON(t *testing.T) {
	drops := lanes.Drops{lanes.DropFragmentLost: 3, lanes.DropExpired: 1}
	text, err := json.Marshal(drops)
	must(t, err)
	var back lanes.Drops
	must(t, json.Unmarshal(text, &back))
	if string(text) != `{"expired":1,"fragment lost":3}` || back != drops {
		t.Errorf("%v became %s, and then %v", drops, text, back)
	}
}
