package udpbackend

import (
	"testing"

	"github.com/lanes/lanes/internal/protect"
)

func TestKeysRotate(t *testing.T) {
	SetKeyLifetime(t, 10)
	sending, _ := protect.InitialKeys(nil)
	receiving, _ := protect.InitialKeys(nil)
	s, o := sealer{Key: sending}, opener{current: receiving}
	seal := func(number uint64) []byte { return s.Seal(make([]byte, headerSize+1), headerSize, number) }
	opens := func(packet []byte) bool {
		_, _, ok := o.open(packet, 0)
		return ok
	}

	for number := uint64(10); number < 50; number += 10 {
		late, tooLate, old := seal(number-1), seal(number-2), s.Key
		if s.refresh(number, number-10) || s.Key != old {
			t.Fatalf("at %d, a key was replaced that the peer has not acknowledged", number)
		}
		if !s.refresh(number, number-9) || s.Key == old {
			t.Fatalf("at %d, the key was not replaced", number)
		}
		if !opens(seal(number)) || !opens(late) || !opens(seal(number+1)) {
			t.Fatalf("packets around %d do not open", number)
		}
		defer func() {
			if number < 40 && opens(tooLate) {
				t.Errorf("the key before %d is still in use", number)
			}
		}()
	}
}
