package lanes

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/lanes/lanes/token"
)

const (
	minSharedKey = 16
	// largestMessage bounds Config.MaxMessageSize, so that sizes fit an int everywhere.
	largestMessage = 1 << 30
)

// Config holds the settings of [Dial], [Listen] and [ListenPacket]. A nil *Config, and the zero value of
// each field, is the default. It is copied, so it may be reused.
type Config struct {
	// Lanes lists the connection's lanes. The listener's list is the law: by default it has one lane of
	// each [Kind], in the order of the constants. A dialer without a list adopts the listener's. One with
	// a list is denied if its kinds or given names differ, and otherwise sends by its own priorities.
	Lanes []LaneConfig

	// TLS holds a listener's certificate; without one it makes its own (see [NewIdentity] to keep it).
	// A dialer verifies the listener's certificate by it, unless it has a pin, token or shared key and
	// TLS sets none of RootCAs, ServerName, VerifyPeerCertificate and VerifyConnection.
	TLS *tls.Config
	// SharedKey is a secret of at least 16 random bytes, by which both ends prove themselves.
	SharedKey []byte
	// Token is a dialer's connect token; see package [token].
	Token []byte
	// TokenKey makes a listener admit only holders of a token that is sealed with it.
	// [Listener.SetTokenKeys] rotates it.
	TokenKey []byte
	// ProtocolID names the application. Both ends must have the same; a token supplies the dialer's.
	ProtocolID uint64
	// PublicAddrs are the addresses by which tokens may name a listener, besides those that it is bound
	// to. Set them behind a NAT or a proxy. The first is the host of [Listener.URL].
	PublicAddrs []netip.AddrPort
	// Admit, if set, is asked about each dialer that has proved itself. An error refuses it, and the dialer
	// is told the error's text. Calls are concurrent, and may block for less than Timeout. A dialer that it
	// passes may still find the listener full, so count a client only once it is accepted.
	Admit func(Applicant) error

	// Socket carries the packets in place of a new UDP socket. It serves one Dial or Listen at a time,
	// and is the caller's to close.
	Socket net.PacketConn
	// Resolver looks up host names. The default is [net.DefaultResolver].
	Resolver *net.Resolver

	// Timeout bounds a dial to one server, and the silence that ends a connection. The default is 10 s.
	// A negative Timeout lets a connection be silent for ever. A token's timeout overrides it once connected.
	Timeout time.Duration
	// KeepAlive fixes the time between keep-alives on a silent connection. By default they start at 10 Hz
	// and slow to a quarter of Timeout while they are answered.
	KeepAlive time.Duration
	// Linger is how long Close waits for reliable data that makes no progress. The default is 5 s.
	Linger time.Duration
	// IdleTimeout is how long a [PacketConn] keeps a peer with which it exchanges no message, at least.
	// The default is 2 minutes; a negative one is for ever.
	IdleTimeout time.Duration
	// DisconnectPackets is how many times a goodbye is sent, up to 100. The default is 10.
	DisconnectPackets int
	// MaxClients bounds a listener's connections. The default is 16384.
	MaxClients int
	// MaxMessageSize bounds a message, up to 1 GiB; the smaller of the two ends' applies. The default is
	// 16 MiB. Unreliable messages stop at [MaxUnreliableMessageSize].
	MaxMessageSize int
	// MemoryBudget is how many bytes of messages a listener's connections may hold together before they
	// are slowed down. The default is 512 MiB.
	MemoryBudget int64
	// MaxSendRate caps what each connection sends, in bytes per second. The default is no cap.
	MaxSendRate int64
	// LargePackets lets quic:// grow its packets past 1200 bytes. It cannot shrink them again, so a path
	// whose MTU falls then stalls. udp:// does both by itself.
	LargePackets bool

	// OnState sees each change of a dialer's [State], in order. The dial or the close waits for it.
	OnState func(State)
	// Trace, if set, is called for each new connection, and may return hooks that follow its traffic.
	Trace func(*Conn) *Trace
	// Logger gets the log, which is rate-limited. The default is [slog.Default].
	Logger *slog.Logger
}

// resolve returns a checked copy of c, with defaults and the URL's lane filled in. Lanes may stay empty.
func (c *Config) resolve(t target) (*Config, error) {
	var r Config
	if c != nil {
		r = *c
	}
	if err := r.check(t); err != nil {
		return nil, fmt.Errorf("lanes: %w", err)
	}
	if r.Lanes = slices.Clone(r.Lanes); len(r.Lanes) == 0 {
		r.Lanes = t.lanes
	}
	r.SharedKey, r.TokenKey = bytes.Clone(r.SharedKey), bytes.Clone(r.TokenKey)
	r.PublicAddrs = slices.Clone(r.PublicAddrs)
	r.Resolver = cmp.Or(r.Resolver, net.DefaultResolver)
	r.Timeout = cmp.Or(r.Timeout, defaultTimeout)
	r.Linger = cmp.Or(r.Linger, 5*time.Second)
	r.IdleTimeout = cmp.Or(r.IdleTimeout, 2*time.Minute)
	r.DisconnectPackets = cmp.Or(r.DisconnectPackets, 10)
	r.MaxClients = cmp.Or(r.MaxClients, 16384)
	r.MaxMessageSize = cmp.Or(r.MaxMessageSize, 16<<20)
	r.MemoryBudget = cmp.Or(r.MemoryBudget, 512<<20)
	return &r, nil
}

const defaultTimeout = 10 * time.Second

// handshakeTimeout is Timeout, but a handshake always has one.
func (c *Config) handshakeTimeout() time.Duration {
	if c.Timeout < 0 {
		return defaultTimeout
	}
	return c.Timeout
}

func (c *Config) check(t target) error {
	errs := []error{
		notNegative("Config.KeepAlive", c.KeepAlive),
		notNegative("Config.Linger", c.Linger),
		notNegative("Config.MemoryBudget", c.MemoryBudget),
		notNegative("Config.MaxSendRate", c.MaxSendRate),
		atMost("Config.DisconnectPackets", c.DisconnectPackets, 100),
		atMost("Config.MaxClients", c.MaxClients, 1<<30),
		atMost("Config.MaxMessageSize", c.MaxMessageSize, largestMessage),
		c.checkLanes(t),
		checkUnit("Config.Timeout", c.Timeout),
		checkUnit("Config.KeepAlive", c.KeepAlive),
		c.checkSecrets(),
		c.checkTLS(),
	}
	for i, addr := range c.PublicAddrs {
		if !addr.IsValid() || addr.Addr().IsUnspecified() || addr.Port() == 0 {
			errs = append(errs, fmt.Errorf("Config.PublicAddrs[%d] is %v: it needs the IP address and port that dialers use", i, addr))
		}
	}
	if timeout := cmp.Or(c.Timeout, defaultTimeout); timeout > 0 && c.KeepAlive >= timeout {
		errs = append(errs, fmt.Errorf("Config.KeepAlive is %v: it must be below the timeout of %v", c.KeepAlive, timeout))
	}
	return errors.Join(errs...)
}

func (c *Config) checkLanes(t target) error {
	switch {
	case len(c.Lanes) == 0:
		return nil
	case t.lanes != nil && (len(c.Lanes) != 1 || c.Lanes[0].Kind != t.lanes[0].Kind):
		return errors.New("the URL's lane option and Config.Lanes disagree: give one of them")
	}
	if err := checkLanes(c.Lanes); err != nil {
		return fmt.Errorf("Config.Lanes: %w", err)
	}
	return nil
}

func (c *Config) checkSecrets() error {
	switch {
	case c.SharedKey != nil && len(c.SharedKey) < minSharedKey:
		return fmt.Errorf("Config.SharedKey has %s: it needs at least %d random ones; "+keyAdvice,
			describeSize(c.SharedKey), minSharedKey)
	case c.Token != nil && len(c.Token) == 0:
		return fmt.Errorf("Config.Token has %s: leave it nil to dial without one", describeSize(c.Token))
	case c.TokenKey != nil:
		return checkTokenKey("Config.TokenKey", c.TokenKey)
	}
	return nil
}

func (c *Config) checkTLS() error {
	if c.TLS == nil {
		return nil
	}
	if v := c.TLS.MaxVersion; v != 0 && v < tls.VersionTLS13 {
		return fmt.Errorf("Config.TLS.MaxVersion is %s: it must allow TLS 1.3", tls.VersionName(v))
	}
	for i, cert := range c.TLS.Certificates {
		if len(cert.Certificate) == 0 || cert.PrivateKey == nil {
			return fmt.Errorf("Config.TLS.Certificates[%d] is incomplete: it needs a certificate and its private key", i)
		}
	}
	return nil
}

const keyAdvice = "make a key with `lanes keygen` or crypto/rand"

func checkTokenKey(name string, key []byte) error {
	if len(key) != token.KeySize {
		return fmt.Errorf("%s has %s: it needs %d random ones; "+keyAdvice, name, describeSize(key), token.KeySize)
	}
	return nil
}

func describeSize(secret []byte) string {
	if len(secret) == 0 {
		return "no bytes (it is empty: is an environment variable unset?)"
	}
	return fmt.Sprintf("%d bytes", len(secret))
}

func notNegative[T ~int64](field string, v T) error {
	if v < 0 {
		return fmt.Errorf("%s is %v: it must not be negative", field, v)
	}
	return nil
}

// checkUnit catches a number that was meant as seconds.
func checkUnit(field string, d time.Duration) error {
	if d > 0 && d < time.Millisecond {
		return fmt.Errorf("%s is %v: it must be at least 1ms (is a unit such as time.Second missing?)", field, d)
	}
	return nil
}

func atMost(field string, v, limit int) error {
	if v < 0 || v > limit {
		return fmt.Errorf("%s is %d: 0 (the default) to %d is allowed", field, v, limit)
	}
	return nil
}
