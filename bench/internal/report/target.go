package report

import (
	"fmt"
	"slices"

	"github.com/lanes/lanes/bench/internal/workload"
)

// A target bounds one figure: from below if higher is better, or else from above.
type target struct {
	workload, entry, metric string
	bound                   float64
	// against makes the bound a multiple of the best figure among these entries.
	against []string
}

var kcpGo = []string{"kcp-go", "kcp-go-delay"}

var targets = []target{
	{"bulk", "udp", workload.Gbits, 3, []string{"quic-go"}},
	{"small", "udp", workload.MessageRate, 2, []string{"quic-go-buffered"}},
	{"pingpong", "udp", workload.MedianRTT, 0.4, []string{"quic-go"}},
	{"crowd", "udp", workload.TickCPU, 0.5, kcpGo},
	{"crowd", "udp", workload.Delivered, 99, nil},
	{"idle", "udp", workload.Memory, 0.5, kcpGo},
	{"idle", "udp", workload.IdleCPU, 0.25, []string{"quic-go"}},
	{"lossy", "udp", workload.P99, 34, nil},
	{"lossy", "udp", workload.Wire, 5, nil},
	{"fading", "udp", workload.P99, 180, nil},
	{"fading", "udp", workload.Wire, 5, nil},
	{"lossybulk", "udp", workload.Mbits, 42, nil},
	{"lossybulk", "udp", workload.Wire, 1.15, nil},
	{"mixed", "udp", workload.P99, 45, nil},
	{"mixed", "udp", workload.Mbits, 17, nil},
	{"clean", "udp", workload.Wire, 2.3, nil},
	{"fair50", "udp+quic-go", workload.LeastShare, 20, nil},
	{"fair50", "udp+udp", workload.LeastShare, 35, nil},
	{"fair250", "udp+quic-go", workload.LeastShare, 20, nil},
	{"fair250", "udp+udp", workload.LeastShare, 35, nil},

	{"small", "udp-profiled", workload.MessageRate, 0.9, []string{"udp"}},
	{"crowd", "udp-profiled", workload.TickCPU, 1.1, []string{"udp"}},

	{"bulk", "quic", workload.Gbits, 0.9, []string{"quic-go-1200"}},
	{"small", "quic", workload.MessageRate, 3, []string{"quic-go-1200"}},
	{"pingpong", "quic", workload.MedianRTT, 1.25, []string{"quic-go-1200"}},
}

// A Verdict says how one target fared.
type Verdict struct {
	Workload string `json:"workload"`
	Entry    string `json:"entry"`
	Metric   string `json:"metric"`
	// Against names the entry whose median Value and Bound are multiples of, if there is one.
	Against string  `json:"against,omitempty"`
	Value   float64 `json:"value"`
	Bound   float64 `json:"bound"`
	AtLeast bool    `json:"at_least"`
	// Met is false too if a round of Entry failed.
	Met bool `json:"met"`
}

// Judge fills in the verdict on each target whose entries have figures.
func (r *Report) Judge() {
	r.Targets = []Verdict{}
	for _, goal := range targets {
		for _, t := range r.Workloads {
			if t.Name != goal.workload {
				continue
			}
			if v, ok := t.judge(goal); ok {
				r.Targets = append(r.Targets, v)
			}
		}
	}
}

func (t *Table) judge(goal target) (Verdict, bool) {
	metric := t.metrics[slices.IndexFunc(t.metrics, func(m workload.Metric) bool { return m.Name == goal.metric })]
	ours := t.best(metric, goal.entry)
	if ours == nil {
		return Verdict{}, false
	}
	v := Verdict{
		Workload: t.Name, Entry: goal.entry, Metric: metric.Name,
		Value: ours.Figures[metric.Name].Median, Bound: goal.bound, AtLeast: metric.HigherIsBetter,
	}
	if goal.against != nil {
		peer := t.best(metric, goal.against...)
		if peer == nil || peer.Figures[metric.Name].Median <= 0 {
			return Verdict{}, false
		}
		v.Against = peer.Entry
		v.Value /= peer.Figures[metric.Name].Median
	}
	v.Met = len(ours.Failures) == 0 && !better(metric, v.Bound, v.Value)
	return v, true
}

// best returns the row of those entries that has the best median, or nil if none has one.
func (t *Table) best(m workload.Metric, entries ...string) *Row {
	var best *Row
	for _, row := range t.Rows {
		f := row.Figures[m.Name]
		if f != nil && slices.Contains(entries, row.Entry) && (best == nil || better(m, f.Median, best.Figures[m.Name].Median)) {
			best = row
		}
	}
	return best
}

func better(m workload.Metric, a, b float64) bool {
	if m.HigherIsBetter {
		return a > b
	}
	return a < b
}

// quantity writes the verdict's value or bound, with what it is a multiple of.
func (v Verdict) quantity(x float64) string {
	if v.Against == "" {
		return number(x)
	}
	return fmt.Sprintf("%s × %s", number(x), v.Against)
}
