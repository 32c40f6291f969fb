package quicbackend

import (
	"slices"
	"sort"

	"github.com/quic-go/quic-go/quicvarint"
)

// A span is the parcel numbers from first up to, but without, end.
type span struct{ first, end uint64 }

// spans is a set of parcel numbers, in ascending spans that do not touch.
type spans []span

func (s *spans) add(number uint64) {
	set := *s
	i := sort.Search(len(set), func(i int) bool { return set[i].end >= number })
	switch {
	case i == len(set) || set[i].first > number+1:
		*s = slices.Insert(set, i, span{number, number + 1})
	case set[i].end > number:
		set[i].first = min(set[i].first, number)
	case i+1 < len(set) && set[i+1].first == number+1:
		set[i].end = set[i+1].end
		*s = slices.Delete(set, i+1, i+2)
	default:
		set[i].end++
	}
}

// keepNewest forgets all but the n highest spans.
func (s *spans) keepNewest(n int) { *s = slices.Delete(*s, 0, max(len(*s)-n, 0)) }

// appendTo encodes each span as its distance from the end of the one before, and its length less one.
func (s spans) appendTo(b []byte) []byte {
	var end uint64
	for _, sp := range s {
		b = quicvarint.Append(quicvarint.Append(b, sp.first-end), sp.end-sp.first-1)
		end = sp.end
	}
	return b
}

// parseSpans calls each for every span in b. It is an error for one to reach past limit.
func parseSpans(b []byte, limit uint64, each func(span)) error {
	for end := uint64(0); len(b) > 0; {
		gap, rest, err := parseNumber(b)
		if err != nil {
			return err
		}
		var extra uint64
		if extra, b, err = parseNumber(rest); err != nil {
			return err
		}
		first := end + gap
		if end = first + extra + 1; end > limit {
			return errNeverSent
		}
		each(span{first, end})
	}
	return nil
}
