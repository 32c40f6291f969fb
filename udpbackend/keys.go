package udpbackend

import "github.com/lanes/lanes/internal/protect"

const (
	// A key is replaced after packetsPerKey packets, and never used for more than keyLimit (RFC 9001 §6.6).
	packetsPerKey = 1 << 22
	keyLimit      = 1 << 23
	forgeryLimit  = 1 << 36
)

// keyLifetime is packetsPerKey, except in tests.
var keyLifetime uint64 = packetsPerKey

// A sealer is the sending key. Each direction updates its key by itself.
type sealer struct {
	*protect.Key
	since uint64 // the first packet number of this generation
}

// refresh moves to the next key if it is time to, given the next packet number and the number after the
// highest that was acknowledged. It reports false if the peer has yet to acknowledge the current key.
func (s *sealer) refresh(number, acked uint64) bool {
	if number-s.since < keyLifetime {
		return true
	}
	if acked <= s.since {
		return false
	}
	*s = sealer{s.Next(), number}
	return true
}

// An opener is the receiving key, with its neighbours (RFC 9001 §6.5).
type opener struct {
	previous, current, next *protect.Key
	since                   uint64 // the packet number that brought the current key
	forgeries               uint64
}

// open decrypts a Data packet in place.
func (o *opener) open(packet []byte, expected uint64) (number uint64, payload []byte, ok bool) {
	if number, ok = o.current.Unmask(packet, headerSize, expected); !ok {
		return 0, nil, false
	}
	key := o.current
	switch {
	case key.InPhase(packet):
	case number < o.since:
		key = o.previous
	default:
		if o.next == nil {
			o.next = o.current.Next()
		}
		key = o.next
	}
	if payload, ok = key.Open(packet, headerSize, number); !ok {
		o.forgeries++
	} else if key == o.next {
		o.previous, o.current, o.next, o.since = o.current, key, nil, number
	}
	return number, payload, ok
}
