package contestant

import (
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/bench/internal/message"
)

// quicTransport is quic-go used directly: a stream for each reliable channel, and datagrams.
type quicTransport struct {
	buffered   bool
	packetSize uint16 // zero lets packets grow
}

// These match the defaults of lanes, so that both notice a dead peer equally soon.
const (
	idleTimeout   = 10 * time.Second
	idleKeepAlive = idleTimeout / 4
)

func (t quicTransport) config(plan Plan) *quic.Config {
	return &quic.Config{
		MaxIdleTimeout:          idleTimeout,
		EnableDatagrams:         slices.Contains(plan.Channels, message.Unreliable),
		InitialPacketSize:       t.packetSize,
		DisablePathMTUDiscovery: t.packetSize != 0,
	}
}

func (t quicTransport) Listen(plan Plan, accept func(Conn), fail func(error)) (*url.URL, error) {
	tlsConfig, query, err := serverTLS()
	if err != nil {
		return nil, err
	}
	l, err := quic.ListenAddr(loopback, tlsConfig, t.config(plan))
	if err != nil {
		return nil, err
	}
	ctx := context.Background()
	setUp := func(c *quic.Conn) (Conn, error) {
		return t.newConn(c, plan, func() (*quic.Stream, error) {
			s, err := c.AcceptStream(ctx)
			if err != nil {
				return nil, err
			}
			return s, awaitAnnouncement(s)
		})
	}
	go acceptAll(func() (*quic.Conn, error) { return l.Accept(ctx) }, setUp, accept, fail)
	return &url.URL{Scheme: "quic-go", Host: l.Addr().String(), RawQuery: query}, nil
}

func (t quicTransport) Dial(ctx context.Context, plan Plan, u *url.URL) (Conn, error) {
	tlsConfig, err := clientTLS(u)
	if err != nil {
		return nil, err
	}
	cfg := t.config(plan)
	cfg.KeepAlivePeriod = idleKeepAlive // one end's is enough, and spares the server a timer
	c, err := quic.DialAddr(ctx, u.Host, tlsConfig, cfg)
	if err != nil {
		return nil, err
	}
	return t.newConn(c, plan, func() (*quic.Stream, error) {
		s, err := c.OpenStreamSync(ctx)
		if err != nil {
			return nil, err
		}
		return s, announce(s)
	})
}

func (t quicTransport) newConn(c *quic.Conn, plan Plan, nextStream func() (*quic.Stream, error)) (Conn, error) {
	var conn split
	for _, ch := range plan.Channels {
		if ch == message.Unreliable {
			conn[ch] = datagrams{c}
			continue
		}
		s, err := nextStream()
		if err != nil {
			return nil, err
		}
		if ch == message.Urgent {
			s.SetPriority(0, false)
		}
		conn[ch] = newStream(s, plan, t.buffered)
	}
	return conn.simplest(plan), nil
}

// datagrams is a Conn of QUIC datagrams. quic-go packs those that wait into one packet.
type datagrams struct{ conn *quic.Conn }

func (d datagrams) Send(p []byte) error { return d.conn.SendDatagram(p) }

func (datagrams) Flush() error { return nil }

func (d datagrams) Receive(handle func([]byte) error) error {
	for {
		p, err := d.conn.ReceiveDatagram(context.Background())
		if err != nil {
			return err
		}
		if err := handle(p); err != nil {
			return err
		}
	}
}
