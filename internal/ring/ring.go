// Package ring is a double-ended queue.
package ring

// keep is the most slots that an empty Ring holds on to.
const keep = 2048

// A Ring is a queue that can be indexed from its front. The zero Ring is empty.
type Ring[T any] struct {
	slots   []T // a power of two of them
	head, n int32
}

// Len returns the number of items.
func (r *Ring[T]) Len() int { return int(r.n) }

// At returns the item that has i others before it.
func (r *Ring[T]) At(i int) T { return *r.slot(i) }

func (r *Ring[T]) slot(i int) *T { return &r.slots[(int(r.head)+i)&(len(r.slots)-1)] }

// Push adds v at the back.
func (r *Ring[T]) Push(v T) {
	if r.Len() == len(r.slots) {
		r.grow()
	}
	*r.slot(r.Len()) = v
	r.n++
}

// Pop removes and returns the front item.
func (r *Ring[T]) Pop() T { return r.Remove(0) }

// Insert adds v so that At(i) returns it, moving the items on the shorter side.
func (r *Ring[T]) Insert(i int, v T) {
	if r.Len() == len(r.slots) {
		r.grow()
	}
	if i < r.Len()/2 {
		r.head = (r.head - 1) & int32(len(r.slots)-1)
		for j := range i {
			*r.slot(j) = r.At(j + 1)
		}
	} else {
		for j := r.Len(); j > i; j-- {
			*r.slot(j) = r.At(j - 1)
		}
	}
	*r.slot(i) = v
	r.n++
}

// Remove removes and returns At(i), moving the items on the shorter side.
func (r *Ring[T]) Remove(i int) T {
	var zero T
	v := r.At(i)
	if i <= r.Len()/2 {
		for j := i; j > 0; j-- {
			*r.slot(j) = r.At(j - 1)
		}
		*r.slot(0) = zero
		r.head = (r.head + 1) & int32(len(r.slots)-1)
	} else {
		for j := i + 1; j < r.Len(); j++ {
			*r.slot(j - 1) = r.At(j)
		}
		*r.slot(r.Len() - 1) = zero
	}
	if r.n--; r.n == 0 && len(r.slots) > keep {
		*r = Ring[T]{}
	}
	return v
}

func (r *Ring[T]) grow() {
	slots := make([]T, max(4, 2*len(r.slots)))
	copy(slots[copy(slots, r.slots[r.head:]):], r.slots[:r.head])
	r.slots, r.head = slots, 0
}
