package workload

import (
	"math"
	"slices"
	"time"
)

// Side is what one process saw of the window.
type Side struct {
	Elapsed time.Duration // between its readings at the two ends of the window
	CPU     time.Duration
	Bytes   int64 // payload received
	Memory  int64 // heap and stacks in use, beyond what it had without connections

	// These are of messages stamped in the window.
	Sent, Arrived int64
	Latencies     []time.Duration
}

// A Flow is a server and its clients.
type Flow struct{ Server, Client Side }

// Outcome is all that one trial saw.
type Outcome struct {
	Flow         // the first
	Flows []Flow // all that shared the link
	// Clients is the number of connections in a flow.
	Clients int
	// WireRate is the bytes per second offered to the link, both ways, with IP and UDP headers.
	WireRate float64
}

// A Metric is one figure of a workload.
type Metric struct {
	// Name is also the unit.
	Name           string
	HigherIsBetter bool
	// Of returns the figure, or a value that is not finite if the messages behind it did not arrive.
	Of func(Outcome) float64
}

// The names of the metrics that have targets.
const (
	Gbits       = "Gbit/s"
	Mbits       = "Mbit/s"
	MessageRate = "million messages/s"
	MedianRTT   = "median µs"
	P99         = "p99 ms"
	Wire        = "wire"
	TickCPU     = "CPU µs per client and tick"
	Delivered   = "% delivered"
	Memory      = "KiB per connection"
	IdleCPU     = "% CPU"
	LeastShare  = "least % of link"
)

var (
	gbits       = Metric{Gbits, true, func(o Outcome) float64 { return o.byteRate() * 8 / 1e9 }}
	mbits       = Metric{Mbits, true, func(o Outcome) float64 { return o.byteRate() * 8 / 1e6 }}
	secondMbits = Metric{"second flow's Mbit/s", true, func(o Outcome) float64 { return o.Flows[1].byteRate() * 8 / 1e6 }}
	messageRate = Metric{MessageRate, true, func(o Outcome) float64 { return o.byteRate() / smallSize / 1e6 }}
	wire        = Metric{Wire, false, func(o Outcome) float64 { return o.WireRate / o.byteRate() }}

	medianRTT    = latency(MedianRTT, 0.5, time.Microsecond)
	p99RTT       = latency("p99 µs", 0.99, time.Microsecond)
	medianOneWay = latency("median ms", 0.5, time.Millisecond)
	p99OneWay    = latency(P99, 0.99, time.Millisecond)

	tickCPU = Metric{TickCPU, false, func(o Outcome) float64 {
		return o.Server.CPU.Seconds() * 1e6 * messagesPerTick / float64(o.Server.Sent)
	}}
	delivered = Metric{Delivered, true, func(o Outcome) float64 {
		// What a sender was too slow to send is missing too. The last tick may fall either side of the end.
		due := int64(o.Clients) * int64(o.Server.Elapsed/tickPeriod-1)
		up := float64(o.Server.Arrived) / float64(max(o.Client.Sent, due))
		down := float64(o.Client.Arrived) / float64(max(o.Server.Sent, due*messagesPerTick))
		return 100 * min(up, down, 1)
	}}

	memory  = Metric{Memory, false, func(o Outcome) float64 { return float64(o.Server.Memory) / 1024 / float64(o.Clients) }}
	idleCPU = Metric{IdleCPU, false, func(o Outcome) float64 { return 100 * o.Server.CPU.Seconds() / o.Server.Elapsed.Seconds() }}
)

// byteRate is the payload that the server received per second.
func (f Flow) byteRate() float64 { return float64(f.Server.Bytes) / f.Server.Elapsed.Seconds() }

// Latencies returns the timed messages' latencies in ascending order, or nil if some never arrived.
func (f Flow) Latencies() []time.Duration {
	samples := f.Client.Latencies // round trips
	if len(samples) == 0 && f.Server.Arrived >= f.Client.Sent {
		samples = f.Server.Latencies
	}
	slices.Sort(samples)
	return samples
}

// Quantile returns the least of the sorted samples that a share q of them do not exceed.
func Quantile(sorted []time.Duration, q float64) time.Duration {
	return sorted[max(int(math.Ceil(q*float64(len(sorted))))-1, 0)]
}

func latency(name string, q float64, unit time.Duration) Metric {
	return Metric{name, false, func(o Outcome) float64 {
		samples := o.Latencies()
		if len(samples) == 0 {
			return math.NaN()
		}
		return float64(Quantile(samples, q)) / float64(unit)
	}}
}

// leastShare is the slowest flow's payload, as a share of a link of so many bits per second.
func leastShare(linkRate float64) Metric {
	return Metric{LeastShare, true, func(o Outcome) float64 {
		least := math.Inf(1)
		for _, f := range o.Flows {
			least = min(least, f.byteRate())
		}
		return 100 * least * 8 / linkRate
	}}
}
