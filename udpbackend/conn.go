package udpbackend

import (
	"net/netip"
	"sync"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/congestion"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/protect"
	"github.com/lanes/lanes/internal/socket"
)

// packetOverhead is what a packet holds besides chunks, with room for an ordinary ack.
const packetOverhead = baseMTU - backend.MinRoom

// A conn is one connection, from the end of its TLS handshake on. It implements [backend.Link].
//
// Behind the methods of that interface it is a state machine without I/O or clock: receive takes a packet,
// and transmit fills a batch and says when to call it again.
type conn struct {
	endpoint   *endpoint
	sender     *sender
	id, peerID connID
	dialed     bool
	token      resetToken // of a dialed connection
	turn       turn

	mu      sync.Mutex
	now     mono.Time       // the latest that any caller has told
	session backend.Session // nil until Start
	early   []earlyPacket   // what came before Start
	heard   chan struct{}   // closed, and dropped, at the first authentic packet
	ending  *ending         // nil while the connection lives
	stats   backend.LinkStats

	path      socket.Path
	migration migration
	mtu       mtuSearch
	rtt       roundTrip
	reported  backend.Path // what the session was last told

	opener opener
	acker  acker

	sealer     sealer
	numbers    numbering
	flight     flight
	recovery   recovery
	redundancy redundancy
	congestion congestion.Controller
	pulse      backend.Pulse
	ping       bool      // the next packet asks for an ack at once
	payloadAt  mono.Time // when chunks were last sent or received
}

// newConn returns the connection that a finished TLS handshake leads to. rtt may be too high.
func newConn(h *handshake, rtt time.Duration) *conn {
	keys := &h.levels[typeAdmission]
	c := &conn{
		endpoint: h.endpoint,
		sender:   h.sender,
		id:       h.id,
		peerID:   h.peerID,
		dialed:   h.dialing,
		heard:    make(chan struct{}),
		path:     h.path,
		opener:   opener{current: keys.opener.Next()},
		sealer:   sealer{Key: keys.sealer.Next()},
	}
	c.numbers.planSkip()
	c.resetPath(mono.Now(), rtt)
	return c
}

// resetPath forgets what was measured of the path.
func (c *conn) resetPath(now mono.Time, rtt time.Duration) {
	c.rtt = roughRoundTrip(rtt)
	c.mtu = newMTUSearch(c.path.Remote.Addr(), c.endpoint.socket.DontFragment())
	c.redundancy.lossPattern = lossPattern{}
	c.congestion.Reset(now, c.rtt.smoothed, baseMTU, c.endpoint.config.MaxSendRate)
}

// reportPath tells the session about the path, if that has changed much.
func (c *conn) reportPath() {
	path := backend.Path{Room: c.mtu.size - packetOverhead, RTT: c.rtt.smoothed}
	if path.Room != c.reported.Room || (path.RTT-c.reported.RTT).Abs() > c.reported.RTT/4+granularity {
		c.reported = path
		c.congestion.SetMTU(c.mtu.size)
		c.session.SetPath(path)
	}
}

// advance keeps time from running backwards, since the reader and the sender each read the clock.
func (c *conn) advance(now mono.Time) mono.Time {
	c.now = max(c.now, now)
	return c.now
}

func (c *conn) Start(s backend.Session, live backend.Liveness) {
	c.mu.Lock()
	c.session = s
	c.pulse = backend.NewPulse(c.advance(mono.Now()), live)
	c.ping = true // measures the round trip, and ends the listener's handshake
	c.reportPath()
	if c.ending != nil {
		s.Ended(c.ending.goodbye, c.ending.remote)
	}
	for _, p := range c.early {
		c.process(p.at, p.path, p.number, p.payload)
	}
	c.early = nil
	s.Settle()
	c.mu.Unlock()
	c.Wake(false)
}

func (c *conn) Wake(inline bool) { c.sender.wake(c, inline) }

func (c *conn) Probe() {
	c.mu.Lock()
	c.ping = true
	c.mu.Unlock()
	c.Wake(false)
}

func (c *conn) Addrs() (local, remote netip.AddrPort) {
	c.mu.Lock()
	defer c.mu.Unlock()
	local = c.endpoint.socket.LocalAddr()
	if c.path.Local.IsValid() {
		local = netip.AddrPortFrom(c.path.Local, local.Port())
	}
	return local, c.path.Remote
}

func (c *conn) Stats() backend.LinkStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.stats
	if c.endpoint.listener.Load() == nil {
		s.Wire = c.endpoint.meter.Read()
	}
	s.RTT, s.MinRTT, s.Jitter = c.rtt.smoothed, c.rtt.least, c.rtt.deviation
	s.MTU, s.Bandwidth = c.mtu.size, c.congestion.Bandwidth()
	return s
}

// A full packet has room for the least that a session needs, and a goodbye for the longest ack.
const (
	_ uint = packetOverhead - minDataSize
	_ uint = baseMTU - headerSize - 1 - maxAckSize - 5 - backend.MaxReason - protect.TagSize
)
