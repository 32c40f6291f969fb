package udpbackend

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/rangeset"
)

func TestNumberSet(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var set numberSet
	model := map[uint64]bool{}
	for i := range uint64(20000) {
		n := i + rng.Uint64N(100)
		if set.has(n) != model[n] {
			t.Fatalf("has(%d) is %v", n, set.has(n))
		}
		if !model[n] {
			model[n] = true
			set.add(n)
		}
		if len(set.spans) > maxSpans {
			t.Fatalf("%d spans", len(set.spans))
		}
	}
	set.release()
	for n := range model {
		if !set.has(n) {
			t.Fatalf("%d would be delivered twice", n)
		}
	}
}

func TestAckTiming(t *testing.T) {
	const now, rtt = mono.Time(time.Hour), 80 * time.Millisecond
	small, full := frames{chunks: make([]byte, 10)}, frames{chunks: make([]byte, 1140)}
	for name, tc := range map[string]struct {
		frames         frames
		packets, first uint64
		want           mono.Time
	}{
		"only acks":     {frames{flags: flagAck}, 100, 0, mono.Never},
		"a few small":   {small, 5, 0, now.Add(maxAckDelay)},
		"many small":    {small, ackPackets, 0, now},
		"two full":      {full, 2, 0, now.Add(rtt / 3)},
		"a gap in bulk": {full, 1, 1, now.Add(rtt / 3)},
		"four full":     {full, 4, 0, now.Add(rtt / 8)},
		"after a gap":   {small, 1, 1, now.Add(rtt / 16)},
		"ping":          {frames{flags: flagPing}, 1, 0, now},
	} {
		a := acker{sentAt: now}
		for n := range tc.packets {
			a.arrived(now, tc.first+n, &tc.frames, rtt)
		}
		if got := a.deadline(); got != tc.want {
			t.Errorf("%s: the ack is due after %v, want %v", name, got.Sub(now), tc.want.Sub(now))
		}
	}
}

func TestAcksRepeatButStayShort(t *testing.T) {
	var a acker
	now, reports := mono.Time(time.Hour), map[uint64]int{}
	for n := uint64(0); n < 200; n += 2 {
		now = now.Add(maxAckDelay)
		a.arrived(now, n, &frames{chunks: []byte{1}}, 0)
		var f frames
		if err := f.parse(a.append([]byte{byte(flagAck)}, now)); err != nil {
			t.Fatal(err)
		}
		a.sent(now, 0)
		for _, s := range f.ack.spans() {
			reports[s.From]++
		}
	}
	for n := uint64(0); n < 180; n += 2 {
		if reports[n] < ackRepeats || reports[n] > 2*ackRepeats {
			t.Errorf("packet %d was in %d acks", n, reports[n])
		}
	}
}

func TestLatePacketsAreAcked(t *testing.T) {
	const now, top = mono.Time(time.Hour), 8 * maxAckRanges
	var a acker
	reported := func() (all rangeset.Set) {
		for a.pending() {
			var f frames
			if err := f.parse(a.append([]byte{byte(flagAck)}, now)); err != nil {
				t.Fatal(err)
			}
			a.sent(now, 0)
			for _, s := range f.ack.spans() {
				all.Add(s.From, s.To)
			}
		}
		return all
	}
	for n := uint64(0); n <= top; n += 2 {
		a.arrived(now, n, &frames{chunks: []byte{1}}, 0)
		if got := len(reported()); got > maxAckRanges {
			t.Fatalf("%d ranges for a packet in order", got)
		}
	}
	a.arrived(now, 3, &frames{chunks: []byte{1}}, 0)
	if all := reported(); !all.Contains(3, 4) || !all.Contains(top, top+1) {
		t.Errorf("reported %v", all)
	}
}

func TestSkippedNumbersCannotBeAcked(t *testing.T) {
	var n numbering
	n.planSkip()
	skips := 0
	for last := n.take(); last < 1<<18; {
		next := n.take()
		if skipped := next != last+1; skipped == n.sentAll(span{From: last, To: next + 1}) {
			t.Fatalf("%d follows %d, and sentAll is %v", next, last, skipped)
		} else if skipped {
			skips++
		}
		last = next
	}
	if skips < 5 || n.sentAll(span{From: n.next, To: n.next + 1}) {
		t.Errorf("%d numbers skipped, or a future one can be acked", skips)
	}
}
