// Package backend is the contract between package lanes and the transports under it.
//
// A backend shakes hands, protects, paces and detects loss. It knows nothing of messages: it pulls opaque
// chunks from a [Session] when it has room for them, hands them to the peer's Session, and reports what
// became of each.
//
// A connection begins with TLS 1.3 and three short messages, also opaque: the listener's greeting, the
// dialer's request and the listener's answer. Then each end starts its [Link].
//
// A backend may hold its own locks while it calls a Session. A Session holds none while it calls a Link,
// and never calls one from inside its own methods.
package backend

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"time"
)

// MaxHandshakeMessage bounds a greeting, a request and an answer, in bytes.
const MaxHandshakeMessage = 8 << 10

// ErrVersion is the error of a dial to a listener that speaks another version of the backend's protocol.
var ErrVersion = errors.New("the listener speaks another protocol version")

// Config describes an [Endpoint].
type Config struct {
	// Socket carries the packets. The endpoint never closes it.
	Socket net.PacketConn
	// Exclusive says that Socket is a *net.UDPConn made for this endpoint, which may set its options.
	Exclusive bool
	// GoodbyePackets is how many times a Link says goodbye.
	GoodbyePackets int
	// LargePackets lets a backend that cannot shrink its packets again grow them past 1200 bytes.
	LargePackets bool
	// MaxSendRate caps each Link, in bytes per second. Zero is no cap.
	MaxSendRate int64
}

// An Endpoint runs any number of connections, dialed and accepted, on one socket.
type Endpoint interface {
	// Dial shakes hands with the listener at addr and returns its answer. It keeps trying through loss,
	// socket errors and a listener too busy for another handshake, until ctx ends. The caller starts or
	// closes the Link.
	Dial(ctx context.Context, addr netip.AddrPort, d Dialing) (link Link, answer []byte, err error)
	// Listen starts to accept handshakes. It is called at most once.
	Listen(l Listening) error
	// StopListening ends unfinished handshakes and accepts no more. Started links live on.
	StopListening()
	// Stats returns the endpoint's counters.
	Stats() EndpointStats
	// Close stops the endpoint, whose links are all closed. When it returns its goroutines have ended,
	// and the socket is as usable as it was before: no read is pending and no deadline is set.
	Close()
}

// Dialing is the dialer's part in a handshake.
type Dialing struct {
	// TLS has its version and its application protocol set.
	TLS *tls.Config
	// Request makes the request, once TLS is done. It runs on Dial's goroutine, and again
	// if the listener restarts meanwhile.
	Request func(state tls.ConnectionState, greeting []byte) ([]byte, error)
}

// Listening is the listener's part in a handshake.
type Listening struct {
	// TLS has its version, its application protocol and a certificate set.
	TLS *tls.Config
	// Greeting leaves with the listener's TLS messages, so that it costs no round trip.
	Greeting []byte
	// Timeout bounds a handshake, up to its answer, and how long a refusal is repeated.
	Timeout time.Duration
	// Admit decides on a request, and calls Answer or Refuse before it returns. Each call has a goroutine
	// of its own and may block; its handshake counts against the [Gate] until it returns.
	Admit func(a Applicant, state tls.ConnectionState, request []byte)
}

// An Applicant is a dialer that waits for its answer.
type Applicant interface {
	Link
	// Answer sends the answer, reliably. Start follows. It does not block.
	Answer(answer []byte)
	// Refuse sends the answer, reliably, and lets the connection go once the dialer has it.
	// It does not block, and no Close follows.
	Refuse(answer []byte)
}

// A Link is one connection of an [Endpoint]. It is safe for concurrent use.
type Link interface {
	// Start begins to carry the session's chunks. What the peer sent earlier is delivered now.
	// If the link has already failed, the session is told so.
	Start(s Session, live Liveness)
	// Wake says that Session.Pull has something again. With inline, the caller expects to send nothing
	// more for now, so the link may do the work on the caller's goroutine. It never waits for the network.
	Wake(inline bool)
	// Probe asks the peer to confirm at once all that it has received, and so to show that it lives.
	Probe()
	// Close sends what it has pulled as far as it can without waiting for the network, says goodbye unless
	// the link has ended, and frees it. The packets have reached the socket when it returns. It is called
	// once, on a link that is started or not.
	Close(g Goodbye)
	// Addrs returns the two ends of the current path.
	Addrs() (local, remote netip.AddrPort)
	// Stats returns the link's counters, after Close too. An endpoint that does not listen serves one dial,
	// so its link reports the whole socket's [Wire].
	Stats() LinkStats
}

// LinkStats describes a link and its path. Bytes are UDP payload. A figure that a backend lacks is zero.
type LinkStats struct {
	RTT, MinRTT, Jitter time.Duration
	MTU                 int
	Bandwidth           int64 // bytes per second
	PacketsLost         uint64
	Wire
}

// EndpointStats counts the socket's packets, and those of them that reached no link.
type EndpointStats struct {
	Wire
	Garbage    uint64 // malformed, forged, or for no connection
	BadVersion uint64 // handshakes in another version of the protocol
	Deferred   uint64 // handshakes put off because the Gate was full
}
