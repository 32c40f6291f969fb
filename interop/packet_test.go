package interop

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/lanetest"
)

// answerWithNumber resolves "N.server.test." to 203.0.113.N.
func answerWithNumber(w dns.ResponseWriter, query *dns.Msg) {
	name := query.Question[0].Name
	reply := new(dns.Msg).SetReply(query)
	reply.Answer = []dns.RR{&dns.A{
		Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET},
		A:   net.ParseIP("203.0.113." + dns.SplitDomainName(name)[0]),
	}}
	_ = w.WriteMsg(reply) // the lookup fails if this does
}

// lookUp resolves a name. If packets may be lost it asks again, sooner than the resolver would.
func lookUp(ctx context.Context, resolver *net.Resolver, name string, lossy bool) (addrs []netip.Addr, err error) {
	if !lossy {
		return resolver.LookupNetIP(ctx, "ip4", name)
	}
	for range 10 {
		ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		addrs, err = resolver.LookupNetIP(ctx, "ip4", name)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			break
		}
	}
	return addrs, err
}

// checkDNS has Go's resolver ask the server. It picks its framing by the methods of the connection.
func checkDNS(t *testing.T, server *dns.Server, dial dialFunc, network string) {
	server.Handler = dns.HandlerFunc(answerWithNumber)
	served := background(server.ActivateAndServe)
	resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, address string) (net.Conn, error) {
		return dial(ctx, network, address)
	}}
	var lookups []func() error
	for i := range 10 {
		lookups = append(lookups, background(func() error {
			got, err := lookUp(t.Context(), resolver, fmt.Sprint(i, ".", serverName, "."), network == "udp")
			if len(got) != 1 || got[0].Unmap().String() != fmt.Sprint("203.0.113.", i) {
				return errors.Join(fmt.Errorf("name %d has the addresses %v", i, got), err)
			}
			return nil
		}))
	}
	for _, wait := range lookups {
		if err := wait(); err != nil {
			t.Error(err)
		}
	}
	must(t, errors.Join(server.Shutdown(), served()))
}

// primeResolver has package net make its global channels, which must not be in a bubble.
func primeResolver(t *testing.T) {
	nowhere := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return nil, io.EOF }}
	_, _ = nowhere.LookupHost(t.Context(), serverName)
}

func TestDNSAsAStream(t *testing.T) {
	primeResolver(t)
	everywhere(t, func(t *testing.T, n *network) {
		l, dial := n.listen()
		checkDNS(t, &dns.Server{Listener: l.Streams()}, dial, "tcp")
		n.idle()
	})
}

func TestDNSAsPackets(t *testing.T) {
	primeResolver(t)
	everywhere(t, func(t *testing.T, n *network) {
		p := n.listenPacket(lanetest.ServerAddr)
		checkDNS(t, &dns.Server{PacketConn: p}, n.dialer(p.URL()), "udp")
		n.idle() // for the lookups that were given up
	})
}

func TestQUICOverListenPacket(t *testing.T) {
	everywhere(t, func(t *testing.T, n *network) {
		serverTLS, clientTLS := tlsConfigs(t)
		serverTLS.NextProtos, clientTLS.NextProtos = []string{"echo"}, []string{"echo"}
		serverSide, clientSide := n.listenPacket(lanetest.ServerAddr), n.listenPacket(lanetest.ClientAddr)
		addr, err := clientSide.AddPeer(n.route(serverSide.URL()).String())
		must(t, err)
		server, client := &quic.Transport{Conn: serverSide}, &quic.Transport{Conn: clientSide}
		defer server.Close()
		defer client.Close()

		l, err := server.Listen(serverTLS, nil)
		must(t, err)
		served := background(func() error {
			c, err := l.Accept(t.Context())
			if err != nil {
				return err
			}
			stream, err := c.AcceptStream(t.Context())
			if err != nil {
				return err
			}
			_, err = io.Copy(stream, stream)
			return errors.Join(err, stream.Close())
		})
		c, err := client.Dial(t.Context(), addr, clientTLS, nil)
		must(t, err)
		stream, err := c.OpenStream()
		must(t, err)
		checkEcho(t, stream, stream.Close)
		must(t, errors.Join(served(), c.CloseWithError(0, "")))
	})
}
