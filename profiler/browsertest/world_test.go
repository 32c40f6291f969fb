package browsertest

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"testing"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
	"github.com/lanes/lanes/profiler"
)

// A world is a profiled listener on a network in memory. It runs in real time, as the browser does.
type world struct {
	*lanetest.World
	profiler *profiler.Profiler
	listener *lanes.Listener
	hosts    uint16
}

var quiet = slog.New(slog.DiscardHandler)

func newWorld(t *testing.T, scheme string, list ...lanes.LaneConfig) *world {
	w := &world{
		World:    &lanetest.World{Network: netsim.New(1, netsim.Link{}), T: t, Scheme: scheme},
		profiler: profiler.New(nil),
	}
	w.listener = w.Listen(&lanes.Config{Lanes: list, Trace: w.profiler.Trace, Logger: quiet})
	return w
}

// join connects a new host over a link of its own. Both ends read all that comes.
func (w *world) join(link netsim.Link) (client, server *lanes.Conn) {
	w.hosts++
	home, host := netip.MustParseAddrPort(lanetest.ServerAddr).Addr(), netip.AddrFrom4([4]byte{198, 51, 100, byte(w.hosts)})
	lanetest.Must(w.T, errors.Join(w.SetRoute(home, host, link), w.SetRoute(host, home, link)))
	client, server = w.Connect(w.listener, &lanes.Config{Socket: w.Socket(host.String() + ":0"), Logger: quiet})
	go discard(w.T.Context(), client)
	go discard(w.T.Context(), server)
	return client, server
}

func discard(ctx context.Context, c *lanes.Conn) {
	for err := error(nil); err == nil; {
		_, err = c.Receive(ctx, nil)
	}
}
