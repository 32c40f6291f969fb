package lanes

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"reflect"
	"testing"
	"time"

	"github.com/lanes/lanes/token"
)

// ShrinkBacklog spares a test the thousands of handshakes that fill the accept queue.
func (l *Listener) ShrinkBacklog(size int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.room -= backlogSize - size
}

// WelcomeWithoutKeys returns the best answer that a listener without the keys can make: with the dialer's own
// proofs, or with none.
func WelcomeWithoutKeys(request []byte, reflectProofs bool) []byte {
	w := welcome{offer: offer{maxSize: 1, lanes: defaultLanes}}
	if q, _ := parseRequest(request); reflectProofs {
		w.proofs = q.proofs
	}
	return w.encode()
}

// handshakeSamples returns a greeting, a request, a welcome and a refusal.
func handshakeSamples() [][]byte {
	id := endpointID{0: 0xaa, 15: 0xbb}
	o := offer{
		maxSize: 300, tracing: true, proofs: proofs{[]byte{0xcc}, []byte{0xdd}},
		lanes: []LaneConfig{{Name: "a", Kind: UnreliableSequenced, Oversize: Drop, Weight: 5, Priority: -1}},
	}
	return [][]byte{
		appendGreeting(id),
		(&request{offer: o, id: id, protocolID: 7, token: []byte{0xee}}).encode(),
		(&welcome{offer: o, clientID: 8, clientIndex: 9, maxClients: 10, timeout: time.Microsecond}).encode(),
		(&refusal{ErrRefused, "no"}).encode(),
	}
}

// The bytes are put together from docs/security.md. To change them is to change the version.
func TestHandshakeWireFormat(t *testing.T) {
	const id = "10" + "aa0000000000000000000000000000bb"
	const offer = "ac02" + "01" + "01" + "0161" + "03" + "02" + "00" + "05" + "ffffffffffffffffff01" + "01cc" + "01dd"
	for i, want := range []string{
		"01" + id,
		"01" + offer + id + "07" + "00" + "01ee",
		"01" + "00" + offer + "08" + "09" + "0a" + "e807",
		"01" + "0c" + "026e6f",
	} {
		if got := hex.EncodeToString(handshakeSamples()[i]); got != want {
			t.Errorf("message %d is\n%s, want\n%s", i, got, want)
		}
	}
}

// FuzzHandshake checks that whatever parses means the same when it is written and read again.
func FuzzHandshake(f *testing.F) {
	for _, sample := range handshakeSamples() {
		f.Add(sample)
		f.Add(sample[:len(sample)-1])
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if id, err := parseGreeting(b); err == nil {
			if again, err := parseGreeting(appendGreeting(id)); err != nil || again != id {
				t.Errorf("greeting %x became %x, %v", id, again, err)
			}
		}
		if q, err := parseRequest(b); err == nil {
			if again, err := parseRequest(q.encode()); err != nil || !reflect.DeepEqual(again, q) {
				t.Errorf("request %+v became %+v, %v", q, again, err)
			}
		}
		switch w, refused, err := parseAnswer(b); {
		case err != nil:
		case w != nil:
			if again, _, err := parseAnswer(w.encode()); err != nil || !reflect.DeepEqual(again, w) {
				t.Errorf("welcome %+v became %+v, %v", w, again, err)
			}
			newConn(&Config{}, nil, w.lanes, nil)
		default:
			if _, again, err := parseAnswer(refused.encode()); err != nil || *again != *refused {
				t.Errorf("refusal %+v became %+v, %v", refused, again, err)
			}
			if text := refused.closeError().Error(); bytes.ContainsAny([]byte(text), "\x00\n\r\x1b") {
				t.Errorf("%q is not plain text", text)
			}
		}
	})
}

func TestSpentTokensAreBounded(t *testing.T) {
	var book tokenBook
	later := time.Now().Add(time.Hour)
	holderOf := func(n int) *visitor {
		v := &visitor{ticket: &token.Private{Claims: token.Claims{Expires: later.Add(time.Duration(n) * time.Second)}}}
		binary.BigEndian.PutUint64(v.ticket.ID[:], uint64(n))
		return v
	}
	for n := range maxSpentTokens + 1 {
		book.spend(holderOf(n), nil)
		book.leave(0)
	}
	if len(book.spent) != maxSpentTokens {
		t.Errorf("the record has %d tokens", len(book.spent))
	}
	for n, remembered := range []bool{false, true} {
		v := holderOf(n)
		v.id[0] = 1
		if _, refused := book.check(v); (refused != nil) != remembered {
			t.Errorf("token %d: %v", n, refused)
		}
	}
}
