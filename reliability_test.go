package lanes_test

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

var serverAddr = netip.MustParseAddrPort(lanetest.ServerAddr)

// dropToServer returns the clean link, but for the packets to the server that drop picks by their size.
func dropToServer(drop func(size int) bool) netsim.Link {
	link := lanetest.Clean
	link.Drop = func(p netsim.Packet) bool { return p.To == serverAddr && drop(len(p.Data)) }
	return link
}

// latency returns how long a small message takes on a lane.
func latency(t *testing.T, from, to *lanes.Conn, lane int) time.Duration {
	t.Helper()
	start := time.Now()
	must(t, from.Send(lane, []byte("now")))
	if m, err := to.Receive(t.Context(), nil, lane); err != nil || string(m.Data) != "now" {
		t.Fatalf("lane %d: read %d bytes, %v", lane, len(m.Data), err)
	}
	return time.Since(start)
}

func TestUnreadLaneDelaysNoOther(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(&lanes.Config{Lanes: []lanes.LaneConfig{{}, {Kind: lanes.ReliableUnordered}, {}, {Kind: lanes.UnreliableUnordered}, {}}})
		client, server := w.Connect(l, nil)
		sent := []int{fill(t, client, 0), fill(t, client, 1), fill(t, client, 2)}
		for i := range 5000 {
			must(t, client.Send(3, lanetest.Payload(i, 1000)))
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Second)
		if took := latency(t, client, server, 4); took > 26*time.Millisecond {
			t.Errorf("beside four full lanes, a message took %v", took)
		}
		if held := l.Stats().Memory; held < 3<<20 || held > 5<<20 {
			t.Errorf("four full lanes hold %d bytes", held)
		}

		must(t, client.Close())
		for lane, n := range sent {
			if got := drain(t, server, lane); len(got) != n {
				t.Errorf("lane %d: %d of %d messages arrived", lane, len(got), n)
			}
		}
		got := numbers(t, drain(t, server, 3))
		if dropped := server.Stats().ReceiveDrops[lanes.DropQueueFull]; got[len(got)-1] != 4999 || got[0] != int(dropped) {
			t.Errorf("the unreliable lane kept %d to %d, and counted %d drops", got[0], got[len(got)-1], dropped)
		}
		if held := l.Stats().Memory; held != 0 {
			t.Errorf("%d bytes are held after all is read", held)
		}
	})
}

func TestLateMessageDelaysNoOther(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		time.Sleep(time.Second)
		var dropping atomic.Bool
		w.Impair(dropToServer(func(int) bool { return dropping.Load() }))
		dropping.Store(true)
		must(t, client.Send(ro, lanetest.Payload(0, 900)))
		must(t, client.Send(ru, lanetest.Payload(0, 900)))
		time.Sleep(time.Millisecond)
		dropping.Store(false)

		start := time.Now()
		for lane := range uu + 1 {
			must(t, client.Send(lane, lanetest.Payload(1, 10)))
		}
		for _, lane := range []int{ru, rs, us, uu} {
			m, err := server.Receive(t.Context(), nil, lane)
			if err != nil || len(m.Data) != 10 || time.Since(start) > 26*time.Millisecond {
				t.Errorf("lane %d: %d bytes after %v: %v", lane, len(m.Data), time.Since(start), err)
			}
		}
		must(t, client.Close())
		if ordered, late := numbers(t, drain(t, server, ro)), drain(t, server, ru); !slices.Equal(ordered, upTo(2)) || len(late) != 1 {
			t.Errorf("afterwards, ordered has %v and unordered %d more", ordered, len(late))
		}
	})
}

func TestSupersededMessageIsNotResent(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		time.Sleep(time.Second)
		var fates fateLog
		w.Cut()
		must(t, client.Send(rs, lanetest.Payload(0, 900), fates.of(0)))
		time.Sleep(time.Millisecond)
		w.Impair(lanetest.Clean)
		must(t, client.Send(rs, lanetest.Payload(1, 10), fates.of(1)))
		must(t, client.Close())
		<-client.Done()
		if got := numbers(t, drain(t, server, rs)); !slices.Equal(got, []int{1}) {
			t.Errorf("got %v", got)
		}
		if stats := client.Stats(); stats.BytesResent+stats.BytesRedundant >= 900 {
			t.Errorf("it was resent: %+v", stats.Counts)
		}
		fates.want(t, lanes.Superseded, lanes.Delivered)
	})
}

func TestLongSequencedMessagesAreNotStarved(t *testing.T) {
	lanetest.Run(t, lanetest.Lossy, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		go func() {
			for i := range 200 {
				_ = client.Send(rs, lanetest.Payload(i, 100_000)) // the reader sees any failure
				time.Sleep(100 * time.Millisecond)
			}
			_ = client.Close()
		}()
		// Each has a chance of 2% to get through unrepaired.
		if got := numbers(t, drain(t, server, rs)); len(got) < 12 || !slices.IsSorted(got) || got[len(got)-1] != 199 {
			t.Errorf("got %v", got)
		}
	})
}

func TestSequencedLaneStaysFresh(t *testing.T) {
	link := netsim.Link{Delay: 25 * time.Millisecond, Rate: 1e6, Queue: 50 * time.Millisecond}
	for _, lane := range []int{rs, us} {
		lanetest.Run(t, link, func(t *testing.T, w *lanetest.World) {
			client, server := w.Pair(nil)
			const period = 1600 * time.Microsecond // 5 Mbit/s
			start := time.Now()
			go func() {
				for i := range 10_000 {
					if err := client.TrySend(lane, lanetest.Payload(i, 1000)); err != nil {
						t.Error(err)
						break
					}
					time.Sleep(period)
				}
				_ = client.CloseWrite() // the reader sees any failure
			}()
			var ages []time.Duration
			for {
				m, err := server.Receive(t.Context(), nil, lane)
				if err != nil {
					break
				}
				ages = append(ages, time.Since(start)-period*time.Duration(numbers(t, [][]byte{m.Data})[0]))
			}
			slices.Sort(ages)
			dropped := client.Stats().SendDrops[lanes.DropSuperseded]
			if p99 := ages[len(ages)*99/100]; len(ages) < 1200 || p99 > 300*time.Millisecond || dropped < 7000 {
				t.Errorf("%v: %d arrived, %v old at p99, and %d are counted as superseded", lanes.Kind(lane), len(ages), p99, dropped)
			}
		})
	}
}

func TestOversizePolicies(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		kind := lanes.UnreliableUnordered
		client, server := w.Pair(&lanes.Config{Lanes: []lanes.LaneConfig{
			{Kind: kind}, {Kind: kind, Oversize: lanes.UpgradeToReliable}, {Kind: kind, Oversize: lanes.Drop},
		}})
		must(t, client.Send(2, make([]byte, lanes.MaxUnfragmented)))
		if _, err := server.Receive(t.Context(), nil); err != nil || w.Log.String() != "" {
			t.Errorf("a message that is not oversize: %v; the log has %q", err, w.Log.String())
		}
		time.Sleep(time.Second)

		for lane := range 3 {
			for _, policy := range []lanes.Oversize{lanes.Fragment, lanes.UpgradeToReliable, lanes.Drop} {
				var opts []lanes.SendOption
				if policy != lanes.Oversize(lane) {
					opts = append(opts, lanes.WithOversize(policy))
				}
				var full atomic.Int32
				w.Impair(dropToServer(func(size int) bool { return size > 1000 && full.Add(1) == 3 }))
				err := client.Send(lane, lanetest.Payload(0, 8000), opts...)
				time.Sleep(5 * time.Second)
				_, readErr := server.TryReceive(nil, lane)
				if errors.Is(err, lanes.ErrMessageTooLarge) != (policy == lanes.Drop) || (readErr == nil) != (policy == lanes.UpgradeToReliable) {
					t.Errorf("lane %d, %v, with a fragment lost: Send: %v; TryReceive: %v", lane, policy, err, readErr)
				}
			}
		}
		out, in := client.Stats(), server.Stats()
		if out.SendDrops[lanes.DropOversize] != 3 || in.ReceiveDrops[lanes.DropFragmentLost] != 3 {
			t.Errorf("drops: %v sending, %v receiving", out.SendDrops, in.ReceiveDrops)
		}
		log := w.Log.String()
		if strings.Count(log, "level=WARN") != 3 || strings.Count(log, "level=ERROR") != 3 {
			t.Errorf("the log:\n%s", log)
		}
		for range 1000 {
			_ = client.Send(2, make([]byte, 2000)) // it is dropped
		}
		if lines := strings.Count(w.Log.String(), "\n"); lines > 12 {
			t.Errorf("the log is not rate-limited: %d lines", lines)
		}
	})
}

func TestUpgradedMessagesKeepTheirPlace(t *testing.T) {
	cfg := &lanes.Config{Lanes: []lanes.LaneConfig{{Kind: lanes.UnreliableSequenced, Oversize: lanes.UpgradeToReliable}}}
	lanetest.Run(t, lanetest.Hostile, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(cfg)
		for i := range 301 {
			must(t, client.Send(0, lanetest.Payload(i, []int{3000, 50, 50}[i%3])))
			time.Sleep(30 * time.Millisecond)
		}
		must(t, client.Close())
		if got := numbers(t, drain(t, server, 0)); !slices.IsSorted(got) || got[len(got)-1] != 300 {
			t.Errorf("got %v", got)
		}
	})
}

func TestFragmentsSurviveJitter(t *testing.T) {
	link := netsim.Link{Delay: 25 * time.Millisecond, Jitter: 50 * time.Millisecond}
	lanetest.Run(t, link, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		go func() {
			for i := range 1000 {
				_ = client.Send(us, lanetest.Payload(i, 5000)) // the reader sees any failure
				_ = client.Send(uu, lanetest.Payload(i, 5000))
				time.Sleep(200 * time.Millisecond)
			}
			_ = client.CloseWrite()
		}()
		var sequenced [][]byte
		var reading sync.WaitGroup
		reading.Go(func() { sequenced = drain(t, server, us) })
		unordered := numbers(t, drain(t, server, uu))
		if reading.Wait(); len(unordered) < 990 || !slices.IsSorted(numbers(t, sequenced)) {
			t.Errorf("%d of 1000 unordered messages arrived, and %d sequenced ones", len(unordered), len(sequenced))
		}
	})
}

func TestFullUnreliableLaneDropsItsOldest(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		start := time.Now()
		for i := range 5000 {
			must(t, client.Send(uu, lanetest.Payload(i, 1000)))
		}
		stats := client.Stats()
		if time.Since(start) > 0 || stats.SendQueue > 1200<<10 || stats.SendDrops[lanes.DropQueueFull] < 3500 {
			t.Errorf("after %v: %+v", time.Since(start), stats.Counts)
		}
		must(t, client.CloseWrite())
		if got := numbers(t, drain(t, server, uu)); !slices.Contains(got, 4999) {
			t.Errorf("the newest is not among the %d that arrived", len(got))
		}
	})
}

func TestUnreliableFloodStarvesNoLane(t *testing.T) {
	link := netsim.Link{Delay: 25 * time.Millisecond, Rate: 10e6}
	lanetest.Run(t, link, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		go func() {
			for p := make([]byte, 1000); client.Send(uu, p) == nil; {
				time.Sleep(200 * time.Microsecond)
			}
		}()
		time.Sleep(time.Second)
		start := time.Now()
		must(t, client.Send(ro, make([]byte, 1<<20)))
		_, err := server.Receive(t.Context(), nil, ro)
		must(t, err)
		if took := time.Since(start); took > 3*time.Second { // half the link carries it in 1.8 s
			t.Errorf("a reliable MiB took %v", took)
		}
		client.Abort(0, "")
		time.Sleep(time.Millisecond)
	})
}

func TestOutage(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(&lanes.Config{Timeout: 2 * time.Minute})
		time.Sleep(time.Second)
		w.Cut()
		for i := range 1000 {
			must(t, client.Send(ro, lanetest.Payload(i, 950)))
		}
		time.Sleep(time.Minute)
		w.Impair(lanetest.Clean)
		start := time.Now()
		first, err := server.Receive(t.Context(), nil)
		must(t, err)
		if took := time.Since(start); w.Scheme == "udp" && took > 550*time.Millisecond || took > 2*time.Second {
			t.Errorf("data flowed %v after the link came back", took)
		}
		time.Sleep(time.Second) // Close would count the outage, until something is confirmed
		must(t, client.Close())
		if got := numbers(t, append([][]byte{first.Data}, drain(t, server, ro)...)); !slices.Equal(got, upTo(1000)) {
			t.Errorf("%d of 1000 messages arrived", len(got))
		}
	})
}

func TestLostAcknowledgements(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		deaf := lanetest.Clean
		deaf.Drop = func(p netsim.Packet) bool { return p.From == serverAddr }
		w.Impair(deaf)
		time.AfterFunc(2*time.Second, func() { w.Impair(lanetest.Clean) })
		var all sync.WaitGroup
		for _, lane := range []int{ro, ru} {
			all.Go(func() {
				if got := drain(t, server, lane); len(got) != 100_000 {
					t.Errorf("lane %d: %d of 100000 messages arrived", lane, len(got))
				}
			})
		}
		for i := range 200_000 {
			must(t, client.Send(i%2, make([]byte, 8)))
		}
		time.Sleep(5 * time.Second)
		if queued := client.Stats().SendQueue; queued != 0 {
			t.Errorf("%d bytes are still queued", queued)
		}
		must(t, client.Close())
		all.Wait()
	})
}

func TestAddressChange(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		socket := w.Socket("198.51.100.1:1")
		client, server := w.Connect(w.Listen(nil), &lanes.Config{Socket: socket})
		go func() {
			for i := range 10_000 {
				_ = client.Send(ro, lanetest.Payload(i, 100)) // the reader sees any failure
				time.Sleep(time.Millisecond)
			}
		}()
		moves := map[int]string{3000: "198.51.100.1:2", 6000: "198.51.100.2:3"}
		last, addr := time.Now(), socket.LocalAddr().String()
		for i := range 10_000 {
			m, err := server.Receive(t.Context(), nil)
			must(t, err)
			if n := numbers(t, [][]byte{m.Data})[0]; n != i || time.Since(last) > time.Second {
				t.Fatalf("got message %d after %v, want %d", n, time.Since(last), i)
			}
			if last = time.Now(); i%3000 == 2999 && server.RemoteAddr().String() != addr {
				t.Errorf("RemoteAddr is %v, want %s", server.RemoteAddr(), addr)
			}
			if to, ok := moves[i]; ok {
				addr = to
				must(t, socket.Rebind(to))
			}
		}
	})
}

func TestPathShrinks(t *testing.T) {
	wide := netsim.Link{Delay: 25 * time.Millisecond, Rate: 20e6, MTU: 1472}
	lanetest.Run(t, wide, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		go func() {
			for i := range 100 {
				_ = client.Send(ro, lanetest.Payload(i, 100_000)) // the reader sees any failure
			}
			_ = client.Close()
		}()
		time.Sleep(500 * time.Millisecond)
		for i := range 100 {
			if i == 30 {
				narrow := wide
				narrow.MTU = 1232
				w.Impair(narrow)
			}
			start := time.Now()
			m, err := server.Receive(t.Context(), nil)
			must(t, err)
			if n := numbers(t, [][]byte{m.Data})[0]; n != i || time.Since(start) > 1500*time.Millisecond {
				t.Fatalf("got message %d after %v, want %d", n, time.Since(start), i)
			}
		}
		<-client.Done()
	})
}

func TestGarbageIsDroppedAndCounted(t *testing.T) {
	corrupting := lanetest.Clean
	corrupting.Corrupt = 0.1
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(nil)
		client, server := w.Connect(l, nil)
		stranger := w.Socket("198.51.100.9:9")
		for i := range 200 {
			_, err := stranger.WriteToUDPAddrPort(lanetest.Payload(i, 5+7*i)[4:], serverAddr)
			must(t, err)
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Second)
		// Some look like a first packet of another version.
		if stats := l.Stats(); stats.Garbage+stats.Refused[lanes.ErrWrongVersion] != 200 || stats.Conns != 1 {
			t.Errorf("of 200 packets, %d are counted as garbage, and %v as refused", stats.Garbage, stats.Refused)
		}
		w.Impair(corrupting)
		for i := range 200 {
			must(t, client.Send(ro, lanetest.Payload(i, 2000)))
		}
		must(t, client.Close())
		if got := numbers(t, drain(t, server, ro)); !slices.Equal(got, upTo(200)) {
			t.Errorf("through corruption, %d of 200 messages arrived", len(got))
		}
	})
}
