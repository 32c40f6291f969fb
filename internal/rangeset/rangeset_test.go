package rangeset

import (
	"math/bits"
	"testing"

	"pgregory.net/rapid"
)

// The model is a word, with a bit for each integer.
func TestSetAgreesWithBits(t *testing.T) {
	mask := func(from, to uint64) uint64 { return (1<<to - 1) &^ (1<<from - 1) }
	bound := rapid.Uint64Range(0, 40)
	rapid.Check(t, func(t *rapid.T) {
		var set Set
		var model uint64
		for range 50 {
			if from, to := bound.Draw(t, "from"), bound.Draw(t, "to"); rapid.Bool().Draw(t, "add") {
				set.Add(from, to)
				model |= mask(from, to)
			} else {
				set.Remove(from, to)
				model &^= mask(from, to)
			}
			var got uint64
			for i, r := range set {
				if got |= mask(r.From, r.To); r.From >= r.To || i > 0 && set[i-1].To >= r.From {
					t.Fatalf("%v has ranges that are empty, touch, or are out of order", set)
				}
			}
			if got != model || set.Prefix() != uint64(bits.TrailingZeros64(^model)) {
				t.Fatalf("%v with the prefix %d is not %b", set, set.Prefix(), model)
			}
			from := bound.Draw(t, "start")
			to := from + 1 + bound.Draw(t, "length")/4
			if set.Contains(from, to) != (mask(from, to)&^model == 0) {
				t.Fatalf("%v is wrong about [%d, %d)", set, from, to)
			}
		}
	})
}
