package profiler

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/lanes/lanes"
)

// A Snapshot is all that a [Profiler] knows. Its counts cover all connections, past and present.
type Snapshot struct {
	Time time.Time
	// Open counts the connections that have not ended.
	Open int
	lanes.Totals
	// Rates is of the bytes on the wire.
	Rates
	// MedianRTT and SlowRTT are the 50th and 99th percentiles of the connections' round trips, in seconds.
	MedianRTT, SlowRTT History
	// LossRate is the share of the packets sent that were lost, and DropRate the messages dropped per second.
	LossRate, DropRate History
	// Types has the one with the most bytes first.
	Types []Type
	Lanes []Lane
	// Conns has the open connections and the last hundred that ended, oldest first.
	Conns []Conn
	// Drops has the last 200 entries of the log, newest first.
	Drops []Drop
}

// Rates is traffic in bytes per second.
type Rates struct {
	// SendRate and ReceiveRate are means over the last five seconds.
	SendRate, ReceiveRate       float64
	SendHistory, ReceiveHistory History `json:",omitempty"`
}

// A Type is the traffic of one payload type.
type Type struct {
	// Name is the label, quoted unless it is plain text, or else [Unlabelled] or [Other].
	Name           string
	Sent, Received Flow
	Rates
}

// A Flow counts the messages that were queued to be sent, or that arrived whole, and their payload.
type Flow struct {
	Messages, Bytes uint64
	// Drops also has those that never got so far.
	Drops lanes.Drops
}

// A Lane is the traffic of one lane. Its rates are of payload.
type Lane struct {
	LaneID
	lanes.Counts
	Rates
}

// A Conn is one connection. Its figures are those of [lanes.Stats].
type Conn struct {
	// ID numbers the profiler's connections from 1.
	ID       uint64
	ClientID uint64 `json:",string"` // JavaScript would round it
	Remote   netip.AddrPort
	Began    time.Time
	// Ended and Reason are zero while it is open. A peer's text in Reason is quoted unless it is plain.
	Ended  time.Time `json:",omitzero"`
	Reason string    `json:",omitempty"`

	RTT, MinRTT, Jitter time.Duration
	MTU                 int
	Bandwidth           int64
	lanes.Totals
	// Rates is of the bytes on the wire. It has histories only in a [Detail].
	Rates
}

// A Detail is a closer look at one connection. Its lanes and types have no rates.
type Detail struct {
	Conn
	// RTTHistory is in seconds.
	RTTHistory History
	Lanes      []Lane
	// Types has the first sixteen that the connection carried, without their drops.
	Types []Type
}

// Snapshot returns the present figures. It takes time in proportion to the open connections.
func (p *Profiler) Snapshot() *Snapshot {
	p.gathering.Lock()
	defer p.gathering.Unlock()
	now := time.Now()
	p.gather(now)
	t := &p.trends
	s := &Snapshot{
		Time: now, Totals: p.totals, Rates: t.wire.export(), Drops: p.drops.newestFirst(),
		MedianRTT: t.medianRTT.history(), SlowRTT: t.slowRTT.history(), LossRate: t.loss.history(), DropRate: t.drops.history(),
		Types: []Type{}, Lanes: []Lane{}, Conns: make([]Conn, 0, p.ended.Len()+len(p.conns)),
	}
	for _, kind := range p.types.all() {
		if t := kind.export(); t.Sent != (Flow{}) || t.Received != (Flow{}) {
			s.Types = append(s.Types, t)
		}
	}
	sortTypes(s.Types)
	for _, lane := range p.lanes.all {
		s.Lanes = append(s.Lanes, Lane{lane.id, lane.counts, lane.rates.export()})
	}
	for _, c := range p.listed() {
		if s.Conns = append(s.Conns, c.row); c.row.Ended.IsZero() {
			s.Open++
		}
	}
	return s
}

// Detail returns a closer look at one of the last [Snapshot]'s connections, or nil if it is forgotten.
func (p *Profiler) Detail(id uint64) *Detail {
	p.gathering.Lock()
	defer p.gathering.Unlock()
	conns := p.listed()
	i := slices.IndexFunc(conns, func(c *conn) bool { return c.row.ID == id })
	if i < 0 {
		return nil
	}
	c := conns[i]
	d := &Detail{Conn: c.row, RTTHistory: c.rtt.history(), Types: []Type{}}
	d.SendHistory, d.ReceiveHistory = c.rates[sent].history(), c.rates[received].history()
	for i, lane := range c.lanes {
		d.Lanes = append(d.Lanes, Lane{LaneID: lane.id, Counts: c.laneCounts[i]})
	}
	for s := range c.slots {
		d.Types = append(d.Types, newType(s.kind.name, s.read()))
	}
	sortTypes(d.Types)
	return d
}

// listed returns the live and the ended connections, oldest first.
func (p *Profiler) listed() []*conn {
	conns := slices.Clone(p.conns)
	for i := range p.ended.Len() {
		conns = append(conns, p.ended.At(i))
	}
	slices.SortFunc(conns, func(a, b *conn) int { return cmp.Compare(a.row.ID, b.row.ID) })
	return conns
}

func newType(name string, s sum) Type {
	return Type{
		Name:     name,
		Sent:     Flow{Messages: s[sent].messages, Bytes: s[sent].bytes},
		Received: Flow{Messages: s[received].messages, Bytes: s[received].bytes},
	}
}

func (k *kind) export() Type {
	t := newType(k.name, k.total)
	t.Rates = k.rates.export()
	for why := range t.Sent.Drops {
		t.Sent.Drops[why], t.Received.Drops[why] = k.drops[sent][why].Load(), k.drops[received][why].Load()
	}
	return t
}

func sortTypes(types []Type) {
	slices.SortStableFunc(types, func(a, b Type) int {
		return cmp.Compare(b.Sent.Bytes+b.Received.Bytes, a.Sent.Bytes+a.Received.Bytes)
	})
}
