package lanes

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/pool"
)

// This file finds out that a peer has restarted. One with a new identity cannot tell us so, and would be out
// of reach until the timeout.

const (
	// answerDelay is the most that a peer should take to confirm a packet, besides the round trip.
	answerDelay = 30 * time.Millisecond
	// timerSlack is the shortest time that a timer can be trusted to measure.
	timerSlack = 5 * time.Millisecond
	// Probes are half a round trip apart. A few are enough where a mistake is harmless or unlikely.
	fewProbes, manyProbes = 4, 8
	// The first writes to a quiet peer are kept, up to these bounds, in case it turns out to have restarted.
	maxKept, maxKeptBytes = 64, 128 << 10
)

// A watch checks, a little after a write, that the peer still answers.
type watch struct {
	busy atomic.Bool // further writes have nothing to add

	mu    sync.Mutex
	link  backend.Link // nil unless the peer is connected and can be dialed
	check func()
	timer *time.Timer
	armed bool // a check is due; it stays set while there is no link
	since mono.Time
	heard uint64        // the link's count of the packets that are no answer
	rest  time.Duration // if set, the timer only marks when an answer could first arrive, and the check is this much later
	more  bool          // there were writes after that

	kept      []Message // all that was written since nothing was in flight, or else none
	keptBytes int
	rescued   bool // they have gone to another connection
}

// startWatch begins to watch a peer that has just been connected. It needs no lock.
func (p *PacketConn) startWatch(pr *peer) {
	w, link := &pr.watch, pr.conn.startedLink()
	w.mu.Lock()
	w.link, w.check = link, func() { p.check(pr) }
	w.mu.Unlock()
	pr.keepWatching()
}

// wrote notes a message that the connection has taken, and reports whether it stays there. If not, it has
// missed the rescue of those before it, and must be written again.
func (w *watch) wrote(lane int, b []byte) bool {
	if w.busy.Load() {
		return true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.rescued {
		return false
	}
	w.more = w.armed
	keep := !w.armed || len(w.kept) > 0
	if !w.armed {
		w.arm()
	}
	if w.keptBytes += len(b); keep && len(w.kept) < maxKept && w.keptBytes <= maxKeptBytes {
		w.kept = append(w.kept, Message{Lane: lane, Data: append(pool.Get(len(b))[:0], b...)})
	} else {
		w.forget()
		w.busy.Store(w.more)
	}
	return true
}

func (w *watch) forget() {
	for _, m := range w.kept {
		pool.Put(m.Data)
	}
	clear(w.kept)
	w.kept, w.keptBytes = w.kept[:0], 0
}

func (w *watch) arm() {
	if w.armed = true; w.link == nil {
		return
	}
	stats := w.link.Stats()
	w.since, w.heard = mono.Now(), stats.PacketsReceived
	wait := stats.RTT + stats.RTT/2 + answerDelay
	if tooSoon := stats.MinRTT - stats.MinRTT/4; tooSoon >= timerSlack {
		wait, w.rest = tooSoon, wait-tooSoon
	}
	if w.timer == nil {
		w.timer = time.AfterFunc(wait, w.check)
	} else {
		w.timer.Reset(wait)
	}
}

// tick reports whether the check is due. What is heard too soon may have left the peer before it died.
func (w *watch) tick() (due, silent bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.rest == 0 || w.link == nil {
		return true, w.silent()
	}
	w.heard = w.link.Stats().PacketsReceived
	w.timer.Reset(w.rest)
	w.rest = 0
	return false, false
}

// silent reports whether nothing was heard that could be an answer.
func (w *watch) silent() bool { return w.link != nil && w.link.Stats().PacketsReceived == w.heard }

// keepWatching follows a check. It sets another if anything may still be in flight.
func (pr *peer) keepWatching() {
	w := &pr.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	ended, owing := pr.conn.ending()
	if ended != nil {
		return
	}
	if w.armed = false; w.more || owing {
		w.arm()
	}
	w.more = false
	w.forget()
	w.busy.Store(false)
}

func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.forget()
	if w.link = nil; w.timer != nil {
		w.timer.Stop()
	}
}

// check runs on the watch's timer, and dials beside a connection that has not answered.
func (p *PacketConn) check(pr *peer) {
	if due, silent := pr.watch.tick(); !due {
		return
	} else if !silent {
		pr.keepWatching()
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, err := p.trustFor(pr.name); err == nil && !p.closed {
		p.background.Go(func() {
			if !pr.conn.answers(p.ctx, fewProbes) {
				p.redial(pr)
			}
			pr.keepWatching()
		})
	}
}

// redial locks the table, and returns once a dial to the peer's name has ended.
func (p *PacketConn) redial(pr *peer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed || p.named[pr.name] != pr:
	case pr.heir != nil && !pr.heir.retired.Load():
		p.replace(pr)
	default:
		o := p.reachOut(pr.name, 0)
		p.unlocked(func() {
			<-o.done
			sleep(p.ctx, redialPause)
		})
	}
}

// rescue writes to a new connection what one that has ended took in vain, if that is all that it had not
// delivered. It returns the new peer, or nil, and requires the table's lock.
func (p *PacketConn) rescue(old *peer, ended *CloseError) *peer {
	w := &old.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	letGo := mono.Now().Sub(w.since) < ended.idleFor()
	restarted := (ended.Cause == ErrReset || ended.Cause == ErrReplaced) && w.silent()
	if len(w.kept) == 0 || !letGo && !restarted {
		return nil
	}
	pr, err := p.dial(old.name)
	if err != nil {
		return nil
	}
	if w.rescued = true; restarted {
		pr.sentTo = old.id
	}
	for _, m := range w.kept {
		_ = pr.conn.TrySend(m.Lane, m.Data) // it was good to send before, and a new lane has room for all
	}
	pr.watch.more = true
	return pr
}

func (c *Conn) startedLink() backend.Link {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.starting {
		return nil
	}
	return c.link
}

// answers probes the peer, and reports whether it was heard.
func (c *Conn) answers(ctx context.Context, probes int) bool {
	link := c.startedLink()
	if link == nil { // it is just being connected
		return c.Err() == nil
	}
	before := link.Stats()
	for range probes {
		link.Probe()
		if !sleep(ctx, (before.RTT+answerDelay)/2) || c.Err() != nil {
			return false
		}
		if link.Stats().PacketsReceived > before.PacketsReceived {
			return true
		}
	}
	return false
}
