// Package rangeset is a set of integers, kept as ranges.
package rangeset

import (
	"slices"
	"sort"
)

// A Range holds the integers from From up to, but not including, To.
type Range struct{ From, To uint64 }

// A Set is a sorted list of ranges that neither touch nor are empty. The zero Set is empty.
type Set []Range

// Add adds the integers in [from, to).
func (s *Set) Add(from, to uint64) {
	if from >= to {
		return
	}
	r := *s
	if n := len(r); n > 0 && r[n-1].To == from {
		r[n-1].To = to
		return
	}
	i := sort.Search(len(r), func(i int) bool { return r[i].To >= from })
	j := i
	for ; j < len(r) && r[j].From <= to; j++ {
		from, to = min(from, r[j].From), max(to, r[j].To)
	}
	*s = slices.Replace(r, i, j, Range{from, to})
}

// Remove removes the integers in [from, to).
func (s *Set) Remove(from, to uint64) {
	r := *s
	i := r.after(from)
	j := i
	for j < len(r) && r[j].From < to {
		j++
	}
	if i == j || from >= to {
		return
	}
	rest := make([]Range, 0, 2)
	if r[i].From < from {
		rest = append(rest, Range{r[i].From, from})
	}
	if r[j-1].To > to {
		rest = append(rest, Range{to, r[j-1].To})
	}
	*s = slices.Replace(r, i, j, rest...)
}

// Contains reports whether the set holds all of [from, to), which is not empty.
func (s Set) Contains(from, to uint64) bool {
	if len(s) == 0 || s[len(s)-1].To < to {
		return false
	}
	r := s[s.after(from)]
	return r.From <= from && to <= r.To
}

// Prefix returns the lowest integer that is not in the set.
func (s Set) Prefix() uint64 {
	if len(s) == 0 || s[0].From > 0 {
		return 0
	}
	return s[0].To
}

// after returns the index of the first range that holds n or lies above it.
func (s Set) after(n uint64) int {
	return sort.Search(len(s), func(i int) bool { return s[i].To > n })
}
