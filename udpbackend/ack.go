package udpbackend

import (
	"math"
	"slices"
	"time"

	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/rangeset"
)

const (
	// maxAckDelay exceeds a tick at 30 Hz, so that a game's acks all ride on its data.
	maxAckDelay = 35 * time.Millisecond
	// ackBytes is about two full packets, and less than the least congestion window.
	ackBytes   = 2000
	ackPackets = 32

	// A packet is reported in at least ackRepeats acks, and for at least ackMemory or a round trip.
	ackRepeats = 4
	ackMemory  = 50 * time.Millisecond

	maxSpans  = 256
	idleSpans = 4
)

// A numberSet remembers which packet numbers have arrived.
type numberSet struct {
	spans     rangeset.Set
	forgotten uint64 // all below this count as arrived
}

// next returns the number after the highest.
func (s *numberSet) next() uint64 {
	if len(s.spans) == 0 {
		return 0
	}
	return s.spans[len(s.spans)-1].To
}

func (s *numberSet) has(n uint64) bool { return n < s.forgotten || s.spans.Contains(n, n+1) }

func (s *numberSet) add(n uint64) {
	if s.spans.Add(n, n+1); len(s.spans) == maxSpans {
		s.keep(maxSpans * 3 / 4)
	}
}

// keep forgets all but the highest n spans.
func (s *numberSet) keep(n int) {
	if drop := len(s.spans) - n; drop > 0 {
		s.forgotten = s.spans[drop-1].To
		s.spans = slices.Delete(s.spans, 0, drop)
	}
}

func (s *numberSet) release() {
	if cap(s.spans) > 2*idleSpans {
		s.keep(idleSpans)
		s.spans = slices.Clone(s.spans)
	}
}

// An acker decides when to acknowledge, and how far back.
//
// Acks are not themselves acknowledged. Instead, arrivals are grouped in generations of a few acks each, and
// an ack covers the current generation and the one before. A packet that comes so late that an ack's ranges
// do not reach down to it gets a further ack, which starts where that one stopped.
type acker struct {
	numberSet

	packets, bytes int       // that wait for an ack
	dueAt          mono.Time // meaningful while any wait
	sentAt         mono.Time
	newest         uint64 // the highest number that asked for an ack
	newestAt       mono.Time

	lowest uint64 // of the packets that wait
	below  uint64 // where the last ack stopped, if that left some waiting; else zero

	floor, nextFloor uint64 // the lowest number of both generations, and of the current one
	acks             int    // sent in this generation
	generationAt     mono.Time
}

// arrived records a packet that is no duplicate.
func (a *acker) arrived(now mono.Time, number uint64, f *frames, minRTT time.Duration) {
	inOrder := number == a.next()
	a.add(number)
	a.floor, a.nextFloor = min(a.floor, number), min(a.nextFloor, number)
	if !f.elicitsAck() {
		return
	}
	if number >= a.newest {
		a.newest, a.newestAt = number, now
	}
	if a.packets == 0 {
		a.dueAt, a.lowest = now.Add(maxAckDelay), number
	}
	a.lowest, a.below = min(a.lowest, number), 0
	a.packets++
	a.bytes += minDataSize + len(f.chunks)
	switch {
	case f.flags&flagPing != 0:
		a.dueAt, a.floor = now, 0 // the peer may have missed many acks
	case a.packets >= ackPackets:
		a.dueAt = now
	case !inOrder && (len(f.chunks) < ackBytes/2 || number < a.newest): // small, or late
		a.hasten(minRTT / 16)
	case a.bytes >= 2*ackBytes:
		a.hasten(minRTT / 8)
	case a.bytes >= ackBytes, !inOrder: // an ack for every two packets, or every gap, would fill a thin return path
		a.hasten(minRTT / 3)
	}
}

// hasten makes the ack due a pause after the last one. A pause that no timer could keep is none.
func (a *acker) hasten(pause time.Duration) {
	if pause < granularity/8 {
		pause = 0
	}
	a.dueAt = min(a.dueAt, a.sentAt.Add(pause))
}

func (a *acker) pending() bool { return a.packets > 0 }

// deadline returns when an ack must leave, in a packet of its own if need be.
func (a *acker) deadline() mono.Time {
	if !a.pending() {
		return mono.Never
	}
	return a.dueAt
}

// unreported returns the spans that the next ack draws on, from the last one down.
func (a *acker) unreported() []span {
	n := len(a.spans)
	for a.below != 0 && n > 1 && a.spans[n-1].From >= a.below {
		n--
	}
	return a.spans[:n]
}

func (a *acker) append(b []byte, now mono.Time) []byte {
	return appendAck(b, now.Sub(a.newestAt), a.unreported(), a.floor)
}

// sent notes that what append wrote has left.
func (a *acker) sent(now mono.Time, rtt time.Duration) {
	if spans := a.unreported(); len(spans) > maxAckRanges && spans[len(spans)-maxAckRanges].From > a.lowest {
		a.below, a.dueAt = spans[len(spans)-maxAckRanges].From, now
		return
	}
	a.packets, a.bytes, a.below, a.sentAt = 0, 0, 0, now
	if a.acks++; a.acks >= ackRepeats && now.Sub(a.generationAt) >= max(rtt, ackMemory) {
		a.floor, a.nextFloor, a.acks, a.generationAt = a.nextFloor, math.MaxUint64, 0, now
	}
}
