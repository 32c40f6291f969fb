package lanes_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
	"github.com/lanes/lanes/token"
)

var (
	admissionKey      = lanetest.Payload(1, token.KeySize)
	otherAdmissionKey = lanetest.Payload(2, token.KeySize)
)

// wantCause returns err as a CloseError, which must have the cause and mention each of the words.
func wantCause(t *testing.T, err error, cause lanes.Cause, words ...string) *lanes.CloseError {
	t.Helper()
	e, ok := errors.AsType[*lanes.CloseError](err)
	if !ok || !errors.Is(err, cause) {
		t.Fatalf("got %v, want a CloseError for %q", err, cause)
	}
	wantMentions(t, err.Error(), words...)
	return e
}

func wantMentions(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from: %s", word, text)
		}
	}
}

// wantTook checks the simulated time since start.
func wantTook(t *testing.T, start time.Time, least, most time.Duration) {
	t.Helper()
	if took := time.Since(start); took < least || took > most {
		t.Errorf("it took %v, want %v to %v", took, least, most)
	}
}

// bounce sends n messages there and back, one at a time.
func bounce(t *testing.T, a, b *lanes.Conn, n int) {
	t.Helper()
	for i := range n {
		want := lanetest.Payload(i, 64)
		for _, way := range [][2]*lanes.Conn{{a, b}, {b, a}} {
			must(t, way[0].Send(ro, want))
			m, err := way[1].Receive(t.Context(), nil, ro)
			if err != nil || !bytes.Equal(m.Data, want) {
				t.Fatalf("message %d: got %x, %v", i, m.Data, err)
			}
		}
	}
}

// crowdHost returns the address of the i-th of many hosts.
func crowdHost(i int) string { return fmt.Sprintf("198.51.100.%d:0", 2+i%250) }

func TestRefusalSaysWhy(t *testing.T) {
	type configs struct{ listener, dialer lanes.Config }
	withToken := func(t *testing.T, key []byte, c token.Claims) configs {
		return configs{lanes.Config{TokenKey: admissionKey}, lanes.Config{Token: mintWith(t, key, c)}}
	}
	for _, tc := range []struct {
		name  string
		cause lanes.Cause
		words string
		setUp func(t *testing.T) configs
		// first says that another dialer with the same Config gets in first.
		first bool
	}{
		{"full", lanes.ErrServerFull, "all 1 places", func(*testing.T) configs {
			return configs{listener: lanes.Config{MaxClients: 1}}
		}, true},
		{"used", lanes.ErrTokenUsed, "admits once", func(t *testing.T) configs {
			return withToken(t, admissionKey, token.Claims{})
		}, true},
		{"expired", lanes.ErrTokenExpired, "expired at 1999-12-31T23:00:00Z, and the listener's clock reads 2000-01-01T00:00:00Z",
			func(t *testing.T) configs {
				return withToken(t, admissionKey, token.Claims{Expires: time.Now().Add(-time.Hour)})
			}, false},
		{"other server", lanes.ErrWrongServer, "192.0.2.9:1", func(t *testing.T) configs {
			return withToken(t, admissionKey, token.Claims{Servers: addrPorts("192.0.2.9:1")})
		}, false},
		{"wrong token key", lanes.ErrBadToken, "sealed with a key", func(t *testing.T) configs {
			return withToken(t, otherAdmissionKey, token.Claims{})
		}, false},
		{"session keys unknown", lanes.ErrBadToken, "did not prove", func(t *testing.T) configs {
			c := withToken(t, admissionKey, token.Claims{})
			public, err := token.Parse(c.dialer.Token)
			must(t, err)
			c.dialer.Token[bytes.Index(c.dialer.Token, public.Keys.ClientToServer[:])]++
			return c
		}, false},
		{"token for another protocol", lanes.ErrWrongProtocolID, "0x7", func(t *testing.T) configs {
			return withToken(t, admissionKey, token.Claims{ProtocolID: 7})
		}, false},
		{"another protocol", lanes.ErrWrongProtocolID, "0x7", func(*testing.T) configs {
			return configs{dialer: lanes.Config{ProtocolID: 7}}
		}, false},
		{"no token", lanes.ErrNoToken, "only holders", func(*testing.T) configs {
			return configs{listener: lanes.Config{TokenKey: admissionKey}}
		}, false},
		{"no token key", lanes.ErrNoToken, "no key for tokens", func(t *testing.T) configs {
			return configs{dialer: lanes.Config{Token: mintToken(t, token.Claims{})}}
		}, false},
		{"wrong shared key", lanes.ErrWrongSharedKey, "keys differ", func(*testing.T) configs {
			return configs{lanes.Config{SharedKey: admissionKey}, lanes.Config{SharedKey: otherAdmissionKey}}
		}, false},
		{"dialer without a shared key", lanes.ErrWrongSharedKey, "the dialer has none", func(*testing.T) configs {
			return configs{listener: lanes.Config{SharedKey: admissionKey}}
		}, false},
		{"listener without a shared key", lanes.ErrWrongSharedKey, "the listener has none", func(*testing.T) configs {
			return configs{dialer: lanes.Config{SharedKey: admissionKey}}
		}, false},
		{"lanes differ", lanes.ErrLanesDiffer, "has 1 lanes and the listener has 5", func(*testing.T) configs {
			return configs{dialer: lanes.Config{Lanes: make([]lanes.LaneConfig, 1)}}
		}, false},
		{"by the callback", lanes.ErrRefused, "banned until Monday", func(*testing.T) configs {
			return configs{listener: lanes.Config{Admit: func(lanes.Applicant) error { return errors.New("banned until Monday") }}}
		}, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
				c := tc.setUp(t)
				l := w.Listen(&c.listener)
				if tc.first {
					w.Connect(l, &c.dialer)
				}
				before, start := l.Stats().Admitted, time.Now()
				_, err := w.Dial(l.URL(), &c.dialer)
				wantTook(t, start, 0, 200*time.Millisecond)
				if e := wantCause(t, err, tc.cause, tc.words); !e.Remote || e.Timeout() {
					t.Errorf("got %#v, want a refusal by the peer", e)
				}
				if s := l.Stats(); s.Admitted != before || len(s.Refused) != 1 || s.Refused[tc.cause] != 1 {
					t.Errorf("admitted %d more, and refused %v", s.Admitted-before, s.Refused)
				}
				wantMentions(t, w.Log.String(), "level=INFO", "refused a dialer: "+tc.cause.Error(), tc.words, "addr=198.51.100.1:")
			})
		})
	}
}

func TestStrangerLearnsNothingFromRefusal(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(&lanes.Config{
			TokenKey: admissionKey, ProtocolID: 0x5ec2e7, MaxClients: 1, Lanes: []lanes.LaneConfig{{Name: "secret"}},
			PublicAddrs: addrPorts(lanetest.ServerAddr, "192.0.2.77:1"),
			Admit: func(a lanes.Applicant) error {
				if a.ClientID != 1 {
					t.Error("Admit was asked about a stranger")
				}
				return nil
			},
		})
		w.Connect(l, &lanes.Config{Token: mintToken(t, token.Claims{ProtocolID: 0x5ec2e7, ClientID: 1})})
		// All is wrong with these, so any check that came too early would speak.
		claims := token.Claims{ProtocolID: 0x5ec2e7, Servers: addrPorts("192.0.2.9:1"), Expires: time.Now().Add(-time.Hour)}
		for cause, cfg := range map[lanes.Cause]lanes.Config{
			lanes.ErrWrongProtocolID: {},
			lanes.ErrNoToken:         {ProtocolID: 0x5ec2e7},
			lanes.ErrBadToken:        {Token: mintWith(t, otherAdmissionKey, claims)},
		} {
			cfg.Lanes = []lanes.LaneConfig{{Name: "guess"}}
			_, err := w.Dial(l.URL(), &cfg)
			for _, secret := range []string{"5ec2e7", "secret", "192.0.2.77", "2000", "places"} {
				if e := wantCause(t, err, cause); strings.Contains(e.Reason, secret) {
					t.Errorf("%q gives away %q", e.Reason, secret)
				}
			}
		}
	})
}

func TestRefusalTextStaysText(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		text := "no\n\x1b[2J" + strings.Repeat("é", 1000)
		l := w.Listen(&lanes.Config{Admit: func(lanes.Applicant) error { return errors.New(text) }})
		_, err := w.Dial(l.URL(), nil)
		e := wantCause(t, err, lanes.ErrRefused)
		if e.Reason != text[:999] || strings.ContainsAny(e.Error(), "\n\x1b") {
			t.Errorf("got %q", e)
		}
	})
}

func TestRefusalLogIsLimitedAndQuiet(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(&lanes.Config{ProtocolID: 1})
		refuse := func(n, wantLines int) {
			t.Helper()
			for range n {
				_, err := w.Dial(l.URL(), nil)
				_ = wantCause(t, err, lanes.ErrWrongProtocolID)
			}
			if log := w.Log.String(); strings.Count(log, "\n") != wantLines || strings.Count(log, "level=INFO") != wantLines {
				t.Errorf("want %d lines at Info, got:\n%s", wantLines, log)
			}
		}
		refuse(20, 5)
		time.Sleep(10 * time.Second)
		refuse(1, 6)
		wantMentions(t, w.Log.String(), "suppressed=15")
		if n := l.Stats().Refused[lanes.ErrWrongProtocolID]; n != 21 {
			t.Errorf("counted %d refusals of 21", n)
		}
	})
}

func TestLargestHandshakeFits(t *testing.T) {
	lanetest.Run(t, lanetest.Lossy, func(t *testing.T, w *lanetest.World) {
		list := make([]lanes.LaneConfig, lanes.MaxLanes)
		for i := range list {
			list[i] = lanes.LaneConfig{Name: fmt.Sprintf("%064d", i), Priority: -1, Weight: 1 << 16}
		}
		l := w.Listen(&lanes.Config{Lanes: list, TokenKey: admissionKey, SharedKey: otherAdmissionKey})
		for id, given := range [][]lanes.LaneConfig{nil, list} {
			tok := mintToken(t, token.Claims{ClientID: uint64(id)})
			if client, _ := w.Connect(l, &lanes.Config{Lanes: given, Token: tok, SharedKey: otherAdmissionKey}); !slices.Equal(client.Lanes(), list) {
				t.Errorf("the dialer has the lanes %v", client.Lanes())
			}
		}
	})
}

func TestClientIndexIsLowestFree(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(&lanes.Config{MaxClients: 4})
		var servers [4]*lanes.Conn
		join := func(indexes ...int) {
			t.Helper()
			for _, i := range indexes {
				client, server := w.Connect(l, nil)
				if client.ClientIndex() != i || server.ClientIndex() != i || client.MaxClients() != 4 || server.MaxClients() != 4 {
					t.Fatalf("the dialer is %d of %d and the listener has it as %d of %d, want %d of 4",
						client.ClientIndex(), client.MaxClients(), server.ClientIndex(), server.MaxClients(), i)
				}
				servers[i] = server
			}
		}
		join(0, 1, 2, 3)
		must(t, servers[2].Close())
		must(t, servers[0].Close())
		join(0, 2)
	})
}

func TestSlotIsFreeOnceConnectionHasEnded(t *testing.T) {
	lanetest.Run(t, netsim.Link{}, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(&lanes.Config{MaxClients: 1})
		for range 100 {
			client, server := w.Connect(l, nil)
			must(t, client.Close())
			drain(t, server, ro)
		}
	})
}

func TestCrowdDialsThroughLoss(t *testing.T) {
	const crowd = 1000
	for _, places := range []int{crowd, 100} {
		t.Run(fmt.Sprint(places, " places"), func(t *testing.T) {
			lanetest.Run(t, netsim.Link{Delay: 25 * time.Millisecond, Loss: 0.1}, func(t *testing.T, w *lanetest.World) {
				l := w.Listen(&lanes.Config{TokenKey: admissionKey, MaxClients: places})
				var mu sync.Mutex
				var indexes []int
				var dialers sync.WaitGroup
				for i := range crowd {
					cfg := &lanes.Config{Token: mintToken(t, token.Claims{ClientID: uint64(i)}), Socket: w.Socket(crowdHost(i))}
					dialers.Go(func() {
						c, err := w.Dial(w.Scheme+"://", cfg)
						mu.Lock()
						defer mu.Unlock()
						if err == nil {
							indexes = append(indexes, c.ClientIndex())
						} else if !errors.Is(err, lanes.ErrServerFull) {
							t.Errorf("dialer %d: %v", i, err)
						}
					})
				}
				dialers.Wait()
				slices.Sort(indexes)
				if len(indexes) != places || indexes[places-1] != places-1 || len(slices.Compact(indexes)) != places {
					t.Errorf("%d got in, want %d with an index each", len(indexes), places)
				}
				if s := l.Stats(); s.Conns != places || s.Refused[lanes.ErrServerFull] != uint64(crowd-places) {
					t.Errorf("the listener has %d and refused %v", s.Conns, s.Refused)
				}
			})
		})
	}
}

func TestUnfinishedHandshakesOfOneHostAreBounded(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		const bound, crowd = 256, 270
		busyHost := netip.MustParseAddr("198.51.100.9")
		var waiting atomic.Int32
		release := make(chan struct{})
		l := w.Listen(&lanes.Config{Admit: func(a lanes.Applicant) error {
			if a.Addr.Addr() == busyHost {
				waiting.Add(1)
				<-release
			}
			return nil
		}})
		var dialers sync.WaitGroup
		for range crowd {
			dialers.Go(func() {
				if _, err := w.Dial(l.URL(), &lanes.Config{Socket: w.Socket("198.51.100.9:0")}); err != nil {
					t.Error(err)
				}
			})
		}
		time.Sleep(3 * time.Second)
		synctest.Wait()
		if n, deferred := waiting.Load(), l.Stats().Deferred; n != bound || deferred == 0 {
			t.Errorf("%d handshakes are unfinished and %d were put off, want %d and some", n, deferred, bound)
		}
		if _, err := w.Dial(l.URL(), nil); err != nil {
			t.Errorf("another host: %v", err)
		}
		close(release)
		dialers.Wait()
	})
}
