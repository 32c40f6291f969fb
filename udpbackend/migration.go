package udpbackend

import (
	"crypto/rand"
	"encoding/binary"
	"time"

	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/socket"
)

// challengeGap is the least time between two challenges.
const challengeGap = 10 * time.Millisecond

// migration follows a dialer to a new address (RFC 9000 §8.2, §9).
//
// Until it has answered a challenge there, the new address gets nothing else, and no more than one challenge
// for each packet that came from it. That is less than three times its bytes, and needs no timer: a dialer
// that hears nothing keeps sending.
type migration struct {
	candidate    socket.Path
	challenge    uint64
	challengedAt mono.Time
	response     uint64

	challengeDue, responseDue bool
}

func random64() uint64 {
	var b [8]byte
	rand.Read(b[:])
	return binary.BigEndian.Uint64(b[:])
}

// followPeer takes a packet that is about a path, or came by another than ours.
func (c *conn) followPeer(now mono.Time, path socket.Path, number uint64, f *frames) {
	m := &c.migration
	if f.flags&flagChallenge != 0 {
		m.response, m.responseDue = f.challenge, true
	}
	switch {
	case c.dialed || path == c.path:
	case f.flags&flagResponse != 0 && path == m.candidate && f.response == m.challenge:
		c.migrate(now, path)
	case number >= c.acker.next() && now.Sub(m.challengedAt) >= challengeGap:
		if path != m.candidate {
			m.candidate, m.challenge = path, random64()
		}
		m.challengeDue, m.challengedAt = true, now
	}
}

func (c *conn) migrate(now mono.Time, path socket.Path) {
	sameHost := path.Remote.Addr() == c.path.Remote.Addr()
	c.path, c.migration = path, migration{}
	c.abandonFlight(now)
	c.recovery.probes, c.ping = 0, true
	if !sameHost { // a new port alone is a NAT's doing, on the same path
		c.resetPath(now, c.rtt.smoothed)
		c.reportPath()
	}
}

// validatePath sends the challenge or the response that is due.
func (c *conn) validatePath(out *batch) {
	m := &c.migration
	send := func(path socket.Path, f flags, value uint64) {
		c.seal(out, path, binary.BigEndian.AppendUint64(withFlag(c.header(out, baseMTU), f), value))
	}
	if m.challengeDue {
		send(m.candidate, flagChallenge, m.challenge)
	}
	if m.responseDue {
		send(c.path, flagResponse, m.response)
	}
	m.challengeDue, m.responseDue = false, false
}
