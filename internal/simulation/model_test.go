package simulation

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
)

// idSize is the bytes at the start of a message that number it within its flow.
const idSize = 4

// The rest of a message is cut from one of these.
var (
	noise = lanetest.Payload(0, 2*maxBurst)
	prose = bytes.Repeat([]byte("all work and no play "), 2*maxBurst/20)
)

// A message is what the model knows of one call of Send.
type message struct {
	step
	id, phase int
	reliable  bool
	refused   bool // Send returned an error
	required  bool // it must arrive even if its lane is unreliable

	reads int
	fates []lanes.Fate
}

func (m *message) body() []byte {
	source := noise
	if m.Compressible {
		source = prose
	}
	return source[m.id%maxBurst:][:m.Size-idSize]
}

func (m *message) data() []byte {
	if m.Size == 0 {
		return nil
	}
	return append(binary.BigEndian.AppendUint32(make([]byte, 0, m.Size), uint32(m.id)), m.body()...)
}

func (m *message) String() string {
	return fmt.Sprintf("message %d (lane %d, %d bytes, phase %d, TTL %v)", m.id, m.Lane, m.Size, m.phase, m.TTL)
}

// A flow is the model of one direction: what was sent, and what was read. It is safe for concurrent use.
type flow struct {
	name string

	mu       sync.Mutex
	sent     []*message
	lanes    []laneModel
	phase    int // the highest that a reader of all lanes has seen
	problems []error
}

type laneModel struct {
	kind    lanes.Kind
	newest  int    // one more than the highest id read
	partial []byte // of a message that is read as a stream
	empties int    // read
	counted uint64 // what MessagesSent must be
	whole   uint64 // what MessagesReceived must be, but for empty messages
}

func newFlow(name string, configs []lanes.LaneConfig) *flow {
	f := &flow{name: name}
	for _, c := range configs {
		f.lanes = append(f.lanes, laneModel{kind: c.Kind})
	}
	return f
}

func (f *flow) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *flow) failf(format string, args ...any) {
	if len(f.problems) < 5 {
		f.problems = append(f.problems, fmt.Errorf(f.name+": "+format, args...))
	}
}

func (f *flow) err() error { return errors.Join(f.problems...) }

// A sighting is what one call read.
type sighting struct {
	lanes.Message
	hasPhase bool
	allLanes bool // the reader takes from all lanes, so it must see phases in order
	room     int  // if not zero, a longer message is cut to this
	stream   bool // the rest of a longer message follows
}

// see checks a read against all that holds however the connection ends. It reports whether the message was cut.
func (f *flow) see(s sighting) (cut bool) {
	l := &f.lanes[s.Lane]
	data := s.Data
	if s.stream {
		l.partial = append(l.partial, data...)
		data = l.partial
	}
	if len(data) == 0 {
		l.empties++
		return false
	}
	if len(data) < idSize || binary.BigEndian.Uint32(data) >= uint32(len(f.sent)) {
		f.failf("lane %d gave %d bytes that were never sent", s.Lane, len(data))
		return false
	}
	m := f.sent[binary.BigEndian.Uint32(data)]
	if s.stream && len(data) < m.Size {
		return false
	}
	l.partial = l.partial[:0]
	want := m.Size
	if cut = s.room > 0 && want > s.room; cut {
		want = s.room
	} else {
		l.whole++
	}
	switch m.reads++; {
	case m.Lane != s.Lane || len(data) != want || !bytes.HasPrefix(m.body(), data[idSize:]):
		f.failf("%v came damaged, as %d bytes on lane %d", m, len(data), s.Lane)
	case m.reads > 1:
		f.failf("%v came twice", m)
	case m.id < l.newest && l.kind.Ordering() != lanes.Unordered:
		f.failf("%v came after message %d on a %v lane", m, l.newest-1, l.kind)
	case s.hasPhase && s.Phase != m.phase:
		f.failf("%v came in phase %d", m, s.Phase)
	case s.allLanes && m.reliable && m.phase < f.phase:
		f.failf("%v came after a message of phase %d", m, f.phase)
	}
	l.newest = max(l.newest, m.id+1)
	if s.allLanes {
		f.phase = max(f.phase, m.phase)
	}
	return cut
}

// checkReceipts checks that each receipt came once, and was true. drained says that the peer read all it could.
func (f *flow) checkReceipts(drained bool) {
	for _, m := range f.sent {
		want := 0
		if m.Receipt && !m.refused {
			want = 1
		}
		switch {
		case m.refused && m.reads > 0:
			f.failf("%v arrived, though Send failed", m)
		case len(m.fates) != want:
			f.failf("%v has the receipts %v, want %d", m, m.fates, want)
		case want == 0:
		case m.fates[0] == lanes.Delivered && drained && m.reads == 0,
			m.fates[0] == lanes.Expired && m.TTL == 0,
			m.fates[0] == lanes.Superseded && m.reliable && !f.sequenced(m):
			f.failf("%v is wrongly reported as %v", m, m.fates[0])
		}
	}
}

func (f *flow) sequenced(m *message) bool { return f.lanes[m.Lane].kind.Ordering() == lanes.Sequenced }

// checkGaps checks that an ordered lane left out nothing before the last message read, however it ended.
func (f *flow) checkGaps() {
	for _, m := range f.sent {
		l := &f.lanes[m.Lane]
		if l.kind == lanes.ReliableOrdered && m.id < l.newest && m.reads == 0 && !m.refused && m.Size > 0 && m.TTL == 0 {
			f.failf("%v was passed over", m)
		}
	}
}

// checkComplete checks that all arrived that must, once the sender has finished and the peer has read all.
func (f *flow) checkComplete(seesEmpties bool) {
	next := make([]*message, len(f.lanes))
	sure, empties := make([]int, len(f.lanes)), make([]int, len(f.lanes))
	for _, m := range slices.Backward(f.sent) {
		if m.refused {
			continue
		}
		newer := next[m.Lane]
		next[m.Lane] = m
		replaceable := f.sequenced(m) && newer != nil && (newer.phase == m.phase || !m.reliable)
		must := m.required || m.reliable && m.TTL == 0 && !replaceable
		switch {
		case m.Size == 0:
			if empties[m.Lane]++; must {
				sure[m.Lane]++
			}
		case must && m.reads == 0:
			f.failf("%v never arrived on a %v lane", m, f.lanes[m.Lane].kind)
		}
	}
	for i, l := range f.lanes {
		if l.empties > empties[i] || seesEmpties && l.empties < sure[i] {
			f.failf("lane %d gave %d empty messages, want %d to %d", i, l.empties, sure[i], empties[i])
		}
	}
}

// checkCounts checks both ends' counters, once nothing is in flight or unread.
func (f *flow) checkCounts(sender, receiver lanes.Stats, seesEmpties bool) {
	for i, l := range f.lanes {
		out, in := sender.Lanes[i], receiver.Lanes[i]
		switch {
		case out.MessagesSent != l.counted:
			f.failf("lane %d counts %d messages sent, want %d", i, out.MessagesSent, l.counted)
		case seesEmpties && in.MessagesReceived != l.whole+uint64(l.empties):
			f.failf("lane %d counts %d messages received, want %d", i, in.MessagesReceived, l.whole+uint64(l.empties))
		case out.SendQueue != 0 || in.ReceiveQueue != 0:
			f.failf("lane %d still queues %d bytes to send and %d to read", i, out.SendQueue, in.ReceiveQueue)
		case out.MessagesSent != out.SendDrops.Total()+in.MessagesReceived+in.ReceiveDrops.Total()+in.MessagesLost:
			f.failf("lane %d (%v) does not add up: %d sent, dropped %v; %d received, %d lost, dropped %v",
				i, l.kind, out.MessagesSent, out.SendDrops, in.MessagesReceived, in.MessagesLost, in.ReceiveDrops)
		}
	}
	for _, m := range f.sent {
		if m.Receipt && !m.refused && (len(m.fates) == 0 || m.reliable && m.fates[0] == lanes.Lost) {
			f.failf("%v has the receipts %v on a quiet, open connection", m, m.fates)
		}
	}
}
