package profiler

import (
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanes/lanes"
)

// maxSlots bounds the types that a connection counts by itself. It counts any more in counters that all
// connections share.
const maxSlots = 16

// A conn is what the profiler keeps of a connection.
type conn struct {
	// The packet path uses these.
	table     *typeTable
	firstSlot atomic.Pointer[slot]
	dropsMu   sync.Mutex
	drops     []Drop // not yet in the log

	// Profiler.gathering guards these.
	source     *lanes.Conn // nil once it is retired
	row        Conn
	lanes      []*lane
	laneCounts []lanes.Counts
	rates      rates
	rtt        series
}

// A slot counts one type on one connection, so that busy connections share no cache line.
type slot struct {
	label string
	tally
	kind *kind
	next atomic.Pointer[slot]
}

func (c *conn) slots(yield func(*slot) bool) {
	for s := c.firstSlot.Load(); s != nil && yield(s); {
		s = s.next.Load()
	}
}

// traffic runs on the packet path. Calls do not overlap.
func (c *conn) traffic(t lanes.Traffic) {
	way := received
	if t.Outbound {
		way = sent
	}
	if t.Drop != 0 {
		kind := c.table.find(t.Label, way)
		kind.drops[way][t.Drop].Add(uint64(t.Messages))
		c.noteDrop(kind, t)
		return
	}
	counters := &c.tallyOf(t.Label, way)[way]
	counters.messages.Add(uint64(t.Messages))
	counters.bytes.Add(uint64(t.Bytes))
}

func (c *conn) tallyOf(label string, way direction) *tally {
	link, slots := &c.firstSlot, 0
	for s := link.Load(); s != nil; s = link.Load() {
		if s.label == label {
			return &s.tally
		}
		link, slots = &s.next, slots+1
	}
	kind := c.table.find(label, way)
	if slots == maxSlots || kind == &c.table.other {
		return &kind.shared
	}
	s := &slot{label: kind.label, kind: kind}
	link.Store(s)
	return &s.tally
}

// refresh reads the connection's figures.
func (c *conn) refresh(now time.Time) {
	s, row := c.source.Stats(), &c.row
	row.RTT, row.MinRTT, row.Jitter, row.MTU, row.Bandwidth = s.RTT, s.MinRTT, s.Jitter, s.MTU, s.Bandwidth
	row.Totals, c.laneCounts = s.Totals, s.Lanes
	row.Remote = c.source.RemoteAddr().(*net.UDPAddr).AddrPort()
	if err := c.source.Err(); err != nil && row.Ended.IsZero() {
		row.Ended, row.Reason = now, strings.TrimPrefix(err.Error(), "lanes: ")
	}
}

func (c *conn) sample(elapsed time.Duration) {
	c.rates.sample(elapsed, c.row.BytesSent, c.row.BytesReceived)
	c.rtt.add(c.row.RTT.Seconds())
	c.row.SendRate, c.row.ReceiveRate = c.rates[sent].recent(), c.rates[received].recent()
}
