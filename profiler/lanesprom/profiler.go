package lanesprom

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lanes/lanes/profiler"
)

var (
	profilerMetrics metricSet

	typeMessages = profilerMetrics.counter("type_messages_total", "Messages queued or arrived.", "type", "direction")
	typeBytes    = profilerMetrics.counter("type_payload_bytes_total", "Their payload.", "type", "direction")
	typeDrops    = profilerMetrics.counter("type_messages_dropped_total", "Messages dropped.", "type", "direction", "reason")
	rtt          = profilerMetrics.gauge("rtt_seconds", "Percentiles of the open connections' round trips.", "percentile")
	perLane      = newCountMetrics(&profilerMetrics, "lane_", "lane", "name", "kind")
)

// NewProfilerCollector returns a collector of traffic by payload type and by lane.
// [profiler.Config.MaxTypes] bounds the values of the label "type".
func NewProfilerCollector(p *profiler.Profiler) prometheus.Collector {
	return newCollector(profilerMetrics, func(out sink) { out.profile(p.Snapshot()) })
}

func (out sink) profile(s *profiler.Snapshot) {
	for _, t := range s.Types {
		out.both(typeMessages, float64(t.Sent.Messages), float64(t.Received.Messages), t.Name)
		out.both(typeBytes, float64(t.Sent.Bytes), float64(t.Received.Bytes), t.Name)
		for direction, flow := range map[string]profiler.Flow{sent: t.Sent, received: t.Received} {
			for why, n := range flow.Drops {
				if n > 0 { // most types never meet most fates
					out.put(typeDrops, float64(n), t.Name, direction, reasonValue(why))
				}
			}
		}
	}
	for _, lane := range s.Lanes {
		out.counts(perLane, &lane.Counts, strconv.Itoa(lane.Index), lane.Name, lane.Kind)
	}
	if last := len(s.MedianRTT) - 1; last >= 0 && s.Open > 0 {
		out.put(rtt, float64(s.MedianRTT[last]), "50")
		out.put(rtt, float64(s.SlowRTT[last]), "99")
	}
}
