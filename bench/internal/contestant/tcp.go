package contestant

import (
	"context"
	"crypto/tls"
	"net"
	"net/url"
)

// tcpTransport is TLS 1.3 on one TCP connection, with Nagle's algorithm off, as Go has it.
type tcpTransport struct{ buffered bool }

func (t tcpTransport) Listen(plan Plan, accept func(Conn), fail func(error)) (*url.URL, error) {
	tlsConfig, query, err := serverTLS()
	if err != nil {
		return nil, err
	}
	lc := net.ListenConfig{Control: limitSegments}
	lc.SetMultipathTCP(false) // it would refuse the limit
	l, err := lc.Listen(context.Background(), "tcp", loopback)
	if err != nil {
		return nil, err
	}
	setUp := func(c net.Conn) (Conn, error) {
		conn := tls.Server(c, tlsConfig)
		return newStream(conn, plan, t.buffered), conn.Handshake()
	}
	go acceptAll(l.Accept, setUp, accept, fail)
	return &url.URL{Scheme: "tcp", Host: l.Addr().String(), RawQuery: query}, nil
}

func (t tcpTransport) Dial(ctx context.Context, plan Plan, u *url.URL) (Conn, error) {
	tlsConfig, err := clientTLS(u)
	if err != nil {
		return nil, err
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Control: limitSegments}, Config: tlsConfig}
	conn, err := dialer.DialContext(ctx, "tcp", u.Host)
	if err != nil {
		return nil, err
	}
	return newStream(conn, plan, t.buffered), nil
}
