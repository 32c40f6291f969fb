package report_test

import (
	"errors"
	"testing"
	"time"

	"github.com/lanes/lanes/bench/internal/report"
	"github.com/lanes/lanes/bench/internal/workload"
)

// judge records a round for each of each entry's servers, and returns the verdict on the first target.
func judge(t *testing.T, name string, servers map[string][]workload.Side) report.Verdict {
	t.Helper()
	w, _ := workload.ByName(name)
	r := report.New()
	table := r.Add(w)
	for _, row := range table.Rows {
		for _, side := range servers[row.Entry] {
			var err error
			if side.Elapsed == 0 {
				err = errors.New("failed")
			}
			_ = table.Record(row, workload.Outcome{Flow: workload.Flow{Server: side, Client: workload.Side{Sent: 1}}, Clients: 1}, err)
		}
	}
	r.Judge()
	if len(r.Targets) == 0 {
		t.Fatal("no verdict")
	}
	return r.Targets[0]
}

func TestRatioOfMedians(t *testing.T) {
	moved := func(gigabytes ...int64) (sides []workload.Side) {
		for _, n := range gigabytes {
			sides = append(sides, workload.Side{Elapsed: time.Second, Bytes: n * 1e9})
		}
		return sides
	}
	for _, tc := range []struct {
		udp   []workload.Side
		ratio float64
		met   bool
	}{
		{moved(1, 100, 6), 3, true},
		{moved(100, 5, 5), 2.5, false},
		{moved(7, 9), 4, true},
		{append(moved(8), workload.Side{}), 4, false}, // a round failed
	} {
		v := judge(t, "bulk", map[string][]workload.Side{"udp": tc.udp, "quic-go": moved(2, 1, 3)})
		if v.Value != tc.ratio || v.Met != tc.met {
			t.Errorf("got %+v, want ratio %v and met %v", v, tc.ratio, tc.met)
		}
	}
}

func TestPeerGetsItsBetterSetting(t *testing.T) {
	used := func(cpu time.Duration) []workload.Side {
		return []workload.Side{{Elapsed: time.Second, CPU: cpu * time.Second, Sent: 4}}
	}
	v := judge(t, "crowd", map[string][]workload.Side{"udp": used(3), "kcp-go": used(8), "kcp-go-delay": used(4)})
	if v.Against != "kcp-go-delay" || v.Value != 0.75 || v.Met {
		t.Errorf("got %+v", v)
	}
}

func TestLatencyNeedsEveryMessage(t *testing.T) {
	w, _ := workload.ByName("lossy")
	table := report.New().Add(w)
	o := workload.Outcome{Flow: workload.Flow{
		Client: workload.Side{Sent: 2},
		Server: workload.Side{Elapsed: time.Second, Bytes: 100, Arrived: 1, Latencies: []time.Duration{time.Millisecond}},
	}}
	if table.Record(table.Rows[0], o, nil) == nil {
		t.Error("a round with a missing message has a latency")
	}
	o.Client.Sent = 1
	if err := table.Record(table.Rows[0], o, nil); err != nil {
		t.Error(err)
	}
}
