package quicbackend

import (
	"errors"
	"slices"
	"time"

	"github.com/quic-go/quic-go/quicvarint"

	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/rangeset"
)

const (
	// confirmDelay is below QUIC's 25 ms, so that its acknowledgement shares our confirmation's packet.
	confirmDelay = 20 * time.Millisecond
	// rideAfter is the age from which a confirmation joins data that leaves anyway. Without it, a fast
	// exchange would confirm every message.
	rideAfter = time.Millisecond
	// So many bytes, or so many ranges, are confirmed at once.
	confirmBytes  = 128 << 10
	confirmRanges = 128

	// refuseDelay slows a peer's resending while the session has no memory.
	refuseDelay = 100 * time.Millisecond

	// maxRanges bounds what waits for a peer that does not read its confirmations. They fit one frame.
	maxRanges = 2048
	// recentRanges is how many ranges a goodbye confirms.
	recentRanges = 8
)

var errDeaf = errors.New("the peer does not take its confirmations")

// receipts are what a link has yet to tell its peer about the parcels that came.
type receipts struct {
	taken, refused report
	recent         rangeset.Set // the newest that were taken, confirmed or not
	bytes          int          // in taken
	promptBelow    uint64       // the peer is waiting for the parcels below this
	urgent         bool
}

// A report is a set of parcels, and when to send it.
type report struct {
	parcels rangeset.Set
	due     mono.Time // zero if there is nothing to send
}

func (r *report) add(number uint64, due mono.Time) error {
	if len(r.parcels) >= maxRanges {
		return errDeaf
	}
	r.parcels.Add(number, number+1)
	if r.due == 0 {
		r.due = due
	}
	return nil
}

func (r *receipts) take(now mono.Time, number uint64, size int) error {
	r.recent.Add(number, number+1)
	r.recent = slices.Delete(r.recent, 0, max(len(r.recent)-recentRanges, 0))
	r.bytes += size
	r.urgent = r.urgent || number < r.promptBelow || r.bytes >= confirmBytes || len(r.taken.parcels) >= confirmRanges
	return r.taken.add(number, now.Add(confirmDelay))
}

// sendReports sends the reports that are due, and sets the timer for the others. With leaving, a packet is
// about to leave anyway. The caller holds the lock.
func (l *link) sendReports(now mono.Time, leaving bool) {
	r := &l.receipts
	if r.urgent || leaving && r.taken.due != 0 && r.taken.due <= now.Add(confirmDelay-rideAfter) {
		r.taken.due, r.urgent = now, false
	}
	if l.sendReport(now, frameConfirm, &r.taken) && r.bytes > 0 {
		r.bytes = 0
		l.confirmed(now)
	}
	l.sendReport(now, frameRefuse, &r.refused)
}

func (l *link) sendReport(now mono.Time, kind byte, r *report) (sent bool) {
	if r.due == 0 {
		return false
	}
	if r.due <= now {
		var body [64]byte
		if l.sendControl(kind, appendRanges(body[:0], r.parcels)) {
			r.parcels, r.due = r.parcels[:0], 0
			l.lookSoon(now)
			return true
		}
		r.due = now.Add(confirmDelay)
	}
	l.wakeAt(now, r.due)
	return false
}

// sendControl queues a frame on the control stream, if that needs no wait.
func (l *link) sendControl(kind byte, body []byte) bool {
	return l.control.TryWriteAll(appendFrame(make([]byte, 0, maxHeader+len(body)), kind, body)) == nil
}

func (l *link) Probe() {
	if !l.enter() {
		return
	}
	defer l.mu.Unlock()
	l.sendProbe()
	l.reprobe = l.pumping
}

// sendProbe is padded like a keep-alive, so that a restarted listener answers it too.
func (l *link) sendProbe() {
	l.sendControl(frameProbe, append(quicvarint.Append(nil, l.ledger.next), blank[:keepAlivePadding]...))
}
