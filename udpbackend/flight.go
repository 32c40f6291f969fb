package udpbackend

import (
	"slices"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/congestion"
	"github.com/lanes/lanes/internal/mono"
)

// idleCapacity is how many elements an idle connection's queues may keep room for.
const idleCapacity = 4

// A queue is first in, first out. Its elements are contiguous, so a run of them is a plain slice.
type queue[T any] struct {
	buf  []T
	head int
}

func (q *queue[T]) items() []T { return q.buf[q.head:] }
func (q *queue[T]) push(v T)   { q.buf = append(q.buf, v) }

// drop removes the first n elements. It moves the rest only when that costs less than what was dropped.
func (q *queue[T]) drop(n int) {
	if q.head += n; q.head > len(q.buf)/2 {
		q.buf, q.head = slices.Delete(q.buf, 0, q.head), 0
	}
}

// release frees the memory of a queue that is empty.
func (q *queue[T]) release() {
	if len(q.buf) == 0 && cap(q.buf) > idleCapacity {
		q.buf = nil
	}
}

// A sentPacket is a packet that asked for an ack.
type sentPacket struct {
	congestion.Packet
	number     uint64
	firstChunk uint32 // counted since the connection began, and wrapping
	chunks     uint16
	acked      bool
	mtuProbe   bool
}

// A lostPacket is remembered for a while, in case it was only late.
type lostPacket struct {
	number uint64
	sentAt mono.Time
	blamed bool // it counted as a loss on the path
}

// A flight is the packets whose fate is open, from the oldest on, with their chunks.
type flight struct {
	packets queue[sentPacket]
	chunks  queue[backend.Chunk]
	lost    queue[lostPacket]

	chunksDropped, chunksOwned uint32
}

func (f *flight) empty() bool { return len(f.packets.items()) == 0 }

// fresh returns the chunks that were appended since the last add.
func (f *flight) fresh() []backend.Chunk { return f.chunks.items()[f.chunksOwned-f.chunksDropped:] }

// add appends a packet that carries the fresh chunks.
func (f *flight) add(p sentPacket) {
	p.firstChunk, p.chunks = f.chunksOwned, uint16(len(f.fresh()))
	f.chunksOwned += uint32(p.chunks)
	f.packets.push(p)
}

// chunksOf returns the chunks of the packets from first to last.
func (f *flight) chunksOf(first, last *sentPacket) []backend.Chunk {
	return f.chunks.items()[first.firstChunk-f.chunksDropped : last.firstChunk+uint32(last.chunks)-f.chunksDropped]
}

// drop removes the oldest n packets.
func (f *flight) drop(n int) {
	if n == 0 {
		return
	}
	packets := f.packets.items()
	chunks := len(f.chunksOf(&packets[0], &packets[n-1]))
	f.chunksDropped += uint32(chunks)
	f.chunks.drop(chunks)
	f.packets.drop(n)
}

func (f *flight) rememberLost(p *sentPacket, blamed bool) {
	const maxLost = 256
	if len(f.lost.items()) == maxLost {
		f.lost.drop(1)
	}
	f.lost.push(lostPacket{p.number, p.SentAt, blamed})
}

func (f *flight) release() {
	f.lost = queue[lostPacket]{}
	f.packets.release()
	f.chunks.release()
}
