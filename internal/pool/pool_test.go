package pool

import "testing"

func TestGetFitsAndWastesLittle(t *testing.T) {
	for shift := range maxShift + 1 {
		for _, n := range []int{1<<shift - 1, 1 << shift, 1<<shift + spare, 1<<shift + spare + 1} {
			b := Get(n)
			if len(b) != n || cap(b) > max(2*n, sizeOf(0)) {
				t.Errorf("Get(%d) has length %d and capacity %d", n, len(b), cap(b))
			}
			Put(b)
		}
	}
}

// Get trusts that what it finds is as long as its class, so nothing shorter may get in.
func TestPutIgnoresOtherSlices(t *testing.T) {
	Put(nil)
	for _, foreign := range [][]byte{make([]byte, 100), make([]byte, sizeOf(0))[1:]} {
		Put(foreign)
		if b := Get(100); &b[0] == &foreign[0] {
			t.Errorf("a slice with room for %d bytes was recycled", cap(foreign))
		}
	}
}
