package profiler_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
	"github.com/lanes/lanes/profiler"
)

const (
	reliable   = int(lanes.ReliableOrdered)
	unreliable = int(lanes.UnreliableUnordered)
)

var must = lanetest.Must

// profiled returns the ends of a connection whose listener has a profiler.
func profiled(w *lanetest.World, cfg *profiler.Config) (p *profiler.Profiler, client, server *lanes.Conn) {
	p = profiler.New(cfg)
	client, server = w.Connect(w.Listen(&lanes.Config{Trace: p.Trace}), nil)
	return p, client, server
}

func typeNamed(t *testing.T, types []profiler.Type, name string) profiler.Type {
	t.Helper()
	i := slices.IndexFunc(types, func(t profiler.Type) bool { return t.Name == name })
	if i < 0 {
		t.Fatalf("there is no type %s among %+v", name, types)
	}
	return types[i]
}

func TestTrafficByTypeLaneAndConnection(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		classify := func(_ int, p []byte) string { return map[byte]string{'i': "input"}[p[0]] }
		p, client, server := profiled(w, &profiler.Config{Classify: classify})
		for range 100 {
			must(t, server.Send(unreliable, make([]byte, 500), lanes.WithLabel("snapshot")))
			must(t, client.Send(unreliable, []byte("i am a secret")))
			must(t, client.Send(reliable, []byte("secret")))
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(time.Millisecond)

		s := p.Snapshot()
		if top := s.Types[0]; top.Name != "snapshot" || top.Sent != (profiler.Flow{Messages: 100, Bytes: 50_000}) ||
			math.Abs(top.SendRate-5000) > 100 || len(top.SendHistory) != 10 || top.SendHistory[4] != 5000 {
			t.Errorf("the top type is %+v", top)
		}
		for name, size := range map[string]uint64{"input": 13, profiler.Unlabelled: 6} {
			if got := typeNamed(t, s.Types, name).Received; got != (profiler.Flow{Messages: 100, Bytes: 100 * size}) {
				t.Errorf("received %+v of %s", got, name)
			}
		}
		if lane := s.Lanes[unreliable]; lane.PayloadSent != 50_000 || math.Abs(lane.SendRate-5000) > 100 || lane.Kind != "unreliable-unordered" {
			t.Errorf("the lane has %+v", lane)
		}
		if c := s.Conns[0]; s.Open != 1 || c.Remote.String() != server.RemoteAddr().String() || c.SendRate <= 5000 || c.SendRate != s.SendRate {
			t.Errorf("%d are open, with %+v", s.Open, c)
		}
		if rtt := s.MedianRTT[9]; rtt < 0.05 || rtt > 0.08 {
			t.Errorf("the round trip is %v s", rtt)
		}
		d := p.Detail(s.Conns[0].ID)
		if len(d.RTTHistory) != 10 || d.Lanes[unreliable].MessagesSent != 100 || typeNamed(t, d.Types, "input").Received.Messages != 100 {
			t.Errorf("the detail is %+v", d)
		}
		if text, err := json.Marshal([]any{s, d}); err != nil || bytes.Contains(text, []byte("secret")) {
			t.Errorf("a payload was recorded, or %v: %s", err, text)
		}
	})
}

func TestDropsAreLoggedWithTypeAndReason(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		p, client, server := profiled(w, nil)
		for range 3 {
			if server.Send(unreliable, make([]byte, 5000), lanes.WithLabel("map"), lanes.WithOversize(lanes.Drop)) == nil {
				t.Error("an oversize message was sent")
			}
			time.Sleep(time.Second)
		}
		lost := false
		w.Impair(netsim.Link{Delay: lanetest.Clean.Delay, Drop: func(p netsim.Packet) bool {
			first := !lost && len(p.Data) > 1000
			lost = lost || first
			return first
		}})
		must(t, client.Send(unreliable, make([]byte, 4000), lanes.WithLabel("photo")))
		time.Sleep(10 * time.Second)

		s := p.Snapshot()
		var got []string
		for _, d := range s.Drops {
			got = append(got, fmt.Sprint(d.DropKey, d.Messages, d.Bytes, d.Remote.Addr()))
		}
		want := []string{"{1 4 false photo fragment lost} 1 4000 198.51.100.1", "{1 4 true map oversize} 3 15000 198.51.100.1"}
		if !slices.Equal(got, want) {
			t.Errorf("the log has %q, want %q", got, want)
		}
		if n := typeNamed(t, s.Types, "map").Sent.Drops[lanes.DropOversize]; n != 3 || slices.Max(s.DropRate) == 0 {
			t.Errorf("the type counts %d drops, at the rates %v", n, s.DropRate)
		}
	})
}

func TestAPeerCannotCrowdOutOurTypes(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		p, client, server := profiled(w, &profiler.Config{MaxTypes: 40})
		for i := range 1000 {
			must(t, client.Send(reliable, []byte{0}, lanes.WithLabel(fmt.Sprint("theirs ", i))))
		}
		time.Sleep(5 * time.Second)
		must(t, server.Send(reliable, []byte{0}, lanes.WithLabel("ours")))
		time.Sleep(time.Second)

		types := p.Snapshot().Types
		if other := typeNamed(t, types, profiler.Other); len(types) != 32 || other.Received.Messages != 970 ||
			typeNamed(t, types, "theirs 29").Received.Messages != 1 || typeNamed(t, types, "ours").Sent.Messages != 1 {
			t.Errorf("there are %d types, and the rest is %+v", len(types), other)
		}
	})
}

func TestOddLabelsAreQuoted(t *testing.T) {
	names := map[string]string{
		"größe <b>": "größe <b>", "\x1b[2J": `"\x1b[2J"`, "\xff": `"\xff"`, `"\xff"`: `"\"\\xff\""`,
		"a\u202eb": `"a\u202eb"`, profiler.Other: `"(other)"`,
	}
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		p, client, _ := profiled(w, nil)
		for label := range names {
			must(t, client.Send(reliable, nil, lanes.WithLabel(label)))
		}
		time.Sleep(time.Second)
		for _, name := range names {
			typeNamed(t, p.Snapshot().Types, name)
		}
	})
}

func TestEndedConnectionsAreCountedAndLetGo(t *testing.T) {
	const peers = 130
	lanetest.Run(t, netsim.Link{}, func(t *testing.T, w *lanetest.World) {
		p := profiler.New(nil)
		l := w.Listen(&lanes.Config{Trace: p.Trace})
		var last weak.Pointer[lanes.Conn]
		for range peers {
			client, err := w.Dial(l.URL(), nil)
			must(t, err)
			server, err := l.AcceptConn(t.Context())
			must(t, err)
			for _, label := range []string{"a", "b"} {
				_ = server.Send(unreliable, make([]byte, 2000), lanes.WithLabel(label), lanes.WithOversize(lanes.Drop))
			}
			must(t, client.Send(reliable, []byte("bye"), lanes.WithLabel("farewell")))
			must(t, client.CloseWithReason(7, "gone\n"))
			<-server.Done()
			_, err = server.TryReceive(nil)
			must(t, err)
			last = weak.Make(server)
		}
		time.Sleep(10 * time.Minute)

		s := p.Snapshot()
		if s.Open != 0 || len(s.Conns) != 100 || len(s.Drops) != 200 || len(s.SendHistory) != 120 || slices.Max(s.SendHistory) != 0 {
			t.Errorf("%d are open, %d listed, %d drops logged, and the history is %v", s.Open, len(s.Conns), len(s.Drops), s.SendHistory)
		}
		if c := s.Conns[99]; c.ID != peers || !strings.HasSuffix(c.Reason, `code 7: "gone\n"`) || p.Detail(1) != nil {
			t.Errorf("the last is %+v, and the first %+v", c, p.Detail(1))
		}
		if s.MessagesReceived != peers || s.Lanes[reliable].MessagesReceived != peers ||
			typeNamed(t, s.Types, "farewell").Received.Messages != peers || typeNamed(t, s.Types, "a").Sent.Drops.Total() != peers {
			t.Errorf("the profiler has %+v and %+v", s.Counts, s.Types)
		}
		if runtime.GC(); last.Value() != nil {
			t.Error("an ended connection is still held")
		}

		w.Connect(l, nil)
		if time.Sleep(3 * time.Second); p.Snapshot().SendRate == 0 {
			t.Error("sampling did not start again")
		}
	})
}

func TestTheHookDoesNotAllocate(t *testing.T) {
	lanetest.RunOn(t, "udp", 1, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		c, _ := w.Pair(nil)
		hook := profiler.New(&profiler.Config{MaxTypes: 30}).Trace(c).Traffic
		labels := []string{""}
		for i := range 50 {
			labels = append(labels, fmt.Sprint("type ", i))
		}
		allocs := testing.AllocsPerRun(100, func() {
			for _, label := range labels {
				hook(lanes.Traffic{Label: label, Messages: 1, Bytes: 100})
				hook(lanes.Traffic{Label: label, Messages: 1, Bytes: 100, Outbound: true, Drop: lanes.DropExpired})
			}
		})
		if allocs != 0 {
			t.Errorf("%v allocations", allocs)
		}
	})
}

func TestDependenciesAreOptional(t *testing.T) {
	for pkg, unwanted := range map[string][]string{"..": {"prometheus", "lanes/profiler"}, ".": {"prometheus"}} {
		deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", pkg).Output()
		must(t, err)
		for _, name := range unwanted {
			if bytes.Contains(deps, []byte(name)) {
				t.Errorf("importing %s pulls in %s", pkg, name)
			}
		}
	}
}
