// Package contestant puts each transport behind one small interface, at its best settings.
package contestant

import (
	"context"
	"net/url"

	"github.com/lanes/lanes/bench/internal/message"
	"github.com/lanes/lanes/profiler"
)

// MaxUDPPayload fills an IPv4 packet of 1500 bytes, which no contestant may exceed.
const MaxUDPPayload = 1472

// loopback is where every server listens.
const loopback = "127.0.0.1:0"

// Plan tells a transport what a workload is going to do, as a programmer would know it.
type Plan struct {
	// Channels are those in use. The first is message.Ordered.
	Channels []message.Channel
	// FlatOut says that a sender never pauses, so that large buffers pay.
	FlatOut bool
	// Ticks says that Flush ends each group of sends, so that a transport may gather them.
	Ticks bool
}

// bufferSize is enough for any message of the plan, and wastes no memory on a quiet connection.
func (p Plan) bufferSize() int {
	if p.FlatOut {
		return 128 << 10
	}
	return 512
}

// A Transport makes connections. What it opens lasts until the process exits.
type Transport interface {
	// Listen returns a URL to dial. It calls accept with each connection, on a goroutine of its own,
	// and fail if it cannot go on.
	Listen(plan Plan, accept func(Conn), fail func(error)) (*url.URL, error)
	// Dial connects to u, whose host may have been replaced with a relay's.
	Dial(ctx context.Context, plan Plan, u *url.URL) (Conn, error)
}

// A Conn carries messages.
type Conn interface {
	// Send sends p on the channel that it names. Each channel takes one caller at a time.
	Send(p []byte) error
	// Flush ends a tick.
	Flush() error
	// Receive passes each message to handle until either fails. Calls for different channels may overlap.
	Receive(handle func(p []byte) error) error
}

// A Contestant is a transport with its settings.
type Contestant struct {
	Name string
	// Family is the name that all settings of one transport share.
	Family string
	Transport
}

// All lists the contestants.
var All = []Contestant{
	{"udp", "udp", lanesTransport{scheme: "udp"}},
	{"quic", "quic", lanesTransport{scheme: "quic"}},
	{"udp-profiled", "udp", lanesTransport{scheme: "udp", profiler: profiler.New(nil)}},
	{"quic-go", "quic-go", quicTransport{}},
	{"quic-go-buffered", "quic-go", quicTransport{buffered: true}},
	{"quic-go-1200", "quic-go", quicTransport{packetSize: 1200}},
	{"kcp-go", "kcp-go", kcpTransport{}},
	{"kcp-go-delay", "kcp-go", kcpTransport{writeDelay: true}},
	{"kcp-go-fec", "kcp-go", kcpTransport{dataShards: 2, parityShards: 2}},
	{"tcp", "tcp", tcpTransport{}},
	{"tcp-buffered", "tcp", tcpTransport{buffered: true}},
}

// ByName returns the contestant of that name.
func ByName(name string) (Contestant, bool) {
	for _, c := range All {
		if c.Name == name {
			return c, true
		}
	}
	return Contestant{}, false
}

// acceptAll gives each connection a goroutine, which sets it up and then passes it to accept.
func acceptAll[T any](next func() (T, error), setUp func(T) (Conn, error), accept func(Conn), fail func(error)) {
	for {
		raw, err := next()
		if err != nil {
			fail(err)
			return
		}
		go func() {
			conn, err := setUp(raw)
			if err != nil {
				fail(err)
				return
			}
			go accept(conn) // on a fresh stack, as a handshake grows this one
		}()
	}
}
