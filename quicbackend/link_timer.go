package quicbackend

import (
	"time"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
)

const (
	// keepAlivePadding lifts a packet above 42 bytes, the most that quic-go leaves without a reset.
	keepAlivePadding = 16

	// lookAfter is how soon after sending a link looks for QUIC's acknowledgement, of which nothing tells it.
	lookAfter = 100 * time.Millisecond

	// timerSlack allows for late timers and busy goroutines at both ends.
	timerSlack = 5 * time.Millisecond
)

// wakeAt has tick run no later than at. The caller holds the lock, as for all of this file but tick.
func (l *link) wakeAt(now, at mono.Time) {
	if at < l.timerAt {
		l.timerAt = at
		l.timer.Reset(at.Sub(now))
	}
}

func (l *link) schedule(now mono.Time) {
	at := min(l.vitals.KeepAliveAt(l.rtt), l.vitals.Deadline())
	if l.ledger.perishable() {
		at = min(at, now.Add(l.patience/2))
	}
	if l.vitals.asked || l.vitals.spoke {
		at = min(at, now.Add(max(lookAfter, l.rtt)))
	}
	l.wakeAt(now, at)
}

func (l *link) tick() {
	if !l.enter() {
		return
	}
	now, stats := mono.Now(), l.conn.ConnectionStats()
	l.timerAt = mono.Never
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
	if now >= l.vitals.KeepAliveAt(l.rtt) {
		l.keepAlive(now, stats.PacketsSent)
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
	v.received, v.spoke, v.asked = packets, false, false
	l.untap()
}

// spoke notes a parcel. Only the first since the peer was heard puts off a keep-alive, because parcels may
// be too small to draw a reset.
func (l *link) spoke(now mono.Time) {
	if !l.vitals.spoke {
		l.vitals.spoke = true
		l.vitals.SentPayload(now)
	}
	l.schedule(now)
}

// keepAlive sends padding, which QUIC acknowledges.
//
// In an outage quic-go's window fills, and it sends only probes, up to a minute apart. So then we repeat its
// last packet: once that gets through, the acknowledgement ends the backoff.
func (l *link) keepAlive(now mono.Time, packetsSent uint64) {
	v := &l.vitals
	if v.asked && v.tapped == nil {
		v.tapped = l.conn.RemoteAddr()
		l.endpoint.taps.open(v.tapped, false)
	}
	if addr := v.tapped; addr != nil && packetsSent == v.sent {
		l.endpoint.group.Go(func() { l.endpoint.taps.repeat(addr, 1) })
	} else {
		l.sendControl(framePadding, blank[:keepAlivePadding])
	}
	v.sent, v.asked = packetsSent, true
	v.SentKeepAlive(now)
}

func (l *link) untap() {
	if l.vitals.tapped != nil {
		l.endpoint.taps.close(l.vitals.tapped)
		l.vitals.tapped = nil
	}
}
