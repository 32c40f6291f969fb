package quicbackend_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/netsim"
)

var classes = map[string]backend.Class{
	"control": backend.Control, "ordered": backend.Ordered, "unordered": backend.Unordered,
	"sequenced": backend.Sequenced, "unreliable": backend.Unreliable,
}

func forEachClass(t *testing.T, test func(*testing.T, backend.Class)) {
	for name, class := range classes {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, class) })
		})
	}
}

func TestCleanLinkKeepsOrder(t *testing.T) {
	forEachClass(t, func(t *testing.T, class backend.Class) {
		client, server := connect(t, netsim.New(1, netsim.Link{Delay: wan.Delay, Rate: 20e6, Queue: time.Second}))
		for size := chunkHeader; size <= backend.MinRoom; size += 4 {
			client.send(class, size, 1+size%3)
		}
		within(t, 2*time.Second, "confirmations", client.settled)
		_, lost, _ := client.fates()
		_, _, delivered := server.fates()
		if len(lost) > 0 || len(delivered) != int(client.count) || !slices.IsSorted(delivered) {
			t.Errorf("of %d chunks, lost %v and delivered %v", client.count, lost, delivered)
		}
	})
}

func TestEachChunkIsReportedOnceAndTruly(t *testing.T) {
	forEachClass(t, func(t *testing.T, class backend.Class) {
		bad := netsim.Link{Delay: wan.Delay, Jitter: 10 * time.Millisecond, Loss: 0.2, Duplicate: 0.1, Reorder: 0.1}
		network := netsim.New(2, wan)
		client, server := connect(t, network)
		check(t, network.SetLink(bad))
		client.update(func() { client.superseded = true })
		for i := range 300 {
			client.send(class, chunkHeader+i*37%1100, 1)
			time.Sleep(10 * time.Millisecond)
		}
		within(t, time.Minute, "reports", client.settled)
		time.Sleep(2 * time.Second)

		acked, lost, _ := client.fates()
		_, _, delivered := server.fates()
		reported := slices.Sorted(slices.Values(slices.Concat(acked, lost)))
		if len(reported) != 300 || len(slices.Compact(reported)) != 300 {
			t.Errorf("acked %v and lost %v, want each of 300 once", acked, lost)
		}
		if slices.Sort(delivered); len(slices.Compact(slices.Clone(delivered))) != len(delivered) {
			t.Errorf("delivered some twice: %v", delivered)
		}
		for _, number := range acked {
			if !slices.Contains(delivered, number) {
				t.Errorf("chunk %d was acked, but never arrived", number)
			}
		}
		if perishable := class >= backend.Sequenced; perishable != (len(lost) > 0) || len(acked) < 100 {
			t.Errorf("%d acked and %d lost", len(acked), len(lost))
		}
	})
}

func TestBusySessionLosesChunksAndRecovers(t *testing.T) {
	forEachClass(t, func(t *testing.T, class backend.Class) {
		client, server := connect(t, netsim.New(1, wan))
		server.update(func() { server.refuse = backend.ErrBusy })
		client.send(class, 100, 1)
		within(t, time.Second, "the refusal", client.settled)
		server.update(func() { server.refuse = nil })
		client.send(class, 100, 1)
		within(t, time.Second, "the confirmation", client.settled)
		if acked, lost, _ := client.fates(); !slices.Equal(lost, []uint64{0}) || !slices.Equal(acked, []uint64{1}) {
			t.Errorf("lost %v and acked %v, want [0] and [1]", lost, acked)
		}
	})
}

func TestLateParcelHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := netsim.New(1, wan)
		client, server := connect(t, network)
		time.Sleep(time.Second)
		dropped := false
		check(t, network.SetLink(netsim.Link{Delay: wan.Delay, Drop: func(p netsim.Packet) bool {
			drop := !dropped && len(p.Data) > 1000
			dropped = dropped || drop
			return drop
		}}))
		client.send(backend.Unordered, 3000, 1) // its end arrives, but not its start
		client.send(backend.Unordered, 100, 1)
		time.Sleep(wan.Delay + 2*time.Millisecond)
		if _, _, delivered := server.fates(); !slices.Equal(delivered, []uint64{1}) {
			t.Errorf("delivered %v after one trip, want [1]", delivered)
		}
		within(t, time.Second, "the late parcel", client.settled)
	})
}

func TestPullsOnlyWhatCanLeave(t *testing.T) {
	forEachClass(t, func(t *testing.T, class backend.Class) {
		network := netsim.New(1, wan)
		client, _ := connect(t, network)
		check(t, network.SetLink(cut))
		before := client.link.Stats().BytesSent
		client.send(class, 600, 1000)
		time.Sleep(80 * time.Millisecond)
		client.update(func() {
			pulled, sent := 600*(1000-len(client.queue)), int(client.link.Stats().BytesSent-before)
			if sent < 20_000 || pulled > sent+4000 {
				t.Errorf("pulled %d bytes and sent %d", pulled, sent)
			}
		})
	})
}

func TestProbeHastensConfirmation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := connect(t, netsim.New(1, wan))
		time.Sleep(time.Second)
		client.send(backend.Ordered, 1000, 5)
		client.link.Probe()
		time.Sleep(2*wan.Delay + time.Millisecond)
		if !client.settled() {
			t.Error("no confirmation after one round trip")
		}
	})
}

func TestGoodbyeSurvivesLossAndConfirms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := netsim.New(1, wan)
		client, server := connect(t, network)
		time.Sleep(time.Second)
		client.send(backend.Ordered, 100, 1)
		time.Sleep(wan.Delay + time.Millisecond)

		packets := 0
		check(t, network.SetLink(netsim.Link{Drop: func(netsim.Packet) bool {
			packets++
			return packets < 10
		}}))
		want := backend.Goodbye{Cause: 200, Code: 1<<32 - 1, Reason: strings.Repeat("r", backend.MaxReason)}
		server.link.Close(want)
		within(t, 10*time.Millisecond, "the goodbye", client.ended)
		if *client.goodbye != want || !client.remote || !client.settled() {
			t.Errorf("got %+v, remote %v, confirmed %v", client.goodbye, client.remote, client.settled())
		}
	})
}

func TestCloseSendsTheLastDatagrams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := connect(t, netsim.New(1, wan))
		time.Sleep(time.Second)
		client.send(backend.Unreliable, 700, 10)
		client.link.Close(backend.Goodbye{})
		within(t, time.Second, "the goodbye", server.ended)
		if _, _, delivered := server.fates(); len(delivered) != 10 {
			t.Errorf("delivered %v, want all ten", delivered)
		}
	})
}

func TestSessionsErrorIsAViolation(t *testing.T) {
	forEachClass(t, func(t *testing.T, class backend.Class) {
		client, server := connect(t, netsim.New(1, wan))
		server.update(func() { server.refuse = errors.New("bad chunk") })
		client.send(class, 100, 1)
		within(t, time.Second, "the goodbye", client.ended)
		within(t, time.Second, "the end", server.ended)
		want := backend.Goodbye{Cause: backend.Violation, Reason: "bad chunk"}
		if *client.goodbye != want || !client.remote || *server.goodbye != want || server.remote {
			t.Errorf("client got %+v and server %+v", client.goodbye, server.goodbye)
		}
	})
}

func TestOnlySilenceTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := netsim.New(1, wan)
		client, server := connect(t, network)
		time.Sleep(5 * time.Minute)
		client.send(backend.Ordered, 100, 1)
		within(t, time.Second, "the confirmation", client.settled)

		check(t, network.SetLink(cut))
		time.Sleep(live.Timeout - 200*time.Millisecond)
		if client.ended() || server.ended() {
			t.Fatal("ended before the timeout")
		}
		time.Sleep(400 * time.Millisecond)
		for _, s := range []*session{client, server} {
			if !s.ended() || s.goodbye.Cause != backend.Silence || s.remote {
				t.Errorf("got %+v after the timeout", s.goodbye)
			}
		}
	})
}

func TestIdleLinkIsQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := netsim.New(1, netsim.Link{Delay: time.Millisecond})
		client, server := connect(t, network)
		time.Sleep(50 * time.Millisecond)
		sentWithin := func(d time.Duration) uint64 {
			sent := func() uint64 { return client.link.Stats().PacketsSent + server.link.Stats().PacketsSent }
			before := sent()
			time.Sleep(d)
			return sent() - before
		}
		if n := sentWithin(5 * time.Second); n > 12 {
			t.Errorf("%d packets while the keep-alives slow down", n)
		}
		if n := sentWithin(time.Minute); n > 50 {
			t.Errorf("%d packets in an idle minute", n)
		}

		// A peer that has fallen behind looks like this, and must not be buried.
		var offered atomic.Int32
		check(t, network.SetLink(netsim.Link{Drop: func(p netsim.Packet) bool {
			if p.From.String() == clientAddr {
				offered.Add(1)
			}
			return true
		}}))
		time.Sleep(live.Timeout)
		if n := offered.Load(); n > 20 {
			t.Errorf("%d packets to a silent peer", n)
		}
	})
}
