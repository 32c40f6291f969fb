package lanes

import (
	"crypto/cipher"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/monitor"
	"github.com/lanes/lanes/internal/mono"
)

// Conn is a connection. It is a [net.Conn] and a [net.PacketConn] on lane 0, with the behaviour that [Lane]
// describes, and reaches all lanes through Send, Receive and Lane. Its deadlines apply to Send and Receive
// too. It is safe for concurrent use.
type Conn struct {
	cfg      *Config
	log      *logger
	lanes    []LaneConfig
	allLanes uint64
	self     Lane
	done     chan struct{}

	// These are read without the lock. A PacketConn sends before they have their final values.
	maxSize   atomic.Int32
	labelled  atomic.Bool // labels travel with messages
	transform atomic.Pointer[transform]
	classify  atomic.Pointer[func(lane int, p []byte) string]

	mu     monitor.Monitor // an event's bit is a lane
	events monitor.Events  // not yet signalled
	link   backend.Link    // nil until attach
	terms  terms
	dialer bool
	// starting says that attach is at work, so the link must not be closed yet.
	starting bool
	attached mono.Time
	name     net.Addr // the peer's first address
	onState  func(State)
	trace    *Trace
	views    []*Lane
	memory   *account

	senders    []sender
	sendOrder  scheduler
	sendable   uint64 // the lanes that may have something to pull
	notices    notices
	awake      bool // the link will pull without being woken
	path       backend.Path
	batchLimit int
	stage      stage
	turn       turn
	receipts   receipts
	owed       int       // reliable parcels that are not confirmed
	progress   mono.Time // when some were last confirmed, or first owed

	receivers []receiver
	readOrder scheduler
	readable  uint64 // the lanes whose inbox is not empty
	epochs    epochs
	openers   []cipher.AEAD // by key, from 1
	sweeper   *time.Timer
	sweeping  bool
	keyWait   *time.Timer // runs while a reader waits for a message whose key is not set

	closed   bool        // by this end's user
	ended    *CloseError // nothing more is sent or received
	released bool        // the link is closed
	// onEnd is called as the connection ends, with the lock held.
	onEnd func(*Conn)
	// release frees what the connection holds of a listener or an endpoint.
	release func(*Conn)
}

// terms is what a handshake settles.
type terms struct {
	peer                    endpointID
	maxSize                 int
	labelled                bool
	timeout                 time.Duration
	clientID                uint64
	userData                []byte
	clientIndex, maxClients int
	salt                    [32]byte // the same at both ends, and secret
	tls                     tlsSummary
}

// newConn returns a connection without a link. It queues what it is given to send until attach.
func newConn(cfg *Config, log *logger, lanes []LaneConfig, b *budget) *Conn {
	c := &Conn{
		cfg: cfg, log: log, lanes: lanes, allLanes: 1<<len(lanes) - 1,
		done: make(chan struct{}), memory: &account{budget: b}, awake: true,
		senders: make([]sender, len(lanes)), sendOrder: newScheduler(lanes),
		receivers: make([]receiver, len(lanes)), readOrder: newScheduler(lanes),
	}
	c.self.conn, c.receipts.conn = c, c
	c.maxSize.Store(int32(cfg.MaxMessageSize))
	c.setPath(backend.Path{Room: backend.MinRoom})
	for i := range lanes {
		info := laneInfo{c, &lanes[i], uint8(i)}
		w := window{size: initialWindow}
		c.senders[i] = sender{laneInfo: info, limit: initialWindow, window: w, quantum: quantum(lanes, i)}
		c.receivers[i] = receiver{laneInfo: info, limit: initialWindow, window: w}
	}
	return c
}

// attach gives the connection its link, and starts that. If the connection has ended meanwhile it does
// neither, and returns false.
func (c *Conn) attach(link backend.Link, t terms, dialer bool, release func(*Conn)) bool {
	_, remote := link.Addrs()
	c.mu.Lock()
	if c.ended != nil {
		c.mu.Unlock()
		return false
	}
	c.link, c.terms, c.dialer, c.release = link, t, dialer, release
	c.starting, c.attached, c.name = true, mono.Now(), net.UDPAddrFromAddrPort(remote)
	c.maxSize.Store(int32(t.maxSize))
	c.labelled.Store(t.labelled)
	c.mu.Unlock()

	if c.cfg.Trace != nil {
		c.setTrace(c.cfg.Trace(c))
	}
	link.Start(session{c}, backend.Liveness{Timeout: t.timeout, KeepAlive: c.cfg.KeepAlive})

	c.mu.Lock()
	c.starting, c.awake = false, false
	c.events = monitor.All
	c.unlock()
	return true
}

func (c *Conn) setTrace(trace *Trace) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.trace = trace; trace != nil && trace.Classify != nil {
		c.classify.Store(&trace.Classify)
	}
}

// unlock releases the lock, after waking whoever has work now.
func (c *Conn) unlock() {
	c.signal()
	wake := c.rouse()
	c.mu.Unlock()
	if wake {
		c.link.Wake(false)
	}
}

// rouse reports whether the caller must wake the link, once it has released the lock.
func (c *Conn) rouse() bool {
	if c.awake || c.ended != nil || c.sendable == 0 && !c.notices.pending() {
		return false
	}
	c.awake = true
	return true
}

func (c *Conn) sizeLimit(reliable bool) int {
	if reliable {
		return int(c.maxSize.Load())
	}
	return min(int(c.maxSize.Load()), MaxUnreliableMessageSize)
}

func checkLane(lane, count int) error {
	if uint(lane) >= uint(count) {
		return fmt.Errorf("lanes: there is no lane %d: the lanes are 0 to %d", lane, count-1)
	}
	return nil
}

// laneSet returns the given lanes as a set, or all if none is given.
func (c *Conn) laneSet(lanes []int) (uint64, error) {
	if len(lanes) == 0 {
		return c.allLanes, nil
	}
	var set uint64
	for _, lane := range lanes {
		if err := checkLane(lane, len(c.lanes)); err != nil {
			return 0, err
		}
		set |= 1 << lane
	}
	return set, nil
}

// Lanes returns the connection's lanes.
func (c *Conn) Lanes() []LaneConfig { return slices.Clone(c.lanes) }

// MaxMessageSize returns the smaller of the two ends' [Config.MaxMessageSize].
func (c *Conn) MaxMessageSize() int { return c.sizeLimit(true) }

// State returns [Connected], or the state in which the connection has ended.
func (c *Conn) State() State {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended != nil {
		return c.ended.State
	}
	return Connected
}

// ClientID returns the client ID in the dialer's token, on both ends. It is zero without a token.
func (c *Conn) ClientID() uint64 { return c.terms.clientID }

// UserData returns a copy of the user data in the dialer's token. It is nil on the dialer, and without a token.
func (c *Conn) UserData() []byte { return slices.Clone(c.terms.userData) }

// ClientIndex returns the connection's slot at the listener, on both ends: the lowest that was free.
func (c *Conn) ClientIndex() int { return c.terms.clientIndex }

// MaxClients returns the listener's [Config.MaxClients], on both ends.
func (c *Conn) MaxClients() int { return c.terms.maxClients }

// TLSState returns the peer's certificates and the other public results of the TLS handshake.
// It is not named ConnectionState, which would make net/http take the connection for HTTPS.
func (c *Conn) TLSState() tls.ConnectionState { return c.terms.tls.state() }

// LocalAddr returns this end's address, a [*net.UDPAddr].
func (c *Conn) LocalAddr() net.Addr {
	local, _ := c.link.Addrs()
	return net.UDPAddrFromAddrPort(local)
}

// RemoteAddr returns the peer's present address, a [*net.UDPAddr].
func (c *Conn) RemoteAddr() net.Addr {
	_, remote := c.link.Addrs()
	return net.UDPAddrFromAddrPort(remote)
}

// Read reads from lane 0; see [Lane.Read].
func (c *Conn) Read(p []byte) (int, error) { return c.self.Read(p) }

// Write writes to lane 0; see [Lane.Write].
func (c *Conn) Write(p []byte) (int, error) { return c.self.Write(p) }

// ReadFrom reads one message from lane 0; see [Lane.ReadFrom].
func (c *Conn) ReadFrom(p []byte) (int, net.Addr, error) { return c.self.ReadFrom(p) }

// WriteTo sends one message on lane 0; see [Lane.WriteTo].
func (c *Conn) WriteTo(p []byte, addr net.Addr) (int, error) { return c.self.WriteTo(p, addr) }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error { return c.self.SetDeadline(t) }

// SetReadDeadline sets the deadline of Read, ReadFrom and Receive, for calls that are waiting too.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.self.SetReadDeadline(t) }

// SetWriteDeadline sets the deadline of Write, WriteTo and Send, for calls that are waiting too.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.self.SetWriteDeadline(t) }

// Stream returns the connection without its [net.PacketConn] methods, for code that takes them as a sign of
// datagrams, as DNS libraries do. It shares the connection's deadlines, and closing it closes the connection.
func (c *Conn) Stream() net.Conn { return stream{c} }

// A stream has the methods of a TCP connection, and no others.
type stream struct{ halfCloser }

type halfCloser interface {
	net.Conn
	CloseWrite() error
}
