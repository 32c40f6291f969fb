package udpbackend_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/netsim"
)

// A pair is a connection made through package lanes.
type pair struct {
	*netsim.Network
	t                          *testing.T
	listener                   *lanes.Listener
	client, server             *lanes.Conn
	clientSocket, serverSocket *netsim.Conn
}

func connect(t *testing.T, link netsim.Link, cfg lanes.Config) *pair {
	return connectSeeded(t, 1, link, cfg)
}

func connectSeeded(t *testing.T, seed uint64, link netsim.Link, cfg lanes.Config) *pair {
	p := &pair{Network: netsim.New(seed, link), t: t}
	p.serverSocket, p.clientSocket = must(p.Listen(serverAddr)), must(p.Listen(clientAddr))
	cfg.Socket = p.serverSocket
	p.listener = must(lanes.Listen("udp://"+serverAddr, &cfg))
	t.Cleanup(func() { p.listener.Close() })
	p.client = must(lanes.Dial(t.Context(), p.listener.URL(), &lanes.Config{Socket: p.clientSocket, Timeout: cfg.Timeout}))
	t.Cleanup(func() { p.client.Abort(0, "") })
	p.server = must(p.listener.AcceptConn(t.Context()))
	t.Cleanup(func() { p.server.Abort(0, "") })
	return p
}

// A flow is messages of one size on the reliable ordered lane: one each period, or flat out if that is zero.
type flow struct {
	count, size int
	period      time.Duration
}

func bulk(bytes int) flow { return flow{count: bytes / (32 << 10), size: 32 << 10} }

// A result says when each message arrived, since the start, and how long it took.
type result struct {
	arrivals, delays []time.Duration
	wire             float64 // bytes offered to the link in both directions, per payload byte
}

func (r result) p99() time.Duration {
	return slices.Sorted(slices.Values(r.delays))[len(r.delays)*99/100]
}

func (r result) longestGap() (gap time.Duration) {
	for i := 1; i < len(r.arrivals); i++ {
		gap = max(gap, r.arrivals[i]-r.arrivals[i-1])
	}
	return gap
}

// carry sends a flow, and checks that each message arrives whole and in order.
func (p *pair) carry(from, to *lanes.Conn, f flow) (r result) {
	p.t.Helper()
	start, before := time.Now(), p.Stats().Offered.Bytes
	message := func(i int) []byte {
		return binary.BigEndian.AppendUint32(bytes.Repeat([]byte{byte(i)}, f.size-4), uint32(i))
	}
	go func() {
		for i := 0; i < f.count && from.Send(0, message(i)) == nil; i++ {
			time.Sleep(f.period)
		}
	}()
	ctx, cancel := context.WithTimeout(p.t.Context(), 5*time.Minute)
	defer cancel()
	for i := range f.count {
		m, err := to.Receive(ctx, nil)
		if err != nil || !bytes.Equal(m.Data, message(i)) {
			p.t.Fatalf("message %d has %d bytes or is wrong: %v", i, len(m.Data), err)
		}
		r.arrivals = append(r.arrivals, time.Since(start))
		r.delays = append(r.delays, time.Since(start)-time.Duration(i)*f.period)
	}
	r.wire = float64(p.Stats().Offered.Bytes-before) / float64(f.count*f.size)
	time.Sleep(f.period)
	return r
}

func (p *pair) upload(f flow) result   { return p.carry(p.client, p.server, f) }
func (p *pair) download(f flow) result { return p.carry(p.server, p.client, f) }

func atMost[T int | int64 | float64 | time.Duration](t *testing.T, what string, got, limit T) {
	t.Helper()
	if t.Logf("%s: %v", what, got); got > limit {
		t.Errorf("%s: %v, want at most %v", what, got, limit)
	}
}

var plain = netsim.Link{Delay: 25 * ms, Rate: 20e6}

func with(link netsim.Link, change func(*netsim.Link)) netsim.Link {
	change(&link)
	return link
}
