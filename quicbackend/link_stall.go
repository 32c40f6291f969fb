package quicbackend

import (
	"net"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/mono"
)

const (
	nudgeInterval = 200 * time.Millisecond
	// replyInterval spaces the repeats that the peer's packets prompt. The peer keeps old keys for longer.
	replyInterval = 50 * time.Millisecond
	// shortestProbe is the length of a packet that is taken to hold more than an acknowledgement.
	shortestProbe = 60
	// leastWindow is the smallest congestion window (RFC 9002 §7.2).
	leastWindow = 2 * basePacketSize
)

// A stall is a time in which the peer confirms nothing, though one of the two ends has data on its way.
//
// In an outage quic-go's window fills, and it then sends only probes, up to a minute apart. So during a stall
// we nudge: we repeat the packets that, once they get through, end the backoff at either end.
//
// The caller of each of the link's methods here holds its lock.
type stall struct {
	nudgeAt           mono.Time // Never while no confirmation is awaited
	heardAt           mono.Time
	suspected, probed bool
	recorder          *recorder // set during a stall, and while keep-alives go unanswered
}

// A doubt is whether the peer fell silent because it had no more to send, or because our acknowledgements
// do not reach it and its window is full. Then only this end can help, so it begins a stall to find out.
type doubt struct {
	at      mono.Time // Never if there is none
	cleared uint64    // the bytes received when it was last due
}

func (d *doubt) due(now mono.Time, received uint64) bool {
	if now < d.at {
		return false
	}
	d.at, d.cleared = mono.Never, received
	return true
}

// confirmed notes a confirmation, which may be the last before the peer falls silent.
func (l *link) confirmed(now mono.Time) {
	if l.conn.ConnectionStats().BytesReceived-l.doubt.cleared >= leastWindow {
		l.doubt.at = now.Add(lookAfter)
		l.wakeAt(now, l.doubt.at)
	}
}

// A recorder keeps the packets of a connection that are worth repeating.
type recorder struct {
	conn *quic.Conn
	addr net.Addr

	probe echo // the last packet that asks for an acknowledgement
	// One of the first two packets since the peer's last burst acknowledges it; the first may have been made
	// earlier. quic-go acknowledges nothing twice, not even if the peer repeats it.
	replies [2]echo

	// These belong to record, since quic-go writes to one address from one goroutine at a time.
	received  uint64 // quic-go's count of packets at the last write
	repliedAt mono.Time
	next      int // the reply to keep next
}

func (r *recorder) record(p packet) bool {
	now, before := mono.Now(), r.received
	r.received = r.conn.ConnectionStats().PacketsReceived
	if r.received != before && now.Sub(r.repliedAt) >= replyInterval {
		// What arrived may show that the path is back. The old packets must then go first: p may
		// acknowledge nothing new, and may let the peer discard the keys that they need.
		r.repeat()
		r.repliedAt, r.next = now, 0
	}
	if len(p.data) >= shortestProbe && len(p.data) <= maxPacketSize {
		r.probe.keep(p)
	}
	if r.repliedAt != 0 && r.next < len(r.replies) {
		if size := segmentSize(p.oob); size > 0 {
			p.data = p.data[:min(size, len(p.data))]
		}
		r.replies[r.next].keep(p)
		r.next++
	}
	return true
}

func (r *recorder) repeat() {
	for i := range r.replies {
		r.replies[i].repeat()
	}
	r.probe.repeat()
}

func (l *link) awaitConfirmation(now mono.Time) {
	if l.stall.nudgeAt == mono.Never {
		// Just before quic-go's first probe, unless the path is so short that its next ones soon follow.
		l.stall.nudgeAt = now.Add(max(lookAfter, l.rtt+confirmDelay))
		l.wakeAt(now, l.stall.nudgeAt)
	}
}

func (l *link) startRecording() {
	if l.stall.recorder == nil {
		r := &recorder{conn: l.conn, addr: l.conn.RemoteAddr(), received: l.vitals.received}
		l.stall.recorder = r
		l.endpoint.taps.open(r.addr, r.record)
	}
}

func (l *link) repeatRecorded() {
	if r := l.stall.recorder; r != nil {
		l.endpoint.group.Go(r.repeat) // a write may wait
	}
}

// overdue only begins to record the first time, since the confirmation may just be late.
func (l *link) overdue(now mono.Time) {
	if l.stall.suspected {
		l.nudge(now)
		return
	}
	l.startRecording()
	l.stall.suspected, l.stall.nudgeAt = true, now.Add(l.patience)
}

// nudge first asks for the confirmation that will end the stall.
func (l *link) nudge(now mono.Time) {
	l.repeatRecorded()
	l.startRecording()
	if !l.stall.probed {
		l.stall.suspected, l.stall.probed = true, true
		l.sendProbe()
	}
	l.stall.nudgeAt = now.Add(max(nudgeInterval, l.rtt))
	if now.Sub(l.stall.heardAt) < replyInterval {
		l.hastenNudge(now)
	}
}

// hastenNudge has the old packets follow our acknowledgement of what was heard. If that gets through with
// newer keys, the peer soon discards theirs.
func (l *link) hastenNudge(now mono.Time) {
	l.stall.nudgeAt = min(l.stall.nudgeAt, now.Add(max(replyInterval, l.rtt)))
	l.wakeAt(now, l.stall.nudgeAt)
}

func (l *link) stopRecording() {
	if r := l.stall.recorder; r != nil {
		l.stall.recorder = nil
		l.endpoint.taps.close(r.addr)
	}
}

func (l *link) endStall() {
	l.stopRecording()
	l.stall = stall{nudgeAt: mono.Never}
}
