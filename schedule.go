package lanes

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/lanes/lanes/internal/backend"
)

// baseQuantum is how many bytes the lightest lane of a priority may send in one turn.
const baseQuantum = 1500

// A scheduler picks the lane to serve next: the highest priority first, and lanes of equal priority in
// turn. Each end has one for sending, where turns are weighted (deficit round robin), and one for reading.
type scheduler struct {
	levels []level // highest priority first
}

// A level is the lanes of one priority.
type level struct {
	lanes uint64
	turn  int // the lane whose turn it is, or the first after it that is ready
}

func newScheduler(lanes []LaneConfig) scheduler {
	var priorities []int
	for _, l := range lanes {
		priorities = append(priorities, l.Priority)
	}
	slices.SortFunc(priorities, func(a, b int) int { return cmp.Compare(b, a) })
	priorities = slices.Compact(priorities)
	s := scheduler{make([]level, len(priorities))}
	for i, l := range lanes {
		s.levels[slices.Index(priorities, l.Priority)].lanes |= 1 << i
	}
	return s
}

// pick returns the lane whose turn it is among ready, which is not empty, and its level.
func (s *scheduler) pick(ready uint64) (int, *level) {
	for i := range s.levels {
		if l := &s.levels[i]; l.lanes&ready != 0 {
			l.turn = (l.turn + bits.TrailingZeros64(bits.RotateLeft64(l.lanes&ready, -l.turn))) % MaxLanes
			return l.turn, l
		}
	}
	panic("lanes: no lane is ready")
}

// quantum returns how many bytes a lane may send in one turn.
func quantum(lanes []LaneConfig, lane int) int {
	weight := max(lanes[lane].Weight, 1)
	lightest := weight
	for _, l := range lanes {
		if l.Priority == lanes[lane].Priority {
			lightest = min(lightest, max(l.Weight, 1))
		}
	}
	return baseQuantum * weight / lightest
}

// pullLanes fills pk from the lanes, and reports whether they have more.
func (c *Conn) pullLanes(pk *packer) (more bool) {
	for c.sendable != 0 {
		i, level := c.sendOrder.pick(c.sendable)
		s := &c.senders[i]
		if !s.pending() {
			c.sendable &^= s.bit()
			if inFlight := s.parcel(s.fresh) == nil; inFlight && s.window.stretch(2*uint64(s.unconfirmed), c.memory) {
				c.events.Write |= s.bit()
			}
			continue
		}
		limit := backend.MaxChunk
		if alone := c.sendable&level.lanes == s.bit(); alone {
			s.deficit = s.quantum
		} else if s.deficit <= 0 {
			s.deficit += s.quantum
			level.turn++
			continue
		} else {
			limit = max(s.deficit, maxBatch+maxHeader)
		}
		before := len(pk.buf)
		if !s.pull(pk, limit) {
			return true
		}
		s.deficit -= len(pk.buf) - before
	}
	return false
}
