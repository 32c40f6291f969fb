// Package quicbackend carries lanes over QUIC, with quic-go.
//
// It pulls chunks from a session in parcels, sends each parcel on a stream or in a datagram as its class
// demands, and has the peer confirm it, since quic-go does not say what arrived. docs/quic.md describes
// the framing.
package quicbackend

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/qlog"
	"github.com/quic-go/quic-go/qlogwriter"

	"github.com/lanes/lanes/internal/backend"
)

const (
	basePacketSize = 1200

	// Streams are always drained, so a window only has to span what arrives behind a lost packet.
	// The connection's is the most that a peer can make quic-go hold.
	firstStreamWindow, maxStreamWindow = 2 << 20, 16 << 20
	firstConnWindow, maxConnWindow     = 3 << 20, 24 << 20

	// maxLoneStreams bounds the unordered and sequenced parcels on their way.
	maxLoneStreams = 2048

	// forever stands in for no timeout, which quic-go does not offer.
	forever = 10 * 365 * 24 * time.Hour
)

type endpoint struct {
	cfg   backend.Config
	ids   connIDs
	taps  taps
	gate  backend.Gate
	meter backend.Meter
	group sync.WaitGroup // every goroutine of ours

	streak                        streak // belongs to the socket's reader
	garbage, badVersion, deferred atomic.Uint64
	listens                       atomic.Bool

	mu            sync.Mutex
	transport     *quic.Transport // made by the first Listen or Dial
	stopListening func()
}

// New returns an endpoint that speaks QUIC on the configured socket.
func New(cfg backend.Config) backend.Endpoint {
	return &endpoint{cfg: cfg, ids: newConnIDs(), stopListening: func() {}}
}

// open starts the transport on first use. That late, because quic-go takes its reset key only at the start.
func (e *endpoint) open(resetKey *quic.StatelessResetKey) (*quic.Transport, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.transport != nil {
		return e.transport, nil
	}
	var err error
	for conn := range e.sockets {
		t := &quic.Transport{
			Conn:                  conn,
			ConnectionIDGenerator: e.ids,
			StatelessResetKey:     resetKey,
			VerifySourceAddress:   demandRetry,
			ConnContext:           e.enterGate,
			Tracer:                dropCounter{e},
		}
		// quic-go has no call that only starts a transport. An empty packet to nowhere does it.
		if _, err = t.WriteTo(nil, nowhere); err == nil {
			e.transport = t
			break
		}
	}
	return e.transport, err
}

func (e *endpoint) quicConfig(handshakeTimeout time.Duration) *quic.Config {
	return &quic.Config{
		Versions:                       []quic.Version{quic.Version1},
		HandshakeIdleTimeout:           handshakeTimeout,
		MaxIdleTimeout:                 forever,
		InitialStreamReceiveWindow:     firstStreamWindow,
		MaxStreamReceiveWindow:         maxStreamWindow,
		InitialConnectionReceiveWindow: firstConnWindow,
		MaxConnectionReceiveWindow:     maxConnWindow,
		MaxIncomingStreams:             1 + backend.MaxLanes,
		MaxIncomingUniStreams:          maxLoneStreams,
		EnableDatagrams:                true,
		InitialPacketSize:              basePacketSize,
		DisablePathMTUDiscovery:        !e.cfg.LargePackets,
	}
}

// afterFunc is context.AfterFunc for a function that Close waits for. Either ctx ends or stop is called.
func (e *endpoint) afterFunc(ctx context.Context, f func()) (stop func() bool) {
	e.group.Add(1)
	cancel := context.AfterFunc(ctx, func() {
		defer e.group.Done()
		f()
	})
	return func() bool {
		stopped := cancel()
		if stopped {
			e.group.Done()
		}
		return stopped
	}
}

func (e *endpoint) Stats() backend.EndpointStats {
	return backend.EndpointStats{
		Wire:       e.meter.Read(),
		Garbage:    e.garbage.Load(),
		BadVersion: e.badVersion.Load(),
		Deferred:   e.deferred.Load(),
	}
}

func (e *endpoint) Close() {
	e.StopListening()
	e.mu.Lock()
	t := e.transport
	e.mu.Unlock()
	if t != nil {
		_ = t.Close() // fails only on a socket of its own
	}
	e.group.Wait()
}

// dropCounter counts the long-header packets that quic-go turns away. The socket counts the others.
type dropCounter struct{ *endpoint }

func (c dropCounter) RecordEvent(event qlogwriter.Event) {
	switch event := event.(type) {
	case qlog.VersionNegotiationSent:
		c.badVersion.Add(1)
	case qlog.PacketDropped:
		switch {
		case event.Trigger == qlog.PacketDropDOSPrevention:
			c.deferred.Add(1)
		case event.Header.PacketType != qlog.PacketType1RTT:
			c.garbage.Add(1)
		}
	}
}

func (dropCounter) Close() error { return nil }
