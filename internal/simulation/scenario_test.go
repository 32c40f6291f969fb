package simulation

import (
	"time"

	"pgregory.net/rapid"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/netsim"
)

// A scenario is all that one run does. It is plain data, drawn before the run, so that rapid can shrink it.
type scenario struct {
	Seed           uint64
	Lanes          []lanes.LaneConfig
	MaxMessageSize int
	MemoryBudget   int64
	Labelled       bool
	Delay          time.Duration
	Faults         []fault // the link heals after the last
	Ends           [2]script
	Ending         ending
	Closer         int // the end that closes or aborts
	AbortAfter     time.Duration
}

// A fault is a spell of trouble on the link.
type fault struct {
	Link   netsim.Link
	Rebind bool // the dialer moves as it begins
	For    time.Duration
}

// A script is what one end does.
type script struct {
	Steps   []step
	Reading readStyle
	Buffer  int
	// The reader rests for Rest before the first message, and after each RestEvery.
	Rest      time.Duration
	RestEvery int
}

type step struct {
	After  time.Duration
	Action action
	Lane   int

	Count, Size  int
	Compressible bool
	Try, Receipt bool
	TTL          time.Duration
	Oversize     int // a lanes.Oversize, or -1 for the lane's
	Label        string
}

type action string

const (
	send      action = "send"
	broadcast action = "broadcast"
	nextPhase action = "next phase"
	compress  action = "compress"
	rekey     action = "rekey"
	closeLane action = "close lane"
)

type readStyle string

const (
	receiveAll  readStyle = "Receive from all lanes"
	receiveEach readStyle = "Receive from each lane"
	poll        readStyle = "TryReceive"
	read        readStyle = "Read"
	readFrom    readStyle = "ReadFrom"
)

type ending string

const (
	halfClose ending = "both half-close"
	probe     ending = "both probe the healed link, and half-close"
	closeOne  ending = "one closes"
	closeBoth ending = "both close"
	abort     ending = "one aborts"
)

const (
	ms = time.Millisecond
	// maxBurst bounds the bytes of a step of several messages. It is enough to fill a lane.
	maxBurst = 1500_000
)

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

func sometimes(t *rapid.T, label string) bool { return oneOf(t, label, false, false, false, true) }

var scenarios = rapid.Custom(func(t *rapid.T) scenario {
	s := scenario{
		Seed:           rapid.Uint64().Draw(t, "seed"),
		Lanes:          rapid.SliceOfN(laneConfigs, 1, 6).Draw(t, "lanes"),
		MaxMessageSize: oneOf(t, "max size", 0, 0, 0, 100_000, 3000, 500),
		MemoryBudget:   oneOf[int64](t, "budget", 0, 0, 0, 2<<20, 512<<10, 128<<10),
		Labelled:       sometimes(t, "labelled"),
		Delay:          oneOf(t, "delay", 10*ms, ms, 40*ms, 150*ms),
		Ending:         oneOf(t, "ending", halfClose, probe, closeOne, abort, closeBoth),
		Closer:         rapid.IntRange(0, 1).Draw(t, "closer"),
		AbortAfter:     time.Duration(rapid.IntRange(0, 2000).Draw(t, "abort after")) * ms,
	}
	s.Faults = rapid.SliceOfN(faults(s.Delay), 1, 8).Draw(t, "faults")
	for i := range s.Ends {
		s.Ends[i] = script{
			Steps:     slicesOfSteps(t, len(s.Lanes)),
			Reading:   oneOf(t, "reading", receiveAll, receiveEach, poll, read, readFrom),
			Buffer:    oneOf(t, "buffer", 64<<10, 1500, 300),
			Rest:      oneOf(t, "rest", 0, 0, 20*ms, 1500*ms),
			RestEvery: oneOf(t, "rest every", 1000, 300),
		}
	}
	return s
})

var laneConfigs = rapid.Custom(func(t *rapid.T) lanes.LaneConfig {
	return lanes.LaneConfig{
		Kind:         lanes.Kind(rapid.IntRange(0, int(lanes.UnreliableUnordered)).Draw(t, "kind")),
		Priority:     oneOf(t, "priority", 0, 0, 1, -1),
		Weight:       oneOf(t, "weight", 0, 3, 100),
		Oversize:     oneOf(t, "oversize", lanes.Fragment, lanes.UpgradeToReliable, lanes.Drop),
		NoRedundancy: sometimes(t, "no redundancy"),
	}
})

func faults(delay time.Duration) *rapid.Generator[fault] {
	return rapid.Custom(func(t *rapid.T) fault {
		return fault{
			Link: netsim.Link{
				Delay:     delay,
				Loss:      oneOf(t, "loss", 0, 0.1, 0.3, 0.02, 1),
				BurstLoss: oneOf(t, "bursts", 0, 0, 0.1),
				Reorder:   oneOf(t, "reorder", 0, 0.2),
				Jitter:    oneOf(t, "jitter", 0, 0, 30*ms),
				Duplicate: oneOf(t, "duplicate", 0, 0.1),
				Corrupt:   oneOf(t, "corrupt", 0, 0, 0.05),
				Rate:      oneOf[int64](t, "rate", 0, 20e6, 1e6),
				MTU:       oneOf(t, "MTU", 0, 1200, 1350),
			},
			Rebind: sometimes(t, "rebind"),
			For:    oneOf(t, "for", 500*ms, 2000*ms, 100*ms, 20*ms),
		}
	})
}

// slicesOfSteps joins several lists, since rapid keeps each short.
func slicesOfSteps(t *rapid.T, laneCount int) (all []step) {
	for range 4 {
		all = append(all, rapid.SliceOfN(steps(laneCount), 0, 20).Draw(t, "steps")...)
	}
	return all
}

var sizes = rapid.OneOf(
	rapid.IntRange(idSize, 100), rapid.IntRange(idSize, 1000), rapid.IntRange(990, 1500), rapid.IntRange(2000, 2100),
	rapid.IntRange(2100, 70_000), rapid.SampledFrom([]int{0, 0, 20_000, 300_000, lanes.MaxUnreliableMessageSize, maxBurst}),
)

func steps(laneCount int) *rapid.Generator[step] {
	return rapid.Custom(func(t *rapid.T) step {
		s := step{
			After: oneOf(t, "after", 0, 0, ms, 30*ms, 300*ms),
			Action: oneOf(t, "action", send, send, send, send, send, nextPhase, broadcast, send, compress, send, rekey,
				closeLane, send, send),
			Lane: rapid.IntRange(0, laneCount-1).Draw(t, "lane"),
			Size: sizes.Draw(t, "size"),
		}
		if s.Action != send && s.Action != broadcast {
			return s
		}
		s.Count = min(oneOf(t, "count", 1, 3, 20, 200, 1), maxBurst/max(s.Size, 1))
		s.Compressible, s.Try = rapid.Bool().Draw(t, "compressible"), sometimes(t, "try")
		s.Oversize = oneOf(t, "oversize", -1, -1, int(lanes.Fragment), int(lanes.UpgradeToReliable), int(lanes.Drop))
		s.Label = oneOf(t, "label", "", "move", "a label that takes all of its 32 bytes")
		if s.Size > 0 { // empty messages cannot be told apart, so they are only counted
			s.Receipt, s.TTL = sometimes(t, "receipt"), oneOf(t, "TTL", 0, 0, 0, 0, 300*ms, 20*ms)
		}
		return s
	})
}
