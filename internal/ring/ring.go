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

func (r *Ring[T]) slot(i int) *T { return &r.slots[r.index(i)] }

func (r *Ring[T]) index(i int) int { return (int(r.head) + i) & (len(r.slots) - 1) }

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
		r.moveDown(0, i)
	} else {
		r.moveUp(i, r.Len())
	}
	*r.slot(i) = v
	r.n++
}

// Remove removes and returns At(i), moving the items on the shorter side.
func (r *Ring[T]) Remove(i int) T {
	var zero T
	v := r.At(i)
	if i <= r.Len()/2 {
		if i > 0 {
			r.moveUp(0, i)
		}
		*r.slot(0) = zero
		r.head = (r.head + 1) & int32(len(r.slots)-1)
	} else {
		r.moveDown(i, r.Len()-1)
		*r.slot(r.Len() - 1) = zero
	}
	if r.n--; r.n == 0 && len(r.slots) > keep {
		*r = Ring[T]{}
	}
	return v
}

// moveDown moves the items in (from, to] one place toward the front, a run of slots at a time.
func (r *Ring[T]) moveDown(from, to int) {
	for from < to {
		src := r.slots[r.index(from+1):]
		from += copy(r.slots[r.index(from):], src[:min(len(src), to-from)])
	}
}

// moveUp moves the items in [from, to) one place toward the back.
func (r *Ring[T]) moveUp(from, to int) {
	for from < to {
		dstEnd, srcEnd := r.index(to)+1, r.index(to-1)+1
		n := min(to-from, dstEnd, srcEnd)
		to -= copy(r.slots[dstEnd-n:dstEnd], r.slots[srcEnd-n:srcEnd])
	}
}

func (r *Ring[T]) grow() {
	slots := make([]T, max(4, 2*len(r.slots)))
	copy(slots[copy(slots, r.slots[r.head:]):], r.slots[:r.head])
	r.slots, r.head = slots, 0
}
