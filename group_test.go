package lanes_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
)

// gather connects n clients, and adds the server's ends to g.
func gather(w *lanetest.World, g *lanes.Group, n int) (clients, servers []*lanes.Conn) {
	l := w.Listen(nil)
	for range n {
		client, server := w.Connect(l, nil)
		g.Add(server)
		clients, servers = append(clients, client), append(servers, server)
	}
	return clients, servers
}

func TestBroadcast(t *testing.T) {
	lanetest.Run(t, lanetest.Lossy, func(t *testing.T, w *lanetest.World) {
		var g lanes.Group
		clients, servers := gather(w, &g, 4)
		must(t, errors.Join(servers[1].SetEncryption(messageKey(0)), clients[1].SetEncryption(messageKey(0))))
		must(t, servers[2].SetCompression(0))
		var p []byte
		for i := range 300 {
			// The buffer is reused, and other messages join the parcels that the members share.
			p = append(p[:0], lanetest.Payload(2*i, []int{10, 500, 9000}[i%3])...)
			must(t, g.BroadcastExcept(servers[3], ro, p))
			for _, server := range servers[:3] {
				must(t, server.Send(ro, lanetest.Payload(2*i+1, 10)))
			}
		}
		if err := g.Broadcast(9, nil); err == nil {
			t.Error("a bad lane is no error")
		}
		for i, server := range servers {
			var got [][]byte
			var reading sync.WaitGroup
			reading.Go(func() { got = drain(t, clients[i], ro) })
			must(t, server.Close())
			if reading.Wait(); !slices.Equal(numbers(t, got), upTo(600*min(3-i, 1))) {
				t.Errorf("member %d got %d messages", i, len(got))
			}
		}
		if must(t, g.Broadcast(ro, nil)); g.Len() != 0 {
			t.Errorf("%d members are left after all have closed", g.Len())
		}
	})
}

func TestSlowMemberHoldsUpNobody(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		g := lanes.Group{MaxBacklog: 2 << 20}
		clients, servers := gather(w, &g, 2)
		var reading sync.WaitGroup
		reading.Go(func() {
			if got := numbers(t, drain(t, clients[0], ro)); !slices.Equal(got, upTo(600)) {
				t.Errorf("the quick member got %d of 600 messages", len(got))
			}
		})
		for i := range 600 {
			start := time.Now()
			if must(t, g.Broadcast(ro, lanetest.Payload(i, 10_000))); time.Since(start) > 0 {
				t.Fatal("Broadcast waited")
			}
			if i > 200 { // a burst of more than a lane holds is no fault of a member's
				time.Sleep(20 * time.Millisecond)
			}
		}
		must(t, servers[0].Close())
		reading.Wait()

		for i := 0; ; i++ {
			m, err := clients[1].Receive(t.Context(), nil)
			if err != nil {
				if !errors.Is(err, lanes.ErrTooSlow) || i == 0 {
					t.Errorf("after %d messages the slow member read %v", i, err)
				}
				return
			}
			if n := numbers(t, [][]byte{m.Data})[0]; n != i {
				t.Fatalf("the slow member got message %d in place of %d", n, i)
			}
		}
	})
}

func TestGroupEvents(t *testing.T) {
	lanetest.Run(t, lanetest.Lossy, func(t *testing.T, w *lanetest.World) {
		var g lanes.Group
		clients, servers := gather(w, &g, 3)
		stories := make([][]string, 3)
		note := func(e lanes.Event) {
			i := slices.Index(servers, e.Conn)
			stories[i] = append(stories[i], fmt.Sprint(e.Type, ":", string(e.Data), errors.Is(e.Err, io.EOF), errors.Is(e.Err, lanes.ErrAborted)))
		}
		for _, client := range clients {
			must(t, errors.Join(client.Send(ro, []byte("a")), client.Send(ro, []byte("b"))))
		}
		for range 9 {
			e, err := g.Next(t.Context(), nil)
			must(t, err)
			note(e)
		}
		if e, ok := g.Poll(nil); ok {
			t.Errorf("an event from nowhere: %+v", e)
		}

		must(t, errors.Join(clients[0].Send(ru, []byte("c")), clients[0].Close()))
		clients[1].Abort(0, "")
		g.Remove(servers[2])
		must(t, clients[2].Send(ro, []byte("kept")))
		time.Sleep(time.Second)
		for e, ok := g.Poll(nil); ok; e, ok = g.Poll(nil) {
			note(e)
		}
		const start = "[joined:false false received:afalse false received:bfalse false "
		for i, end := range []string{"received:cfalse false left:true false]", "left:false true]", "left:false false]"} {
			if got := fmt.Sprint(stories[i]); got != start+end {
				t.Errorf("member %d: %s", i, got)
			}
		}
		if m, err := servers[2].TryReceive(nil); err != nil || string(m.Data) != "kept" || g.Len() != 0 {
			t.Errorf("after Remove: read %q, %v, with %d members", m.Data, err, g.Len())
		}
	})
}
