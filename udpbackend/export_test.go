package udpbackend

import (
	"testing"

	"github.com/lanes/lanes/internal/backend"
)

// SetKeyLifetime makes keys last the given number of packets until the test ends.
func SetKeyLifetime(t *testing.T, packets uint64) {
	keyLifetime = packets
	t.Cleanup(func() { keyLifetime = packetsPerKey })
}

// Handshakes returns how many handshakes hold memory.
func Handshakes(of backend.Endpoint) int {
	e := of.(*endpoint)
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.handshakes)
}
