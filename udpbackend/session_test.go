package udpbackend_test

import (
	"crypto/tls"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/netsim"
)

// A tally is what a stub has been told.
type tally struct {
	unsent, acked, delivered int
	refusal                  error // what Deliver returns
	ended                    backend.Goodbye
	remote                   bool
}

// A stub is a session whose chunks are single bytes, sent again when they are lost.
type stub struct {
	mu sync.Mutex
	tally
}

func (s *stub) do(f func()) tally {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	return s.tally
}

func (s *stub) after(d time.Duration) tally {
	time.Sleep(d)
	return s.do(func() {})
}

func (s *stub) Pull(_ mono.Time, buf []byte, chunks []backend.Chunk) ([]byte, []backend.Chunk, bool) {
	s.do(func() {
		for ; s.unsent > 0; s.unsent-- {
			buf, chunks = append(buf, 1), append(chunks, backend.Chunk{Size: 1})
		}
	})
	return buf, chunks, false
}

func (s *stub) Repeat(_ mono.Time, buf []byte, chunks []backend.Chunk, _ backend.Chunk) ([]byte, []backend.Chunk) {
	return buf, chunks
}

func (s *stub) Deliver(_ mono.Time, data []byte) error {
	return s.do(func() {
		if s.refusal == nil {
			s.delivered += len(data)
		}
	}).refusal
}

func (s *stub) Acked(_ mono.Time, c []backend.Chunk) { s.do(func() { s.acked += len(c) }) }
func (s *stub) Lost(_ mono.Time, c []backend.Chunk)  { s.do(func() { s.unsent += len(c) }) }
func (s *stub) Ended(g backend.Goodbye, remote bool) { s.do(func() { s.ended, s.remote = g, remote }) }
func (s *stub) Superseded(backend.Chunk) bool        { return false }
func (s *stub) SetPath(backend.Path)                 {}
func (s *stub) Settle()                              {}

// join connects two stubs. The dialer starts after the given delay.
func join(t *testing.T, dialer, listener *stub, delay time.Duration) {
	live := backend.Liveness{Timeout: 10 * time.Second}
	r := newRig(t, netsim.Link{Delay: 25 * ms}, func(r *rig) {
		r.listening.Admit = func(a backend.Applicant, _ tls.ConnectionState, _ []byte) {
			a.Answer(nil)
			a.Start(listener, live)
		}
	})
	link, _, err := r.endpoint(must(r.Listen(clientAddr))).Dial(t.Context(), server, backend.Dialing{
		TLS:     r.clientTLS,
		Request: func(tls.ConnectionState, []byte) ([]byte, error) { return nil, nil },
	})
	check(t, err)
	time.Sleep(delay)
	link.Start(dialer, live)
}

func TestChunksBeforeStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dialer := new(stub)
		join(t, dialer, &stub{tally: tally{unsent: 3}}, 50*ms)
		if got := dialer.after(0); got.delivered != 3 {
			t.Errorf("Start delivered %d chunks, want 3", got.delivered)
		}
	})
}

func TestBusySessionConfirmsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dialer, listener := &stub{tally: tally{unsent: 3}}, &stub{tally: tally{refusal: backend.ErrBusy}}
		join(t, dialer, listener, 0)
		if got := dialer.after(time.Minute); got.acked > 0 || got.ended.Cause != 0 {
			t.Errorf("while busy: %+v", got)
		}
		listener.do(func() { listener.refusal = nil })
		if sent, received := dialer.after(time.Second), listener.after(0); sent.acked != 3 || received.delivered != 3 {
			t.Errorf("%d chunks were acked and %d delivered, want 3", sent.acked, received.delivered)
		}
	})
}

func TestViolationEndsBothEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dialer, listener := &stub{tally: tally{unsent: 1}}, &stub{tally: tally{refusal: errors.New("bad chunk")}}
		join(t, dialer, listener, 0)
		want := backend.Goodbye{Cause: backend.Violation, Reason: "bad chunk"}
		if d, l := dialer.after(100*ms), listener.after(0); d.ended != want || !d.remote || d.acked > 0 || l.ended != want || l.remote {
			t.Errorf("the dialer has %+v, and the listener %+v", d, l)
		}
	})
}
