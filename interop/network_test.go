package interop

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

const serverName = "server.test"

var must = lanetest.Must

// A network is a server's host and its clients' hosts, with a link between them.
type network struct {
	t      *testing.T
	scheme string
	link   netsim.Link
	world  *lanetest.World // nil on loopback
}

// everywhere runs f on both backends, clean and with 5% loss each way: in simulated time between addresses
// that must be verified, and on real sockets.
func everywhere(t *testing.T, f func(t *testing.T, n *network)) {
	for _, scheme := range lanetest.Schemes {
		for _, link := range []netsim.Link{lanetest.Clean, lanetest.Lossy} {
			name := fmt.Sprintf("%s/loss=%v/", scheme, link.Loss)
			t.Run(name+"simulated", func(t *testing.T) {
				lanetest.RunOn(t, scheme, 1, link, func(t *testing.T, w *lanetest.World) {
					f(t, &network{t, scheme, link, w})
					if link.Loss > 0 && w.Stats().Lost.Packets == 0 {
						t.Errorf("the test was too short for the link to lose any of its %d packets", w.Stats().Offered.Packets)
					}
				})
			})
			t.Run(name+"loopback", func(t *testing.T) {
				t.Parallel() // with loss it mostly waits
				f(t, &network{t: t, scheme: scheme, link: netsim.Link{Loss: link.Loss}})
			})
		}
	}
}

// host returns the URL and the Config for a new socket: at addr if the network is simulated.
func (n *network) host(addr string) (string, *lanes.Config) {
	if n.world != nil {
		return n.scheme + "://", n.world.Config(nil, addr)
	}
	return n.scheme + "://127.0.0.1:0", &lanes.Config{Logger: slog.New(slog.DiscardHandler)}
}

// route returns the URL by which clients reach a server across the link.
func (n *network) route(server string) *url.URL {
	u, err := url.Parse(server)
	must(n.t, err)
	if n.world == nil && n.link.Loss > 0 {
		relay, err := netsim.NewRelay("127.0.0.1:0", u.Host, 1, n.link)
		must(n.t, err)
		n.t.Cleanup(func() { _ = relay.Close() })
		u.Host = relay.Addr().String()
	}
	return u
}

// A dialFunc connects to one server, whatever address it is given.
type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

func (n *network) dialer(server string) dialFunc {
	url := n.route(server).String()
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		_, cfg := n.host(lanetest.ClientAddr) // a simulated socket serves one dial
		return (&lanes.Dialer{URL: url, Config: cfg}).DialContext(ctx, network, address)
	}
}

func (n *network) listen() (*lanes.Listener, dialFunc) {
	l, err := lanes.Listen(n.host(lanetest.ServerAddr))
	must(n.t, err)
	n.t.Cleanup(func() { _ = l.Close() })
	return l, n.dialer(l.URL())
}

// connect is listen with one client, which has used plain Dial.
func (n *network) connect() (*lanes.Listener, *lanes.Conn) {
	l, _ := n.listen()
	_, cfg := n.host(lanetest.ClientAddr)
	c, err := lanes.Dial(n.t.Context(), n.route(l.URL()).String(), cfg)
	must(n.t, err)
	n.t.Cleanup(func() { _ = c.Close() })
	return l, c
}

func (n *network) listenPacket(addr string) *lanes.PacketConn {
	p, err := lanes.ListenPacket(n.host(addr))
	must(n.t, err)
	n.t.Cleanup(func() { _ = p.Close() })
	return p
}

// idle lets more than a connection's timeout pass, if time is simulated.
func (n *network) idle() {
	if n.world != nil {
		time.Sleep(30 * time.Second)
	}
}

// background runs f on a goroutine, and returns a function that waits for its result.
func background(f func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return func() error { return <-result }
}

// tlsConfigs returns the two ends' configs for TLS inside a connection.
func tlsConfigs(t *testing.T) (server, client *tls.Config) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{DNSNames: []string{serverName}, NotAfter: time.Now().Add(24 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}},
		&tls.Config{RootCAs: roots, ServerName: serverName}
}
