package lanes_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

const (
	annAddr, bobAddr, catAddr = "192.0.2.1:4000", "198.51.100.2:4000", "198.51.100.3:4000"
	nodeRTT                   = 50 * time.Millisecond
)

var meshKey = []byte("sixteen byte key")

// A node is a PacketConn on a simulated network.
type node struct {
	*lanes.PacketConn
	t      *testing.T
	socket *netsim.Conn
	addr   *net.UDPAddr
}

func meshConfig(kinds ...lanes.Kind) lanes.Config {
	cfg := lanes.Config{SharedKey: meshKey}
	for _, kind := range kinds {
		cfg.Lanes = append(cfg.Lanes, lanes.LaneConfig{Kind: kind})
	}
	return cfg
}

func newNode(w *lanetest.World, addr string, cfg lanes.Config) *node {
	w.T.Helper()
	socket := w.Socket(addr)
	cfg.Socket = socket
	p, err := lanes.ListenPacket(w.Scheme+"://", w.Config(&cfg, ""))
	must(w.T, err)
	w.T.Cleanup(func() { _ = p.Close() })
	return &node{p, w.T, socket, net.UDPAddrFromAddrPort(socket.AddrPort())}
}

func udpAddrOf(addr string) *net.UDPAddr {
	return net.UDPAddrFromAddrPort(netip.MustParseAddrPort(addr))
}

// crash stops the node without a word to its peers.
func (n *node) crash() {
	_ = n.socket.Close()
	_ = n.Close()
}

func (n *node) tell(to net.Addr, text string) {
	n.t.Helper()
	_, err := n.WriteTo([]byte(text), to)
	must(n.t, err)
}

// next returns the next message and its sender, or false if none comes within the wait.
func (n *node) next(wait time.Duration) (text string, from net.Addr, ok bool) {
	n.t.Helper()
	must(n.t, n.SetReadDeadline(time.Now().Add(wait)))
	buf := make([]byte, 2048)
	size, from, err := n.ReadFrom(buf)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return "", nil, false
	}
	must(n.t, err)
	return string(buf[:size]), from, true
}

func (n *node) hear(from net.Addr, want string) {
	n.t.Helper()
	if got, sender, _ := n.next(time.Minute); got != want || fmt.Sprint(sender) != from.String() {
		n.t.Fatalf("%v read %q from %v, want %q from %v", n.addr, got, sender, want, from)
	}
}

func (n *node) hearNothing() {
	n.t.Helper()
	if got, from, ok := n.next(time.Second); ok {
		n.t.Fatalf("%v read %q from %v, want nothing", n.addr, got, from)
	}
}

func (n *node) wantConns(want int) {
	n.t.Helper()
	if got := n.Stats().Conns; got != want {
		n.t.Fatalf("%v has %d connections, want %d", n.addr, got, want)
	}
}

// acquaint connects two nodes by a message from the first, and lets them fall quiet.
func acquaint(first, second *node) {
	first.t.Helper()
	first.tell(second.addr, "hello")
	second.hear(first.addr, "hello")
	time.Sleep(time.Second)
}

func errorMentions(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("the error is %v, want one that mentions %q", err, word)
		}
	}
}

func TestPacketConnServesManyPeers(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		ann := newNode(w, annAddr, meshConfig())
		peers := map[string]*node{}
		for i := range 20 {
			n := newNode(w, fmt.Sprintf("198.51.100.%d:0", i+1), meshConfig())
			peers[n.addr.String()] = n
			n.tell(ann.addr, n.addr.String())
		}
		for range peers {
			text, from, _ := ann.next(time.Second)
			if addr, ok := from.(*net.UDPAddr); !ok || addr.String() != text {
				t.Fatalf("%q came from %#v", text, from)
			}
			ann.tell(from, "")
		}
		for _, n := range peers {
			n.hear(ann.addr, "")
		}
		ann.wantConns(len(peers))
	})
}

func TestPacketConnCarriesLongDatagrams(t *testing.T) {
	lanetest.Run(t, netsim.Link{Delay: nodeRTT / 2, MTU: 1232}, func(t *testing.T, w *lanetest.World) {
		ann, bob := newNode(w, annAddr, meshConfig()), newNode(w, bobAddr, meshConfig())
		buf := make([]byte, lanes.MaxUnreliableMessageSize+1)
		for _, size := range []int{65507, 1500, lanes.MaxUnreliableMessageSize} {
			sent := lanetest.Payload(size, size)
			ann.tell(bob.addr, string(sent))
			must(t, bob.SetReadDeadline(time.Now().Add(time.Minute)))
			if n, _, err := bob.ReadFrom(buf); err != nil || !bytes.Equal(buf[:n], sent) {
				t.Fatalf("read %d of %d bytes: %v", n, size, err)
			}
		}
		if _, err := ann.WriteTo(buf, bob.addr); !errors.Is(err, lanes.ErrMessageTooLarge) {
			t.Errorf("a write past the limit: %v", err)
		}
	})
}

func TestPacketConnReliableByURL(t *testing.T) {
	lanetest.Run(t, lanetest.Hostile, func(t *testing.T, w *lanetest.World) {
		open := func(addr string) *node {
			p, err := lanes.ListenPacket(w.Scheme+"://?lane=reliable-ordered", w.Config(&lanes.Config{SharedKey: meshKey}, addr))
			must(t, err)
			t.Cleanup(func() { _ = p.Close() })
			return &node{PacketConn: p, t: t, addr: udpAddrOf(addr)}
		}
		ann, bob := open(annAddr), open(bobAddr)
		for i := range 300 {
			ann.tell(bob.addr, fmt.Sprint(i))
			time.Sleep(10 * time.Millisecond)
		}
		for i := range 300 {
			bob.hear(ann.addr, fmt.Sprint(i))
		}
		ann.wantConns(1)
	})
}

func TestPacketLanes(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		cfg := meshConfig(lanes.UnreliableUnordered, lanes.ReliableOrdered)
		cfg.Lanes[1].Name = "chat"
		ann, bob := newNode(w, annAddr, cfg), newNode(w, bobAddr, cfg)
		for _, text := range []string{"too long", "next"} {
			_, err := ann.LaneByName("chat").WriteTo([]byte(text), bob.addr)
			must(t, err)
		}
		bob.hearNothing() // and lane 0's deadline is past
		buf, chat := make([]byte, 4), bob.Lane(1)
		if n, from, err := chat.ReadFrom(buf); n != 4 || from.String() != annAddr || !errors.Is(err, io.ErrShortBuffer) {
			t.Errorf("a short read gave %d, %v, %v", n, from, err)
		}
		if n, _, err := chat.ReadFrom(buf); string(buf[:n]) != "next" {
			t.Errorf("the read after it gave %q, %v", buf[:n], err)
		}
		time.AfterFunc(time.Second, func() { _ = chat.Close() })
		if _, _, err := chat.ReadFrom(buf); !errors.Is(err, net.ErrClosed) {
			t.Errorf("a read on a closed view: %v", err)
		}
		acquaint(ann, bob)

		_, _, err := ann.Lane(2).ReadFrom(buf)
		errorMentions(t, err, "no lane 2", "0 to 1")
		_, err = ann.LaneByName("voice").WriteTo(buf, bob.addr)
		errorMentions(t, err, `"voice"`, `"chat"`)
	})
}

func TestPacketConnWaitsOnAFullReliableLane(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		cfg := meshConfig(lanes.ReliableOrdered)
		ann, bob, cat := newNode(w, annAddr, cfg), newNode(w, bobAddr, cfg), newNode(w, catAddr, cfg)
		must(t, ann.SetWriteDeadline(time.Now().Add(5*time.Second)))
		block := make([]byte, 64<<10)
		var err error
		for i := 0; err == nil && i < 100; i++ {
			_, err = ann.WriteTo(block, bob.addr)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("writes to a peer that does not read ended in %v", err)
		}
		if _, err := ann.WriteTo(nil, cat.addr); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a write past the deadline: %v", err)
		}
		must(t, ann.SetWriteDeadline(time.Time{}))
		if _, err := ann.TryWriteTo(block, bob.addr); !errors.Is(err, lanes.ErrWouldBlock) {
			t.Errorf("TryWriteTo: %v", err)
		}
		acquaint(ann, cat)
		time.AfterFunc(time.Second, func() { _ = ann.Close() })
		if _, err := ann.WriteTo(block, bob.addr); !errors.Is(err, net.ErrClosed) {
			t.Errorf("a write that waited for Close: %v", err)
		}
	})
}

func TestPacketConnCloseDrains(t *testing.T) {
	for kind, link := range map[lanes.Kind]netsim.Link{lanes.UnreliableUnordered: lanetest.Clean, lanes.ReliableOrdered: lanetest.Lossy} {
		t.Run(kind.String(), func(t *testing.T) {
			lanetest.Run(t, link, func(t *testing.T, w *lanetest.World) {
				ann, bob := newNode(w, annAddr, meshConfig(kind)), newNode(w, bobAddr, meshConfig(kind))
				for i := range 50 {
					ann.tell(bob.addr, string(lanetest.Payload(i, 500)))
				}
				must(t, ann.Close())
				must(t, ann.socket.Close())
				time.Sleep(time.Minute)
				for i := range 50 {
					bob.hear(ann.addr, string(lanetest.Payload(i, 500)))
				}
				bob.hearNothing()
				if stats := bob.Stats(); stats.Conns != 0 || stats.PeersLeft != 1 || stats.PeersFailed != 0 {
					t.Errorf("after the peer left: %+v", stats)
				}
				_, _, readErr := ann.ReadFrom(nil)
				_, writeErr := ann.WriteTo(nil, bob.addr)
				_, addErr := ann.AddPeer(bob.URL())
				for i, err := range []error{readErr, writeErr, addErr, ann.Close()} {
					if !errors.Is(err, net.ErrClosed) {
						t.Errorf("call %d after Close: %v", i, err)
					}
				}
			})
		})
	}
}

func TestPacketConnWritesToItself(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		ann := newNode(w, annAddr, lanes.Config{Lanes: []lanes.LaneConfig{{}}})
		acquaint(ann, ann)
		acquaint(ann, ann)
		ann.tell(ann.addr, "unread")
		must(t, ann.Close())
	})
}

// On loopback a PacketConn needs no Config, and takes the addresses that package net does.
func TestPacketConnOnLoopback(t *testing.T) {
	for _, scheme := range lanetest.Schemes {
		t.Run(scheme, func(t *testing.T) {
			open := func(url string) *node {
				p, err := lanes.ListenPacket(url, nil)
				must(t, err)
				t.Cleanup(func() { _ = p.Close() })
				return &node{PacketConn: p, t: t, addr: udpAddrOf(fmt.Sprint("127.0.0.1:", p.LocalAddr().(*net.UDPAddr).Port))}
			}
			ann, bob := open(scheme+"://127.0.0.1:0"), open(scheme+"://:0")
			for _, addr := range []net.Addr{bob.addr, bob.LocalAddr(), &net.UDPAddr{Port: bob.addr.Port}} {
				ann.tell(addr, "ping")
				bob.hear(ann.addr, "ping")
				bob.tell(ann.addr, "pong")
				ann.hear(bob.addr, "pong")
			}
			ann.wantConns(1)
			bob.tell(bob.LocalAddr(), "self")
			bob.hear(bob.addr, "self")

			must(t, bob.Close())
			bob = open(scheme + "://" + bob.addr.String())
			bob.tell(ann.addr, "back")
			ann.hear(bob.addr, "back")
		})
	}
}

func TestPacketConnRejectsBadAddresses(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		ann := newNode(w, annAddr, meshConfig())
		for _, addr := range []net.Addr{nil, (*net.UDPAddr)(nil), udpAddrOf("192.0.2.9:0"), &net.UnixAddr{Name: "name"}} {
			_, err := ann.WriteTo(nil, addr)
			errorMentions(t, err, "an IP address and a port")
		}
		_, err := ann.WriteTo(nil, udpAddrOf("[2001:db8::1]:4000"))
		errorMentions(t, err, "IPv4 socket")
		other := map[string]string{"udp": "quic", "quic": "udp"}[w.Scheme]
		for url, want := range map[string]string{
			other + "://" + bobAddr:            "speaks " + w.Scheme,
			w.Scheme + "://":                   "a host and a port",
			w.Scheme + "://[2001:db8::1]:4000": "IPv4 socket",
			bobAddr:                            "no scheme",
		} {
			_, err := ann.AddPeer(url)
			errorMentions(t, err, want)
		}
	})
}
