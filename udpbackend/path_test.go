package udpbackend_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/netsim"
	"github.com/lanes/lanes/udpbackend"
)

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
		var asked, replied atomic.Int64
		check(t, p.SetRoute(server.Addr(), stranger.AddrPort().Addr(), netsim.Link{Drop: func(packet netsim.Packet) bool {
			replied.Add(int64(len(packet.Data)))
			return true
		}}))
		check(t, p.SetRoute(stranger.AddrPort().Addr(), server.Addr(), netsim.Link{Delay: ms}))
		check(t, p.SetRoute(netip.MustParseAddrPort(clientAddr).Addr(), server.Addr(), with(plain, func(l *netsim.Link) {
			l.Drop = func(packet netsim.Packet) bool {
				asked.Add(int64(len(packet.Data)))
				go stranger.WriteToUDPAddrPort(bytes.Clone(packet.Data), server) //nolint:errcheck // It counts as loss.
				return false
			}
		})))
		p.download(bulk(1 << 20))
		if got := p.server.RemoteAddr().String(); got != clientAddr || replied.Load() == 0 || replied.Load() > 3*asked.Load() {
			t.Errorf("the peer is at %s; %d bytes in reply to %d", got, replied.Load(), asked.Load())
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
