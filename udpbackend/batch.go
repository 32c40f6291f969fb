package udpbackend

import (
	"sync"

	"github.com/lanes/lanes/internal/protect"
	"github.com/lanes/lanes/internal/socket"
)

const (
	// turnSize is the most that one transmit writes: a run of full packets, and a few others.
	turnSize = socket.MaxBytes + 16<<10
	maxRuns  = 64
)

// A batch is packets that are built in place, and grouped in runs that the kernel can segment.
type batch struct {
	buf  []byte
	runs []socket.Datagrams
	open bool // the last run can take another packet
}

// batches are borrowed for one write, so that an idle endpoint holds none.
var batches = sync.Pool{New: func() any { return &batch{buf: make([]byte, 0, 2*turnSize)} }}

func newBatch() *batch { return batches.Get().(*batch) }

func (b *batch) free() {
	clear(b.runs)
	b.buf, b.runs, b.open = b.buf[:0], b.runs[:0], false
	batches.Put(b)
}

// full reports whether another turn might not fit.
func (b *batch) full() bool { return cap(b.buf)-len(b.buf) < turnSize || len(b.runs) >= maxRuns }

// room returns an empty slice with the given capacity, in which to build the next packet.
func (b *batch) room(size int) []byte {
	n := len(b.buf)
	return b.buf[n : n : n+size]
}

// extend gives a packet from room the capacity for its tag.
func (b *batch) extend(packet []byte) []byte {
	return b.room(len(packet) + protect.TagSize)[:len(packet)]
}

// add takes the packet that was built in room.
func (b *batch) add(path socket.Path, packet []byte) {
	size := len(packet)
	b.buf = b.buf[:len(b.buf)+size]
	if b.open {
		if run := &b.runs[len(b.runs)-1]; size <= run.Segment && run.Path == path {
			run.Data, b.open = run.Data[:len(run.Data)+size], size == run.Segment
			return
		}
	}
	b.repeat(path, b.buf[len(b.buf)-size:])
	b.open = true
}

// repeat adds a packet that lies anywhere, and stays unchanged until the batch is written.
func (b *batch) repeat(path socket.Path, packet []byte) {
	b.runs = append(b.runs, socket.Datagrams{Path: path, Data: packet, Segment: len(packet)})
	b.open = false
}

func (b *batch) endRun() { b.open = false }
