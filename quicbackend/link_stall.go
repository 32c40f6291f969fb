package quicbackend

import (
	"net"
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	nudgeInterval = 200 * time.Millisecond
	// shortestProbe is the length of a packet that is taken to hold more than an acknowledgement.
	shortestProbe = 60
)

// A stall is a time in which the peer confirms nothing.
//
// In an outage quic-go's window fills, and it then sends only probes, up to a minute apart. So during a stall
// we repeat its last packet. Once that gets through, the acknowledgement ends the backoff.
//
// The caller of each method here holds the link's lock.
type stall struct {
	nudgeAt mono.Time // Never while no confirmation is awaited
	tapped  net.Addr  // set once the stall has begun
}

func (l *link) awaitConfirmation(now mono.Time) {
	if l.stall.nudgeAt == mono.Never {
		l.stall.nudgeAt = now.Add(2 * l.patience)
		l.wakeAt(now, l.stall.nudgeAt)
	}
}

// beginStall taps the connection, and asks for the confirmation that will end the stall.
func (l *link) beginStall() {
	if l.stall.tapped == nil {
		l.stall.tapped = l.conn.RemoteAddr()
		l.endpoint.taps.open(l.stall.tapped, shortestProbe)
		l.sendProbe()
	}
}

func (l *link) nudge(now mono.Time) {
	if addr := l.stall.tapped; addr != nil {
		l.endpoint.group.Go(func() { l.endpoint.taps.repeat(addr, 1) })
	}
	l.beginStall()
	l.stall.nudgeAt = now.Add(max(nudgeInterval, l.rtt))
}

func (l *link) endStall() {
	if l.stall.tapped != nil {
		l.endpoint.taps.close(l.stall.tapped)
	}
	l.stall = stall{nudgeAt: mono.Never}
}
