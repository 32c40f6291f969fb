package lanes_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
	"github.com/lanes/lanes/token"
)

// A stateRecorder keeps what OnState saw.
type stateRecorder struct {
	mu     sync.Mutex
	states []lanes.State
}

func (r *stateRecorder) add(s lanes.State) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.states = append(r.states, s)
}

func (r *stateRecorder) want(t *testing.T, states ...lanes.State) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.states, states) {
		t.Errorf("OnState saw %q, want %q", r.states, states)
	}
}

func TestNineStates(t *testing.T) {
	const request, response = lanes.SendingConnectionRequest, lanes.SendingChallengeResponse
	for _, tc := range []struct {
		name   string
		states []lanes.State
		// at does something to the world as the dialer enters a state.
		at    lanes.State
		do    func(w *lanetest.World)
		admit error
		end   func(w *lanetest.World, client, server *lanes.Conn)
		life  time.Duration // of the token, if the case needs one
		took  time.Duration
	}{
		{name: "closed", states: []lanes.State{request, response, lanes.Connected, lanes.Disconnected},
			end: func(_ *lanetest.World, client, _ *lanes.Conn) { _ = client.Close() }},
		{name: "closed by the peer", states: []lanes.State{request, response, lanes.Connected, lanes.Disconnected},
			end: func(_ *lanetest.World, _, server *lanes.Conn) { _ = server.Close() }},
		{name: "silence", states: []lanes.State{request, response, lanes.Connected, lanes.ConnectionTimedOut},
			end: func(w *lanetest.World, _, _ *lanes.Conn) { w.Cut() }, took: 10 * time.Second},
		{name: "no answer", states: []lanes.State{request, lanes.ConnectionRequestTimedOut},
			at: request, do: (*lanetest.World).Cut, took: 10 * time.Second},
		{name: "no second answer", states: []lanes.State{request, response, lanes.ChallengeResponseTimedOut},
			at: response, do: (*lanetest.World).Cut, took: 10 * time.Second},
		{name: "denied", states: []lanes.State{request, response, lanes.ConnectionDenied}, admit: errors.New("no")},
		{name: "expired", states: []lanes.State{request, response, lanes.ConnectTokenExpired}, life: -time.Second},
		{name: "expired in silence", states: []lanes.State{request, lanes.ConnectTokenExpired},
			at: request, do: (*lanetest.World).Cut, life: 5 * time.Second, took: 10 * time.Second},
	} {
		for _, withToken := range []bool{true, false} {
			if !withToken && tc.life != 0 {
				continue
			}
			t.Run(fmt.Sprint(tc.name, "/token=", withToken), func(t *testing.T) {
				lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
					var seen stateRecorder
					listening := &lanes.Config{Admit: func(lanes.Applicant) error { return tc.admit }}
					cfg := &lanes.Config{OnState: func(s lanes.State) {
						if seen.add(s); tc.do != nil && s == tc.at {
							tc.do(w)
						}
					}}
					if withToken {
						var claims token.Claims
						if tc.life != 0 {
							claims.Expires = time.Now().Add(tc.life)
						}
						listening.TokenKey, cfg.Token = admissionKey, mintToken(t, claims)
					}
					l := w.Listen(listening)
					url, start, final := l.URL(), time.Now(), tc.states[len(tc.states)-1]
					if withToken {
						url = w.Scheme + "://"
					}
					client, err := w.Dial(url, cfg)
					if tc.end != nil {
						must(t, err)
						seen.want(t, tc.states[:3]...)
						during := client.State()
						tc.end(w, client, w.Accept(l))
						<-client.Done()
						if err = client.Err(); during != lanes.Connected || client.State() != final {
							t.Errorf("State went from %q to %q", during, client.State())
						}
					}
					if e, ok := errors.AsType[*lanes.CloseError](err); !ok || e.State != final {
						t.Errorf("got %v, want a CloseError in state %q", err, final)
					}
					wantTook(t, start, tc.took, tc.took+400*time.Millisecond)
					seen.want(t, tc.states...)
				})
			})
		}
	}
}

func TestDialFollowsContext(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(nil)
		for _, at := range []lanes.State{lanes.SendingConnectionRequest, lanes.SendingChallengeResponse} {
			ctx, cancel := context.WithCancel(t.Context())
			_, err := lanes.Dial(ctx, l.URL(), w.Config(&lanes.Config{OnState: func(s lanes.State) {
				if s == at {
					cancel()
				}
			}}, lanetest.ClientAddr))
			if e := wantCause(t, err, lanes.ErrAborted); !errors.Is(e, context.Canceled) || e.State != lanes.Disconnected {
				t.Errorf("cancelled while %v: got %#v", at, e)
			}
			cancel()
		}

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		survivor, err := lanes.Dial(ctx, l.URL(), w.Config(nil, lanetest.ClientAddr))
		must(t, err)
		defer survivor.Close()
		_, err = lanes.Dial(ctx, w.Scheme+"://192.0.2.9:1", w.Config(nil, lanetest.ClientAddr))
		if !errors.Is(err, context.DeadlineExceeded) || !os.IsTimeout(err) {
			t.Fatalf("got %v, want a timeout", err)
		}
		wantMentions(t, err.Error(), "192.0.2.9:1", "scheme", "firewall")
		if time.Sleep(time.Minute); survivor.State() != lanes.Connected {
			t.Errorf("the dial's context ended the connection: %v", survivor.Err())
		}
	})
}

func TestDialOnClosedSocketFailsAtOnce(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		socket, start := w.Socket(lanetest.ClientAddr), time.Now()
		must(t, socket.Close())
		_, err := w.Dial(w.Listen(nil).URL(), &lanes.Config{Socket: socket})
		_ = wantCause(t, err, lanes.ErrBroken)
		wantTook(t, start, 0, 0)
	})
}

func TestBadConfigIsExplained(t *testing.T) {
	tok := mintToken(t, token.Claims{ProtocolID: 1, Timeout: time.Second})
	const both, dialer, listener = "dial listen", "dial", "listen"
	for _, tc := range []struct {
		ends  string
		cfg   lanes.Config
		words []string
	}{
		{both, lanes.Config{SharedKey: []byte{}}, []string{"SharedKey", "environment variable", "at least 16"}},
		{both, lanes.Config{SharedKey: make([]byte, 15)}, []string{"SharedKey has 15 bytes", "at least 16", "lanes keygen"}},
		{both, lanes.Config{TokenKey: []byte{}}, []string{"TokenKey", "environment variable", "needs 32"}},
		{both, lanes.Config{TokenKey: make([]byte, 64)}, []string{"TokenKey has 64 bytes", "needs 32", "lanes keygen"}},
		{both, lanes.Config{Token: []byte{}}, []string{"Config.Token", "environment variable", "leave it nil"}},
		{dialer, lanes.Config{Token: tok[:100]}, []string{"Config.Token", "100", "2048"}},
		{dialer, lanes.Config{Token: base64.StdEncoding.AppendEncode(nil, tok)}, []string{"Config.Token", "2048"}},
		{dialer, lanes.Config{Token: tok, ProtocolID: 2}, []string{"ProtocolID is 0x2", "token is for 0x1"}},
		{dialer, lanes.Config{Token: tok, KeepAlive: time.Second}, []string{"KeepAlive is 1s", "below the token's timeout"}},
		{listener, lanes.Config{Token: tok}, []string{"Config.Token is for dialers", "TokenKey"}},
		{both, lanes.Config{PublicAddrs: make([]netip.AddrPort, 1)}, []string{"PublicAddrs[0]", "IP address and port"}},
		{both, lanes.Config{PublicAddrs: addrPorts("192.0.2.1:1", "0.0.0.0:1")}, []string{"PublicAddrs[1] is 0.0.0.0:1"}},
		{both, lanes.Config{PublicAddrs: addrPorts("192.0.2.1:0")}, []string{"PublicAddrs[0] is 192.0.2.1:0"}},
		{both, lanes.Config{TLS: &tls.Config{MaxVersion: tls.VersionTLS12}}, []string{"MaxVersion is TLS 1.2", "TLS 1.3"}},
		{both, lanes.Config{TLS: &tls.Config{Certificates: make([]tls.Certificate, 1)}}, []string{"Certificates[0]", "private key"}},
		{both, lanes.Config{Timeout: 10}, []string{"Timeout is 10ns", "at least 1ms"}},
		{both, lanes.Config{KeepAlive: 1}, []string{"KeepAlive is 1ns", "at least 1ms"}},
		{both, lanes.Config{KeepAlive: -1}, []string{"KeepAlive", "not be negative"}},
		{both, lanes.Config{KeepAlive: time.Minute}, []string{"KeepAlive is 1m0s", "below the timeout of 10s"}},
		{both, lanes.Config{Linger: -1}, []string{"Linger", "not be negative"}},
		{both, lanes.Config{MemoryBudget: -1}, []string{"MemoryBudget", "not be negative"}},
		{both, lanes.Config{MaxSendRate: -1}, []string{"MaxSendRate", "not be negative"}},
		{both, lanes.Config{DisconnectPackets: 101}, []string{"DisconnectPackets is 101", "to 100"}},
		{both, lanes.Config{MaxMessageSize: 1<<30 + 1}, []string{"MaxMessageSize", "to 1073741824"}},
		{both, lanes.Config{MaxClients: -1, DisconnectPackets: -1}, []string{"MaxClients is -1", "DisconnectPackets is -1", "0 (the default) to"}},
		{both, lanes.Config{Lanes: make([]lanes.LaneConfig, 65)}, []string{"Config.Lanes", "65", "1 to 64"}},
		{both, lanes.Config{Lanes: []lanes.LaneConfig{{Kind: 9}}}, []string{"lane 0", "kind 9", "reliable-ordered"}},
		{both, lanes.Config{Lanes: []lanes.LaneConfig{{Weight: -1}}}, []string{"lane 0", "weight is -1", "0 to 65536"}},
		{both, lanes.Config{Lanes: []lanes.LaneConfig{{Oversize: 9}}}, []string{"lane 0", "9", "Fragment"}},
		{both, lanes.Config{Lanes: []lanes.LaneConfig{{Name: "a"}, {Name: "a"}}}, []string{"lane 1", "names must differ"}},
	} {
		socket, err := netsim.New(1, netsim.Link{}).Listen(lanetest.ServerAddr)
		must(t, err)
		tc.cfg.Socket = socket
		if strings.Contains(tc.ends, dialer) {
			_, err := lanes.Dial(t.Context(), "udp://192.0.2.2:1", &tc.cfg)
			wantMentions(t, fmt.Sprint(err), tc.words...)
		}
		if strings.Contains(tc.ends, listener) {
			_, err := lanes.Listen("udp://", &tc.cfg)
			wantMentions(t, fmt.Sprint(err), tc.words...)
		}
		must(t, socket.Close())
	}
}

func TestMissingAddressIsExplained(t *testing.T) {
	_, err := lanes.Dial(t.Context(), "udp://", nil)
	wantMentions(t, fmt.Sprint(err), "udp://HOST:PORT", "Config.Token")
	_, err = lanes.Dial(t.Context(), "quic://127.0.0.1:0", nil)
	wantMentions(t, fmt.Sprint(err), "1 to 65535")
	_, err = lanes.Listen("quic://", nil)
	wantMentions(t, fmt.Sprint(err), "quic://:PORT")
}

// A meddledSocket runs hooks in place of a socket's reads and writes.
type meddledSocket struct {
	net.PacketConn
	// afterRead may turn a packet into an error.
	afterRead func() error
	// write calls send when the packet is to leave.
	write func(to net.Addr, send func())
}

func (s *meddledSocket) ReadFrom(b []byte) (int, net.Addr, error) {
	n, from, err := s.PacketConn.ReadFrom(b)
	if err == nil && s.afterRead != nil {
		if err := s.afterRead(); err != nil {
			return 0, nil, &net.OpError{Op: "read", Net: "udp", Err: os.NewSyscallError("recvfrom", err)}
		}
	}
	return n, from, err
}

func (s *meddledSocket) WriteTo(b []byte, to net.Addr) (int, error) {
	if s.write == nil {
		return s.PacketConn.WriteTo(b, to)
	}
	b = slices.Clone(b)
	s.write(to, func() { _, _ = s.PacketConn.WriteTo(b, to) })
	return len(b), nil
}

func TestDialSurvivesNewNATMapping(t *testing.T) {
	for moveAfter := range int32(4) {
		t.Run(fmt.Sprint("after packet ", moveAfter+1), func(t *testing.T) {
			lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
				socket, start := w.Socket(lanetest.ClientAddr), time.Now()
				var sent atomic.Int32
				client, server := w.Connect(w.Listen(nil), &lanes.Config{Socket: &meddledSocket{PacketConn: socket, write: func(_ net.Addr, send func()) {
					if send(); sent.Add(1) == moveAfter+1 {
						_ = socket.Rebind("198.51.100.2:7") // RemoteAddr shows that it worked
					}
				}}})
				if moveAfter >= 2 && w.Scheme == "quic" { // QUIC cannot move during TLS, so the dial starts afresh
					wantTook(t, start, 0, 5*time.Second)
				} else {
					wantTook(t, start, 0, 2*time.Second)
				}
				bounce(t, client, server, 100)
				wantMentions(t, server.RemoteAddr().String(), "198.51.100.2:7")
			})
		})
	}
}

func TestDialSurvivesReadErrors(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.EMSGSIZE, syscall.ECONNREFUSED} {
		t.Run(errno.Error(), func(t *testing.T) {
			lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
				var reads atomic.Int32
				socket := &meddledSocket{PacketConn: w.Socket(lanetest.ClientAddr), afterRead: func() error {
					if n := reads.Add(1); n == 2 || n == 100 {
						return errno
					}
					return nil
				}}
				start := time.Now()
				client, server := w.Connect(w.Listen(nil), &lanes.Config{Socket: socket})
				wantTook(t, start, 0, 2*time.Second)
				bounce(t, client, server, 1000)
			})
		})
	}
}

// loopbackResolver answers for every name with ::1 and 127.0.0.1, without the network.
func loopbackResolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			_ = answerWithLoopback(server) // the lookup fails if this does
		}()
		return client, nil
	}}
}

func answerWithLoopback(c net.Conn) error {
	var size uint16
	if err := binary.Read(c, binary.BigEndian, &size); err != nil {
		return err
	}
	query := make([]byte, size)
	_, err := io.ReadFull(c, query)
	var m dnsmessage.Message
	if err := errors.Join(err, m.Unpack(query)); err != nil {
		return err
	}
	q := m.Questions[0]
	var body dnsmessage.ResourceBody = &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}
	if q.Type == dnsmessage.TypeAAAA {
		body = &dnsmessage.AAAAResource{AAAA: netip.IPv6Loopback().As16()}
	}
	m.Response, m.Answers = true, []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: body}}
	answer, err := m.Pack()
	if err == nil {
		_, err = c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
	}
	return err
}

// withHost returns a listener's URL with another host.
func withHost(l *lanes.Listener, host string) string {
	scheme, rest, _ := strings.Cut(l.URL(), "://")
	return scheme + "://" + host + rest[strings.LastIndex(rest, ":"):]
}

func TestDialRacesAddresses(t *testing.T) {
	// Package net makes channels at its first lookup, which must not be in a bubble.
	_, err := loopbackResolver().LookupHost(t.Context(), "game.test")
	must(t, err)
	for _, at := range [][]string{{"[::1]:4000"}, {"127.0.0.1:4000"}, {"[::1]:4000", "127.0.0.1:4000"}} {
		t.Run(fmt.Sprint(at), func(t *testing.T) {
			// The round trip is long enough for two attempts to overlap.
			lanetest.Run(t, netsim.Link{Delay: 100 * time.Millisecond}, func(t *testing.T, w *lanetest.World) {
				var listeners []*lanes.Listener
				for _, addr := range at {
					listeners = append(listeners, w.Listen(&lanes.Config{TokenKey: admissionKey, Socket: w.Socket(addr)}))
				}
				var seen stateRecorder
				tok, start := mintToken(t, token.Claims{Servers: addrPorts(at...)}), time.Now()
				_, err := w.Dial(w.Scheme+"://game.test:4000", &lanes.Config{Token: tok, Resolver: loopbackResolver(), OnState: seen.add})
				must(t, err)
				wantTook(t, start, 0, time.Second)
				seen.want(t, lanes.SendingConnectionRequest, lanes.SendingChallengeResponse, lanes.Connected)
				time.Sleep(time.Minute)
				var admitted uint64
				for _, l := range listeners {
					admitted += l.Stats().Admitted
				}
				if admitted != 1 {
					t.Errorf("one dial was admitted %d times", admitted)
				}
			})
		})
	}

	t.Run("one fails its check", func(t *testing.T) {
		lanetest.Run(t, netsim.Link{Delay: time.Millisecond}, func(t *testing.T, w *lanetest.World) {
			cfg := &lanes.Config{Resolver: loopbackResolver()}
			v6, v4 := w.Listen(w.Config(nil, "[::1]:4000")), w.Listen(w.Config(nil, "127.0.0.1:4000"))
			for _, l := range []*lanes.Listener{v6, v4} {
				start := time.Now()
				_, err := w.Dial(withHost(l, "game.test"), cfg)
				must(t, err)
				wantTook(t, start, 0, 50*time.Millisecond)
			}
			must(t, v6.Close())
			start := time.Now()
			_, err := w.Dial(withHost(v6, "game.test"), cfg)
			_ = wantCause(t, err, lanes.ErrUntrusted)
			wantTook(t, start, 0, 1500*time.Millisecond)
		})
	})
}

func TestDialFindsEitherIPVersion(t *testing.T) {
	onLoopback(t, func(t *testing.T, scheme string) {
		for _, ip := range append(ipv6Loopback(), netip.MustParseAddr("127.0.0.1")) {
			l, err := lanes.Listen(scheme+"://"+netip.AddrPortFrom(ip, 0).String(), nil)
			must(t, err)
			connectOnLoopback(t, l, withHost(l, "game.test"), &lanes.Config{Resolver: loopbackResolver()})
			must(t, l.Close())
		}
	})
}
