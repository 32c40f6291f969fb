package udpbackend

import (
	"container/heap"

	"github.com/lanes/lanes/internal/mono"
)

// timers is a heap of connections by when they next want a turn.
//
// It is lazy: a deadline that moves later, as most do with every packet, stays where it is. The connection
// then gets a turn too early, and states its deadline again.
type timers []*conn

// set makes sure that c gets a turn no later than at.
func (t *timers) set(c *conn, at mono.Time) {
	switch {
	case at == mono.Never:
		t.remove(c)
	case c.turn.at == 0:
		c.turn.at = at
		heap.Push(t, c)
	case at < c.turn.at:
		c.turn.at = at
		heap.Fix(t, c.turn.index)
	}
}

func (t *timers) remove(c *conn) {
	if c.turn.at != 0 {
		heap.Remove(t, c.turn.index)
	}
}

func (t timers) earliest() mono.Time {
	if len(t) == 0 {
		return mono.Never
	}
	return t[0].turn.at
}

func (t *timers) pop() *conn { return heap.Pop(t).(*conn) }

func (t timers) Len() int           { return len(t) }
func (t timers) Less(i, j int) bool { return t[i].turn.at < t[j].turn.at }

func (t timers) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].turn.index, t[j].turn.index = i, j
}

func (t *timers) Push(x any) {
	c := x.(*conn)
	c.turn.index = len(*t)
	*t = append(*t, c)
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	c := (*t)[last]
	(*t)[last], *t, c.turn.at = nil, (*t)[:last], 0
	return c
}
