package udpbackend_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/netsim"
	"github.com/lanes/lanes/udpbackend"
)

const (
	ms         = time.Millisecond
	serverAddr = "192.0.2.1:4000"
	clientAddr = "198.51.100.1:5000"
)

var server = netip.MustParseAddrPort(serverAddr)

// must is for steps that fail only if the test itself is wrong.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bubble runs a subtest in fake time.
func bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// certificate returns a self-signed one that is longer by about the given number of bytes.
func certificate(extra int) tls.Certificate {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"a" + strings.Repeat("b", extra)}}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}

// A rig tests handshakes through the backend's own contract. Its listener refuses everyone, with the
// request as the answer.
type rig struct {
	*netsim.Network
	t            *testing.T
	server       backend.Endpoint
	serverSocket *netsim.Conn
	listening    backend.Listening
	clientTLS    *tls.Config
	admits       atomic.Int32
}

func newRig(t *testing.T, link netsim.Link, options ...func(*rig)) *rig {
	r := &rig{Network: netsim.New(1, link), t: t}
	r.clientTLS = &tls.Config{MinVersion: tls.VersionTLS13, NextProtos: []string{"test"}, InsecureSkipVerify: true}
	r.listening = backend.Listening{
		TLS:      &tls.Config{MinVersion: tls.VersionTLS13, NextProtos: []string{"test"}, Certificates: []tls.Certificate{certificate(0)}},
		Greeting: []byte("hello"),
		Timeout:  10 * time.Second,
		Admit: func(a backend.Applicant, _ tls.ConnectionState, request []byte) {
			r.admits.Add(1)
			a.Refuse(request)
		},
	}
	for _, option := range options {
		option(r)
	}
	r.listen()
	return r
}

func (r *rig) listen() {
	r.serverSocket = must(r.Listen(serverAddr))
	r.server = r.endpoint(r.serverSocket)
	check(r.t, r.server.Listen(r.listening))
}

func (r *rig) endpoint(socket *netsim.Conn) backend.Endpoint {
	e := udpbackend.New(backend.Config{Socket: socket, GoodbyePackets: 1})
	r.t.Cleanup(e.Close)
	return e
}

// dial sends the greeting back as its request, and expects it again as the answer.
func (r *rig) dial(from backend.Endpoint, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), timeout)
	defer cancel()
	link, answer, err := from.Dial(ctx, server, backend.Dialing{
		TLS:     r.clientTLS,
		Request: func(_ tls.ConnectionState, greeting []byte) ([]byte, error) { return greeting, nil },
	})
	if err != nil {
		return err
	}
	link.Close(backend.Goodbye{})
	if !bytes.Equal(answer, r.listening.Greeting) {
		return fmt.Errorf("the answer is %q", answer)
	}
	return nil
}

// dialMany dials n times at once from one socket.
func (r *rig) dialMany(n int, timeout time.Duration) {
	client := r.endpoint(must(r.Listen(clientAddr)))
	var dials sync.WaitGroup
	for range n {
		dials.Go(func() {
			if err := r.dial(client, timeout); err != nil {
				r.t.Error(err)
			}
		})
	}
	dials.Wait()
	if got := int(r.admits.Load()); got != n {
		r.t.Errorf("%d requests from %d dials", got, n)
	}
}

func TestHandshake(t *testing.T) {
	clean := netsim.Link{Delay: 25 * ms}
	bad := netsim.Link{Delay: 25 * ms, Jitter: 10 * ms, Loss: 0.2, Duplicate: 0.05, Reorder: 0.1, Corrupt: 0.02}
	bubble(t, "takes three round trips", func(t *testing.T) { newRig(t, clean).dialMany(1, 151*ms) })
	bubble(t, "a bad link", func(t *testing.T) { newRig(t, bad).dialMany(100, 8*time.Second) })
	bubble(t, "a long link", func(t *testing.T) { newRig(t, netsim.Link{Delay: time.Second}).dialMany(1, 6001*ms) })
	bubble(t, "the longest messages", func(t *testing.T) {
		newRig(t, bad, func(r *rig) {
			r.listening.Greeting = bytes.Repeat([]byte("g"), backend.MaxHandshakeMessage)
			r.listening.TLS.Certificates[0] = certificate(20000)
		}).dialMany(10, 10*time.Second)
	})
	bubble(t, "a second ClientHello", func(t *testing.T) {
		newRig(t, bad, func(r *rig) {
			r.listening.TLS.CurvePreferences = []tls.CurveID{tls.CurveP384}
		}).dialMany(10, 10*time.Second)
	})
	bubble(t, "more dialers than the gate admits", func(t *testing.T) {
		r := newRig(t, netsim.Link{Delay: 25 * ms, Loss: 0.1})
		r.dialMany(400, 5*time.Second)
		if r.server.Stats().Deferred == 0 {
			t.Error("no handshake was deferred")
		}
	})
}

func TestHandshakeThroughShortQueues(t *testing.T) {
	for _, rate := range []int64{50e3, 200e3, 10e6} {
		for _, extra := range []int{0, 3000} {
			bubble(t, fmt.Sprint(rate, " bit/s, certificate +", extra), func(t *testing.T) {
				onePacket := netsim.Link{Delay: 15 * ms, Rate: rate, Queue: time.Microsecond}
				newRig(t, onePacket, func(r *rig) { r.listening.TLS.Certificates[0] = certificate(extra) }).dialMany(1, 8*time.Second)
			})
		}
	}
}

func TestListenerRestartsDuringHandshake(t *testing.T) {
	for _, at := range []time.Duration{50 * ms, 100 * ms} { // after the cookie, and after the listener's flight
		bubble(t, at.String(), func(t *testing.T) {
			r := newRig(t, netsim.Link{Delay: 25 * ms})
			time.AfterFunc(at, func() {
				_ = r.serverSocket.Close()
				r.server.Close()
				r.listen()
			})
			r.dialMany(1, 1500*ms)
		})
	}
}

type verifyError struct{ error }

func TestHandshakeErrors(t *testing.T) {
	dial := func(t *testing.T, option func(*rig)) error {
		r := newRig(t, netsim.Link{Delay: 25 * ms}, option)
		return r.dial(r.endpoint(must(r.Listen(clientAddr))), time.Second)
	}
	bubble(t, "the dialer's verification", func(t *testing.T) {
		err := dial(t, func(r *rig) {
			r.clientTLS.VerifyConnection = func(tls.ConnectionState) error { return verifyError{errors.New("no")} }
		})
		if !errors.As(err, new(verifyError)) {
			t.Errorf("got %v", err)
		}
	})
	for alert, option := range map[string]func(*rig){
		"no application protocol": func(r *rig) { r.clientTLS.NextProtos = []string{"other"} },
		"certificate required":    func(r *rig) { r.listening.TLS.ClientAuth = tls.RequireAnyClientCert },
	} {
		bubble(t, alert, func(t *testing.T) {
			if err := dial(t, option); !errors.As(err, new(tls.AlertError)) || !strings.Contains(err.Error(), alert) {
				t.Errorf("got %v", err)
			}
		})
	}
	bubble(t, "nobody listens", func(t *testing.T) {
		r := newRig(t, netsim.Link{})
		r.server.StopListening()
		if err := r.dial(r.endpoint(must(r.Listen(clientAddr))), time.Second); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

// A rewriter changes each packet that it sends.
type rewriter struct {
	*netsim.Conn
	rewrite func([]byte)
}

func (r rewriter) WriteToUDPAddrPort(p []byte, to netip.AddrPort) (int, error) {
	r.rewrite(p)
	return r.Conn.WriteToUDPAddrPort(p, to)
}

func (r *rig) dialRewriting(rewrite func(socket *netsim.Conn, packet []byte)) error {
	socket := must(r.Listen(clientAddr))
	client := udpbackend.New(backend.Config{Socket: rewriter{socket, func(p []byte) { rewrite(socket, p) }}})
	defer client.Close()
	return r.dial(client, 2*time.Second)
}

func TestAnotherVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, netsim.Link{Delay: 25 * ms})
		err := r.dialRewriting(func(_ *netsim.Conn, p []byte) { p[0] = 0x2f })
		if n := r.server.Stats().BadVersion; !errors.Is(err, backend.ErrVersion) || n != 1 {
			t.Errorf("got %v, counted %d times", err, n)
		}
	})
}

func TestAddressChangesDuringHandshake(t *testing.T) {
	for moveAt := 2; moveAt <= 5; moveAt++ {
		bubble(t, fmt.Sprint("packet ", moveAt), func(t *testing.T) {
			sent := 0
			check(t, newRig(t, netsim.Link{Delay: 25 * ms}).dialRewriting(func(socket *netsim.Conn, _ []byte) {
				if sent++; sent == moveAt {
					_ = socket.Rebind("198.51.100.2:6000")
				}
			}))
		})
	}
}

// TestUnprovenSenders plays a real dialer's packets, whole and cut short, from an address that has no cookie.
func TestUnprovenSenders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var recorded [][]byte
		r := newRig(t, netsim.Link{Delay: ms})
		check(t, r.dialRewriting(func(_ *netsim.Conn, p []byte) { recorded = append(recorded, bytes.Clone(p)) }))
		time.Sleep(time.Minute)

		stranger := must(r.Listen("198.51.100.9:9"))
		for _, packet := range recorded {
			for size := range min(len(packet), 100) {
				for _, p := range [][]byte{packet[:size+1], packet[:len(packet)-size]} {
					before := r.Stats().Offered.Bytes
					must(stranger.WriteToUDPAddrPort(p, server))
					asked := r.Stats().Offered.Bytes - before
					time.Sleep(5 * ms)
					if replied := r.Stats().Offered.Bytes - before - asked; replied > asked {
						t.Fatalf("%d bytes in reply to %x", replied, p)
					}
					if udpbackend.Handshakes(r.server) > 0 {
						t.Fatalf("%x began a handshake", p)
					}
				}
			}
		}
		if r.server.Stats().Garbage == 0 {
			t.Error("no garbage was counted")
		}
	})
}

// FuzzPacket gives a listener one packet, which must leave it able to shake hands.
func FuzzPacket(f *testing.F) {
	f.Add([]byte("\x18dialerIDlanes/kn" + strings.Repeat("\x00", 47)))
	for first := byte(0x10); first < 0x20; first += 2 {
		f.Add(append([]byte{first}, make([]byte, 60)...))
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, netsim.Link{})
			_, _ = must(r.Listen("198.51.100.9:9")).WriteToUDPAddrPort(packet, server)
			r.dialMany(1, time.Second)
		})
	})
}
