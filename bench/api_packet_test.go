package main

import (
	"fmt"
	"log/slog"
	"net"
	"testing"

	"github.com/lanes/lanes"
)

var peerCounts = []int{1, 500}

// onEachCrowd runs f on a PacketConn with 1 and with 500 peers, each of which it has heard from.
func onEachCrowd(b *testing.B, f func(b *testing.B, payload []byte, pc net.PacketConn, peers []*lanes.Conn, addrs []net.Addr)) {
	for _, count := range peerCounts {
		b.Run(fmt.Sprint("peers=", count), func(b *testing.B) {
			onEach(b, func(b *testing.B, scheme string, payload []byte) {
				quiet := &lanes.Config{Logger: slog.New(slog.DiscardHandler)} // about each peer that leaves
				pc, err := lanes.ListenPacket(scheme+"://127.0.0.1:0?lane=reliable-ordered", quiet)
				must(b, err)
				b.Cleanup(func() { pc.Close() })
				peers, addrs := make([]*lanes.Conn, count), make([]net.Addr, count)
				for i := range peers {
					peers[i] = dial(b, pc.URL())
					must(b, peers[i].Send(0, []byte{0}))
					_, addrs[i], err = pc.ReadFrom(make([]byte, 1))
					must(b, err)
				}
				f(b, payload, pc, peers, addrs)
			})
		})
	}
}

// BenchmarkReadFrom has the peers send in turn.
func BenchmarkReadFrom(b *testing.B) {
	onEachCrowd(b, func(b *testing.B, payload []byte, pc net.PacketConn, peers []*lanes.Conn, _ []net.Addr) {
		pump(b, payload, func(i int) error { return peers[i%len(peers)].Send(0, payload) }, func(buf []byte) ([]byte, error) {
			n, _, err := pc.ReadFrom(buf)
			return buf[:n], err
		})
	})
}

// BenchmarkWriteTo writes to the peers in turn.
func BenchmarkWriteTo(b *testing.B) {
	onEachCrowd(b, func(b *testing.B, payload []byte, pc net.PacketConn, peers []*lanes.Conn, addrs []net.Addr) {
		turn := -1
		pump(b, payload, func(i int) error {
			_, err := pc.WriteTo(payload, addrs[i%len(addrs)])
			return err
		}, func(buf []byte) ([]byte, error) {
			turn++
			n, _, err := peers[turn%len(peers)].ReadFrom(buf)
			return buf[:n], err
		})
	})
}

// onEachListener is onEachCrowd for a Listener, which gives the figures to hold a PacketConn's against.
func onEachListener(b *testing.B, f func(b *testing.B, payload []byte, peers, accepted []*lanes.Conn)) {
	for _, count := range peerCounts {
		b.Run(fmt.Sprint("peers=", count), func(b *testing.B) {
			onEach(b, func(b *testing.B, scheme string, payload []byte) {
				l := listen(b, scheme)
				peers, accepted := make([]*lanes.Conn, count), make([]*lanes.Conn, count)
				for i := range peers {
					peers[i] = dial(b, l.URL())
					var err error
					accepted[i], err = l.AcceptConn(b.Context())
					must(b, err)
					b.Cleanup(func() { accepted[i].Abort(0, "") })
				}
				f(b, payload, peers, accepted)
			})
		})
	}
}

// BenchmarkReceiveFromPeers is BenchmarkReadFrom with Send and Receive.
func BenchmarkReceiveFromPeers(b *testing.B) { onEachListener(b, pumpInTurn) }

// BenchmarkSendToPeers is BenchmarkWriteTo with Send and Receive.
func BenchmarkSendToPeers(b *testing.B) {
	onEachListener(b, func(b *testing.B, payload []byte, peers, accepted []*lanes.Conn) {
		pumpInTurn(b, payload, accepted, peers)
	})
}

func pumpInTurn(b *testing.B, payload []byte, from, to []*lanes.Conn) {
	ctx, turn := b.Context(), -1
	pump(b, payload, func(i int) error { return from[i%len(from)].Send(0, payload) }, func(buf []byte) ([]byte, error) {
		turn++
		m, err := to[turn%len(to)].Receive(ctx, buf)
		return m.Data, err
	})
}
