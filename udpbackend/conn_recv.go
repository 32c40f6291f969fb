package udpbackend

import (
	"bytes"
	"errors"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/socket"
)

// maxEarly bounds the packets that are kept until Start.
const maxEarly = 32

type earlyPacket struct {
	at      mono.Time
	path    socket.Path
	number  uint64
	payload []byte
}

// receive takes a Data packet, which it decrypts in place, and reports whether it was authentic.
func (c *conn) receive(now mono.Time, path socket.Path, packet []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ending != nil {
		return true
	}
	number, payload, ok := c.opener.open(packet, c.acker.next())
	if !ok {
		if c.opener.forgeries > forgeryLimit {
			c.end(backend.Goodbye{Cause: backend.Broken, Reason: "too many forged packets"}, false)
		}
		return false
	}
	c.stats.PacketsReceived++
	c.stats.BytesReceived += uint64(len(packet))
	if c.heard != nil {
		close(c.heard)
		c.heard = nil
	}
	if c.session != nil {
		c.process(c.advance(now), path, number, payload)
	} else if len(c.early) < maxEarly && len(packet) <= baseMTU {
		c.early = append(c.early, earlyPacket{now, path, number, bytes.Clone(payload)})
	}
	return true
}

// settle ends a burst of calls to receive.
func (c *conn) settle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session != nil {
		c.session.Settle()
	}
}

func (c *conn) process(now mono.Time, path socket.Path, number uint64, payload []byte) {
	if c.ending != nil || c.acker.has(number) {
		return
	}
	var f frames
	err := f.parse(payload)
	if err == nil && f.flags&flagAck != 0 {
		err = c.onAck(now, &f.ack)
	}
	if err == nil && len(f.chunks) > 0 {
		c.payloadAt = c.now
		err = c.session.Deliver(now, f.chunks)
	}
	if err != nil && !errors.Is(err, backend.ErrBusy) {
		c.violated(err)
		return
	}
	c.pulse.Heard(c.now)
	if path != c.path || f.flags&(flagChallenge|flagResponse) != 0 {
		c.followPeer(now, path, number, &f)
	}
	if f.flags&flagGoodbye != 0 {
		c.end(f.goodbye, true)
	} else if err == nil {
		c.acker.arrived(now, number, &f, c.rtt.least)
	}
}
