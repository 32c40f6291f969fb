package lanes_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
	"github.com/lanes/lanes/token"
)

func addrPorts(addrs ...string) (parsed []netip.AddrPort) {
	for _, addr := range addrs {
		parsed = append(parsed, netip.MustParseAddrPort(addr))
	}
	return parsed
}

// mintWith returns a token, by default for lanetest.ServerAddr.
func mintWith(t *testing.T, key []byte, c token.Claims) []byte {
	t.Helper()
	if c.Servers == nil {
		c.Servers = addrPorts(lanetest.ServerAddr)
	}
	tok, err := token.Mint(key, c)
	must(t, err)
	return tok
}

func mintToken(t *testing.T, c token.Claims) []byte {
	t.Helper()
	return mintWith(t, admissionKey, c)
}

func listenForTokens(w *lanetest.World) *lanes.Listener {
	return w.Listen(&lanes.Config{TokenKey: admissionKey})
}

func dialWithToken(w *lanetest.World, tok []byte) (*lanes.Conn, error) {
	return w.Dial(w.Scheme+"://", &lanes.Config{Token: tok})
}

func TestReferenceTokensAreJudged(t *testing.T) {
	read := func(name string) []byte {
		text, err := os.ReadFile("token/testdata/" + name)
		must(t, err)
		tok, err := base64.StdEncoding.DecodeString(string(text))
		must(t, err)
		return tok
	}
	live, expired := read("never-expires.b64"), read("expired.b64")
	key, userData := make([]byte, token.KeySize), make([]byte, token.UserDataSize)
	for i := range userData {
		key[i%len(key)], userData[i] = byte(i%len(key)), byte(255-i)
	}
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		time.Sleep(time.Until(time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)))
		l := w.Listen(&lanes.Config{TokenKey: key, ProtocolID: 0x1122334455667788, Socket: w.Socket("127.0.0.1:40000")})
		_, err := dialWithToken(w, expired)
		_ = wantCause(t, err, lanes.ErrTokenExpired, "the listener's clock reads 2100")

		client, err := dialWithToken(w, live)
		must(t, err)
		server := w.Accept(l)
		if client.ClientID() != 4242 || server.ClientID() != 4242 || !bytes.Equal(server.UserData(), userData) || client.UserData() != nil {
			t.Errorf("client IDs %d and %d, user data %x and %x", client.ClientID(), server.ClientID(), client.UserData(), server.UserData())
		}
		bounce(t, client, server, 1)
		w.Cut()
		start := time.Now()
		<-client.Done()
		wantTook(t, start, 4900*time.Millisecond, 5200*time.Millisecond)
	})
}

func TestAdmitSeesTheTokenAndSpendsNone(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		asked := make(chan lanes.Applicant, 3)
		l := w.Listen(&lanes.Config{TokenKey: admissionKey, Admit: func(a lanes.Applicant) error {
			if asked <- a; len(asked) == 1 {
				return errors.New("not yet")
			}
			return nil
		}})
		cfg := &lanes.Config{Token: mintToken(t, token.Claims{ClientID: 9, UserData: []byte("admin")})}
		_, err := w.Dial(l.URL(), cfg)
		_ = wantCause(t, err, lanes.ErrRefused, "not yet")
		client, _ := w.Connect(l, cfg)
		<-asked
		if a := <-asked; a.ClientID != 9 || !bytes.HasPrefix(a.UserData, []byte("admin\x00")) || a.Addr.String() != client.LocalAddr().String() {
			t.Errorf("Admit saw %d, %q and %v", a.ClientID, a.UserData, a.Addr)
		}
	})
}

func TestTokenAdmitsOnce(t *testing.T) {
	lanetest.Run(t, lanetest.Hostile, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(&lanes.Config{TokenKey: admissionKey, Timeout: time.Minute})
		cfg := &lanes.Config{Token: mintToken(t, token.Claims{Expires: time.Now().Add(time.Hour)}), Timeout: time.Minute}
		var dialers sync.WaitGroup
		for range 10 {
			dialers.Go(func() {
				if c, err := w.Dial(l.URL(), cfg); err == nil {
					_ = c.Close()
				} else if !errors.Is(err, lanes.ErrTokenUsed) {
					t.Error(err)
				}
			})
		}
		dialers.Wait()
		w.Impair(lanetest.Clean)
		time.Sleep(59*time.Minute - time.Since(time.Now().Truncate(time.Hour)))
		_, err := dialWithToken(w, mintToken(t, token.Claims{ClientID: 1})) // the record is pruned as it grows
		must(t, err)
		_, err = w.Dial(l.URL(), cfg)
		_ = wantCause(t, err, lanes.ErrTokenUsed)
		if s := l.Stats(); s.Admitted != 2 {
			t.Errorf("two tokens admitted %d", s.Admitted)
		}
	})
}

func TestTokenThatExpiresDuringAdmitIsRefused(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		w.Listen(&lanes.Config{TokenKey: admissionKey, Admit: func(lanes.Applicant) error {
			time.Sleep(3 * time.Second)
			return nil
		}})
		_, err := dialWithToken(w, mintToken(t, token.Claims{Expires: time.Now().Add(2 * time.Second)}))
		_ = wantCause(t, err, lanes.ErrTokenExpired)
	})
}

func TestRetryWithinOneDialIsNoSecondUse(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		var first sync.Once
		l := w.Listen(&lanes.Config{TokenKey: admissionKey, Admit: func(lanes.Applicant) error {
			first.Do(w.Cut) // so that the answer is lost
			return nil
		}})
		tok := mintToken(t, token.Claims{Servers: addrPorts(lanetest.ServerAddr, lanetest.ServerAddr), Timeout: time.Minute})
		client, err := w.Dial(w.Scheme+"://", &lanes.Config{Token: tok, OnState: func(s lanes.State) {
			if s == lanes.SendingConnectionRequest {
				w.Impair(lanetest.Clean)
			}
		}})
		must(t, err)
		<-w.Accept(l).Done()
		bounce(t, client, w.Accept(l), 1)
	})
}

func TestRestartForgetsSpentTokens(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		socket, tok := w.Socket(lanetest.ServerAddr), mintToken(t, token.Claims{})
		for range 2 {
			l := w.Listen(&lanes.Config{TokenKey: admissionKey, Socket: socket})
			_, server := w.Connect(l, &lanes.Config{Token: tok})
			must(t, errors.Join(server.Close(), l.Close()))
		}
	})
}

func TestNewerTokenReplacesConnection(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(&lanes.Config{TokenKey: admissionKey, MaxClients: 1})
		forSeven := func() *lanes.Config {
			return &lanes.Config{Token: mintToken(t, token.Claims{ClientID: 7, Timeout: 30 * time.Second})}
		}
		stale, oldest := forSeven(), forSeven()
		oldest.Socket = w.Socket(lanetest.ClientAddr)
		_, silent := w.Connect(l, oldest)
		must(t, w.SetRoute(netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("192.0.2.1"), netsim.Link{Loss: 1}))
		time.Sleep(2 * time.Second)

		fromElsewhere := func(cfg *lanes.Config) *lanes.Config { return w.Config(cfg, "198.51.100.2:0") }
		start := time.Now()
		client, server := w.Connect(l, fromElsewhere(forSeven()))
		_, err := silent.Receive(t.Context(), nil)
		_ = wantCause(t, err, lanes.ErrReplaced)
		wantTook(t, start, 0, time.Second)

		_, err = w.Dial(l.URL(), fromElsewhere(stale))
		_ = wantCause(t, err, lanes.ErrAlreadyConnected)
		oldest.Socket = nil
		_, err = w.Dial(l.URL(), fromElsewhere(oldest))
		_ = wantCause(t, err, lanes.ErrTokenUsed)
		_, err = w.Dial(l.URL(), fromElsewhere(&lanes.Config{Token: mintToken(t, token.Claims{ClientID: 8})}))
		_ = wantCause(t, err, lanes.ErrServerFull)
		bounce(t, client, server, 1)

		newest, _ := w.Connect(l, fromElsewhere(forSeven()))
		_, err = client.Receive(t.Context(), nil)
		if e := wantCause(t, err, lanes.ErrReplaced, "same client ID"); !e.Remote {
			t.Errorf("got %#v, want it from the peer", e)
		}

		// With nobody to evict, the older token is as good as any.
		must(t, newest.Close())
		w.Connect(l, fromElsewhere(stale))
	})
}

func TestTokenKeysRotate(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := listenForTokens(w)
		var id uint64
		dial := func(key []byte) (*lanes.Conn, error) {
			id++
			return dialWithToken(w, mintWith(t, key, token.Claims{ClientID: id}))
		}
		must(t, l.SetTokenKeys(otherAdmissionKey, admissionKey))
		client, err := dial(admissionKey)
		must(t, err)
		server := w.Accept(l)
		_, err = dial(otherAdmissionKey)
		must(t, err)

		must(t, l.SetTokenKeys(otherAdmissionKey))
		if l.SetTokenKeys() == nil || l.SetTokenKeys(admissionKey, nil) == nil {
			t.Error("a missing key was taken")
		}
		_, err = dial(admissionKey)
		_ = wantCause(t, err, lanes.ErrBadToken)
		_, err = dial(otherAdmissionKey)
		must(t, err)
		bounce(t, client, server, 1)

		if w.Listen(w.Config(nil, "192.0.2.2:1")).SetTokenKeys(admissionKey) == nil {
			t.Error("a listener without tokens took a key")
		}
	})
}

func TestTokenServersAreTriedInOrder(t *testing.T) {
	const silent, full, open, spare = "192.0.2.2:1", "192.0.2.3:1", "192.0.2.4:1", "192.0.2.5:1"
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		for _, addr := range []string{full, open, spare} {
			w.Listen(&lanes.Config{TokenKey: admissionKey, MaxClients: 1, Socket: w.Socket(addr)})
		}
		tokenFor := func(id uint64, servers ...string) []byte {
			return mintToken(t, token.Claims{ClientID: id, Servers: addrPorts(servers...)})
		}
		wantAt := func(c *lanes.Conn, err error, addr string) {
			t.Helper()
			if must(t, err); c.RemoteAddr().String() != addr {
				t.Errorf("connected to %v, want %s", c.RemoteAddr(), addr)
			}
		}
		c, err := w.Dial(w.Scheme+"://"+full, &lanes.Config{Token: tokenFor(1, open, full)})
		wantAt(c, err, full)

		var seen stateRecorder
		start := time.Now()
		c, err = w.Dial(w.Scheme+"://", &lanes.Config{Token: tokenFor(2, silent, full, open, spare), OnState: seen.add})
		wantAt(c, err, open)
		wantTook(t, start, 3*time.Second, 3500*time.Millisecond)
		seen.want(t, lanes.SendingConnectionRequest, lanes.SendingChallengeResponse,
			lanes.SendingConnectionRequest, lanes.SendingChallengeResponse, lanes.Connected)

		_, err = dialWithToken(w, tokenFor(3, full, silent))
		_ = wantCause(t, err, lanes.ErrServerFull)

		start = time.Now()
		_, err = dialWithToken(w, mintWith(t, otherAdmissionKey, token.Claims{Servers: addrPorts(spare, silent)}))
		_ = wantCause(t, err, lanes.ErrBadToken)
		wantTook(t, start, 0, 200*time.Millisecond)
	})
}

func TestTokenTimeoutIsTheConnections(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := listenForTokens(w)
		client, server := w.Connect(l, &lanes.Config{Token: mintToken(t, token.Claims{ClientID: 1, Timeout: 25 * time.Second})})
		patient, patientServer := w.Connect(l, &lanes.Config{Token: mintToken(t, token.Claims{ClientID: 2, Timeout: -1})})
		time.Sleep(2 * token.DefaultLifetime) // a token's expiry ends no connection
		bounce(t, client, server, 1)
		w.Cut()
		start := time.Now()
		for _, c := range []*lanes.Conn{client, server} {
			<-c.Done()
			wantTook(t, start, 24900*time.Millisecond, 25200*time.Millisecond)
		}
		time.Sleep(5 * time.Minute)
		w.Impair(lanetest.Clean)
		bounce(t, patient, patientServer, 1)
	})
}

func TestIssuersClockMayBeOff(t *testing.T) {
	const skew = 20 * time.Second
	var tokens [][]byte
	synctest.Test(t, func(t *testing.T) { // every bubble starts at the same time
		for id := range uint64(3) {
			tokens = append(tokens, mintToken(t, token.Claims{ClientID: id}))
			time.Sleep(skew)
		}
	})
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		time.Sleep(skew)
		listenForTokens(w)
		for _, tok := range tokens {
			_, err := dialWithToken(w, tok)
			must(t, err)
		}
	})
}

// The listener has the real clock, and the dialer that of a bubble.
func TestDialersClockMayBeOff(t *testing.T) {
	onLoopback(t, func(t *testing.T, scheme string) {
		l := listenOnLoopback(t, scheme, &lanes.Config{TokenKey: admissionKey})
		for id, skew := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
			tok := mintToken(t, token.Claims{ClientID: uint64(id), Servers: addrPorts(l.Addr().String())})
			now := time.Now()
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Until(now.Add(skew)))
				c, err := lanes.Dial(t.Context(), scheme+"://", &lanes.Config{Token: tok})
				must(t, err)
				c.Abort(0, "")
			})
			server, err := l.AcceptConn(t.Context())
			must(t, err)
			server.Abort(0, "")
		}
	})
}

func TestTokenNamesPublicAddress(t *testing.T) {
	onLoopback(t, func(t *testing.T, scheme string) {
		socket := loopbackSocket(t)
		relay, err := netsim.NewRelay("127.0.0.1:0", socket.LocalAddr().String(), 1, netsim.Link{})
		must(t, err)
		defer relay.Close()
		public := addrPorts(relay.Addr().String())
		cfg := &lanes.Config{Token: mintToken(t, token.Claims{Servers: public})}

		var log lanetest.Log
		l := listenOnLoopback(t, scheme, &lanes.Config{TokenKey: admissionKey, Socket: socket, Logger: loggerTo(&log)})
		_, err = lanes.Dial(t.Context(), scheme+"://", cfg)
		both := []string{relay.Addr().String(), socket.LocalAddr().String(), "PublicAddrs"}
		_ = wantCause(t, err, lanes.ErrWrongServer, both...)
		wantMentions(t, log.String(), both...)
		must(t, l.Close())

		l = listenOnLoopback(t, scheme, &lanes.Config{TokenKey: admissionKey, Socket: socket, PublicAddrs: public})
		wantMentions(t, l.URL(), relay.Addr().String())
		connectOnLoopback(t, l, scheme+"://", cfg)
	})
}

func TestTokenNamesWildcardListener(t *testing.T) {
	onLoopback(t, func(t *testing.T, scheme string) {
		l, err := lanes.Listen(scheme+"://:0", &lanes.Config{TokenKey: admissionKey})
		must(t, err)
		defer l.Close()
		port := netip.MustParseAddrPort(l.Addr().String()).Port()
		for _, ip := range slices.Concat([]netip.Addr{netip.MustParseAddr("127.0.0.1")}, ipv6Loopback()) {
			tok := mintToken(t, token.Claims{Servers: []netip.AddrPort{netip.AddrPortFrom(ip, port)}})
			connectOnLoopback(t, l, scheme+"://", &lanes.Config{Token: tok})
		}
	})
}
