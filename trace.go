package lanes

import (
	"unique"
)

// A Trace follows one connection's traffic by payload type; see [Config.Trace]. Any hook may be nil.
// Classify and Traffic may run on the packet path with the connection locked, so they must be quick and
// must not call the [Conn].
//
// While either end has Config.Trace set, labels travel with their messages, so that the receiver knows
// the type even of a message that it gets only a part of. They cost their length on the wire.
type Trace struct {
	// Classify names the type of a message that has no label. It must not keep p. An incoming message
	// that is longer than 2 KiB is cut to that, and one that is compressed or encrypted is not classified.
	Classify func(lane int, p []byte) string
	// Traffic is told of messages that were queued to be sent, have arrived, or were dropped.
	// Calls for one connection do not overlap.
	Traffic func(Traffic)
	// Closed is called once, after the connection has ended.
	Closed func()
}

// Traffic is some messages of one type on one lane.
type Traffic struct {
	Lane     int
	Outbound bool
	// Label is the type. An incoming one is the peer's text: escape it.
	Label           string
	Messages, Bytes int
	// Drop is zero unless the messages were dropped. They may have been reported before, as queued or arrived.
	Drop DropReason
}

func (l *laneInfo) traffic(t Traffic) {
	if trace := l.conn.trace; trace != nil && trace.Traffic != nil {
		t.Lane = int(l.index)
		trace.Traffic(t)
	}
}

// traceArrival reports a delivered parcel, of which start is all unless it holds one long message.
func (r *receiver) traceArrival(h *header, start []byte, messages, bytes int) {
	classify := r.conn.trace.Classify
	if classify == nil || h.label != "" || h.wrapped() {
		r.traffic(Traffic{Label: h.label, Messages: messages, Bytes: bytes})
		return
	}
	var run Traffic
	for rest := (reader{rest: start}); messages > 0; messages-- {
		size := int(rest.uvarint(largestMessage))
		message := rest.rest[:min(size, len(rest.rest), maxBatch)]
		rest.rest = rest.rest[len(message):]
		label := cutLabel(classify(int(r.index), message))
		if label != run.Label && run.Messages > 0 {
			r.traffic(run)
			run = Traffic{}
		}
		run.Label, run.Messages, run.Bytes = label, run.Messages+1, run.Bytes+size
	}
	r.traffic(run)
}

// label returns the label with which a message travels.
func (c *Conn) label(lane int, given string, p []byte) string {
	if !c.labelled.Load() {
		return ""
	}
	return c.chooseLabel(lane, given, p)
}

func (c *Conn) chooseLabel(lane int, given string, p []byte) string {
	if classify := c.classify.Load(); given == "" && classify != nil {
		given = (*classify)(lane, p)
	}
	return cutLabel(given)
}

// internLabel makes a string of a label without allocating for one that is in use.
func internLabel(label []byte) string { return unique.Make(string(label)).Value() }

func cutLabel(label string) string { return cutText(label, maxLabel) }
