// Package workload defines what is measured: each workload's traffic, its link and its figures.
package workload

import (
	"fmt"
	"time"

	"github.com/lanes/lanes/bench/internal/contestant"
	"github.com/lanes/lanes/bench/internal/message"
	"github.com/lanes/lanes/netsim"
)

// A Workload is traffic between a server and its clients, and the figures taken from it.
type Workload struct {
	Name, About string
	// Entries are the contestants that take part. Two joined by "+" share the link.
	Entries []string
	Metrics []Metric

	Plan           contestant.Plan
	Clients        int
	Server, Client Role
	Link           *netsim.Link // nil for loopback without a relay

	// The traffic runs for Warmup, and is then measured for Duration. Stamped messages that are still on their
	// way then get Patience.
	Warmup, Duration, Patience time.Duration
}

const (
	ms   = time.Millisecond
	mbit = 1_000_000
)

var (
	ordered     = []message.Channel{message.Ordered}
	quietPlan   = contestant.Plan{Channels: ordered}
	flatOutPlan = contestant.Plan{Channels: ordered, FlatOut: true}

	overUDP = []string{"udp", "quic", "quic-go", "kcp-go", "kcp-go-delay"}
	withTCP = and(overUDP, "tcp")
)

// All lists the workloads.
var All = []Workload{
	{
		Name: "bulk", About: "32 KiB reliable ordered messages, flat out",
		Entries: and(withTCP, "quic-go-1200"), Metrics: []Metric{gbits},
		Plan: flatOutPlan, Clients: 1, Client: sending(flatOut(bulkSize)),
		Warmup: 500 * ms, Duration: 2 * time.Second,
	},
	{
		Name: "small", About: "64-byte reliable ordered messages, one send each, flat out",
		Entries: and(withTCP, "tcp-buffered", "quic-go-buffered", "quic-go-1200", "udp-profiled"), Metrics: []Metric{messageRate},
		Plan: flatOutPlan, Clients: 1, Client: sending(flatOut(smallSize)),
		Warmup: 500 * ms, Duration: 2 * time.Second,
	},
	{
		Name: "pingpong", About: "one 64-byte reliable message there and back",
		// Write delay would only add its 10 ms each way.
		Entries: []string{"udp", "quic", "quic-go", "kcp-go", "tcp", "quic-go-1200"}, Metrics: []Metric{medianRTT, p99RTT},
		Plan: quietPlan, Clients: 1, Server: echoing, Client: pinging,
		Warmup: 500 * ms, Duration: 2 * time.Second,
	},
	{
		Name: "crowd", About: "clients at 30 Hz: one message up and four down each tick",
		Entries: and(withTCP, "udp-profiled"), Metrics: []Metric{tickCPU, delivered},
		Plan:    contestant.Plan{Channels: []message.Channel{message.Ordered, message.Unreliable}, Ticks: true},
		Clients: 500, Server: hosting, Client: playing,
		Warmup: time.Second, Duration: 4 * time.Second, Patience: time.Second,
	},
	{
		Name: "idle", About: "silent connections, a goroutine waiting on each",
		Entries: []string{"udp", "quic", "quic-go", "kcp-go", "tcp"}, Metrics: []Metric{memory, idleCPU},
		Plan: quietPlan, Clients: 4000,
		Warmup: 5 * time.Second, Duration: 5 * time.Second, // two rounds of keep-alives
	},
	paced("lossy", preset("lossy"), 30*time.Second),
	paced("fading", preset("fading"), 30*time.Second),
	paced("clean", netsim.Link{Delay: 25 * ms}, 5*time.Second),
	impaired(preset("lossybulk"), Workload{
		Name: "lossybulk", About: "bulk",
		Entries: overUDP, Metrics: []Metric{mbits, wire},
		Plan: flatOutPlan, Client: sending(flatOut(bulkSize)),
		Duration: 10 * time.Second,
	}),
	impaired(preset("mixed"), Workload{
		Name: "mixed", About: "bulk, and 100-byte messages at 60 Hz with a higher priority",
		Entries: overUDP, Metrics: []Metric{p99OneWay, medianOneWay, mbits},
		Plan:   contestant.Plan{Channels: []message.Channel{message.Ordered, message.Urgent}, FlatOut: true},
		Server: timing, Client: sending(flatOut(bulkSize), updates(message.Urgent)),
		Duration: 20 * time.Second, Patience: 30 * time.Second,
	}),
	fairness(50 * ms),
	fairness(250 * ms),
}

func paced(name string, link netsim.Link, duration time.Duration) Workload {
	return impaired(link, Workload{
		Name: name, About: "100-byte reliable ordered messages at 60 Hz",
		Entries: and(overUDP, "kcp-go-fec"), Metrics: []Metric{p99OneWay, medianOneWay, wire},
		Plan: quietPlan, Server: timing, Client: sending(updates(message.Ordered)),
		Duration: duration, Patience: 30 * time.Second,
	})
}

func fairness(queue time.Duration) Workload {
	const rate = 20 * mbit
	return impaired(netsim.Link{Rate: rate, Delay: 25 * ms, Queue: queue}, Workload{
		Name: fmt.Sprint("fair", queue.Milliseconds()), About: "two bulk flows share the link",
		Entries: []string{"udp+quic-go", "udp+udp"}, Metrics: []Metric{leastShare(rate), mbits, secondMbits},
		Plan: flatOutPlan, Client: sending(flatOut(bulkSize)),
		Duration: 20 * time.Second,
	})
}

// impaired puts w on a link.
func impaired(link netsim.Link, w Workload) Workload {
	link.MTU = contestant.MaxUDPPayload
	w.About += "; " + link.String()
	w.Link, w.Clients, w.Warmup = &link, 1, 3*time.Second
	return w
}

func preset(name string) netsim.Link {
	link, err := netsim.Preset(name)
	if err != nil {
		panic(err)
	}
	return link
}

func and(entries []string, more ...string) []string {
	return append(entries[:len(entries):len(entries)], more...)
}

// ByName returns the workload of that name.
func ByName(name string) (Workload, bool) {
	for _, w := range All {
		if w.Name == name {
			return w, true
		}
	}
	return Workload{}, false
}
