package lanes_test

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

// overRestarts runs f for each way in which bob may know ann and come back after a crash.
func overRestarts(t *testing.T, f func(t *testing.T, ann, bob *node, restart func() *node)) {
	for i := range 8 {
		same, annDialed, kind := i&1 != 0, i&2 != 0, []lanes.Kind{lanes.UnreliableUnordered, lanes.ReliableOrdered}[i/4]
		t.Run(fmt.Sprintf("%v/same identity=%v/we dialed=%v", kind, same, annDialed), func(t *testing.T) {
			lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
				cfg := meshConfig(kind)
				ann := newNode(w, annAddr, cfg)
				if same {
					cfg.TLS = keptIdentity(t)
				}
				bob := newNode(w, bobAddr, cfg)
				if annDialed {
					acquaint(ann, bob)
				} else {
					acquaint(bob, ann)
				}
				f(t, ann, bob, func() *node { return newNode(w, bobAddr, cfg) })
			})
		})
	}
}

func withinRoundTrips(t *testing.T, limit int, start time.Time) {
	t.Helper()
	trips := float64(time.Since(start)) / float64(nodeRTT)
	if t.Logf("%.1f round trips", trips); trips > float64(limit) {
		t.Errorf("want at most %d", limit)
	}
}

func TestRestartedPeerGetsTheWritesThatFoundIt(t *testing.T) {
	overRestarts(t, func(t *testing.T, ann, bob *node, restart func() *node) {
		bob.tell(ann.addr, "last words, which are no answer")
		time.Sleep(time.Millisecond)
		bob.crash()
		bob = restart()
		start := time.Now()
		for i := range 3 {
			ann.tell(bob.addr, fmt.Sprint(i))
			time.Sleep(time.Millisecond)
		}
		for i := range 3 {
			bob.hear(ann.addr, fmt.Sprint(i))
		}
		withinRoundTrips(t, 9, start)
		ann.hear(bob.addr, "last words, which are no answer")
		bob.hearNothing()
		acquaint(bob, ann)
		acquaint(ann, bob)
		ann.wantConns(1)
		must(t, ann.Close())
	})
}

func TestRestartedPeerWritesFirst(t *testing.T) {
	overRestarts(t, func(t *testing.T, ann, bob *node, restart func() *node) {
		bob.crash()
		bob = restart()
		start := time.Now()
		bob.tell(ann.addr, "back")
		ann.hear(bob.addr, "back")
		withinRoundTrips(t, 7, start)
		acquaint(ann, bob)
		ann.wantConns(1)
	})
}

// The peer is down for a while, and we go on writing.
func TestPeerIsReachedAfterDowntime(t *testing.T) {
	for _, down := range []time.Duration{0, 6 * time.Second, 17 * time.Second} {
		t.Run(down.String(), func(t *testing.T) {
			overRestarts(t, func(t *testing.T, ann, bob *node, restart func() *node) {
				write := func() {
					_, err := ann.WriteTo([]byte("tick"), bob.addr)
					if _, lost := errors.AsType[*lanes.CloseError](err); !lost {
						must(t, err)
					}
				}
				writeFor := func(d time.Duration) {
					for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(nodeRTT / 2) {
						write()
					}
				}
				writeFor(time.Second)
				bob.crash()
				writeFor(down)
				bob = restart()
				start := time.Now()
				for heard := false; !heard && time.Since(start) < time.Minute; _, _, heard = bob.next(nodeRTT / 2) {
					write()
				}
				withinRoundTrips(t, 12, start)
			})
		})
	}
}

func TestRestartWithCrossingDials(t *testing.T) {
	overSeeds(t, 32, func(t *testing.T, w *lanetest.World, seed int) {
		cfg := meshConfig(lanes.ReliableOrdered)
		ann := newNode(w, annAddr, cfg)
		if seed%4 < 2 {
			cfg.TLS = keptIdentity(t)
		}
		bob := newNode(w, bobAddr, cfg)
		acquaint(ann, bob)
		time.Sleep(2 * time.Second)
		bob.crash()
		bob = newNode(w, bobAddr, cfg)
		time.Sleep(nodeRTT)
		talkAcross(ann, bob, time.Duration(seed/4)*45*time.Millisecond)
	})
}

func TestRestartWithANewPinNeedsAddPeer(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		ann, bob := newNode(w, annAddr, lanes.Config{}), newNode(w, bobAddr, lanes.Config{})
		ann.addPeer(bob)
		acquaint(ann, bob)
		bob.crash()
		bob = newNode(w, bobAddr, lanes.Config{})
		ann.tell(bob.addr, "for the old pin")
		bob.hearNothing()
		errorMentions(t, errors.New(w.Log.String()), "level=WARN", "new identity")
		ann.addPeer(bob)
		acquaint(ann, bob)
	})
}

// In an outage a peer looks dead, though it may have had our messages.
func TestOutageRepeatsNothing(t *testing.T) {
	for _, oneWay := range []bool{false, true} {
		t.Run(fmt.Sprint("one way=", oneWay), func(t *testing.T) {
			lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
				cfg := meshConfig(lanes.ReliableOrdered)
				ann, bob := newNode(w, annAddr, cfg), newNode(w, bobAddr, cfg)
				acquaint(ann, bob)
				w.Impair(netsim.Link{Delay: nodeRTT / 2, Drop: func(p netsim.Packet) bool {
					return !oneWay || p.To == netip.MustParseAddrPort(annAddr)
				}})
				time.AfterFunc(3*time.Second, func() { _ = w.SetLink(lanetest.Clean) })
				time.Sleep(nodeRTT)
				talkAcross(ann, bob, 0)
				if failed := ann.Stats().PeersFailed + bob.Stats().PeersFailed; failed > 0 {
					t.Errorf("%d connections failed:\n%s", failed, &w.Log)
				}
			})
		})
	}
}

// The peer reads a message, and forgets us, while we hear nothing of it. Then it looks as if it had restarted.
func TestPeerThatForgotUsGetsNothingTwice(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		cfg := meshConfig(lanes.ReliableOrdered)
		ann := newNode(w, annAddr, cfg)
		cfg.IdleTimeout = 2 * time.Second
		bob := newNode(w, bobAddr, cfg)
		acquaint(ann, bob)
		w.Impair(netsim.Link{Delay: nodeRTT / 2, Drop: func(p netsim.Packet) bool { return p.To == netip.MustParseAddrPort(annAddr) }})
		time.Sleep(nodeRTT)
		ann.tell(bob.addr, "once")
		bob.hear(ann.addr, "once")
		time.Sleep(5 * time.Second)
		bob.wantConns(0)
		w.Impair(lanetest.Clean)
		time.Sleep(10 * time.Second)
		bob.hearNothing()
		_, err := ann.WriteTo(nil, bob.addr)
		errorMentions(t, err, "peer "+bobAddr)
		acquaint(ann, bob)
	})
}
