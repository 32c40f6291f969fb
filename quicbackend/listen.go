package quicbackend

import (
	"context"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"runtime"
	"sync"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/socket"
)

var errGateFull = errors.New("too many unfinished handshakes")

// leaveGateKey finds, in a connection's context, the function that gives up its place in the gate.
type leaveGateKey struct{}

func (e *endpoint) Listen(l backend.Listening) error {
	transport, err := e.open(resetKey(l.TLS, e.cfg.Socket.LocalAddr()))
	if err != nil {
		return err
	}
	if l.Timeout <= 0 || l.Timeout > forever {
		l.Timeout = forever
	}
	listener, err := transport.ListenEarly(l.TLS, e.quicConfig(l.Timeout))
	if err != nil {
		return err
	}
	e.listens.Store(true)
	ctx, cancel := context.WithCancel(context.Background())
	e.mu.Lock()
	defer e.mu.Unlock()
	var handshakes applicants
	e.stopListening = func() {
		cancel()
		_ = listener.Close() // never fails
		handshakes.abandon()
	}
	e.group.Go(func() {
		for {
			conn, err := listener.Accept(context.Background())
			if err != nil {
				return
			}
			a := &applicant{link: newLink(e, conn), among: &handshakes}
			a.vitals.yielding = true // a listener has the more connections to look after
			e.group.Go(func() { a.run(ctx, &l) })
		}
	})
	return nil
}

func (e *endpoint) StopListening() {
	e.mu.Lock()
	stop := e.stopListening
	e.mu.Unlock()
	stop()
}

// resetKey derives the key of stateless resets from the listener's private key, so that a restarted listener
// can reset its former connections. The address keeps listeners that share a certificate from resetting each
// other's (RFC 9000 §21.11). Where the private key is out of reach, the reset key is random.
func resetKey(cfg *tls.Config, local net.Addr) *quic.StatelessResetKey {
	var key quic.StatelessResetKey
	rand.Read(key[:])
	if len(cfg.Certificates) == 0 {
		return &key
	}
	if secret, err := x509.MarshalPKCS8PrivateKey(cfg.Certificates[0].PrivateKey); err == nil {
		derived, _ := hkdf.Key(sha256.New, secret, nil, "lanes quic reset "+local.String(), len(key))
		copy(key[:], derived)
	}
	return &key
}

// demandRetry has every dialer prove its address. It yields, since quic-go drops Retry packets once eight
// wait for the goroutine that sends them.
func demandRetry(net.Addr) bool {
	runtime.Gosched()
	return true
}

// enterGate runs before TLS, for a dialer that has proved its address.
func (e *endpoint) enterGate(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	host := socket.AddrPort(client.RemoteAddr).Addr()
	runtime.Gosched() // quic-go's queues of refusals and of connections to accept are short too
	if !e.gate.Enter(host) {
		e.deferred.Add(1)
		return nil, errGateFull
	}
	leave := func() {
		e.gate.Leave(host)
		if versionMismatch(context.Cause(ctx)) {
			e.badVersion.Add(1)
		}
	}
	stop := e.afterFunc(ctx, leave)
	// Whoever calls this takes over the duty to leave, unless the connection has ended already.
	takeOver := func() func() {
		if stop() {
			return leave
		}
		return func() {}
	}
	return context.WithValue(ctx, leaveGateKey{}, takeOver), nil
}

// applicants are a listener's unfinished handshakes.
type applicants struct {
	mu      sync.Mutex
	waiting map[*applicant]struct{}
}

func (s *applicants) add(a *applicant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = make(map[*applicant]struct{})
	}
	s.waiting[a] = struct{}{}
}

// remove reports whether a was still there.
func (s *applicants) remove(a *applicant) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.waiting[a]
	delete(s.waiting, a)
	return ok
}

// abandon hangs up on them all.
func (s *applicants) abandon() {
	s.mu.Lock()
	waiting := s.waiting
	s.waiting = nil
	s.mu.Unlock()
	for a := range waiting {
		a.abandon(nil)
	}
}

// An applicant is the listener's end of a handshake.
type applicant struct {
	*link
	among   *applicants
	refused bool
}

func (a *applicant) run(listening context.Context, l *backend.Listening) {
	leaveGate := a.conn.Context().Value(leaveGateKey{}).(func() func())()
	defer leaveGate()

	a.among.add(a)
	ctx, cancel := context.WithTimeout(listening, l.Timeout)
	defer cancel() // hangs up, unless the applicant was admitted
	a.endpoint.afterFunc(ctx, func() {
		if a.among.remove(a) {
			a.abandon(nil)
		}
	})

	var request []byte
	err := a.openControl(l.Greeting)
	if err == nil {
		request, err = a.acceptControl()
	}
	if err != nil {
		a.abandon(err)
		return
	}
	l.Admit(a, a.conn.ConnectionState().TLS, request)
	if a.refused {
		<-a.conn.Context().Done() // the dialer hangs up once it has the refusal
	}
}

func (a *applicant) Answer(answer []byte) {
	a.among.remove(a)
	a.sendAnswer(answer)
}

func (a *applicant) Refuse(answer []byte) {
	a.refused = true
	a.sendAnswer(answer)
}
