package profiler

import "github.com/lanes/lanes"

// maxLanes bounds the lanes that are told apart. A dialer takes its lanes from its peer.
const maxLanes = 2 * lanes.MaxLanes

// LaneID identifies a lane. Connections whose lanes agree in all three are summed.
type LaneID struct {
	// Index is -1 for the lane named [Other].
	Index int
	// Name is quoted unless it is plain text.
	Name, Kind string
}

// A lane sums the like lanes of all connections.
type lane struct {
	id           LaneID
	past, counts lanes.Counts // of retired connections, and of all
	rates        rates
}

type laneTable struct {
	byID map[LaneID]*lane
	all  []*lane
}

// find returns the sums for a connection's lanes.
func (t *laneTable) find(configs []lanes.LaneConfig) []*lane {
	if t.byID == nil {
		t.byID = make(map[LaneID]*lane)
	}
	found := make([]*lane, len(configs))
	for i, cfg := range configs {
		id := LaneID{i, displayName(cfg.Name), cfg.Kind.String()}
		if t.byID[id] == nil && len(t.all) >= maxLanes {
			id = LaneID{Index: -1, Name: Other}
		}
		if t.byID[id] == nil {
			t.byID[id] = &lane{id: id}
			t.all = append(t.all, t.byID[id])
		}
		found[i] = t.byID[id]
	}
	return found
}

// rewind starts the counts afresh, for the live connections' to be added.
func (t *laneTable) rewind() {
	for _, lane := range t.all {
		lane.counts = lane.past
	}
}
