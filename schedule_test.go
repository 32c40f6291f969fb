package lanes_test

import (
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

var narrow = netsim.Link{Delay: 25 * time.Millisecond, Rate: 20e6, Queue: 20 * time.Millisecond}

func TestUrgentMessageOvertakes(t *testing.T) {
	lanetest.Run(t, narrow, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(&lanes.Config{Lanes: []lanes.LaneConfig{{}, {Priority: 1}}})
		must(t, client.Send(0, make([]byte, 16<<20)))
		time.Sleep(2 * time.Second)
		if took := latency(t, client, server, 1); took > 60*time.Millisecond {
			t.Errorf("beside a long message, an urgent one took %v", took)
		}
		start := time.Now()
		must(t, client.Send(1, make([]byte, 2<<20)))
		m, err := server.Receive(t.Context(), nil)
		if err != nil || m.Lane != 1 || time.Since(start) > 1400*time.Millisecond { // 0.9 s alone, and 1.8 s sharing
			t.Errorf("lane %d came first, after %v: %v", m.Lane, time.Since(start), err)
		}
	})
}

// flood sends on a lane until the connection ends, and reads it at the other end.
func flood(all *sync.WaitGroup, from, to *lanes.Conn, lane, size int) {
	all.Go(func() {
		for p := make([]byte, size); from.Send(lane, p) == nil; {
			continue
		}
	})
	all.Go(func() {
		for buf, err := make([]byte, size), error(nil); err == nil; {
			_, err = to.Lane(lane).Read(buf)
		}
	})
}

func TestWeights(t *testing.T) {
	lanetest.Run(t, narrow, func(t *testing.T, w *lanetest.World) {
		cfg := &lanes.Config{Lanes: []lanes.LaneConfig{{Weight: 10}, {Weight: 30, Kind: lanes.ReliableUnordered}, {Weight: 60}}}
		client, server := w.Pair(cfg)
		var all sync.WaitGroup
		for lane, size := range []int{50_000, 5000, 300} {
			flood(&all, client, server, lane, size)
		}
		time.Sleep(5 * time.Second)
		stats := server.Stats()
		for i, lane := range stats.Lanes {
			if share := 100 * float64(lane.PayloadReceived) / float64(stats.PayloadReceived); math.Abs(share-float64(cfg.Lanes[i].Weight)) > 3 {
				t.Errorf("lane %d got %.0f%%, want %d%%", i, share, cfg.Lanes[i].Weight)
			}
		}
		client.Abort(0, "")
		all.Wait()
	})
}

func TestReceiveTakesLanesByPriorityAndInTurn(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(&lanes.Config{Lanes: []lanes.LaneConfig{{}, {Priority: 1}, {}}})
		for _, lane := range []int{0, 0, 2, 2, 1, 1} {
			must(t, client.Send(lane, nil))
		}
		must(t, client.Close())
		var order []int
		for m, err := server.TryReceive(nil); err == nil; m, err = server.TryReceive(nil) {
			order = append(order, m.Lane)
		}
		if fmt.Sprint(order) != "[1 1 0 2 0 2]" {
			t.Errorf("the order is %v", order)
		}
	})
}

func TestSmallMessagesSharePackets(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		for lane := range uu + 1 {
			time.Sleep(time.Second)
			before := client.Stats().PacketsSent
			for range 2000 {
				must(t, client.Send(lane, make([]byte, 16)))
			}
			must(t, client.Lane(lane).CloseWrite())
			drain(t, server, lane)
			if packets := client.Stats().PacketsSent - before; packets > 200 {
				t.Errorf("lane %d: 2000 messages took %d packets", lane, packets)
			}
		}
	})
}

func TestMaxSendRate(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(&lanes.Config{MaxSendRate: 500_000})
		start := time.Now()
		must(t, client.Send(ro, make([]byte, 5e6)))
		_, err := server.Receive(t.Context(), nil)
		if took := time.Since(start); err != nil || took < 9500*time.Millisecond || took > 12*time.Second {
			t.Errorf("5 MB at 500 kB/s took %v: %v", took, err)
		}
	})
}
