package lanes

import (
	"strings"
	"time"

	"github.com/lanes/lanes/internal/backend"
)

// idleReason, and a duration, is the goodbye to an idle peer. It promises that no message has arrived for that
// long, so the peer may send again what crossed the goodbye.
const idleReason = "idle for "

// idleFor returns how long the peer had had no message when it let us go, or zero if it did no such thing.
func (e *CloseError) idleFor() time.Duration {
	text, found := strings.CutPrefix(e.Reason, idleReason)
	if !found || !e.Remote || !e.finished() {
		return 0
	}
	d, _ := time.ParseDuration(text)
	return d
}

// An activity changes whenever a message is sent, arrives or is read.
type activity struct {
	swept    bool
	messages uint64
	unread   int
}

// sweep lets go of the peers that have exchanged no message since the last sweep.
func (p *PacketConn) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	idle := p.listener.cfg.IdleTimeout
	goodbye := backend.Goodbye{Reason: idleReason + idle.String()}
	for c, pr := range p.live {
		if !pr.pending && c.endIfIdle(&pr.activity, goodbye) {
			p.retire(pr)
		}
	}
	p.sweeper.Reset(idle)
}

// endIfIdle ends a connection that owes nothing and whose activity is still the last, and otherwise updates that.
func (c *Conn) endIfIdle(last *activity, g backend.Goodbye) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := activity{swept: true}
	for i := range c.receivers {
		r := &c.receivers[i]
		now.messages += c.senders[i].stats.messages + r.stats.messages + r.stats.dropped().Total()
		now.unread += r.inbox.bytes
	}
	idle := now == *last && c.owed == 0
	if *last = now; idle && c.end(closeErrorOf(g, false)) {
		go c.finish(g)
	}
	return idle
}
