package ring

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRingAgreesWithASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var r Ring[int]
		var model []int
		for v := 1; v <= 100; v++ {
			switch i, op := rapid.IntRange(0, len(model)).Draw(t, "index"), rapid.IntRange(0, 2).Draw(t, "op"); {
			case op == 0:
				r.Insert(i, v)
				model = slices.Insert(model, i, v)
			case op == 1 || i == len(model):
				r.Push(v)
				model = append(model, v)
			default:
				if got := r.Remove(i); got != model[i] {
					t.Fatalf("removed %d from place %d of %v", got, i, model)
				}
				model = slices.Delete(model, i, i+1)
			}
			got := make([]int, r.Len())
			for i := range got {
				got[i] = r.At(i)
			}
			if !slices.Equal(got, model) {
				t.Fatalf("the ring holds %v, want %v", got, model)
			}
			if kept := slices.DeleteFunc(slices.Clone(r.slots), func(v int) bool { return v == 0 }); len(kept) != len(model) {
				t.Fatalf("the slots %v keep a removed item alive", r.slots)
			}
		}
	})
}

func TestEmptyRingLetsGoOfManySlots(t *testing.T) {
	var r Ring[int]
	for i := range 2 * keep {
		r.Push(i)
	}
	for i := range 2 * keep {
		if got := r.Pop(); got != i {
			t.Fatalf("popped %d, want %d", got, i)
		}
	}
	if len(r.slots) != 0 {
		t.Errorf("it keeps %d slots", len(r.slots))
	}
}
