// Package lanesprom exports the figures of listeners and profilers to Prometheus.
//
//	prometheus.MustRegister(lanesprom.NewListenerCollector(l), lanesprom.NewProfilerCollector(p))
//
// No label names a peer, so the number of series does not grow with the connections. To register several
// listeners, give each a label with [prometheus.WrapRegistererWith].
package lanesprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/lanes/lanes"
)

var (
	listenerMetrics metricSet

	connections = listenerMetrics.gauge("connections", "Connections that are open.")
	admitted    = listenerMetrics.counter("connections_admitted_total", "Connections that were admitted.")
	refused     = listenerMetrics.counter("connections_refused_total", "Dialers that were refused.", "reason")
	deferred    = listenerMetrics.counter("handshakes_deferred_total", "Handshakes put off because too many were unfinished.")
	memory      = listenerMetrics.gauge("memory_bytes", "What the connections hold of the memory budget.")
	meanRTT     = listenerMetrics.gauge("mean_rtt_seconds", "The mean round trip of the open connections.")
	meanJitter  = listenerMetrics.gauge("mean_jitter_seconds", "The mean deviation of their round trips.")
	packets     = listenerMetrics.counter("packets_total", "Packets that crossed the socket.", "direction")
	wireBytes   = listenerMetrics.counter("wire_bytes_total", "Their bytes, without IP and UDP headers.", "direction")
	packetsLost = listenerMetrics.counter("packets_lost_total", "Packets that were sent and lost.")
	garbage     = listenerMetrics.counter("garbage_packets_total", "Packets that were malformed, forged or for no connection.")
	totals      = newCountMetrics(&listenerMetrics, "")
)

// NewListenerCollector returns a collector of a listener's [lanes.ListenerStats]. It needs no profiler.
func NewListenerCollector(l *lanes.Listener) prometheus.Collector {
	return newCollector(listenerMetrics, func(out sink) { out.listener(l.Stats()) })
}

// NewPacketConnCollector is [NewListenerCollector] for a [lanes.PacketConn].
func NewPacketConnCollector(p *lanes.PacketConn) prometheus.Collector {
	return newCollector(listenerMetrics, func(out sink) { out.listener(p.Stats().ListenerStats) })
}

func (out sink) listener(s lanes.ListenerStats) {
	out.put(connections, float64(s.Conns))
	out.put(admitted, float64(s.Admitted))
	for cause := lanes.ErrServerFull; cause <= lanes.ErrUntrusted; cause++ {
		out.put(refused, float64(s.Refused[cause]), labelValue(cause.Error()))
	}
	out.put(deferred, float64(s.Deferred))
	out.put(memory, float64(s.Memory))
	out.put(meanRTT, s.RTT.Seconds())
	out.put(meanJitter, s.Jitter.Seconds())
	out.both(packets, float64(s.PacketsSent), float64(s.PacketsReceived))
	out.both(wireBytes, float64(s.BytesSent), float64(s.BytesReceived))
	out.put(packetsLost, float64(s.PacketsLost))
	out.put(garbage, float64(s.Garbage))
	out.counts(totals, &s.Counts)
}
