package lanes_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/quicbackend"
	"github.com/lanes/lanes/token"
	"github.com/lanes/lanes/udpbackend"
)

// certifyServer returns a certificate for game.test and the host of lanetest.ServerAddr, and roots that vouch for it.
func certifyServer(t *testing.T) ([]tls.Certificate, *x509.CertPool) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		DNSNames: []string{"game.test"}, IPAddresses: []net.IP{net.IPv4(192, 0, 2, 1)},
		NotBefore: time.Unix(0, 0), NotAfter: time.Unix(1<<33, 0),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	return []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, roots
}

func withoutPin(url string) string {
	url, _, _ = strings.Cut(url, "?")
	return url
}

func TestEveryGivenCheckMustPass(t *testing.T) {
	certs, roots := certifyServer(t)
	_, otherRoots := certifyServer(t)
	const right, none, wrong = "right", "none", "wrong"
	advice := []string{"pin", "Config.Token", "Config.SharedKey", "RootCAs"}
	refuseConnection := func(tls.ConnectionState) error { return errors.New("on my list") }
	refuseCertificate := func([][]byte, [][]*x509.Certificate) error { return errors.New("on my list") }
	for _, tc := range []struct {
		name, pin string
		tls       *tls.Config
		secret    bool
		failure   []string // nil if it connects
	}{
		{"nothing", none, nil, false, advice},
		{"empty TLS config", none, &tls.Config{}, false, advice},
		{"pin", right, nil, false, nil},
		{"wrong pin", wrong, nil, false, []string{"pin is", "new URL"}},
		{"secrets", none, nil, true, nil},
		{"secrets and wrong pin", wrong, nil, true, []string{"pin is"}},
		{"secrets and wrong roots", none, &tls.Config{RootCAs: otherRoots}, true, advice},
		{"roots", none, &tls.Config{RootCAs: roots}, false, nil},
		{"roots and name", none, &tls.Config{RootCAs: roots, ServerName: "game.test"}, false, nil},
		{"roots and wrong name", none, &tls.Config{RootCAs: roots, ServerName: "other.test"}, false, []string{"other.test"}},
		{"roots and wrong pin", wrong, &tls.Config{RootCAs: roots}, false, []string{"pin is"}},
		{"wrong roots and pin", right, &tls.Config{RootCAs: otherRoots}, false, advice},
		{"pin and a TLS config that checks nothing", right, &tls.Config{Certificates: certs}, false, nil},
		{"all", right, &tls.Config{RootCAs: roots}, true, nil},
		{"skipped", none, &tls.Config{InsecureSkipVerify: true}, false, nil},
		{"skipped and wrong pin", wrong, &tls.Config{InsecureSkipVerify: true}, false, []string{"pin is"}},
		{"VerifyConnection", right, &tls.Config{RootCAs: roots, VerifyConnection: refuseConnection}, false, []string{"on my list"}},
		{"VerifyPeerCertificate", right, &tls.Config{RootCAs: roots, VerifyPeerCertificate: refuseCertificate}, false, []string{"on my list"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
				var seen stateRecorder
				listening, cfg := &lanes.Config{TLS: &tls.Config{Certificates: certs}}, &lanes.Config{TLS: tc.tls, OnState: seen.add}
				if tc.secret {
					listening.SharedKey, cfg.SharedKey = otherAdmissionKey, otherAdmissionKey
					listening.TokenKey, cfg.Token = admissionKey, mintToken(t, token.Claims{})
				}
				l := w.Listen(listening)
				url := map[string]string{right: l.URL(), none: withoutPin(l.URL()), wrong: withoutPin(l.URL()) + "?pin=" + strings.Repeat("A", 43)}
				client, err := w.Dial(url[tc.pin], cfg)
				if tc.failure == nil {
					must(t, err)
					bounce(t, client, w.Accept(l), 1)
					return
				}
				_ = wantCause(t, err, lanes.ErrUntrusted, tc.failure...)
				seen.want(t, lanes.SendingConnectionRequest, lanes.ConnectionDenied)
				if time.Sleep(time.Minute); l.Stats().Admitted != 0 {
					t.Error("the listener admitted a dialer that did not trust it")
				}
			})
		})
	}
}

// The system's roots are read once in a process, so the test runs itself again with its own.
func TestSystemRootsAreTheDefault(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("SSL_CERT_FILE sets the roots only on some systems")
	}
	const marker = "LANES_TEST_IDENTITY"
	file := os.Getenv(marker)
	if file == "" {
		certs, _ := certifyServer(t)
		key, err := x509.MarshalPKCS8PrivateKey(certs[0].PrivateKey)
		must(t, err)
		file = filepath.Join(t.TempDir(), "identity.pem")
		must(t, os.WriteFile(file, slices.Concat(
			pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certs[0].Certificate[0]}),
			pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), 0o600))
		again := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		again.Env = append(os.Environ(), marker+"="+file, "SSL_CERT_FILE="+file)
		if out, err := again.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("PASS: "+t.Name()+"/quic")) {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	cert, err := tls.LoadX509KeyPair(file, file)
	must(t, err)
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		cfg := &lanes.Config{TLS: &tls.Config{Certificates: []tls.Certificate{cert}}}
		client, err := w.Dial(withoutPin(w.Listen(cfg).URL()), nil)
		if must(t, err); len(client.TLSState().VerifiedChains) == 0 {
			t.Error("no chain was verified")
		}
		_, err = w.Dial(withoutPin(w.Listen(w.Config(cfg, "192.0.2.2:1")).URL()), nil)
		_ = wantCause(t, err, lanes.ErrUntrusted, "not 192.0.2.2")
	})
}

func TestOnlyOwnLoopbackGoesUnverified(t *testing.T) {
	onLoopback(t, func(t *testing.T, scheme string) {
		l := listenOnLoopback(t, scheme, nil)
		for _, host := range []string{"127.0.0.1", "", "localhost", "LocalHost"} {
			connectOnLoopback(t, l, withoutPin(withHost(l, host)), &lanes.Config{Resolver: loopbackResolver()})
		}
		for _, tc := range []struct {
			url string
			cfg lanes.Config
		}{
			{withoutPin(withHost(l, "game.test")), lanes.Config{Resolver: loopbackResolver()}},
			{withoutPin(l.URL()), lanes.Config{Socket: loopbackSocket(t)}},
			{withoutPin(withHost(l, "")), lanes.Config{Socket: loopbackSocket(t)}},
			{withoutPin(l.URL()), lanes.Config{TLS: &tls.Config{}}},
			{withoutPin(l.URL()) + "?pin=" + strings.Repeat("A", 43), lanes.Config{}},
		} {
			_, err := lanes.Dial(t.Context(), tc.url, &tc.cfg)
			_ = wantCause(t, err, lanes.ErrUntrusted)
		}

		guarded := listenOnLoopback(t, scheme, &lanes.Config{SharedKey: admissionKey, Logger: loggerTo(new(lanetest.Log))})
		_, err := lanes.Dial(t.Context(), guarded.URL(), nil)
		_ = wantCause(t, err, lanes.ErrWrongSharedKey)
	})
}

func TestListenerMayRequireCertificates(t *testing.T) {
	certs, roots := certifyServer(t)
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(&lanes.Config{TLS: &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: roots}})
		start := time.Now()
		_, err := w.Dial(l.URL(), nil)
		_ = wantCause(t, err, lanes.ErrRefused, "certificate required")
		wantTook(t, start, 0, time.Second)

		_, server := w.Connect(l, &lanes.Config{TLS: &tls.Config{Certificates: certs}})
		if chains := server.TLSState().VerifiedChains; len(chains) != 1 || l.Stats().Admitted != 1 {
			t.Errorf("%d were admitted, the last with the chains %v", l.Stats().Admitted, chains)
		}
	})
}

func TestListenerChoosesCertificate(t *testing.T) {
	certs, roots := certifyServer(t)
	for _, config := range []*tls.Config{
		{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &certs[0], nil }},
		{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return &tls.Config{Certificates: certs}, nil }},
	} {
		lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
			l := w.Listen(&lanes.Config{TLS: config})
			if l.URL() != withoutPin(l.URL()) {
				t.Errorf("%s has a pin", l.URL())
			}
			w.Connect(l, &lanes.Config{TLS: &tls.Config{RootCAs: roots}})
		})
	}
}

func TestListenChecksItsOwnPin(t *testing.T) {
	cfg := &lanes.Config{TLS: keptIdentity(t)}
	l := listenOnLoopback(t, "udp", cfg)
	must(t, l.Close())
	_, err := lanes.Listen(l.URL(), nil)
	wantMentions(t, fmt.Sprint(err), "pin is not that of the listener's certificate")
	l, err = lanes.Listen(l.URL(), cfg)
	must(t, err)
	must(t, l.Close())
}

// withEachSecret runs f with the configs of two ends that trust each other by a token, and by a shared key.
func withEachSecret(t *testing.T, f func(t *testing.T, w *lanetest.World, listening, dialing *lanes.Config)) {
	t.Run("token", func(t *testing.T) {
		lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
			tok := mintToken(t, token.Claims{UserData: []byte(confidential), Expires: time.Now().Add(time.Hour)})
			f(t, w, &lanes.Config{TokenKey: admissionKey}, &lanes.Config{Token: tok})
		})
	})
	t.Run("shared key", func(t *testing.T) {
		lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
			f(t, w, &lanes.Config{SharedKey: admissionKey}, &lanes.Config{SharedKey: admissionKey})
		})
	})
}

const confidential = "for the two ends alone"

func wantNoSecretIn(t *testing.T, seen []byte, dialing *lanes.Config) {
	t.Helper()
	secrets := [][]byte{[]byte(confidential), admissionKey}
	if public, err := token.Parse(dialing.Token); err == nil {
		secrets = append(secrets, public.Keys.ClientToServer[:], public.Keys.ServerToClient[:])
	}
	for i, secret := range secrets {
		if bytes.Contains(seen, secret) {
			t.Errorf("secret %d can be read", i)
		}
	}
}

func TestRecordedHandshakeIsWorthless(t *testing.T) {
	withEachSecret(t, func(t *testing.T, w *lanetest.World, listening, dialing *lanes.Config) {
		listening.TLS, listening.Socket, dialing.Socket = keptIdentity(t), w.Socket(lanetest.ServerAddr), w.Socket(lanetest.ClientAddr)
		l := w.Listen(listening)
		stop := recordPackets(w)
		client, server := w.Connect(l, dialing)
		must(t, errors.Join(client.Send(ro, []byte(confidential)), client.Close()))
		if got := drain(t, server, ro); len(got) != 1 {
			t.Fatalf("%d messages came", len(got))
		}
		recording := stop()
		for _, p := range recording {
			wantNoSecretIn(t, p.Data, dialing)
		}

		replayTo := func(l *lanes.Listener) {
			t.Helper()
			before := l.Stats().Admitted
			for _, from := range []net.PacketConn{dialing.Socket, w.Socket("198.51.100.9:0")} {
				for _, p := range recording {
					if p.To.String() == lanetest.ServerAddr {
						_, err := from.WriteTo(p.Data, l.Addr())
						must(t, err)
						time.Sleep(60 * time.Millisecond)
					}
				}
			}
			time.Sleep(time.Minute)
			if s := l.Stats(); s.Admitted != before || s.Conns != 0 || s.MessagesReceived != before {
				t.Errorf("after the replay: %+v", s)
			}
		}
		replayTo(l)
		must(t, l.Close())
		replayTo(w.Listen(listening)) // which has the same keys, and no record of tokens
	})
}

// bareEndpoint returns a backend without package lanes on top, to stand in for an end that does not keep the rules.
func bareEndpoint(w *lanetest.World, addr string) backend.Endpoint {
	start := udpbackend.New
	if w.Scheme == "quic" {
		start = quicbackend.New
	}
	e := start(backend.Config{Socket: w.Socket(addr), GoodbyePackets: 1})
	w.T.Cleanup(e.Close)
	return e
}

// bareListen answers each request at addr, under a certificate of its own.
func bareListen(w *lanetest.World, addr string, greeting []byte, answer func(request []byte) []byte) {
	config := keptIdentity(w.T)
	config.MinVersion, config.NextProtos = tls.VersionTLS13, []string{"lanes"}
	must(w.T, bareEndpoint(w, addr).Listen(backend.Listening{
		TLS: config, Greeting: greeting, Timeout: time.Minute,
		Admit: func(a backend.Applicant, _ tls.ConnectionState, request []byte) { a.Refuse(answer(request)) },
	}))
}

// bareDial makes a request of the listener at lanetest.ServerAddr.
func bareDial(ctx context.Context, e backend.Endpoint, request []byte) (greeting, answer []byte, err error) {
	link, answer, err := e.Dial(ctx, netip.MustParseAddrPort(lanetest.ServerAddr), backend.Dialing{
		TLS: &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS13, NextProtos: []string{"lanes"}},
		Request: func(_ tls.ConnectionState, g []byte) ([]byte, error) {
			greeting = slices.Clone(g)
			return request, nil
		},
	})
	if err == nil {
		link.Close(backend.Goodbye{})
	}
	return greeting, answer, err
}

func TestRelayWithOwnCertificateGetsNothing(t *testing.T) {
	withEachSecret(t, func(t *testing.T, w *lanetest.World, listening, dialing *lanes.Config) {
		l, inner := w.Listen(listening), bareEndpoint(w, "198.51.100.9:0")
		greeting, _, err := bareDial(t.Context(), inner, nil)
		must(t, err)

		seen := make(chan []byte, 1)
		bareListen(w, "192.0.2.9:1", greeting, func(request []byte) []byte {
			_, answer, err := bareDial(t.Context(), inner, request)
			if err != nil {
				t.Error(err)
			}
			seen <- slices.Concat(request, answer)
			return answer
		})
		_, err = w.Dial(w.Scheme+"://192.0.2.9:1", dialing)
		if wantMentions(t, fmt.Sprint(err), "intercepting"); l.Stats().Admitted != 0 {
			t.Error("the listener admitted the relay")
		}
		wantNoSecretIn(t, <-seen, dialing)

		for addr, reflect := range map[string]bool{"192.0.2.9:2": true, "192.0.2.9:3": false} {
			bareListen(w, addr, greeting, func(request []byte) []byte { return lanes.WelcomeWithoutKeys(request, reflect) })
			_, err = w.Dial(w.Scheme+"://"+addr, dialing)
			_ = wantCause(t, err, lanes.ErrUntrusted, "did not prove")
		}

		w.Connect(l, dialing) // the token is not spent
	})
}

func TestOtherVersionIsRefused(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(nil)
		_, answer, err := bareDial(t.Context(), bareEndpoint(w, lanetest.ClientAddr), []byte{2})
		if must(t, err); !bytes.HasPrefix(answer, []byte{1, byte(lanes.ErrWrongVersion)}) || l.Stats().Refused[lanes.ErrWrongVersion] != 1 {
			t.Errorf("the listener answered %q, and counts %v", answer, l.Stats().Refused)
		}
		wantMentions(t, w.Log.String(), "another protocol version")

		// Not even a welcome in our own version makes up for a greeting in another.
		bareListen(w, "192.0.2.9:1", []byte{2}, func(request []byte) []byte {
			if !bytes.Equal(request, []byte{1}) {
				t.Errorf("the dialer sent %x, want its version alone", request)
			}
			return lanes.WelcomeWithoutKeys(request, false)
		})
		start := time.Now()
		_, err = w.Dial(w.Scheme+"://192.0.2.9:1", &lanes.Config{TLS: &tls.Config{InsecureSkipVerify: true}})
		_ = wantCause(t, err, lanes.ErrWrongVersion)
		wantTook(t, start, 0, 200*time.Millisecond)
	})
}
