// Package profiler shows which messages use the bandwidth, and which were dropped and why.
//
// A [Profiler] follows connections through [lanes.Config.Trace], and is the [http.Handler] of a live page:
//
//	p := profiler.New(nil)
//	l, err := lanes.Listen("udp://:4000", &lanes.Config{Trace: p.Trace})
//	http.Handle("/debug/lanes", p)
//
// It counts traffic by payload type, by lane and by connection, and keeps two minutes of each. A message's
// type is its [lanes.WithLabel], or else what [Config.Classify] says. Payloads are never recorded.
//
// The page shows peers' addresses and has no login. Serve it as you would net/http/pprof.
package profiler

import (
	"cmp"
	"sync"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/ring"
)

const (
	defaultMaxTypes = 256
	// maxEnded bounds the connections that are listed after their end.
	maxEnded = 100
	// afterlife is how long an ended connection's figures are still read, since its last messages may be unread.
	afterlife = 2 * time.Second
)

// Config configures a [Profiler]. A nil *Config, and the zero value of each field, is the default.
type Config struct {
	// Classify names the type of a message that has no label; see [lanes.Trace].
	Classify func(lane int, p []byte) string
	// MaxTypes bounds the types that are told apart; the default is 256. Later ones count as [Other].
	// The last quarter is kept for types that this end sends, so that no peer can crowd those out.
	MaxTypes int
}

// A Profiler follows any number of connections, on any number of listeners. It is safe for concurrent use.
// It needs no closing: it keeps no goroutine, and its timer stops two minutes after its last connection.
type Profiler struct {
	classify func(lane int, p []byte) string
	types    typeTable

	// gathering is held while connections are read, and guards all below it. The packet path never takes it.
	gathering sync.Mutex
	conns     []*conn // oldest first
	ended     ring.Ring[*conn]
	past      lanes.Totals // of connections that are no longer read
	totals    lanes.Totals
	lanes     laneTable
	drops     dropLog
	trends    trends
	sampled   time.Time

	// joining is apart, so that a new connection never waits for thousands to be read.
	joining sync.Mutex
	joined  []*conn
	lastID  uint64
	samples int // how many more to take if no connection is left; while there are any, a timer is set
}

// New returns a profiler that follows nothing yet.
func New(cfg *Config) *Profiler {
	cfg = cmp.Or(cfg, new(Config))
	p := &Profiler{classify: cfg.Classify}
	p.types.init(cmp.Or(max(cfg.MaxTypes, 0), defaultMaxTypes))
	return p
}

// Trace begins to follow a connection. It is made to be a [lanes.Config.Trace].
func (p *Profiler) Trace(source *lanes.Conn) *lanes.Trace {
	c := &conn{table: &p.types, source: source}
	c.row.Began, c.row.ClientID = time.Now(), source.ClientID()

	p.joining.Lock()
	defer p.joining.Unlock()
	p.lastID++
	c.row.ID = p.lastID
	p.joined = append(p.joined, c)
	if p.samples == 0 {
		time.AfterFunc(interval, p.sample)
	}
	p.samples = historyLen
	return &lanes.Trace{Classify: p.classify, Traffic: c.traffic}
}

// gather brings every count up to date.
func (p *Profiler) gather(now time.Time) {
	p.joining.Lock()
	joined := p.joined
	p.joined = nil
	p.joining.Unlock()
	for _, c := range joined {
		c.lanes = p.lanes.find(c.source.Lanes())
	}
	p.conns = append(p.conns, joined...)

	p.totals = p.past
	p.types.rewind()
	p.lanes.rewind()
	for _, c := range p.conns {
		c.refresh(now)
		addTotals(&p.totals, &c.row.Totals)
		for i, lane := range c.lanes {
			lane.counts.Add(&c.laneCounts[i])
		}
		for s := range c.slots {
			s.kind.total.add(s.read())
		}
		c.flushDrops(&p.drops)
	}
}

// sample adds a point to every history.
func (p *Profiler) sample() {
	p.gathering.Lock()
	defer p.gathering.Unlock()
	now := time.Now()
	elapsed := now.Sub(p.sampled)
	if p.sampled.IsZero() {
		elapsed = interval
	}
	p.sampled = now
	p.gather(now)

	p.trends.sample(elapsed, &p.totals, p.conns)
	for _, kind := range p.types.all() {
		kind.rates.sample(elapsed, kind.total[sent].bytes, kind.total[received].bytes)
	}
	for _, lane := range p.lanes.all {
		lane.rates.sample(elapsed, lane.counts.PayloadSent, lane.counts.PayloadReceived)
	}
	live := p.conns[:0]
	for _, c := range p.conns {
		c.sample(elapsed)
		if c.row.Ended.IsZero() || now.Sub(c.row.Ended) < afterlife {
			live = append(live, c)
		} else {
			p.retire(c)
		}
	}
	clear(p.conns[len(live):])
	p.conns = live

	if !p.sampleAgain() {
		p.sampled = time.Time{}
	}
}

// sampleAgain sets the timer, unless every history has run flat.
func (p *Profiler) sampleAgain() bool {
	p.joining.Lock()
	defer p.joining.Unlock()
	if len(p.conns) == 0 {
		p.samples--
	}
	if p.samples > 0 {
		time.AfterFunc(interval, p.sample)
	}
	return p.samples > 0
}

// retire lets go of an ended connection, and keeps its figures.
func (p *Profiler) retire(c *conn) {
	c.source = nil
	c.row.SendRate, c.row.ReceiveRate, c.row.ReceiveQueue = 0, 0, 0
	addTotals(&p.past, &c.row.Totals)
	for i, lane := range c.lanes {
		c.laneCounts[i].ReceiveQueue = 0
		lane.past.Add(&c.laneCounts[i])
	}
	for s := range c.slots {
		s.kind.shared.add(s.read())
	}
	if p.ended.Push(c); p.ended.Len() > maxEnded {
		p.ended.Pop()
	}
}

func addTotals(sum, t *lanes.Totals) {
	sum.Counts.Add(&t.Counts)
	sum.Wire.Add(&t.Wire)
}
