package quicbackend

import (
	"time"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
)

const (
	// keepAlivePadding lifts a packet to shortestProbe, and so above the 42 bytes that draw no reset.
	keepAlivePadding = 32

	// lookAfter is how soon after sending a link looks for QUIC's acknowledgement, of which nothing tells it.
	lookAfter = 100 * time.Millisecond

	// idleRetry is the least wait before an idle link repeats a keep-alive. Until then quic-go's own
	// probes are more frequent.
	idleRetry = time.Second

	// timerSlack allows for late timers and busy goroutines at both ends.
	timerSlack = 5 * time.Millisecond
)

// vitals are what a link knows of its peer's liveness.
type vitals struct {
	backend.Pulse
	received uint64    // quic-go's count of packets when we last looked
	sent     uint64    // its count at the last keep-alive
	spoke    bool      // payload has left since the peer was heard
	askedAt  mono.Time // the first keep-alive since then, or zero
	yielding bool      // the peer sends the keep-alives, and ours wait a little longer
}

// wakeAt has tick run no later than at. The caller holds the lock, as for all of this file but tick.
func (l *link) wakeAt(now, at mono.Time) {
	if at < l.timerAt {
		l.timerAt = at
		l.timer.Reset(at.Sub(now))
	}
}

func (l *link) schedule(now mono.Time) {
	at := min(l.keepAliveAt(), l.vitals.Deadline(), l.stall.nudgeAt, l.doubt.at)
	if l.ledger.perishable() {
		at = min(at, now.Add(l.patience/2))
	}
	l.wakeAt(now, at)
	if l.vitals.askedAt != 0 || l.vitals.spoke {
		l.lookSoon(now)
	}
}

func (l *link) keepAliveAt() mono.Time {
	v := &l.vitals
	if v.spoke || v.KeepAlive > 0 {
		return v.KeepAliveAt(l.rtt)
	}
	at := v.KeepAliveAt(max(l.rtt, idleRetry))
	switch {
	case !v.yielding:
		return at
	case v.Timeout > 0:
		return at.Add(min(idleRetry, v.Timeout/4))
	default:
		return at.Add(idleRetry)
	}
}

// heardKeepAlive lets the peer's keep-alive stand for ours, since one end's are enough for both.
func (l *link) heardKeepAlive(now mono.Time) {
	if v := &l.vitals; v.KeepAlive == 0 {
		v.SentKeepAlive(now)
		v.Heard(now)
		v.yielding = true
	}
}

// lookSoon looks less often the longer a keep-alive has gone unanswered.
func (l *link) lookSoon(now mono.Time) {
	wait := max(lookAfter, l.patience)
	if l.vitals.askedAt != 0 {
		wait = max(wait, now.Sub(l.vitals.askedAt))
	}
	l.wakeAt(now, now.Add(wait))
}

func (l *link) tick() {
	if !l.enter() {
		return
	}
	now, stats := mono.Now(), l.conn.ConnectionStats()
	l.timerAt = mono.Never
	// Packets that nobody was looking for may have come long ago, so they put off no keep-alive.
	idleDue := l.vitals.askedAt == 0 && !l.vitals.spoke && now >= l.keepAliveAt()
	if stats.PacketsReceived != l.vitals.received {
		l.heard(now, stats.PacketsReceived)
	}
	if l.verdict != nil || now >= l.vitals.Deadline() {
		l.endpoint.group.Go(func() { l.fail(backend.Goodbye{Cause: backend.Silence}) })
		l.mu.Unlock()
		return
	}
	l.measurePath(stats)
	l.sendReports(now, false)
	if idleDue || now >= l.keepAliveAt() {
		l.keepAlive(now, stats.PacketsSent)
	}
	if l.doubt.due(now, stats.BytesReceived) && !l.stall.probed {
		l.nudge(now)
	} else if now >= l.stall.nudgeAt {
		l.overdue(now)
	}
	lost := l.ledger.giveUp(now, l.patience, l.session.Superseded)
	if len(lost) > 0 {
		l.session.Lost(now, lost)
		l.session.Settle()
	}
	l.schedule(now)
	l.mu.Unlock()
	if len(lost) > 0 {
		l.Wake(false)
	}
}

func (l *link) measurePath(stats quic.ConnectionStats) {
	rtt := max(stats.SmoothedRTT, time.Microsecond)
	l.patience = rtt + max(4*stats.MeanDeviation, rtt/4) + confirmDelay + timerSlack
	if (rtt - l.rtt).Abs() > l.rtt/8 {
		l.rtt = rtt
		l.session.SetPath(backend.Path{Room: room, RTT: rtt})
	}
}

func (l *link) heard(now mono.Time, packets uint64) {
	v := &l.vitals
	v.Heard(now)
	v.received, v.spoke, v.askedAt = packets, false, 0
	switch {
	case l.stall.probed:
		l.stall.heardAt = now
		l.hastenNudge(now)
	case !l.stall.suspected:
		l.stopRecording()
	}
}

// spoke notes a parcel. Only the first since the peer was heard puts off a keep-alive, because parcels may
// be too small to draw a reset.
func (l *link) spoke(now mono.Time) {
	if !l.vitals.spoke {
		l.vitals.spoke, l.vitals.yielding = true, false
		l.vitals.SentPayload(now)
	}
	l.awaitConfirmation(now)
	l.schedule(now)
}

// keepAlive sends padding, which QUIC acknowledges. If the last is still in quic-go's queue, it repeats an
// older packet. An idle link never nudges: a crowd that did would bury a listener that had fallen behind.
func (l *link) keepAlive(now mono.Time, packetsSent uint64) {
	v := &l.vitals
	if v.askedAt == 0 {
		v.askedAt = now
	} else {
		l.startRecording()
	}
	if packetsSent != v.sent {
		l.sendControl(framePadding, blank[:keepAlivePadding])
	} else {
		l.repeatRecorded()
	}
	v.sent, v.yielding = packetsSent, false
	v.SentKeepAlive(now)
}
