package lanesprom_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
	"github.com/lanes/lanes/profiler"
	"github.com/lanes/lanes/profiler/lanesprom"
)

// scrape returns each series' value by its name and label values, and checks the names against convention.
func scrape(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	t.Helper()
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Errorf("the linter says %v, %v", problems, err)
	}
	families, err := registry.Gather()
	lanetest.Must(t, err)
	values := make(map[string]float64)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			key := []string{family.GetName()}
			for _, label := range m.GetLabel() {
				key = append(key, label.GetName()+"="+label.GetValue())
			}
			values[strings.Join(key, " ")] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
		}
	}
	return values
}

func TestCollectors(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		p := profiler.New(&profiler.Config{MaxTypes: 8})
		l := w.Listen(&lanes.Config{Trace: p.Trace, Lanes: []lanes.LaneConfig{{Name: "state", Kind: lanes.UnreliableUnordered, Oversize: lanes.Drop}}})
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(lanesprom.NewListenerCollector(l), lanesprom.NewProfilerCollector(p))

		client, server := w.Connect(l, nil)
		lanetest.Must(t, server.Send(0, make([]byte, 100), lanes.WithLabel("snapshot")))
		lanetest.Must(t, client.Send(0, make([]byte, 7), lanes.WithLabel("\xff")))
		if _, err := w.Dial(l.URL(), &lanes.Config{ProtocolID: 9}); err == nil || server.Send(0, make([]byte, 5000), lanes.WithLabel("map")) == nil {
			t.Error("a dialer was not refused, or a message not dropped")
		}
		time.Sleep(2 * time.Second)
		synctest.Wait()

		values := scrape(t, registry)
		for series, want := range map[string]float64{
			"lanes_connections": 1,
			"lanes_connections_refused_total reason=wrong_protocol_id":                             1,
			"lanes_wire_bytes_total direction=sent":                                                float64(l.Stats().BytesSent),
			"lanes_messages_dropped_total direction=sent reason=oversize":                          1,
			"lanes_type_payload_bytes_total direction=sent type=snapshot":                          100,
			`lanes_type_payload_bytes_total direction=received type="\xff"`:                        7,
			"lanes_type_messages_dropped_total direction=sent reason=oversize type=map":            1,
			"lanes_lane_messages_total direction=sent kind=unreliable-unordered lane=0 name=state": 2,
		} {
			if got := values[series]; got != want {
				t.Errorf("%s is %v, want %v", series, got, want)
			}
		}
		if rtt := values["lanes_rtt_seconds percentile=99"]; rtt < 0.05 || rtt > 0.1 {
			t.Errorf("the round trip is %v", rtt)
		}

		for i := range 200 {
			if i%20 == 0 {
				client, _ = w.Connect(l, nil)
			}
			lanetest.Must(t, client.Send(0, nil, lanes.WithLabel(fmt.Sprint(i))))
		}
		time.Sleep(time.Second)
		const seriesPerType, newTypes = 4, 4 // three more of the peers', and the rest
		if grown := len(scrape(t, registry)) - len(values); grown != seriesPerType*newTypes {
			t.Errorf("more peers and types made %d more series", grown)
		}
	})
}

func TestSeveralSocketsShareARegistry(t *testing.T) {
	lanetest.RunOn(t, "udp", 1, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		pc, err := lanes.ListenPacket("udp://", w.Config(nil, "192.0.2.2:4000"))
		lanetest.Must(t, err)
		defer pc.Close()
		l := w.Listen(nil)
		w.Connect(l, nil)

		registry := prometheus.NewPedanticRegistry()
		prometheus.WrapRegistererWith(prometheus.Labels{"socket": "game"}, registry).MustRegister(lanesprom.NewListenerCollector(l))
		prometheus.WrapRegistererWith(prometheus.Labels{"socket": "mesh"}, registry).MustRegister(lanesprom.NewPacketConnCollector(pc))
		values := scrape(t, registry)
		if mesh, ok := values["lanes_connections socket=mesh"]; !ok || mesh != 0 || values["lanes_connections socket=game"] != 1 {
			t.Errorf("got %v", values)
		}
	})
}

func TestACounterNeverFalls(t *testing.T) {
	lanetest.RunOn(t, "udp", 1, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(nil)
		client, _ := w.Connect(l, nil)
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(lanesprom.NewListenerCollector(l))
		for _, delay := range []time.Duration{time.Second, time.Millisecond} { // the second overtakes the first
			w.Impair(netsim.Link{Delay: delay})
			lanetest.Must(t, client.Send(int(lanes.UnreliableUnordered), nil))
			time.Sleep(10 * time.Millisecond)
		}
		for _, lost := range []uint64{1, 0} {
			if got := scrape(t, registry)["lanes_messages_lost_total"]; got != 1 || l.Stats().MessagesLost != lost {
				t.Errorf("the counter is %v while %d are lost", got, l.Stats().MessagesLost)
			}
			time.Sleep(2 * time.Second)
		}
	})
}
