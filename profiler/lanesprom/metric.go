package lanesprom

import (
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lanes/lanes"
)

// The values of the label "direction".
const sent, received = "sent", "received"

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

// A metricSet is all that one collector may report.
type metricSet struct{ descs []*prometheus.Desc }

func (s *metricSet) add(kind prometheus.ValueType, name, help string, labels []string) metric {
	desc := prometheus.NewDesc("lanes_"+name, help, labels, nil)
	s.descs = append(s.descs, desc)
	return metric{desc, kind}
}

func (s *metricSet) counter(name, help string, labels ...string) metric {
	return s.add(prometheus.CounterValue, name, help, labels)
}

func (s *metricSet) gauge(name, help string, labels ...string) metric {
	return s.add(prometheus.GaugeValue, name, help, labels)
}

type collector struct {
	metrics metricSet
	collect func(sink)

	mu    sync.Mutex
	peaks map[series]float64 // of counters
}

type series struct {
	desc   *prometheus.Desc
	labels string
}

func newCollector(metrics metricSet, collect func(sink)) *collector {
	return &collector{metrics: metrics, collect: collect, peaks: make(map[series]float64)}
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.metrics.descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.collect(sink{out, c.peaks})
}

type sink struct {
	metrics chan<- prometheus.Metric
	peaks   map[series]float64
}

// put reports a value. A count of losses falls when something was only late, and Prometheus would take
// that for a restart, so a counter holds its peak.
func (out sink) put(m metric, value float64, labels ...string) {
	if m.kind == prometheus.CounterValue {
		key := series{m.desc, strings.Join(labels, "\x00")}
		value = max(value, out.peaks[key])
		out.peaks[key] = value
	}
	out.metrics <- prometheus.MustNewConstMetric(m.desc, m.kind, value, labels...)
}

// both reports a metric whose last label is the direction.
func (out sink) both(m metric, sentValue, receivedValue float64, labels ...string) {
	out.put(m, sentValue, with(labels, sent)...)
	out.put(m, receivedValue, with(labels, received)...)
}

func with(labels []string, more ...string) []string { return slices.Concat(labels, more) }

func labelValue(words string) string { return strings.ToLower(strings.ReplaceAll(words, " ", "_")) }

func reasonValue(why int) string { return labelValue(lanes.DropReason(why).String()) }

// countMetrics are the metrics of a [lanes.Counts].
type countMetrics struct{ messages, payload, dropped, lost, resent, redundant, queue, oldest metric }

func newCountMetrics(s *metricSet, prefix string, labels ...string) *countMetrics {
	directed := with(labels, "direction")
	return &countMetrics{
		messages:  s.counter(prefix+"messages_total", "Messages given to Send, or read.", directed...),
		payload:   s.counter(prefix+"payload_bytes_total", "The payload of messages given to Send, or read.", directed...),
		dropped:   s.counter(prefix+"messages_dropped_total", "Messages dropped.", with(labels, "reason", "direction")...),
		lost:      s.counter(prefix+"messages_lost_total", "Peers' unreliable messages of which nothing arrived.", labels...),
		resent:    s.counter(prefix+"resent_bytes_total", "Bytes sent again after a loss.", labels...),
		redundant: s.counter(prefix+"redundant_bytes_total", "Bytes sent again before any loss was known.", labels...),
		queue:     s.gauge(prefix+"queue_bytes", "Bytes that are unconfirmed, or unread.", directed...),
		oldest:    s.gauge(prefix+"queue_age_seconds", "The age of the oldest message in any send queue.", labels...),
	}
}

func (out sink) counts(m *countMetrics, c *lanes.Counts, labels ...string) {
	out.both(m.messages, float64(c.MessagesSent), float64(c.MessagesReceived), labels...)
	out.both(m.payload, float64(c.PayloadSent), float64(c.PayloadReceived), labels...)
	for why := 1; why < len(c.SendDrops); why++ {
		out.both(m.dropped, float64(c.SendDrops[why]), float64(c.ReceiveDrops[why]), with(labels, reasonValue(why))...)
	}
	out.put(m.lost, float64(c.MessagesLost), labels...)
	out.put(m.resent, float64(c.BytesResent), labels...)
	out.put(m.redundant, float64(c.BytesRedundant), labels...)
	out.both(m.queue, float64(c.SendQueue), float64(c.ReceiveQueue), labels...)
	out.put(m.oldest, c.Oldest.Seconds(), labels...)
}
