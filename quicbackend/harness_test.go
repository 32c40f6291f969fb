package quicbackend_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"math/big"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/socket"
	"github.com/lanes/lanes/netsim"
	"github.com/lanes/lanes/quicbackend"
)

const (
	serverAddr = "192.0.2.1:4000"
	clientAddr = "198.51.100.1:5000"
	protocol   = "test"
)

var (
	wan  = netsim.Link{Delay: 25 * time.Millisecond}
	cut  = netsim.Link{Loss: 1}
	live = backend.Liveness{Timeout: 10 * time.Second}
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// within fails the test unless done comes to hold in the given simulated time.
func within(t *testing.T, limit time.Duration, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > limit {
			t.Fatalf("%s: not within %v", what, limit)
		}
	}
}

var certificate = sync.OnceValue(func() tls.Certificate {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
})

func serverTLS() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{certificate()}, NextProtos: []string{protocol}}
}

func dialing() backend.Dialing {
	return backend.Dialing{
		TLS:     &tls.Config{InsecureSkipVerify: true, NextProtos: []string{protocol}},
		Request: func(tls.ConnectionState, []byte) ([]byte, error) { return []byte("request"), nil },
	}
}

func newEndpoint(t testing.TB, pc net.PacketConn) backend.Endpoint {
	_, exclusive := pc.(*net.UDPConn)
	e := quicbackend.New(backend.Config{Socket: pc, Exclusive: exclusive, LargePackets: exclusive, GoodbyePackets: 10})
	t.Cleanup(func() {
		e.Close()
		pc.Close()
	})
	return e
}

func listen(t testing.TB, pc net.PacketConn, admit func(backend.Applicant)) backend.Endpoint {
	e := newEndpoint(t, pc)
	check(t, e.Listen(backend.Listening{
		TLS:     serverTLS(),
		Timeout: 10 * time.Second,
		Admit:   func(a backend.Applicant, _ tls.ConnectionState, _ []byte) { admit(a) },
	}))
	return e
}

// admitTo admits every dialer, and passes on its session.
func admitTo(t testing.TB, admitted chan<- *session) func(backend.Applicant) {
	return func(a backend.Applicant) {
		a.Answer([]byte("yes"))
		admitted <- start(t, a)
	}
}

func dial(ctx context.Context, e backend.Endpoint, d backend.Dialing) (backend.Link, []byte, error) {
	return e.Dial(ctx, netip.MustParseAddrPort(serverAddr), d)
}

func connect(t *testing.T, network *netsim.Network) (client, server *session) {
	return connectSockets(t, must(network.Listen(clientAddr)), must(network.Listen(serverAddr)))
}

func connectSockets(t *testing.T, dialer, listener net.PacketConn) (client, server *session) {
	admitted := make(chan *session, 1)
	listen(t, listener, admitTo(t, admitted))
	link, _, err := newEndpoint(t, dialer).Dial(t.Context(), socket.AddrPort(listener.LocalAddr()), dialing())
	check(t, err)
	return start(t, link), <-admitted
}

// A session sends chunks that hold their number and their size, and notes what becomes of them.
type session struct {
	link backend.Link

	mu          sync.Mutex
	queue       []backend.Chunk
	count       uint64
	acked, lost []uint64
	delivered   []uint64
	refuse      error
	superseded  bool
	goodbye     *backend.Goodbye
	remote      bool
}

const chunkHeader = 8

func start(t testing.TB, link backend.Link) *session {
	s := &session{link: link}
	link.Start(s, live)
	t.Cleanup(func() { link.Close(backend.Goodbye{Cause: backend.Aborted}) })
	return s
}

func (s *session) send(class backend.Class, size, count int) {
	s.mu.Lock()
	for range count {
		s.queue = append(s.queue, backend.Chunk{Class: class, Size: uint32(size), Parcel: s.count})
		s.count++
	}
	s.mu.Unlock()
	s.link.Wake(count == 1)
}

// holds returns a function that evaluates f under the session's lock.
func (s *session) holds(f func() bool) func() bool {
	return func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return f()
	}
}

func (s *session) update(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *session) settled() bool {
	return s.holds(func() bool { return len(s.acked)+len(s.lost) >= int(s.count) })()
}

func (s *session) ended() bool { return s.holds(func() bool { return s.goodbye != nil })() }

// fates returns the numbers of the chunks that were acked and lost here, and of those that arrived here.
func (s *session) fates() (acked, lost, delivered []uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.acked), slices.Clone(s.lost), slices.Clone(s.delivered)
}

func (s *session) Pull(_ mono.Time, buf []byte, chunks []backend.Chunk) ([]byte, []backend.Chunk, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue) > 0 && int(s.queue[0].Size) <= cap(buf)-len(buf) {
		c := s.queue[0]
		buf = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(buf, uint32(c.Parcel)), c.Size)
		buf, chunks, s.queue = buf[:len(buf)+int(c.Size)-chunkHeader], append(chunks, c), s.queue[1:]
	}
	return buf, chunks, len(s.queue) > 0
}

func (s *session) Deliver(_ mono.Time, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.refuse == nil && len(data) > 0 {
		if len(data) < chunkHeader || int(binary.BigEndian.Uint32(data[4:])) > len(data) {
			return errors.New("broken chunk")
		}
		s.delivered = append(s.delivered, uint64(binary.BigEndian.Uint32(data)))
		data = data[binary.BigEndian.Uint32(data[4:]):]
	}
	return s.refuse
}

func (s *session) note(list *[]uint64, chunks []backend.Chunk) {
	s.update(func() {
		for _, c := range chunks {
			*list = append(*list, c.Parcel)
		}
	})
}

func (s *session) Acked(_ mono.Time, chunks []backend.Chunk) { s.note(&s.acked, chunks) }
func (s *session) Lost(_ mono.Time, chunks []backend.Chunk)  { s.note(&s.lost, chunks) }
func (s *session) Superseded(backend.Chunk) bool {
	return s.holds(func() bool { return s.superseded })()
}

func (s *session) Ended(g backend.Goodbye, remote bool) {
	s.update(func() { s.goodbye, s.remote = &g, remote })
}

func (*session) Settle()              {}
func (*session) SetPath(backend.Path) {}
func (*session) Repeat(_ mono.Time, buf []byte, chunks []backend.Chunk, _ backend.Chunk) ([]byte, []backend.Chunk) {
	return buf, chunks
}
