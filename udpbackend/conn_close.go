package udpbackend

import (
	"bytes"
	"errors"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
)

var errKeyExhausted = errors.New("acknowledged nothing for the whole life of a key")

// An ending is why a connection is over.
type ending struct {
	goodbye backend.Goodbye
	remote  bool
	retired bool // the endpoint has let go of the connection
}

// spoken reports whether the peer is to be told.
func (e *ending) spoken() bool {
	cause := e.goodbye.Cause
	return !e.remote && cause != backend.Silence && cause != backend.Broken && cause != backend.Reset
}

// end ends the connection by itself and tells the session. The next transmit does the rest.
func (c *conn) end(g backend.Goodbye, remote bool) {
	if c.ending != nil {
		return
	}
	c.ending = &ending{goodbye: g, remote: remote}
	if c.session != nil {
		c.session.Ended(g, remote)
	}
}

func (c *conn) violated(err error) {
	c.end(backend.Goodbye{Cause: backend.Violation, Reason: err.Error()}, false)
}

// fail is end for callers outside the state machine.
func (c *conn) fail(g backend.Goodbye, remote bool) {
	c.mu.Lock()
	c.end(g, remote)
	c.mu.Unlock()
	c.Wake(false)
}

func (c *conn) Close(g backend.Goodbye) {
	c.sender.send(func(out *batch) { // which waits for packets that were pulled earlier to leave
		now := mono.Now()
		c.transmit(now, out)
		c.sender.timers.remove(c)

		c.mu.Lock()
		defer c.mu.Unlock()
		if c.ending == nil {
			c.ending = &ending{goodbye: g}
		}
		c.retire(c.advance(now), out)
	})
}

// retire says goodbye if that is called for, and frees an ended connection.
func (c *conn) retire(now mono.Time, out *batch) {
	if c.ending.retired {
		return
	}
	c.ending.retired = true
	var grave *tombstone
	switch {
	case c.ending.spoken():
		grave = &tombstone{path: c.path, goodbye: bytes.Clone(c.sayGoodbye(now, out))}
	case c.ending.remote:
		grave = new(tombstone) // absorbs the rest of the peer's goodbyes
	}
	c.endpoint.forget(now, c, grave)
	c.early, c.flight, c.acker, c.redundancy = nil, flight{}, acker{}, redundancy{}
}

// sayGoodbye returns the packet that it sent. Its ack may be the one that the peer's own close waits for.
func (c *conn) sayGoodbye(now mono.Time, out *batch) []byte {
	packet := withFlag(c.header(out, baseMTU), flagGoodbye)
	if len(c.acker.spans) > 0 {
		packet = appendAck(withFlag(packet, flagAck), now.Sub(c.acker.newestAt), c.acker.spans, 0)
	}
	_, sealed := c.seal(out, c.path, appendGoodbye(packet, c.ending.goodbye))
	for range c.endpoint.config.GoodbyePackets - 1 {
		out.repeat(c.path, sealed)
		c.stats.PacketsSent++
		c.stats.BytesSent += uint64(len(sealed))
	}
	return sealed
}

// discard frees a connection that was never started, without a word to the peer.
func (c *conn) discard() {
	c.mu.Lock()
	c.end(backend.Goodbye{Cause: backend.Aborted}, true)
	c.mu.Unlock()
	c.Close(backend.Goodbye{})
}
