// Package pool recycles byte slices, so that steady traffic allocates nothing.
package pool

import (
	"math/bits"
	"sync"
	"unsafe"
)

const (
	minShift = 7
	maxShift = 24
	// spare lets a message whose size is a power of two share its class with a short header.
	spare = 32
)

// classes hold pointers to a slice's first byte: putting a slice itself in an interface allocates.
var classes [maxShift - minShift + 1]sync.Pool

func classOf(n int) int { return bits.Len(uint(max(n-spare, 1)-1) >> minShift) }

func sizeOf(class int) int { return 1<<(class+minShift) + spare }

// Get returns a slice of n bytes with arbitrary contents.
func Get(n int) []byte {
	class := classOf(n)
	if class >= len(classes) {
		return make([]byte, n)
	}
	if p, ok := classes[class].Get().(*byte); ok {
		return unsafe.Slice(p, sizeOf(class))[:n]
	}
	return make([]byte, n, sizeOf(class))
}

// Put recycles b, which nothing may use afterwards.
func Put(b []byte) {
	if class := classOf(cap(b)); class < len(classes) && cap(b) == sizeOf(class) {
		classes[class].Put(unsafe.SliceData(b))
	}
}
