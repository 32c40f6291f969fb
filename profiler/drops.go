package profiler

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/ring"
)

const (
	maxLoggedDrops = 200
	// maxPendingDrops bounds the entries that one connection adds to the log in a second.
	maxPendingDrops = 16
	// dropRun is the longest pause between drops that share an entry.
	dropRun = 10 * time.Second
)

// A Drop is an entry in the log: a run of messages that met the same fate.
type Drop struct {
	DropKey
	Remote netip.AddrPort
	// Time is that of the last message.
	Time            time.Time
	Messages, Bytes uint64
}

// DropKey is what the messages of a [Drop] have in common.
type DropKey struct {
	// Conn is a [Conn]'s ID.
	Conn     uint64
	Lane     int
	Outbound bool
	// Type is a [Type]'s name.
	Type   string
	Reason lanes.DropReason
}

// noteDrop runs on the packet path.
func (c *conn) noteDrop(kind *kind, t lanes.Traffic) {
	key := DropKey{c.row.ID, t.Lane, t.Outbound, kind.name, t.Drop}
	c.dropsMu.Lock()
	defer c.dropsMu.Unlock()
	i := slices.IndexFunc(c.drops, func(d Drop) bool { return d.DropKey == key })
	if i < 0 {
		if i = len(c.drops); i == maxPendingDrops {
			return // they are counted all the same
		}
		c.drops = append(c.drops, Drop{DropKey: key})
	}
	d := &c.drops[i]
	d.Time, d.Messages, d.Bytes = time.Now(), d.Messages+uint64(t.Messages), d.Bytes+uint64(t.Bytes)
}

func (c *conn) flushDrops(log *dropLog) {
	var pending [maxPendingDrops]Drop
	c.dropsMu.Lock()
	n := copy(pending[:], c.drops)
	c.drops = c.drops[:0]
	c.dropsMu.Unlock()
	for _, d := range pending[:n] {
		d.Remote = c.row.Remote
		log.add(d)
	}
}

// A dropLog holds the latest entries, in the order in which they were last added to.
type dropLog struct{ entries ring.Ring[*Drop] }

func (l *dropLog) add(d Drop) {
	for i := range l.entries.Len() {
		if run := l.entries.At(i); run.DropKey == d.DropKey && d.Time.Sub(run.Time) <= dropRun {
			d.Messages, d.Bytes = d.Messages+run.Messages, d.Bytes+run.Bytes
			l.entries.Remove(i)
			break
		}
	}
	if l.entries.Push(&d); l.entries.Len() > maxLoggedDrops {
		l.entries.Pop()
	}
}

func (l *dropLog) newestFirst() []Drop {
	drops := make([]Drop, l.entries.Len())
	for i := range drops {
		drops[i] = *l.entries.At(i)
	}
	slices.SortStableFunc(drops, func(a, b Drop) int { return b.Time.Compare(a.Time) })
	return drops
}
