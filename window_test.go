package lanes_test

import (
	"bytes"
	"sync"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

func TestWindowGrowsForALongFastPath(t *testing.T) {
	link := netsim.Link{Delay: 150 * time.Millisecond, Rate: 100e6, Queue: 300 * time.Millisecond}
	lanetest.Run(t, link, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		var all sync.WaitGroup
		flood(&all, client, server, ro, 32<<10)
		time.Sleep(5 * time.Second)
		before := server.Stats().PayloadReceived
		time.Sleep(1500 * time.Millisecond)
		if perTrip := (server.Stats().PayloadReceived - before) / 5; perTrip < 2<<20 { // the path holds 3.6 MiB
			t.Errorf("%d bytes a round trip", perTrip)
		}
		client.Abort(0, "")
		all.Wait()
	})
}

func TestMemoryBudget(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		const budget = 4 << 20
		l := w.Listen(&lanes.Config{MemoryBudget: budget})
		type pair struct{ client, server *lanes.Conn }
		var hoarders []pair
		for range 10 {
			client, server := w.Connect(l, &lanes.Config{Socket: w.Socket(lanetest.ClientAddr)})
			for i := range 1000 {
				must(t, client.Send(ro, lanetest.Payload(i, 950)))
			}
			hoarders = append(hoarders, pair{client, server})
		}
		time.Sleep(20 * time.Second)
		if held := l.Stats().Memory; held < budget || held > budget+10*(128<<10) {
			t.Errorf("9.5 MB that nobody reads hold %d bytes of a budget of %d", held, budget)
		}

		// A lane that is read still works, even for a message larger than the whole budget.
		client, server := w.Connect(l, nil)
		long := lanetest.Payload(0, 6<<20)
		must(t, client.Send(ro, long))
		if m, err := server.Receive(t.Context(), nil); err != nil || !bytes.Equal(m.Data, long) {
			t.Errorf("read %d bytes: %v", len(m.Data), err)
		}

		// Nothing was lost.
		for i, p := range hoarders {
			must(t, p.client.CloseWrite())
			if got := numbers(t, drain(t, p.server, ro)); len(got) != 1000 {
				t.Errorf("connection %d: %d of 1000 messages arrived", i, len(got))
			}
		}
		time.Sleep(time.Second)
		if held := l.Stats().Memory; held != 0 {
			t.Errorf("%d bytes are held after all is read", held)
		}
	})
}
