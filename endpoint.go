package lanes

import (
	"crypto/rand"
	"net"
	"sync/atomic"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/quicbackend"
	"github.com/lanes/lanes/udpbackend"
)

// An endpointID tells one Dial, Listener or PacketConn from every other, a restarted one included.
type endpointID [16]byte

func newEndpointID() (id endpointID) {
	_, _ = rand.Read(id[:]) // it never fails
	return id
}

// An endpoint is a backend on a socket, which lives as long as anything holds it.
type endpoint struct {
	backend.Endpoint
	socket  net.PacketConn
	owned   bool
	holders atomic.Int64
}

// openEndpoint starts a backend on cfg.Socket, or else on a new socket. The caller holds it.
func openEndpoint(scheme string, cfg *Config, network, address string) (*endpoint, error) {
	e := &endpoint{socket: cfg.Socket, owned: cfg.Socket == nil}
	if e.owned {
		var err error
		if e.socket, err = net.ListenPacket(network, address); err != nil {
			return nil, err
		}
	}
	start := udpbackend.New
	if scheme == "quic" {
		start = quicbackend.New
	}
	e.Endpoint = start(backend.Config{
		Socket: e.socket, Exclusive: e.owned, GoodbyePackets: cfg.DisconnectPackets,
		LargePackets: cfg.LargePackets, MaxSendRate: cfg.MaxSendRate,
	})
	e.hold()
	return e, nil
}

// hold adds a holder. The caller must be one already, or know that there is one.
func (e *endpoint) hold() { e.holders.Add(1) }

// letGo removes a holder, and closes the endpoint after the last. That waits for the backend's goroutines.
func (e *endpoint) letGo() {
	if e.holders.Add(-1) > 0 {
		return
	}
	e.Close()
	if e.owned {
		_ = e.socket.Close() // nothing is buffered that an error could speak of
	}
}
