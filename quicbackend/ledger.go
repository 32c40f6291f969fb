package quicbackend

import (
	"slices"
	"sort"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/rangeset"
)

// lastPatience is how many times longer a parcel is awaited when no later one has been confirmed either,
// since it may be the confirmation that is late.
const lastPatience = 4

// A flight is a parcel whose fate is unknown.
type flight struct {
	number uint64
	sentAt mono.Time
	chunks []backend.Chunk
	stream *quic.SendStream // of a sequenced parcel
}

// flights are in ascending order.
type flights []flight

// remove takes out the flights from i up to j, and appends their chunks to chunks.
func (f *flights) remove(i, j int, chunks []backend.Chunk) []backend.Chunk {
	all := *f
	for _, gone := range all[i:j] {
		chunks = append(chunks, gone.chunks...)
	}
	switch {
	case j-i == len(all):
		*f = nil
	case i == 0:
		clear(all[:j])
		*f = all[j:]
	default:
		*f = slices.Delete(all, i, j)
	}
	return chunks
}

// find returns the index of the first flight whose number is at least the given one.
func (f flights) find(number uint64) int {
	return sort.Search(len(f), func(i int) bool { return f[i].number >= number })
}

// A ledger numbers the parcels that a link sends, and gives each one's chunks back exactly once.
type ledger struct {
	next                           uint64
	reliable, sequenced, datagrams flights
	reported                       uint64 // one above the highest number that the peer reported
}

// add enters a parcel, and returns its number.
func (g *ledger) add(now mono.Time, chunks []backend.Chunk, stream *quic.SendStream) uint64 {
	f := flight{number: g.next, sentAt: now, chunks: slices.Clone(chunks)}
	g.next++
	switch chunks[0].Class {
	case backend.Unreliable:
		g.datagrams = append(g.datagrams, f)
	case backend.Sequenced:
		f.stream = stream
		g.sequenced = append(g.sequenced, f)
	default:
		g.reliable = append(g.reliable, f)
	}
	return f.number
}

// settle removes the parcels that the peer reports in body, and returns their chunks.
func (g *ledger) settle(body []byte) (chunks []backend.Chunk, err error) {
	err = parseRanges(body, g.next, func(r rangeset.Range) {
		g.reported = max(g.reported, r.To)
		for _, f := range [...]*flights{&g.reliable, &g.sequenced, &g.datagrams} {
			chunks = f.remove(f.find(r.From), f.find(r.To), chunks)
		}
	})
	return chunks, err
}

func (g *ledger) empty() bool { return len(g.reliable) == 0 && !g.perishable() }

// perishable reports whether giveUp may yet find something.
func (g *ledger) perishable() bool { return len(g.sequenced)+len(g.datagrams) > 0 }

// giveUp removes overdue datagrams, cancels sequenced parcels that are overdue and superseded, and returns
// the chunks of both.
func (g *ledger) giveUp(now mono.Time, patience time.Duration, superseded func(backend.Chunk) bool) []backend.Chunk {
	awaited := func(f flight) bool {
		if f.number < g.reported {
			return now.Sub(f.sentAt) < patience
		}
		return now.Sub(f.sentAt) < lastPatience*patience
	}
	overdue := sort.Search(len(g.datagrams), func(i int) bool { return awaited(g.datagrams[i]) })
	chunks := g.datagrams.remove(0, overdue, nil)

	needed := func(c backend.Chunk) bool { return !superseded(c) }
	g.sequenced = slices.DeleteFunc(g.sequenced, func(f flight) bool {
		if awaited(f) || slices.ContainsFunc(f.chunks, needed) {
			return false
		}
		f.stream.CancelWrite(0)
		chunks = append(chunks, f.chunks...)
		return true
	})
	return chunks
}
