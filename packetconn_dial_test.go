package lanes_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

func (n *node) addPeer(other *node) {
	n.t.Helper()
	addr, err := n.AddPeer(other.URL())
	must(n.t, err)
	if addr.String() != other.addr.String() {
		n.t.Fatalf("AddPeer(%q) = %v", other.URL(), addr)
	}
}

// overSeeds runs f on both backends with many seeds, half of them with loss and jitter.
func overSeeds(t *testing.T, seeds int, f func(t *testing.T, w *lanetest.World, seed int)) {
	links := []netsim.Link{lanetest.Clean, {Delay: nodeRTT / 2, Jitter: 20 * time.Millisecond, Loss: 0.1}}
	for _, scheme := range lanetest.Schemes {
		for seed := range seeds {
			t.Run(fmt.Sprint(scheme, "/", seed), func(t *testing.T) {
				lanetest.RunOn(t, scheme, uint64(seed), links[seed%2], func(t *testing.T, w *lanetest.World) { f(t, w, seed) })
			})
		}
	}
}

// talkAcross has both nodes write, the second after a lag, and checks that all arrives over one connection.
func talkAcross(first, second *node, lag time.Duration) {
	first.t.Helper()
	const count = 20
	first.tell(second.addr, "first")
	time.Sleep(lag)
	second.tell(first.addr, "first")
	for i := range count {
		first.tell(second.addr, fmt.Sprint(i))
		second.tell(first.addr, fmt.Sprint(i))
		time.Sleep(20 * time.Millisecond)
	}
	for _, pair := range [][2]*node{{first, second}, {second, first}} {
		pair[0].hear(pair[1].addr, "first")
		for i := range count {
			pair[0].hear(pair[1].addr, fmt.Sprint(i))
		}
	}
	time.Sleep(15 * time.Second)
	first.wantConns(1)
	second.wantConns(1)
	first.hearNothing()
	second.hearNothing()
}

func TestCrossingDials(t *testing.T) {
	overSeeds(t, 40, func(t *testing.T, w *lanetest.World, seed int) {
		cfg, pinned := meshConfig(lanes.ReliableOrdered), seed%4 < 2
		if pinned {
			cfg.SharedKey = nil
		}
		ann, bob := newNode(w, annAddr, cfg), newNode(w, bobAddr, cfg)
		if pinned {
			ann.addPeer(bob)
			bob.addPeer(ann)
		}
		talkAcross(ann, bob, time.Duration(seed/4)*15*time.Millisecond)
		if a, b := ann.Stats(), bob.Stats(); a.PeersLeft+a.PeersFailed+b.PeersLeft+b.PeersFailed > 0 {
			t.Errorf("a peer was counted as gone:\n%s", &w.Log)
		}
	})
}

func TestPacketConnNeedsAWayToVerify(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		ann, bob := newNode(w, annAddr, lanes.Config{}), newNode(w, bobAddr, lanes.Config{})
		_, err := ann.WriteTo(nil, bob.addr)
		errorMentions(t, err, "AddPeer", "SharedKey", "RootCAs")
		bob.hearNothing()
		if !errors.Is(err, lanes.ErrUntrusted) || w.Stats().Offered.Packets > 0 {
			t.Errorf("got %v after %d packets", err, w.Stats().Offered.Packets)
		}
		ann.addPeer(bob)
		acquaint(ann, bob)
		acquaint(bob, ann) // a reply needs nothing
	})
}

func TestRefusedDialIsAWarning(t *testing.T) {
	for cause, spoil := range map[lanes.Cause]func(*lanes.Config){
		lanes.ErrWrongSharedKey: func(c *lanes.Config) { c.SharedKey = []byte("another long enough key") },
		lanes.ErrLanesDiffer:    func(c *lanes.Config) { c.Lanes = nil },
		lanes.ErrRefused:        func(c *lanes.Config) { c.Admit = func(lanes.Applicant) error { return errors.New("not you") } },
		lanes.ErrUntrusted:      func(*lanes.Config) {},
	} {
		t.Run(cause.Error(), func(t *testing.T) {
			lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
				cfg := meshConfig(lanes.UnreliableUnordered, lanes.ReliableOrdered)
				ann := newNode(w, annAddr, cfg)
				spoil(&cfg)
				bob := newNode(w, bobAddr, cfg)
				if cause == lanes.ErrUntrusted {
					_, err := ann.AddPeer(strings.Replace(ann.URL(), annAddr, bobAddr, 1))
					must(t, err)
				}
				for range 200 {
					ann.tell(bob.addr, "unreliable")
					time.Sleep(10 * time.Millisecond)
				}
				bob.hearNothing()
				_, warning, _ := strings.Cut(w.Log.String(), "level=WARN")
				if warning, _, _ = strings.Cut(warning, "\n"); !strings.Contains(warning, cause.Error()) || !strings.Contains(warning, bobAddr) {
					t.Errorf("no warning names the cause and the peer:\n%s", &w.Log)
				}
				if failed := ann.Stats().PeersFailed; failed == 0 || failed > 8 {
					t.Errorf("2 s of writes made %d dials", failed)
				}

				for _, want := range []error{nil, cause, nil} {
					if _, err := ann.Lane(1).WriteTo(nil, bob.addr); !errors.Is(err, want) {
						t.Errorf("a reliable write gave %v, want %v", err, want)
					}
					time.Sleep(time.Second)
				}
				if err := ann.Close(); !errors.Is(err, cause) {
					t.Errorf("Close gave %v", err)
				}
			})
		})
	}
}

func TestAddPeerAppliesToADialUnderWay(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		ann, bob := newNode(w, annAddr, meshConfig()), newNode(w, bobAddr, meshConfig())
		ann.tell(bob.addr, "for another")
		time.Sleep(nodeRTT / 2)
		_, err := ann.AddPeer(strings.Replace(ann.URL(), annAddr, bobAddr, 1))
		must(t, err)
		bob.hearNothing()
	})
}

func TestInboundPeerMustMatchItsPin(t *testing.T) {
	for _, early := range []bool{false, true} {
		t.Run(fmt.Sprint("before AddPeer=", early), func(t *testing.T) {
			lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
				ann, other := newNode(w, annAddr, lanes.Config{}), newNode(w, bobAddr, lanes.Config{})
				expected := strings.Replace(newNode(w, catAddr, lanes.Config{}).URL(), catAddr, bobAddr, 1)
				other.addPeer(ann)
				if early {
					acquaint(other, ann)
				}
				_, err := ann.AddPeer(expected)
				must(t, err)
				for range 3 {
					other.tell(ann.addr, "it is me")
					ann.tell(other.addr, "secret")
					ann.hearNothing()
					other.hearNothing()
				}
			})
		})
	}
}

// meshCertificate returns a certificate for the IP of addr, and adds it to roots if those are given.
func meshCertificate(t *testing.T, addr string, roots *x509.CertPool) []tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{udpAddrOf(addr).IP}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	if roots != nil {
		leaf, err := x509.ParseCertificate(der)
		must(t, err)
		roots.AddCert(leaf)
	}
	return []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}
}

func TestPacketConnVerifiesByRoots(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		roots := x509.NewCertPool()
		open := func(addr string, vouch *x509.CertPool) *node {
			cfg := &tls.Config{Certificates: meshCertificate(t, addr, vouch), RootCAs: roots}
			return newNode(w, addr, lanes.Config{TLS: cfg, Lanes: []lanes.LaneConfig{{}}})
		}
		ann, bob, stranger := open(annAddr, roots), open(bobAddr, roots), open(catAddr, nil)
		talkAcross(ann, bob, 0)

		acquaint(stranger, ann)
		ann.tell(stranger.addr, "only for those whom the roots vouch for")
		stranger.hearNothing()
	})
}

func TestWritesToNobodyAreBounded(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		cfg := meshConfig()
		cfg.MaxClients = 2
		ann, block := newNode(w, annAddr, cfg), strings.Repeat("x", 8<<10)
		for range 1000 {
			ann.tell(udpAddrOf(bobAddr), block)
			ann.tell(udpAddrOf(catAddr), block)
		}
		if held := ann.Stats().Memory; held == 0 || held > 6<<20 {
			t.Errorf("two dials hold %d bytes", held)
		}
		third := udpAddrOf("198.51.100.9:4000")
		if _, err := ann.WriteTo(nil, third); !errors.Is(err, lanes.ErrServerFull) {
			t.Errorf("a write to a third peer: %v", err)
		}
		time.Sleep(11 * time.Second)
		if stats := ann.Stats(); stats.Memory != 0 || stats.PeersFailed != 2 {
			t.Errorf("after the timeout: %+v", stats)
		}
		acquaint(ann, newNode(w, third.String(), cfg))
	})
}
