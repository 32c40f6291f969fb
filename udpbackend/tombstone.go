package udpbackend

import (
	"sync"
	"time"

	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/socket"
)

const (
	maxTombstones = 4096
	tombstoneLife = 10 * time.Second
	// goodbyeGap is the least time between two repeats of a goodbye.
	goodbyeGap = 50 * time.Millisecond
)

// A tombstone answers for a closed connection, in case all of its goodbyes were lost.
type tombstone struct {
	id      connID
	expires mono.Time
	path    socket.Path
	goodbye []byte // a sealed packet, or nil to say nothing

	mu     sync.Mutex
	saidAt mono.Time
}

// answer returns the goodbye, if a packet that came by path deserves it. The packet cannot be authenticated,
// so only the peer's proven address is answered.
func (t *tombstone) answer(now mono.Time, path socket.Path) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	if path.Remote != t.path.Remote || now.Sub(t.saidAt) < goodbyeGap {
		return nil
	}
	t.saidAt = now
	return t.goodbye
}

// A graveyard holds the most recent tombstones.
type graveyard struct {
	byID  map[connID]*tombstone
	byAge queue[*tombstone]
}

func (g *graveyard) add(now mono.Time, id connID, t *tombstone) {
	g.prune(now, maxTombstones-1)
	if g.byID == nil {
		g.byID = make(map[connID]*tombstone)
	}
	t.id, t.expires, t.saidAt = id, now.Add(tombstoneLife), now
	g.byID[id] = t
	g.byAge.push(t)
}

func (g *graveyard) find(now mono.Time, id connID) *tombstone {
	g.prune(now, maxTombstones)
	return g.byID[id]
}

func (g *graveyard) prune(now mono.Time, keep int) {
	for all := g.byAge.items(); len(all) > keep || len(all) > 0 && all[0].expires <= now; all = g.byAge.items() {
		delete(g.byID, all[0].id)
		g.byAge.drop(1)
	}
}
