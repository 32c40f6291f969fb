package lanes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/pool"
)

const defaultBacklog = 8 << 20

// A Group is a set of connections to broadcast to, and to read from in one loop. A connection may be in many
// groups. The zero Group is empty and ready. It is safe for concurrent use, and has no goroutine.
//
// A group that is only broadcast to leaves its members' messages alone. From the first call of Next or Poll
// on, it has an event for each member's joining, messages and leaving, in that order.
type Group struct {
	// MaxBacklog is how many bytes a member may fall behind on a reliable lane, beyond what is on its way to
	// it. The default is 8 MiB. Set it before the first broadcast.
	MaxBacklog int

	in        fanIn[struct{}]
	listening sync.Once

	casting sync.RWMutex // shared by broadcasts

	mu      sync.Mutex
	members map[*Conn]*source[struct{}] // nil until the group is read
	list    []*Conn                     // made on demand, and never changed
	read    bool
}

// EventType says what an [Event] is.
type EventType uint8

// The types of event.
const (
	Received EventType = iota
	Joined
	Left
)

// String returns the type's name in lower case.
func (t EventType) String() string { return nameOf(t, []string{"received", "joined", "left"}) }

// An Event is something that a member of a [Group] did.
type Event struct {
	Type EventType
	Conn *Conn
	// Message is set if the Type is Received.
	Message
	// Err is why the member Left: what its Receive returned, or nil if it was removed or closed at this
	// end. The connection is still the user's to close.
	Err error
}

// Add makes c a member, unless it is one.
func (g *Group) Add(c *Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, member := g.members[c]; member {
		return
	}
	if g.members == nil {
		g.members = make(map[*Conn]*source[struct{}])
	}
	g.members[c], g.list = nil, nil
	if g.read {
		g.listenTo(c)
	}
}

func (g *Group) listenTo(c *Conn) { g.members[c] = g.in.add(c, c.allLanes, struct{}{}, true) }

// Remove takes c out of the group, and leaves it open with its unread messages.
// No broadcast reaches it once Remove has returned. A member whose connection ends is removed by itself.
func (g *Group) Remove(c *Conn) {
	g.casting.Lock()
	defer g.casting.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	if s := g.members[c]; s != nil {
		s.withdraw()
	}
	g.forget(c)
}

func (g *Group) forget(c *Conn) {
	delete(g.members, c)
	g.list = nil
}

// Len returns the number of members.
func (g *Group) Len() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.members)
}

// Members returns the members, in no order.
func (g *Group) Members() []*Conn { return slices.Clone(g.snapshot()) }

func (g *Group) snapshot() []*Conn {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.list == nil {
		g.list = slices.Collect(maps.Keys(g.members))
	}
	return g.list
}

// Next waits for the next event. Members take turns, a message at a time. buf is used as by [Conn.Receive].
func (g *Group) Next(ctx context.Context, buf []byte) (Event, error) {
	return g.next(&read{ctx: ctx}, buf)
}

// Poll returns the next event if there is one, and never waits. Call it until it is false, once a tick.
func (g *Group) Poll(buf []byte) (Event, bool) {
	e, err := g.next(&read{call: call{try: true}}, buf)
	return e, err == nil
}

func (g *Group) next(how *read, buf []byte) (Event, error) {
	g.listening.Do(g.listen)
	s, data, err := g.in.next(how, buf)
	switch {
	case s == nil:
		return Event{}, err
	case err == nil:
		return Event{Type: Received, Conn: s.conn, Message: Message{how.lane, data, how.phase}}, nil
	case errors.Is(err, errNewSource):
		return Event{Type: Joined, Conn: s.conn}, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.members[s.conn] == s {
		g.forget(s.conn)
	}
	if errors.Is(err, net.ErrClosed) {
		err = nil
	}
	return Event{Type: Left, Conn: s.conn, Err: err}, nil
}

func (g *Group) listen() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.read = true
	for c := range g.members {
		g.listenTo(c)
	}
}

// Broadcast sends a copy of p to every member, and never waits. A member that is more than MaxBacklog
// behind on a reliable lane is closed with [ErrTooSlow], so none misses a reliable message unawares.
// If the lane or the size is wrong for some members, the others still get the message, and the first such
// error is returned.
func (g *Group) Broadcast(lane int, p []byte, opts ...SendOption) error {
	return g.BroadcastExcept(nil, lane, p, opts...)
}

// BroadcastExcept is like [Group.Broadcast], but leaves out one member, such as the message's author.
func (g *Group) BroadcastExcept(except *Conn, lane int, p []byte, opts ...SendOption) (first error) {
	// The members share one copy, and one reading of the clock.
	shared := outgoing{data: p, shared: true, now: mono.Now()}
	shared.framed = appendBytes(make([]byte, 0, framedLen(len(p))), p)
	g.casting.RLock()
	defer g.casting.RUnlock()
	for _, c := range g.snapshot() {
		if c == except {
			continue
		}
		m := shared
		switch err := c.cast(&m, lane, opts, cmp.Or(g.MaxBacklog, defaultBacklog)); {
		case errors.Is(err, io.EOF):
			g.dropUnread(c)
		case first == nil:
			first = err
		}
	}
	return first
}

// dropUnread removes a member that has ended, unless its last events are still to be read.
func (g *Group) dropUnread(c *Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.read {
		g.forget(c)
	}
}

// cast is Send for a broadcast: in place of waiting it runs up a backlog. It returns io.EOF if the
// connection has ended.
func (c *Conn) cast(m *outgoing, lane int, opts []SendOption, maxBacklog int) error {
	if err := c.prepare(m, lane, opts); err != nil {
		return err
	}
	if t := c.transform.Load(); t != nil {
		defer pool.Put(t.wrap(m))
		if m.wrapped() {
			m.framed, m.shared = nil, false
		}
	}
	s := &c.senders[lane]
	c.mu.Lock()
	switch {
	case c.closed || c.ended != nil:
		c.mu.Unlock()
		return io.EOF
	case s.closed:
		c.mu.Unlock()
		return nil
	case m.reliable && s.unconfirmed-s.window.size > maxBacklog:
		c.mu.Unlock()
		c.dismiss(backend.TooSlow, fmt.Sprintf("lane %d is more than %d bytes behind its broadcasts", lane, maxBacklog))
		return io.EOF
	}
	c.post(s, m, false)
	return nil
}
