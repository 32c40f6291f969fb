package udpbackend_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/netsim"
	"github.com/lanes/lanes/udpbackend"
)

// A pair is a connection made through package lanes.
type pair struct {
	*netsim.Network
	t                          *testing.T
	listener                   *lanes.Listener
	client, server             *lanes.Conn
	clientSocket, serverSocket *netsim.Conn
}

func connect(t *testing.T, link netsim.Link, cfg lanes.Config) *pair { return connectSeeded(t, 1, link, cfg) }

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

func TestMigration(t *testing.T) {
	for name, carry := range map[string]func(*pair, flow) result{"upload": (*pair).upload, "download": (*pair).download} {
		bubble(t, name, func(t *testing.T) {
			p := connect(t, plain, lanes.Config{})
			for _, addr := range []string{"198.51.100.1:5001", "198.51.100.2:5000"} {
				time.AfterFunc(500*ms, func() { _ = p.clientSocket.Rebind(addr) })
				atMost(t, "longest gap", carry(p, flow{1000, 1000, ms}).longestGap(), 500*ms)
				if got := p.server.RemoteAddr().String(); got != addr {
					t.Errorf("the peer is at %s, want %s", got, addr)
				}
			}
		})
	}
}

// TestUnprovenPathGetsLittle copies the dialer's packets from an address that never answers.
func TestUnprovenPathGetsLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := connect(t, plain, lanes.Config{})
		stranger := must(p.Listen("198.51.100.9:9"))
		var asked, replied int
		check(t, p.SetRoute(server.Addr(), stranger.AddrPort().Addr(), netsim.Link{Drop: func(packet netsim.Packet) bool {
			replied += len(packet.Data)
			return true
		}}))
		check(t, p.SetRoute(stranger.AddrPort().Addr(), server.Addr(), netsim.Link{Delay: ms}))
		check(t, p.SetRoute(netip.MustParseAddrPort(clientAddr).Addr(), server.Addr(), with(plain, func(l *netsim.Link) {
			l.Drop = func(packet netsim.Packet) bool {
				asked += len(packet.Data)
				go stranger.WriteToUDPAddrPort(bytes.Clone(packet.Data), server) //nolint:errcheck // It counts as loss.
				return false
			}
		})))
		p.download(bulk(1 << 20))
		check(t, p.SetLink(plain)) // orders the counters before the reads
		if got := p.server.RemoteAddr().String(); got != clientAddr || replied == 0 || replied > 3*asked {
			t.Errorf("the peer is at %s; %d bytes in reply to %d", got, replied, asked)
		}
	})
}

func TestMTU(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := connect(t, plain, lanes.Config{})
		p.upload(flow{10, 100, 10 * ms})
		atMost(t, "MTU with only small packets", p.client.Stats().MTU, 1200)
		for _, step := range []struct{ path, want int }{{1500, 1472}, {1400, 1392}, {1232, 1200}, {1500, 1472}} {
			check(t, p.SetLink(with(plain, func(l *netsim.Link) { l.MTU = step.path })))
			atMost(t, "longest gap", p.upload(bulk(3<<20)).longestGap(), time.Second)
			if got := p.client.Stats().MTU; got != step.want {
				t.Errorf("MTU is %d on a path of %d, want %d", got, step.path, step.want)
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestKeyUpdate(t *testing.T) {
	udpbackend.SetKeyLifetime(t, 20)
	synctest.Test(t, func(t *testing.T) {
		p := connect(t, with(plain, func(l *netsim.Link) { l.Loss, l.Reorder, l.Duplicate = 0.05, 0.1, 0.05 }), lanes.Config{})
		p.upload(flow{1000, 1000, 2 * ms})
		p.download(flow{1000, 1000, 2 * ms})
	})
}

func TestOutage(t *testing.T) {
	for _, length := range []time.Duration{300 * ms, 2 * time.Second, time.Minute} {
		bubble(t, length.String(), func(t *testing.T) {
			p := connect(t, plain, lanes.Config{Timeout: 2 * time.Minute})
			time.AfterFunc(time.Second, func() { _ = p.SetLink(netsim.Link{Loss: 1}) })
			time.AfterFunc(time.Second+length, func() { _ = p.SetLink(plain) })
			atMost(t, "gap beyond the outage", p.upload(bulk(4<<20)).longestGap()-length, 550*ms)
			atMost(t, "packets sent into the outage", p.Stats().Lost.Packets, 300+int64(30*length.Seconds()))
		})
	}
}

func TestJitterCausesNoResends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := connect(t, with(plain, func(l *netsim.Link) { l.Jitter = 20 * ms }), lanes.Config{})
		atMost(t, "wire", p.upload(flow{100, 100_000, 100 * ms}).wire, 1.15)
	})
}

func TestLossyBulk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 32 << 20
		r := connect(t, netsim.Link{Delay: 25 * ms, Rate: 50e6, Loss: 0.02}, lanes.Config{}).upload(bulk(size))
		atMost(t, "wire", r.wire, 1.15)
		atMost(t, "seconds at 42 Mbit/s", r.arrivals[len(r.arrivals)-1].Seconds(), size*8/42e6)
	})
}

func TestRedundancy(t *testing.T) {
	for name, tc := range map[string]struct {
		link netsim.Link
		p99  time.Duration
		wire float64
	}{
		"clean":  {netsim.Link{Delay: 25 * ms}, 25 * ms, 2.3},
		"lossy":  {netsim.Link{Delay: 25 * ms, Loss: 0.05}, 34 * ms, 5},
		"fading": {netsim.Link{Delay: 60 * ms, BurstLoss: 0.08}, 180 * ms, 5},
	} {
		bubble(t, name, func(t *testing.T) {
			r := connect(t, tc.link, lanes.Config{}).upload(flow{3600, 100, time.Second / 60})
			atMost(t, "p99", r.p99(), tc.p99)
			atMost(t, "wire", r.wire, tc.wire)
		})
	}
}

func TestAcksRideOnData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := connect(t, netsim.Link{Delay: ms}, lanes.Config{})
		time.Sleep(50 * ms)
		before := p.Stats().Offered.Packets
		for range 100 {
			p.upload(flow{count: 1, size: 64})
			p.download(flow{count: 1, size: 64})
		}
		atMost(t, "packets for 100 round trips", p.Stats().Offered.Packets-before, 200)
	})
}

func TestCorruptPacketsAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := connect(t, plain, lanes.Config{})
		check(t, p.SetRoute(p.clientSocket.AddrPort().Addr(), server.Addr(), with(plain, func(l *netsim.Link) { l.Corrupt = 0.1 })))
		p.upload(flow{1000, 100, ms})
		if p.listener.Stats().Garbage == 0 {
			t.Errorf("%d packets were corrupted, and none counted", p.Stats().Corrupted.Packets)
		}
	})
}

// end keeps c sending at 20 Hz, and returns why it ended.
func end(t *testing.T, c *lanes.Conn, within time.Duration) *lanes.CloseError {
	t.Helper()
	for start := time.Now(); c.Send(0, []byte("hello")) == nil && time.Since(start) < within; {
		time.Sleep(50 * ms)
	}
	_, err := c.TryReceive(nil)
	closed, ok := errors.AsType[*lanes.CloseError](err)
	if !ok {
		t.Fatalf("after %v: %v", within, err)
	}
	return closed
}

func TestLostGoodbyesAreRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := connect(t, plain, lanes.Config{})
		check(t, p.SetLink(netsim.Link{Loss: 1}))
		p.server.Abort(7, "kicked")
		check(t, p.SetLink(plain))
		if got := end(t, p.client, 300*ms); got.Code != 7 || got.Reason != "kicked" || !got.Remote {
			t.Errorf("got %v", got)
		}
	})
}

func TestRestartResets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := lanes.Config{TLS: &tls.Config{Certificates: []tls.Certificate{certificate(0)}}}
		p := connect(t, plain, cfg)
		p.serverSocket.Close()
		cfg.Socket = must(p.Listen(serverAddr))
		defer must(lanes.Listen("udp://"+serverAddr, &cfg)).Close()
		if got := end(t, p.client, 300*ms); !got.Remote {
			t.Errorf("got %v", got)
		}
	})
}
