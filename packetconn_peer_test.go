package lanes_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

func TestNameSurvivesAMove(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		cfg := meshConfig(lanes.ReliableOrdered)
		ann, bob := newNode(w, annAddr, cfg), newNode(w, bobAddr, cfg)
		acquaint(bob, ann)
		must(t, bob.socket.Rebind(catAddr))
		acquaint(bob, ann)
		acquaint(ann, bob)

		newcomer := newNode(w, bobAddr, cfg)
		newcomer.tell(ann.addr, "too early")
		ann.hearNothing()
		if _, err := newcomer.WriteTo(nil, ann.addr); !errors.Is(err, lanes.ErrAlreadyConnected) {
			t.Errorf("a newcomer at a live peer's first address: %v", err)
		}
		acquaint(ann, bob)
		newcomer.hearNothing()

		bob.crash()
		acquaint(newcomer, ann)
		acquaint(ann, newcomer)
		ann.wantConns(1)
	})
}

func TestFailedPeerIsCountedAndReportedOnce(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		cfg := meshConfig(lanes.ReliableOrdered)
		ann, bob := newNode(w, annAddr, cfg), newNode(w, bobAddr, cfg)
		acquaint(ann, bob)
		bob.crash()
		ann.tell(bob.addr, "lost")
		if _, _, ok := ann.next(time.Minute); ok {
			t.Error("a message from nowhere")
		}
		if stats := ann.Stats(); stats.Conns != 0 || stats.PeersFailed != 1 {
			t.Errorf("after the timeout: %+v", stats)
		}
		if log := w.Log.String(); !strings.Contains(log, "connection timed out") || strings.Contains(log, "level=WARN") {
			t.Errorf("the log is:\n%s", log)
		}
		bob = newNode(w, bobAddr, cfg)
		_, err := ann.WriteTo([]byte("not sent"), bob.addr)
		if failure, ok := errors.AsType[*lanes.CloseError](err); !ok || failure.State != lanes.ConnectionTimedOut {
			t.Errorf("the next write gave %v", err)
		}
		acquaint(ann, bob)
	})
}

func TestReplyToADialerThatHasLeft(t *testing.T) {
	for name, key := range map[string][]byte{"by pin": nil, "by shared key": meshKey} {
		t.Run(name, func(t *testing.T) {
			lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
				cfg := meshConfig(lanes.UnreliableUnordered, lanes.ReliableOrdered)
				cfg.SharedKey = key
				ann := newNode(w, annAddr, cfg)
				c, err := w.Dial(ann.URL(), &lanes.Config{SharedKey: key})
				must(t, err)
				must(t, c.Send(0, []byte("question")))
				must(t, c.Close())
				time.Sleep(time.Second)
				ann.hear(c.LocalAddr(), "question")
				sent, start := w.Stats().Offered, time.Now()
				ann.tell(c.LocalAddr(), "answer")
				_, err = ann.Lane(1).WriteTo(nil, c.LocalAddr())
				errorMentions(t, err, "disconnected by the peer")
				must(t, ann.Close())
				if w.Stats().Offered != sent || time.Since(start) > 0 {
					t.Error("it dialed a plain dialer")
				}
			})
		})
	}
}

func TestPacketConnWritesToAListener(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		cfg := meshConfig(lanes.ReliableOrdered)
		l, bob := w.Listen(&cfg), newNode(w, bobAddr, cfg)
		bob.tell(l.Addr(), "ping")
		c := w.Accept(l)
		m, err := c.Receive(t.Context(), nil)
		must(t, err)
		must(t, c.Send(0, m.Data))
		bob.hear(l.Addr(), "ping")
	})
}

func TestIdlePeersAreLetGo(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		cfg := meshConfig(lanes.ReliableOrdered)
		cfg.IdleTimeout = -1
		bob, cat := newNode(w, bobAddr, cfg), newNode(w, catAddr, cfg)
		acquaint(bob, cat)
		cfg.IdleTimeout, cfg.MaxClients = 0, 1
		ann := newNode(w, annAddr, cfg)
		for i := range 6 { // unread, but not idle
			bob.tell(ann.addr, fmt.Sprint(i))
			time.Sleep(119 * time.Second)
			ann.wantConns(1)
		}
		cat.tell(ann.addr, "no room")
		time.Sleep(122 * time.Second)
		if _, err := cat.WriteTo(nil, ann.addr); !errors.Is(err, lanes.ErrServerFull) {
			t.Errorf("a peer too many: %v", err)
		}
		if stats := ann.Stats(); stats.Conns != 0 || stats.PeersLeft != 1 {
			t.Errorf("after four idle minutes: %+v", stats)
		}
		cat.wantConns(1)

		bob.tell(ann.addr, "6")
		time.Sleep(time.Second)
		for i := range 7 {
			ann.hear(bob.addr, fmt.Sprint(i))
		}
	})
}

func TestWriteThatCrossesAnIdleGoodbye(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		cfg := meshConfig(lanes.ReliableOrdered)
		ann := newNode(w, annAddr, cfg)
		cfg.IdleTimeout = time.Second
		bob := newNode(w, bobAddr, cfg)
		acquaint(ann, bob)
		for bob.Stats().PeersLeft == 0 {
			time.Sleep(time.Millisecond)
		}
		ann.wantConns(1)
		acquaint(ann, bob)
		bob.hearNothing()
		must(t, ann.Close())
	})
}

func TestUnreadPacketConnIsBoundedUnderChurn(t *testing.T) {
	const peers, size = 1100, 4000
	lanetest.Run(t, netsim.Link{Delay: time.Millisecond}, func(t *testing.T, w *lanetest.World) {
		cfg := meshConfig(lanes.ReliableOrdered)
		cfg.MaxClients, cfg.DisconnectPackets, cfg.TLS = 10, 1, keptIdentity(t)
		cfg.TLS.CurvePreferences = []tls.CurveID{tls.X25519} // the cheapest handshake
		ann := newNode(w, annAddr, cfg)
		var peak int64
		for range peers {
			n := newNode(w, "198.51.100.1:0", cfg)
			n.tell(ann.addr, strings.Repeat("x", size))
			must(t, n.Close())
			time.Sleep(5 * time.Millisecond)
			peak = max(peak, ann.Stats().Memory)
		}
		if stats := ann.Stats(); stats.PeersLeft != peers || stats.Memory == 0 || stats.Memory > peak/5 {
			t.Errorf("%d peers have left, and %d bytes of a peak of %d are held", stats.PeersLeft, stats.Memory, peak)
		}
	})
}

// A connection does not follow the end that was dialed, so that end dials anew.
func TestNameSurvivesAMoveOfThePeerThatWeDialed(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		ann, bob := newNode(w, annAddr, lanes.Config{}), newNode(w, bobAddr, lanes.Config{})
		ann.addPeer(bob)
		bob.addPeer(ann)
		acquaint(ann, bob)
		must(t, bob.socket.Rebind(catAddr))
		bob.tell(ann.addr, "may be lost")
		time.Sleep(2 * time.Second)
		ann.next(time.Second)
		acquaint(bob, ann)
		acquaint(ann, bob)
		ann.wantConns(1)
	})
}

// Both ends write at odd moments, and let each other go all the time.
func TestIdleChurnLosesNothingUnreported(t *testing.T) {
	const count = 60
	overSeeds(t, 8, func(t *testing.T, w *lanetest.World, seed int) {
		cfg := meshConfig(lanes.ReliableOrdered)
		cfg.IdleTimeout = 300 * time.Millisecond
		nodes := []*node{newNode(w, annAddr, cfg), newNode(w, bobAddr, cfg)}
		var reported [2]int
		var writers sync.WaitGroup
		for i, n := range nodes {
			random := rand.New(rand.NewPCG(uint64(seed), uint64(i)))
			writers.Go(func() {
				for sent := 0; sent <= count; {
					if _, err := n.WriteTo(fmt.Append(nil, sent), nodes[1-i].addr); err != nil {
						reported[i]++
					} else {
						sent++
					}
					time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
				}
			})
		}
		writers.Wait()
		for i, n := range nodes {
			next, gaps := 0, 0
			for next <= count {
				text, _, ok := nodes[1-i].next(time.Minute)
				if !ok { // the last messages are lost, which is for the next write to report
					if _, err := n.WriteTo(nil, nodes[1-i].addr); err != nil {
						reported[i]++
					} else {
						t.Errorf("the messages from %d on are lost, and the next write does not say so", next)
					}
					gaps++
					break
				}
				got, _ := strconv.Atoi(text)
				if got < next {
					t.Fatalf("read %q, want %d", text, next)
				} else if got > next {
					gaps++
				}
				next = got + 1
			}
			if gaps > reported[i] || seed%2 == 0 && reported[i] > 0 || n.Stats().PeersLeft < 5 {
				t.Errorf("%d gaps, %d errors, and %d peers let go:\n%s", gaps, reported[i], n.Stats().PeersLeft, &w.Log)
			}
		}
	})
}
