package main

import (
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/bench/internal/contestant"
	"github.com/lanes/lanes/bench/internal/message"
)

// Benchmarks of cases that the workloads do not cover, with both ends in this process.

// BenchmarkKinds times each kind of lane. One operation is one message delivered. Since some kinds never make
// a sender wait, on all of them it stays at most 512 KiB or two messages ahead of the reader.
func BenchmarkKinds(b *testing.B) {
	for _, scheme := range []string{"udp", "quic"} {
		for _, size := range []int{1, 64, 1000, 32 << 10, 1 << 20, 16 << 20} {
			for kind := range lanes.UnreliableUnordered + 1 {
				if kind.Reliability() == lanes.Reliable || size <= lanes.MaxUnreliableMessageSize {
					b.Run(fmt.Sprintf("%s/%dB/%v", scheme, size, kind), func(b *testing.B) { timeKind(b, scheme, kind, size) })
				}
			}
		}
	}
}

func timeKind(b *testing.B, scheme string, kind lanes.Kind, size int) {
	client, server := connect(b, scheme)
	payload, buf := message.Random(size), make([]byte, size)
	burst := max(1, 256<<10/(size+8))
	read := make(chan struct{}, 2) // a token for each burst that is read
	read <- struct{}{}
	read <- struct{}{}
	go func() {
		// A burst with a message missing earns no token.
		for patience := time.NewTimer(0); client.Err() == nil; {
			patience.Reset(5*time.Millisecond + time.Duration(size)*10)
			select {
			case <-read:
			case <-patience.C:
			}
			for range burst {
				_ = client.Send(int(kind), payload) // the reader sees any failure
			}
		}
	}()
	b.SetBytes(int64(size))
	b.ResetTimer()
	for i := range b.N {
		m, err := server.Receive(b.Context(), buf)
		must(b, errorUnless(m.Data, payload, err))
		if i%burst == burst-1 && len(read) < cap(read) {
			read <- struct{}{}
		}
	}
}

// A setting is one way to depart from a single flow on IPv4 loopback with the defaults.
type setting struct {
	name      string
	flows     int  // each on a lane or a stream of its own
	oneLane   bool // the flows share one lane; quic-go cannot share a stream
	bothWays  bool
	ipv6      bool
	ownSocket bool
	noGSO     bool
	compress  bool
}

var settings = []setting{
	{name: "plain", flows: 1},
	{name: "both-ways", flows: 1, bothWays: true},
	{name: "64-lanes", flows: 64},
	{name: "16-goroutines", flows: 16, oneLane: true},
	{name: "ipv6", flows: 1, ipv6: true},
	{name: "own-socket", flows: 1, ownSocket: true},
	{name: "no-gso", flows: 1, noGSO: true},
	{name: "compression", flows: 1, compress: true},
}

func (s setting) address() string {
	if s.ipv6 {
		return "[::1]:0"
	}
	return "127.0.0.1:0"
}

// socket returns a socket with the buffers that quic-go would ask for.
func (s setting) socket(b *testing.B) net.PacketConn {
	socket, err := net.ListenPacket("udp", s.address())
	if err != nil && s.ipv6 {
		b.Skip(err)
	}
	must(b, err)
	b.Cleanup(func() { socket.Close() })
	must(b, socket.(*net.UDPConn).SetReadBuffer(7<<20))
	return socket
}

// A flow is the two ends of a lane or a stream.
type flow struct{ client, server io.ReadWriter }

// BenchmarkSettings times reliable ordered messages in each setting, beside quic-go used directly.
// The payload is random, so compression is all cost, and quic-go does without it.
func BenchmarkSettings(b *testing.B) {
	for _, s := range settings {
		for _, size := range []int{64, 32 << 10} {
			for _, transport := range []string{"udp", "quic", "quic-go"} {
				b.Run(fmt.Sprintf("%s/%dB/%s", s.name, size, transport), func(b *testing.B) {
					if s.noGSO {
						b.Setenv("LANES_DISABLE_GSO", "1")
						b.Setenv("QUIC_GO_DISABLE_GSO", "true")
					}
					if transport == "quic-go" {
						pumpFlows(b, s, size, quicFlows(b, s))
					} else {
						pumpFlows(b, s, size, lanesFlows(b, s, transport))
					}
				})
			}
		}
	}
}

func pumpFlows(b *testing.B, s setting, size int, flows []flow) {
	for _, f := range flows {
		if s.bothWays {
			flows = append(flows, flow{f.server, f.client})
		}
	}
	payload, each := message.Random(size), (b.N+len(flows)-1)/len(flows)
	var all sync.WaitGroup
	repeat := func(f func(buf []byte) error) {
		all.Go(func() {
			buf := make([]byte, size)
			for range each {
				if err := f(buf); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	b.SetBytes(int64(size))
	b.ResetTimer()
	for _, f := range flows {
		repeat(func([]byte) error {
			_, err := f.client.Write(payload)
			return err
		})
		repeat(func(buf []byte) error {
			_, err := io.ReadFull(f.server, buf)
			return errorUnless(buf, payload, err)
		})
	}
	all.Wait()
	b.StopTimer()
}

func lanesFlows(b *testing.B, s setting, scheme string) (flows []flow) {
	count := s.flows
	if s.oneLane {
		count = 1
	}
	listening, dialing := lanes.Config{Lanes: make([]lanes.LaneConfig, count)}, lanes.Config{}
	if sockets := [2]net.PacketConn{s.socket(b), s.socket(b)}; s.ownSocket {
		listening.Socket, dialing.Socket = sockets[0], sockets[1]
	}
	l, err := lanes.Listen(scheme+"://"+s.address(), &listening)
	must(b, err)
	defer l.Close()
	client, err := lanes.Dial(b.Context(), l.URL(), &dialing)
	must(b, err)
	server, err := l.AcceptConn(b.Context())
	must(b, err)
	b.Cleanup(func() { client.Abort(0, ""); server.Abort(0, "") })
	if s.compress {
		must(b, client.SetCompression(0))
	}
	for i := range s.flows {
		flows = append(flows, flow{client.Lane(i % count), server.Lane(i % count)})
	}
	return flows
}

// quicEnds returns a quic-go listener, and a function that dials it.
func quicEnds(b *testing.B, s setting) (*quic.Listener, func() (*quic.Conn, error)) {
	serverTLS, clientTLS, err := contestant.TLSPair()
	must(b, err)
	serverTLS.SessionTicketsDisabled = true
	l, err := quic.Listen(s.socket(b), serverTLS, nil)
	must(b, err)
	b.Cleanup(func() { l.Close() })
	return l, func() (*quic.Conn, error) { return quic.DialAddr(b.Context(), l.Addr().String(), clientTLS, nil) }
}

func quicFlows(b *testing.B, s setting) (flows []flow) {
	l, dial := quicEnds(b, s)
	client, err := dial()
	must(b, err)
	b.Cleanup(func() { _ = client.CloseWithError(0, "") })
	server, err := l.Accept(b.Context())
	must(b, err)
	for range s.flows {
		out, err := client.OpenStream()
		must(b, err)
		hello := []byte{0} // a stream is announced by its first byte
		_, err = out.Write(hello)
		must(b, err)
		in, err := server.AcceptStream(b.Context())
		must(b, err)
		_, err = io.ReadFull(in, hello)
		must(b, err)
		flows = append(flows, flow{out, in})
	}
	return flows
}

// BenchmarkHandshake times a dial, its accept and its close, four at a time.
func BenchmarkHandshake(b *testing.B) {
	run := func(b *testing.B, connect func() error) {
		b.SetParallelism(2)
		b.ResetTimer()
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				if err := connect(); err != nil {
					b.Error(err)
				}
			}
		})
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "handshakes/s")
	}
	for _, scheme := range []string{"udp", "quic"} {
		b.Run(scheme, func(b *testing.B) {
			l := listen(b, scheme)
			run(b, func() error {
				c, err := lanes.Dial(b.Context(), l.URL(), nil)
				if err != nil {
					return err
				}
				defer c.Close()
				_, err = l.Accept()
				return err
			})
		})
	}
	b.Run("quic-go", func(b *testing.B) {
		l, dial := quicEnds(b, setting{})
		// Here a dial returns before the listener has the connection, and an early close would lose that.
		var turns sync.Mutex
		accepted := make(map[int]chan struct{})
		arrival := func(addr net.Addr) chan struct{} {
			turns.Lock()
			defer turns.Unlock()
			port := addr.(*net.UDPAddr).Port
			if accepted[port] == nil {
				accepted[port] = make(chan struct{}, 1)
			}
			return accepted[port]
		}
		go func() {
			for c, err := l.Accept(b.Context()); err == nil; c, err = l.Accept(b.Context()) {
				arrival(c.RemoteAddr()) <- struct{}{}
			}
		}()
		run(b, func() error {
			c, err := dial()
			if err != nil {
				return err
			}
			<-arrival(c.LocalAddr())
			return c.CloseWithError(0, "")
		})
	})
}
