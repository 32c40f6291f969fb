package lanes

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/monitor"
	"github.com/lanes/lanes/internal/rangeset"
	"github.com/lanes/lanes/internal/ring"
	"github.com/lanes/lanes/internal/socket"
)

// backlogSize bounds the connections that are admitted and wait for Accept.
const backlogSize = 4096

// Listener accepts connections. It is a [net.Listener], and safe for concurrent use.
type Listener struct {
	cfg      *Config
	log      *logger
	id       endpointID
	endpoint *endpoint
	tls      *tls.Config
	url      target
	names    []netip.AddrPort // by which a token may name it
	budget   budget
	host     host

	mu       monitor.Monitor // may be taken under a Conn's lock, and never the other way round
	closed   bool
	backlog  ring.Ring[*Conn]
	room     int // the places in the backlog that are neither taken nor promised
	conns    map[*Conn]seat
	slots    rangeset.Set // the client indexes in use
	tokens   tokenBook
	past     Totals // of connections that have ended
	admitted uint64
	refused  map[Cause]uint64
}

// A host takes in the connections that a listener admits.
type host interface {
	// receive prepares for a dialer that has proved itself, and may wait. It returns the connection to
	// attach the dialer to, or nil for a new one. Unless it refuses, settle must be called: with that
	// connection once it is attached, or with nil if the dialer is refused after all.
	receive(v *visitor) (c *Conn, settle func(*Conn), refused *refusal)
	// part is told of each connection that has ended.
	part(c *Conn)
}

// Listen listens at a URL such as "udp://:4000". An empty host is every address of the machine, IPv4 and
// IPv6, and port 0 is any free one. With a [Config.Socket] the URL needs only its scheme.
func Listen(url string, cfg *Config) (*Listener, error) {
	l, err := newListener(url, cfg, defaultLanes)
	if err != nil {
		return nil, err
	}
	if err := l.start(l); err != nil {
		return nil, err
	}
	return l, nil
}

// newListener returns a listener that holds its endpoint, and accepts nothing yet.
func newListener(url string, cfg *Config, lanes []LaneConfig) (*Listener, error) {
	t, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if cfg, err = cfg.resolve(t); err != nil {
		return nil, err
	}
	if len(cfg.Lanes) == 0 {
		cfg.Lanes = lanes
	}
	l := &Listener{
		cfg: cfg, log: &logger{to: cfg.Logger}, id: newEndpointID(), budget: budget{limit: cfg.MemoryBudget},
		room: backlogSize, conns: make(map[*Conn]seat), refused: make(map[Cause]uint64),
	}
	if err := l.open(t); err != nil {
		return nil, fmt.Errorf("lanes: %w", err)
	}
	return l, nil
}

func (l *Listener) open(t target) (err error) {
	wanted := t.pin
	l.tls, t.pin, err = listenerTLS(l.cfg.TLS)
	switch {
	case err != nil:
		return err
	case wanted != nil && (t.pin == nil || *wanted != *t.pin):
		return errors.New("the URL's pin is not that of the listener's certificate: leave it out, or set Config.TLS")
	case !t.addressed && l.cfg.Socket == nil:
		return fmt.Errorf("the URL has no address: write %s://HOST:PORT or %[1]s://:PORT, where port 0 is any", t.scheme)
	case l.cfg.Token != nil:
		return errors.New("Config.Token is for dialers: a listener takes Config.TokenKey")
	}
	if l.endpoint, err = openEndpoint(t.scheme, l.cfg, "udp", t.hostPort()); err != nil {
		return err
	}
	bound := socket.AddrPort(l.Addr())
	switch {
	case len(l.cfg.PublicAddrs) > 0:
		l.url = t.at(unmap(l.cfg.PublicAddrs[0]))
	case t.named():
		l.url, l.url.port = t, bound.Port()
	default:
		l.url = t.at(reachable(bound))
	}
	if l.cfg.TokenKey != nil {
		l.tokens.keys = [][]byte{l.cfg.TokenKey}
		l.names = namesOf(bound, l.cfg.PublicAddrs)
	}
	return nil
}

func (l *Listener) start(h host) error {
	l.host = h
	err := l.endpoint.Listen(backend.Listening{
		TLS: l.tls, Greeting: appendGreeting(l.id), Timeout: l.cfg.handshakeTimeout(), Admit: l.admit,
	})
	if err != nil {
		l.endpoint.letGo()
		return fmt.Errorf("lanes: %w", err)
	}
	return nil
}

// receive makes a plain listener its own host: its connections wait for Accept.
func (l *Listener) receive(*visitor) (*Conn, func(*Conn), *refusal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.room == 0 {
		return nil, nil, &refusal{ErrServerFull, "too many connections wait to be accepted"}
	}
	l.room--
	return nil, l.enqueue, nil
}

func (l *Listener) enqueue(c *Conn) {
	l.mu.Lock()
	closed := l.closed
	if c == nil {
		l.room++
	} else if !closed {
		l.backlog.Push(c)
		l.mu.Signal(monitor.All)
	}
	l.mu.Unlock()
	if c != nil && closed {
		c.dismiss(backend.Aborted, listenerClosed)
	}
}

func (l *Listener) part(*Conn) {}

const listenerClosed = "the listener has closed"

// Accept waits for an admitted connection, which is a [*Conn]. One peer's failure is never an error here.
func (l *Listener) Accept() (net.Conn, error) {
	c, err := l.AcceptConn(context.Background())
	if err != nil {
		return nil, err
	}
	return c, nil
}

// AcceptConn is like [Listener.Accept], with a context.
func (l *Listener) AcceptConn(ctx context.Context) (*Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		switch {
		case l.closed:
			return nil, net.ErrClosed
		case l.backlog.Len() > 0:
			l.room++
			return l.backlog.Pop(), nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		}
		l.mu.Wait(monitor.All, nil, ctx.Done())
	}
}

// Streams returns the listener with an Accept that gives [Conn.Stream], for a server that takes a
// connection's [net.PacketConn] methods as a sign of datagrams, as DNS libraries do.
func (l *Listener) Streams() net.Listener { return streamListener{l} }

type streamListener struct{ net.Listener }

func (l streamListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return c.(*Conn).Stream(), nil
}

// Close stops accepting, and aborts the connections that wait for Accept. Those that were accepted live
// on, as with TCP, and the socket is closed with the last of them. Close may wait for calls of
// [Config.Admit], which must therefore not call it.
func (l *Listener) Close() error {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return net.ErrClosed
	}
	l.closed = true
	backlog := l.backlog
	l.backlog = ring.Ring[*Conn]{}
	l.mu.Signal(monitor.All)
	l.mu.Unlock()

	l.endpoint.StopListening()
	for backlog.Len() > 0 {
		backlog.Pop().Abort(0, listenerClosed)
	}
	l.endpoint.letGo()
	return nil
}

// Addr returns the address that the socket is bound to.
func (l *Listener) Addr() net.Addr { return l.endpoint.socket.LocalAddr() }

// URL returns all that a dialer needs, with the pin unless [Config.TLS] chooses among certificates. Its host
// is the first of [Config.PublicAddrs], or the one that was listened on, or 127.0.0.1 for a wildcard.
func (l *Listener) URL() string { return l.url.String() }

// ListenerStats is a snapshot of a [Listener] or a [PacketConn].
type ListenerStats struct {
	// Conns counts the connections that are open, and Admitted all that there have been.
	Conns    int
	Admitted uint64
	// Refused counts the dialers that were refused, by cause.
	Refused map[Cause]uint64
	// Deferred counts the handshakes that were put off because too many were unfinished.
	Deferred uint64
	// Garbage counts the packets that were dropped as malformed, forged or for no connection.
	Garbage uint64
	// Memory is what its connections hold of [Config.MemoryBudget].
	Memory int64
	// RTT and Jitter are means over the open connections, and Bandwidth is their sum.
	RTT, Jitter time.Duration
	Bandwidth   int64
	// Totals sums all connections, past and present, and counts every packet that crossed the socket.
	Totals
}

// Stats returns the listener's figures. It takes time in proportion to the open connections.
func (l *Listener) Stats() ListenerStats {
	l.mu.Lock()
	stats := ListenerStats{Conns: len(l.conns), Admitted: l.admitted, Refused: maps.Clone(l.refused), Totals: l.past}
	conns := slices.Collect(maps.Keys(l.conns))
	l.mu.Unlock()
	for _, c := range conns {
		s := c.Stats()
		stats.add(&s.Totals)
		stats.RTT += s.RTT / time.Duration(len(conns))
		stats.Jitter += s.Jitter / time.Duration(len(conns))
		stats.Bandwidth += s.Bandwidth
	}
	e := l.endpoint.Stats()
	stats.Wire = wireOf(e.Wire, stats.PacketsLost)
	stats.Garbage, stats.Deferred, stats.Memory = e.Garbage, e.Deferred, l.budget.used.Load()
	if e.BadVersion > 0 {
		stats.Refused[ErrWrongVersion] += e.BadVersion
	}
	return stats
}
