package lanes_test

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

// A traceLog sums what a Trace is told.
type traceLog struct {
	classify func(int, []byte) string

	mu     sync.Mutex
	sums   map[lanes.Traffic][2]int // messages and bytes, by the rest of a report
	closed int
}

func (l *traceLog) config() *lanes.Config {
	l.sums = make(map[lanes.Traffic][2]int)
	trace := &lanes.Trace{Classify: l.classify, Traffic: l.traffic, Closed: func() { l.closed++ }}
	return &lanes.Config{Trace: func(*lanes.Conn) *lanes.Trace { return trace }}
}

func (l *traceLog) traffic(t lanes.Traffic) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := lanes.Traffic{Lane: t.Lane, Outbound: t.Outbound, Label: t.Label, Drop: t.Drop}
	l.sums[key] = [2]int{l.sums[key][0] + t.Messages, l.sums[key][1] + t.Bytes}
}

func (l *traceLog) want(t *testing.T, sums map[lanes.Traffic][2]int) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !maps.Equal(l.sums, sums) {
		t.Errorf("the trace has\n%+v, want\n%+v", l.sums, sums)
	}
}

func TestTraceSeesTypesAtBothEnds(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		out, in := traceLog{classify: func(_ int, p []byte) string { return string(p[:1]) }}, traceLog{}
		client, server := w.Connect(w.Listen(in.config()), out.config())
		long := strings.Repeat("x", 31) + "é"
		for range 3 {
			must(t, client.Send(ro, []byte("chat!"), lanes.WithLabel("chat")))
			must(t, client.Send(uu, []byte("move")))
		}
		must(t, client.Send(ru, make([]byte, 50_000), lanes.WithLabel(long)))
		time.Sleep(time.Second)
		for log, outbound := range map[*traceLog]bool{&out: true, &in: false} {
			log.want(t, map[lanes.Traffic][2]int{
				{Lane: ro, Outbound: outbound, Label: "chat"}:    {3, 15},
				{Lane: uu, Outbound: outbound, Label: "m"}:       {3, 12},
				{Lane: ru, Outbound: outbound, Label: long[:31]}: {1, 50_000},
			})
		}
		must(t, client.Close())
		<-server.Done()
		if out.closed != 1 || in.closed != 1 {
			t.Errorf("Closed was called %d and %d times", out.closed, in.closed)
		}
	})
}

func TestTraceClassifiesWhatAPeerLeftUnlabelled(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		in := traceLog{classify: func(lane int, p []byte) string { return fmt.Sprint(lane, string(p[:1])) }}
		client, _ := w.Connect(w.Listen(in.config()), nil)
		for _, message := range []string{"a", "aa", "bbb", "a", strings.Repeat("c", 9000)} {
			must(t, client.Send(ro, []byte(message)))
		}
		time.Sleep(time.Second)
		in.want(t, map[lanes.Traffic][2]int{{Label: "0a"}: {3, 4}, {Label: "0b"}: {1, 3}, {Label: "0c"}: {1, 9000}})
	})
}

func TestTraceNamesAMessageWhicheverFragmentIsLost(t *testing.T) {
	const size, fragments = 4000, 4
	for lost := range fragments {
		t.Run(fmt.Sprint(lost), func(t *testing.T) {
			lanetest.Run(t, netsim.Link{Delay: time.Millisecond, MTU: 1250}, func(t *testing.T, w *lanetest.World) {
				var in traceLog
				client, _ := w.Connect(w.Listen(in.config()), nil)
				time.Sleep(time.Second)
				seen := -1
				w.Impair(netsim.Link{Delay: time.Millisecond, MTU: 1250, Drop: func(p netsim.Packet) bool {
					if len(p.Data) < 300 || len(p.Data) > 1200 { // no fragment
						return false
					}
					seen++
					return seen == lost
				}})
				must(t, client.Send(uu, make([]byte, size), lanes.WithLabel("snapshot")))
				time.Sleep(10 * time.Second)
				synctest.Wait()
				in.want(t, map[lanes.Traffic][2]int{{Lane: uu, Label: "snapshot", Drop: lanes.DropFragmentLost}: {1, size}})
			})
		})
	}
}

func TestLabelsCostNothingUnlessAnEndTraces(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(nil)
		cost := func(cfg *lanes.Config, label string) uint64 {
			client, _ := w.Connect(l, cfg)
			time.Sleep(time.Second)
			before := client.Stats().BytesSent
			for range 100 {
				must(t, client.Send(uu, []byte("move"), lanes.WithLabel(label)))
				time.Sleep(5 * time.Millisecond)
			}
			return (client.Stats().BytesSent - before) / 100
		}
		label := strings.Repeat("x", 32)
		plain, off, on := cost(nil, ""), cost(nil, label), cost(new(traceLog).config(), label)
		if off > plain+10 || on < plain+22 {
			t.Errorf("a message takes %d bytes, %d with a label, and %d when that is traced", plain, off, on)
		}
	})
}

func TestTraceNamesAMessageThatIsCutShort(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		var in traceLog
		client, server := w.Connect(w.Listen(in.config()), nil)
		must(t, client.Send(uu, make([]byte, 100), lanes.WithLabel("voice")))
		_, err := server.Lane(uu).Read(make([]byte, 10))
		must(t, err)
		in.want(t, map[lanes.Traffic][2]int{
			{Lane: uu, Label: "voice"}:                           {1, 100},
			{Lane: uu, Label: "voice", Drop: lanes.DropCutShort}: {1, 100},
		})
	})
}
