package lanes

import (
	"sync"

	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/pool"
	"github.com/lanes/lanes/internal/rangeset"
)

// A parcel is what a lane queues, sends and resends: one message, or a batch of small ones that were sent
// in quick succession. Its header is all that the receiver sees of it.
type parcel struct {
	header
	data     []byte // nil once it is confirmed or abandoned
	shared   bool   // data belongs to a broadcast, and must be neither changed nor recycled
	messages int
	payload  int // the bytes of its messages

	queued, expires mono.Time
	receipt         *receipt

	// serial counts its lane's reliable parcels; an unreliable one has its id here.
	serial uint64
	sent   int // bytes that have left at least once

	// The rest is for reliable parcels.
	acked, lost rangeset.Set
	abandoned   DropReason // if so, a notice takes its place
	resending   bool       // it is in its lane's resend queue
	confirmed   bool
}

var parcels = sync.Pool{New: func() any { return new(parcel) }}

// newParcel returns a parcel that holds m. If roomy, it has room for a whole batch.
func newParcel(m *outgoing, now mono.Time, roomy bool) *parcel {
	p := parcels.Get().(*parcel)
	p.form, p.reliable, p.queued, p.expires, p.receipt = m.form, m.reliable, now, m.expires, m.receipt
	if p.data, p.shared = m.framed, m.shared; p.data == nil && roomy {
		// Clearing takes the buffer's cache lines from the core that last sent it, all at once.
		// Otherwise each message would wait for its own.
		p.data = pool.Get(maxBatch)
		clear(p.data[:baseQuantum])
		p.data = appendBytes(p.data[:0], m.data)
	} else if p.data == nil {
		p.data = frame(m.data)
	}
	p.size, p.messages, p.payload = len(p.data), 1, len(m.data)
	return p
}

// frame returns a recycled buffer with a parcel of one message.
func frame(message []byte) []byte { return appendBytes(pool.Get(framedLen(len(message)))[:0], message) }

// grow moves the data to a buffer with room for a whole batch.
func (p *parcel) grow() {
	data := pool.Get(maxBatch)[:len(p.data)]
	copy(data, p.data)
	p.dropData()
	p.data, p.shared = data, false
}

func (p *parcel) dropData() {
	if !p.shared {
		pool.Put(p.data)
	}
	p.data = nil
}

// free recycles a parcel whose data is dropped.
func (p *parcel) free() {
	*p = parcel{acked: p.acked[:0], lost: p.lost[:0]}
	parcels.Put(p)
}
