//go:build !race

package lanes_test

import (
	"errors"
	"testing"
	"time"

	"github.com/lanes/lanes"
)

// TestSteadyPathAllocatesNothing counts the allocations of both ends and their backend, on real sockets.
// The race detector makes sync.Pool drop what it is given.
func TestSteadyPathAllocatesNothing(t *testing.T) {
	client, server, err := loopbackPair("udp", nil)
	must(t, err)
	defer client.Abort(0, "")
	defer server.Abort(0, "")
	must(t, errors.Join(client.SetDeadline(time.Now().Add(time.Minute)), server.SetDeadline(time.Now().Add(time.Minute))))

	ctx := t.Context()
	for lane := range uu + 1 {
		for _, size := range []int{64, 5000} {
			p, view := make([]byte, size), client.Lane(lane)
			exchange := func() {
				must(t, client.Send(lane, p))
				m, err := server.Receive(ctx, p)
				must(t, err)
				must(t, server.Send(lane, m.Data, lanes.WithTTL(time.Minute)))
				_, _, err = view.ReadFrom(p)
				must(t, err)
			}
			testing.AllocsPerRun(200, exchange) // fills the pools
			if allocs := testing.AllocsPerRun(500, exchange); allocs > 0 {
				t.Errorf("%v, %d bytes: %v allocations for each exchange", lanes.Kind(lane), size, allocs)
			}
		}
	}
}
