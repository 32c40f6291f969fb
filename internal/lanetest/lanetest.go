// Package lanetest sets up connections for tests: on both backends, over a seeded network, in simulated time.
package lanetest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/netsim"
)

// Schemes names the backends.
var Schemes = []string{"udp", "quic"}

// Links that many tests use. Each has a round trip of 50 ms.
var (
	Clean   = netsim.Link{Delay: 25 * time.Millisecond}
	Lossy   = netsim.Link{Delay: 25 * time.Millisecond, Loss: 0.05}
	Hostile = netsim.Link{Delay: 25 * time.Millisecond, Loss: 0.2, Duplicate: 0.05, Reorder: 0.1}
)

// The addresses of a World's hosts, unless a test picks its own.
const (
	ServerAddr = "192.0.2.1:4000"
	ClientAddr = "198.51.100.1:0"
)

// A World is a network in a synctest bubble. All that it makes is closed when the test ends, and the test
// fails if a goroutine is left then.
type World struct {
	*netsim.Network
	T      *testing.T
	Scheme string
	// Log has what was logged, at every level, under a Config that names no Logger.
	Log Log
}

// Run runs f as a subtest for each backend, in a new World with the given link.
func Run(t *testing.T, link netsim.Link, f func(t *testing.T, w *World)) {
	t.Helper()
	for _, scheme := range Schemes {
		t.Run(scheme, func(t *testing.T) { RunOn(t, scheme, 1, link, f) })
	}
}

// RunOn runs f in a new World.
func RunOn(t *testing.T, scheme string, seed uint64, link netsim.Link, f func(t *testing.T, w *World)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { f(t, &World{Network: netsim.New(seed, link), T: t, Scheme: scheme}) })
}

// Socket opens a socket.
func (w *World) Socket(addr string) *netsim.Conn {
	socket, err := w.Network.Listen(addr)
	if err != nil {
		panic(err) // the test's own mistake, and this may not be its goroutine
	}
	w.T.Cleanup(func() { _ = socket.Close() })
	return socket
}

// Config returns a copy of cfg, which may be nil, with the World's log and a socket at addr unless it has its own.
func (w *World) Config(cfg *lanes.Config, addr string) *lanes.Config {
	var c lanes.Config
	if cfg != nil {
		c = *cfg
	}
	if c.Socket == nil {
		c.Socket = w.Socket(addr)
	}
	if c.Logger == nil {
		c.Logger = slog.New(slog.NewTextHandler(&w.Log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	return &c
}

// Listen starts a listener, at ServerAddr unless cfg has a socket.
func (w *World) Listen(cfg *lanes.Config) *lanes.Listener {
	w.T.Helper()
	l, err := lanes.Listen(w.Scheme+"://", w.Config(cfg, ServerAddr))
	Must(w.T, err)
	w.T.Cleanup(func() { _ = l.Close() })
	return l
}

// Dial dials from ClientAddr unless cfg has a socket. It may be called from any goroutine.
func (w *World) Dial(url string, cfg *lanes.Config) (*lanes.Conn, error) {
	c, err := lanes.Dial(w.T.Context(), url, w.Config(cfg, ClientAddr))
	if err == nil {
		w.T.Cleanup(func() { c.Abort(0, "") })
	}
	return c, err
}

// Accept accepts a connection.
func (w *World) Accept(l *lanes.Listener) *lanes.Conn {
	w.T.Helper()
	c, err := l.AcceptConn(w.T.Context())
	Must(w.T, err)
	w.T.Cleanup(func() { c.Abort(0, "") })
	return c
}

// Connect returns the two ends of a new connection to l.
func (w *World) Connect(l *lanes.Listener, cfg *lanes.Config) (client, server *lanes.Conn) {
	w.T.Helper()
	client, err := w.Dial(l.URL(), cfg)
	Must(w.T, err)
	return client, w.Accept(l)
}

// Pair returns the two ends of a connection, both with cfg.
func (w *World) Pair(cfg *lanes.Config) (client, server *lanes.Conn) {
	w.T.Helper()
	return w.Connect(w.Listen(cfg), cfg)
}

// Impair changes the link.
func (w *World) Impair(link netsim.Link) {
	w.T.Helper()
	Must(w.T, w.SetLink(link))
}

// Cut makes the link lose everything.
func (w *World) Cut() { w.Impair(netsim.Link{Loss: 1}) }

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A Log collects text. It is safe for concurrent use.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Payload returns size bytes that do not compress and follow from n. From four bytes up, [Number] finds n again.
func Payload(n, size int) []byte {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64(n)<<32|uint64(size))
	p := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(p) // it never fails
	copy(p, seed[:4])
	return p
}

// Number returns the n of a Payload, or an error if p is not one, whole.
func Number(p []byte) (int, error) {
	if len(p) >= 4 {
		if n := int(binary.BigEndian.Uint32(p)); bytes.Equal(p, Payload(n, len(p))) {
			return n, nil
		}
	}
	return 0, fmt.Errorf("a message of %d bytes is not one that was sent", len(p))
}
