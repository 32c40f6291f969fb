package lanes_test

import (
	"errors"
	"io"
	"net"
	"testing"

	"github.com/lanes/lanes"
)

// A connectedSocket takes packets from one address only, as a stateful firewall does.
type connectedSocket struct{ net.PacketConn }

func (s connectedSocket) WriteTo(b []byte, _ net.Addr) (int, error) {
	return s.PacketConn.(net.Conn).Write(b)
}

// Linux has all of 127.0.0.0/8 on loopback, and left to itself would answer 127.0.0.1 from 127.0.0.1.
func TestRepliesComeFromTheAddressDialed(t *testing.T) {
	for _, host := range []string{"0.0.0.0", ""} {
		t.Run("wildcard="+host, func(t *testing.T) {
			onLoopback(t, func(t *testing.T, scheme string) {
				cfg := &lanes.Config{SharedKey: meshKey, TLS: keptIdentity(t), Logger: loggerTo(io.Discard)}
				l, err := lanes.Listen(scheme+"://"+host+":0", cfg)
				must(t, err)
				defer l.Close()
				server := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 2), Port: l.Addr().(*net.UDPAddr).Port}
				dial := func(key []byte) (*lanes.Conn, error) {
					socket, err := net.DialUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}, server)
					must(t, err)
					t.Cleanup(func() { _ = socket.Close() })
					return lanes.Dial(t.Context(), scheme+"://"+server.String(), &lanes.Config{SharedKey: key, Socket: connectedSocket{socket}})
				}

				if _, err := dial([]byte("another long enough key")); !errors.Is(err, lanes.ErrWrongSharedKey) {
					t.Errorf("a refusal came as %v", err)
				}
				client, err := dial(meshKey)
				must(t, err)
				defer client.Close()
				accepted, err := l.AcceptConn(t.Context())
				must(t, err)
				if got := accepted.LocalAddr().String(); got != server.String() {
					t.Errorf("the accepted connection is at %v", got)
				}
				bounce(t, client, accepted, 1)
				must(t, accepted.Send(0, make([]byte, 1<<20)))
				_, err = client.Receive(t.Context(), nil)
				must(t, err)
				must(t, accepted.CloseWithReason(7, "goodbye"))
				_, err = client.Receive(t.Context(), nil)
				errorMentions(t, err, "code 7", "goodbye")
			})
		})
	}
}
