package quicbackend

import (
	"net"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/mono"
)

const (
	nudgeInterval = 200 * time.Millisecond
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
	nudgeAt  mono.Time // Never while no confirmation is awaited
	probed   bool
	recorder *recorder // set during a stall, and while keep-alives go unanswered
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
		l.doubt.at = now.Add(max(lookAfter, l.patience))
		l.wakeAt(now, l.doubt.at)
	}
}

// A recorder keeps the packets of a connection that are worth repeating.
type recorder struct {
	conn *quic.Conn
	addr net.Addr

	probe echo // the last packet that asks for an acknowledgement
	// reply is the first packet since the peer's last burst, and so acknowledges it. quic-go acknowledges
	// nothing twice, not even if the peer repeats it.
	reply echo

	mu        sync.Mutex
	received  uint64 // quic-go's count of packets at the last write
	repliedAt mono.Time
}

func (r *recorder) record(p packet) bool {
	if len(p.data) >= shortestProbe && len(p.data) <= maxPacketSize {
		r.probe.keep(p)
	}
	if r.isReply() {
		// What arrived may only show that the path is back, in which case p acknowledges nothing new.
		r.reply.repeat()
		r.reply.keep(p)
	}
	return true
}

func (r *recorder) isReply() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, before := mono.Now(), r.received
	r.received = r.conn.ConnectionStats().PacketsReceived
	if r.received == before || now.Sub(r.repliedAt) < nudgeInterval/2 {
		return false
	}
	r.repliedAt = now
	return true
}

func (r *recorder) repeat() {
	r.reply.repeat()
	r.probe.repeat()
}

func (l *link) awaitConfirmation(now mono.Time) {
	if l.stall.nudgeAt == mono.Never {
		l.stall.nudgeAt = now.Add(2 * l.patience)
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

// nudge first asks for the confirmation that will end the stall.
func (l *link) nudge(now mono.Time) {
	l.repeatRecorded()
	l.startRecording()
	if !l.stall.probed {
		l.stall.probed = true
		l.sendProbe()
	}
	l.stall.nudgeAt = now.Add(max(nudgeInterval, l.rtt))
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
