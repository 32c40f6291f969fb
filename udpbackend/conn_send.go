package udpbackend

import (
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/protect"
	"github.com/lanes/lanes/internal/socket"
)

const (
	flagsAt = headerSize

	// A packet that is at most maxSlack short of full is padded, if minRun packets may follow it: the kernel
	// segments only a run of equal packets.
	maxSlack = 96
	minRun   = 8

	// maxProbeChunks bounds the search for chunks that a probe can repeat.
	maxProbeChunks = 64
	// idleAfter is how long a connection keeps its buffers after the last chunk either way.
	idleAfter = time.Second
)

// transmit acts on timers and appends a turn's worth of packets to out. It returns when to call it again,
// which is now if it has more to send.
func (c *conn) transmit(now mono.Time, out *batch) (next mono.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	next = mono.Never
	if c.ending == nil && c.session != nil {
		next = c.run(c.advance(now), out)
		c.session.Settle()
	}
	if c.ending != nil {
		c.retire(now, out)
		return mono.Never
	}
	return next
}

func (c *conn) run(now mono.Time, out *batch) (next mono.Time) {
	if now >= c.pulse.Deadline() {
		c.end(backend.Goodbye{Cause: backend.Silence}, false)
		return mono.Never
	}
	if !c.sealer.refresh(c.numbers.next, c.recovery.acked) {
		if c.numbers.next-c.sealer.since > keyLimit-socket.MaxBytes {
			c.violated(errKeyExhausted)
			return mono.Never
		}
		c.ping = c.ping || c.flight.empty() // an end that sends only acks would get none
	}
	if c.flight.empty() && now.Sub(c.payloadAt) > idleAfter {
		c.flight.release()
		c.acker.release()
		c.redundancy.release()
	}
	c.validatePath(out)
	if now >= c.recoveryDeadline() {
		c.recover(now, out)
	}
	next = c.sendChunks(now, out)
	if now >= c.pulse.KeepAliveAt(c.rtt.smoothed) {
		c.pulse.SentKeepAlive(now)
		c.ping = true
	}
	if c.ping || now >= c.acker.deadline() {
		c.send(now, out, c.withPing(c.begin(now, out, baseMTU)))
	}
	return min(next, c.acker.deadline(), c.recoveryDeadline(), c.pulse.KeepAliveAt(c.rtt.smoothed), c.pulse.Deadline())
}

// sendChunks sends what the session has, as far as congestion control allows, and returns when to go on.
func (c *conn) sendChunks(now mono.Time, out *batch) (next mono.Time) {
	if c.recovery.inOutage() {
		return mono.Never
	}
	for range socket.MaxBytes / c.mtu.size {
		allowance, next := c.congestion.Allowance(now)
		if allowance <= 0 {
			return next
		}
		packet, more := c.fill(now, c.begin(now, out, c.mtu.size))
		switch slack := cap(packet) - len(packet); {
		case len(c.flight.fresh()) > 0:
			if !more {
				packet = c.withPing(packet)
			} else if slack <= maxSlack && allowance >= minRun*c.mtu.size {
				packet = padded(packet)
			}
			c.send(now, out, packet)
		case more && c.acker.pending(): // a long ack left too little room
			c.send(now, out, packet)
		default:
			more = false
		}
		if !more {
			c.congestion.Idle()
			return c.redundancy.deadline()
		}
		if size := c.mtu.nextProbe(now); size > 0 {
			c.sendMTUProbe(now, out, size)
		}
	}
	return now
}

// fill appends chunks to a packet: copies that are due, new chunks, and copies that can ride along.
func (c *conn) fill(now mono.Time, packet []byte) (_ []byte, more bool) {
	f := &c.flight
	if now >= c.redundancy.deadline() {
		packet = c.appendCopies(now, packet)
	}
	copies := len(f.fresh())
	packet, f.chunks.buf, more = c.session.Pull(now, packet, f.chunks.buf)
	if pulled := f.fresh()[copies:]; len(pulled) > 0 {
		c.planCopies(now, pulled)
		if len(c.redundancy.plans) > 0 {
			packet = c.appendCopies(now, packet)
		}
	}
	return packet, more
}

// sendProbe asks for an ack, and repeats the oldest chunks in case they are what was lost. It keeps to
// baseMTU, which passes even if the path has shrunk.
func (c *conn) sendProbe(now mono.Time, out *batch) {
	packet := c.begin(now, out, baseMTU)
	chunks := c.flight.chunks.items()
	for _, chunk := range chunks[:min(len(chunks), maxProbeChunks)] {
		if chunk.Class != backend.Unreliable && (len(c.flight.fresh()) == 0 || int(chunk.Size) <= cap(packet)-len(packet)) {
			packet, c.flight.chunks.buf = c.session.Repeat(now, packet, c.flight.chunks.buf, chunk)
		}
	}
	c.send(now, out, withFlag(packet, flagPing))
}

func (c *conn) sendMTUProbe(now mono.Time, out *batch, size int) {
	out.endRun() // a segment that is too large would take its whole run with it
	c.send(now, out, padded(withFlag(c.header(out, size), flagPing)))
	out.endRun()
	packets := c.flight.packets.items()
	packets[len(packets)-1].mtuProbe = true
}

// header starts a packet in out, with the capacity to grow to size once it is sealed.
func (c *conn) header(out *batch, size int) []byte {
	return append(appendNumber(appendPrefix(out.room(size-protect.TagSize), typeData, c.peerID)), 0)
}

// begin is header, with an ack if one is pending. Nothing changes unless the packet is then sent.
func (c *conn) begin(now mono.Time, out *batch, size int) []byte {
	packet := c.header(out, size)
	if c.acker.pending() {
		packet = c.acker.append(withFlag(packet, flagAck), now)
	}
	return packet
}

func withFlag(packet []byte, f flags) []byte {
	packet[flagsAt] |= byte(f)
	return packet
}

// withPing lets a packet carry the ping that is wanted, if any.
func (c *conn) withPing(packet []byte) []byte {
	if c.ping {
		c.ping = false
		return withFlag(packet, flagPing)
	}
	return packet
}

// padded fills a packet to its capacity.
func padded(packet []byte) []byte {
	if slack := cap(packet) - len(packet); slack > 0 {
		return appendPadding(withFlag(packet, flagPadded), slack)
	}
	return packet
}

// send seals a packet for the current path. It carries the flight's fresh chunks.
func (c *conn) send(now mono.Time, out *batch, packet []byte) {
	f := flags(packet[flagsAt])
	if f&flagAck != 0 {
		c.acker.sent(now, c.rtt.smoothed)
	}
	number, sealed := c.seal(out, c.path, packet)
	hasChunks := len(c.flight.fresh()) > 0
	if !hasChunks && f&flagPing == 0 {
		return
	}
	if hasChunks {
		c.payloadAt = now
		c.pulse.SentPayload(now)
	}
	if hasChunks || c.flight.empty() { // keep-alives must not put off a probe for ever
		c.recovery.probeFrom = now
	}
	c.flight.add(sentPacket{Packet: c.congestion.Sent(now, len(sealed)), number: number})
}

// seal protects a packet in place, and adds it to out.
func (c *conn) seal(out *batch, path socket.Path, packet []byte) (number uint64, sealed []byte) {
	number = c.numbers.take()
	sealed = c.sealer.Seal(out.extend(packet), headerSize, number)
	out.add(path, sealed)
	c.stats.PacketsSent++
	c.stats.BytesSent += uint64(len(sealed))
	return number, sealed
}
