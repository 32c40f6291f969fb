package lanes

import (
	"encoding/binary"
	"slices"
	"sort"
	"sync"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/pool"
	"github.com/lanes/lanes/internal/rangeset"
)

// This file splits parcels into chunks, and puts them together again.

const (
	// minFragment is the least that a fragment holds unless it ends its parcel. It bounds the gaps that a
	// peer can leave.
	minFragment = 256
	// A fragment earns up to pieceGrowth times its size in memory, so that memory follows the bytes that
	// arrive, not the size that a peer announces.
	pieceGrowth = 32
	maxPiece    = 64 << 10
	// arrivalOverhead is about the memory that an arrival takes beyond its pieces.
	arrivalOverhead = 256
)

// A packer fills a backend's buffer with chunks.
type packer struct {
	now    mono.Time
	buf    []byte
	chunks []backend.Chunk
	packet int // the room in a whole packet
}

func (pk *packer) room() int { return cap(pk.buf) - len(pk.buf) }

// cut appends the bytes [from, to) of p, or as many as fit in limit, and returns its record of the chunk.
// A fragment may run past to, so as not to be too short. It returns nil if p must wait for an empty packet.
func (pk *packer) cut(lane *laneInfo, p *parcel, from, to, limit int) *backend.Chunk {
	room := min(pk.room(), limit)
	if !p.reliable || p.messages > 1 {
		room = min(room, pk.packet)
	}
	var scratch [maxHeader]byte
	head := p.appendTo(scratch[:0], lane)
	whole := len(head) + framedLen(p.size)
	if from > 0 || to < p.size || whole > room {
		// Whole, a parcel needs one packet to arrive. Split one that could be whole only to fill this
		// packet, and only if its messages would wait for each other anyway.
		mayWait := p.reliable && (p.messages == 1 || lane.Kind == ReliableOrdered)
		if from == 0 && to == p.size && whole <= pk.packet && !mayWait {
			return nil
		}
		head[0] |= flagFragment
		head = appendUvarints(head, uint64(p.size), uint64(from))
		if p.size <= maxBatch { // so that the peer can count a batch that it never completes
			head = appendUvarints(head, uint64(p.messages))
		}
		room -= len(head) + uvarintLen(room)
		least := min(minFragment, p.size-from)
		if room < least {
			return nil
		}
		to = from + max(least, min(to-from, room))
	}
	start := len(pk.buf)
	pk.buf = appendBytes(append(pk.buf, head...), p.data[from:to])
	pk.chunks = append(pk.chunks, backend.Chunk{
		Size: uint32(len(pk.buf) - start), Lane: lane.index, Class: lane.class(p),
		Parcel: p.serial, Offset: uint32(from), Length: uint32(to - from),
	})
	return &pk.chunks[len(pk.chunks)-1]
}

// note appends a notice, and returns its record of the chunk, or nil if there is no room.
func (pk *packer) note(n notice) *backend.Chunk {
	var scratch [2 + 3*binary.MaxVarintLen64]byte
	b := n.appendTo(scratch[:0])
	if len(b) > pk.room() {
		return nil
	}
	pk.buf = append(pk.buf, b...)
	pk.chunks = append(pk.chunks, backend.Chunk{
		Size: uint32(len(b)), Lane: n.lane, Class: backend.Control, Type: flagNotice | byte(n.kind),
		Parcel: n.a, Offset: uint32(n.b),
	})
	return &pk.chunks[len(pk.chunks)-1]
}

// An arrival is a parcel on the receiving end: first while it is put together, then while it is read.
type arrival struct {
	header
	pieces []piece // in order, and apart
	memory int     // what it is charged

	have    rangeset.Set
	touched mono.Time

	reading
}

// A piece is room for the bytes of a parcel from offset on. It begins at a multiple of maxBatch, so a
// batch, and the length of a long message, always lie in one piece.
type piece struct {
	offset int
	data   []byte
}

var arrivals = sync.Pool{New: func() any { return new(arrival) }}

func newArrival(h *header) *arrival {
	a := arrivals.Get().(*arrival)
	a.header, a.memory = *h, arrivalOverhead
	return a
}

func (a *arrival) free() {
	for _, p := range a.pieces {
		pool.Put(p.data)
	}
	clear(a.pieces)
	*a = arrival{pieces: a.pieces[:0], have: a.have[:0]}
	arrivals.Put(a)
}

func (a *arrival) complete() bool { return a.have.Prefix() == uint64(a.size) }

// write stores a fragment.
func (a *arrival) write(offset int, data []byte) {
	a.have.Add(uint64(offset), uint64(offset+len(data)))
	earned := min(len(data), maxPiece/pieceGrowth) * pieceGrowth
	for len(data) > 0 {
		i := a.pieceAt(offset)
		if i == len(a.pieces) || a.pieces[i].offset > offset {
			a.addPiece(i, offset, earned)
		}
		p := a.pieces[i]
		n := copy(p.data[offset-p.offset:], data)
		offset, data = offset+n, data[n:]
	}
}

// pieceAt returns the index of the first piece that holds offset or lies after it.
func (a *arrival) pieceAt(offset int) int {
	return sort.Search(len(a.pieces), func(i int) bool { return a.pieces[i].offset+len(a.pieces[i].data) > offset })
}

func (a *arrival) addPiece(i, offset, size int) {
	offset -= offset % maxBatch
	end := a.size
	if i < len(a.pieces) {
		end = a.pieces[i].offset
	}
	size = max(size-size%maxBatch, maxBatch)
	data := pool.Get(min(size, end-offset))
	a.pieces = slices.Insert(a.pieces, i, piece{offset, data})
	a.memory += cap(data)
}

// readAt fills dst with the bytes from offset on.
func (a *arrival) readAt(dst []byte, offset int) {
	i := 0
	if len(a.pieces) > 1 {
		i = a.pieceAt(offset)
	}
	for ; len(dst) > 0; i++ {
		p := &a.pieces[i]
		n := copy(dst, p.data[offset-p.offset:])
		offset, dst = offset+n, dst[n:]
	}
}
