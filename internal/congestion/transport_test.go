package congestion_test

import (
	"encoding/binary"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/netsim"
)

// These tests put the controller where it works: under the public API, over a simulated network.

const (
	ms  = time.Millisecond
	sec = time.Second

	bulkLane, urgentLane = 0, 1
)

var (
	transportCells = flag.Uint64("transport.cells", 6, "number of random links in TestTransportSweep")
	transportFirst = flag.Uint64("transport.first", 0, "seed of the first link in TestTransportSweep")

	senderHost, receiverHost = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
)

// bed is a link between two hosts. It lives in a synctest bubble.
type bed struct {
	*testing.T
	*netsim.Network
	running sync.WaitGroup
}

func onLink(t *testing.T, seed uint64, link netsim.Link, test func(*bed)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		link.MTU = 1472
		b := &bed{T: t, Network: netsim.New(seed, link)}
		t.Cleanup(b.running.Wait)
		test(b)
	})
}

func (b *bed) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bed) atLeast(what string, got, limit float64) {
	b.Helper()
	b.report(got >= limit)("%s: %.4g, want at least %.4g", what, got, limit)
}

func (b *bed) atMost(what string, got, limit float64) {
	b.Helper()
	b.report(got <= limit)("%s: %.4g, want at most %.4g", what, got, limit)
}

func (b *bed) report(ok bool) func(string, ...any) {
	if ok {
		return b.Logf
	}
	return b.Errorf
}

func (b *bed) config(host netip.Addr) *lanes.Config {
	socket, err := b.Listen(netip.AddrPortFrom(host, 0).String())
	b.must(err)
	b.Cleanup(func() { _ = socket.Close() })
	return &lanes.Config{Socket: socket, Lanes: []lanes.LaneConfig{bulkLane: {}, urgentLane: {Priority: 1}}}
}

// transfer is a connection that carries bulk from one host to the other, flat out.
type transfer struct {
	from, to *lanes.Conn
	bytes    atomic.Int64
}

func (b *bed) bulk(scheme string) *transfer {
	cfg := b.config(receiverHost)
	listener, err := lanes.Listen(scheme+"://"+cfg.Socket.LocalAddr().String(), cfg)
	b.must(err)
	b.Cleanup(func() { _ = listener.Close() })
	f := new(transfer)
	f.from, err = lanes.Dial(b.Context(), listener.URL(), b.config(senderHost))
	b.must(err)
	b.Cleanup(func() { f.from.Abort(0, "") })
	f.to, err = listener.AcceptConn(b.Context())
	b.must(err)
	b.Cleanup(func() { f.to.Abort(0, "") })

	b.running.Go(func() {
		for message := make([]byte, 32<<10); f.from.Send(bulkLane, message) == nil; {
			continue
		}
	})
	b.receive(f.to, bulkLane, func(p []byte) { f.bytes.Add(int64(len(p))) })
	return f
}

func (b *bed) receive(c *lanes.Conn, lane int, use func([]byte)) {
	b.running.Go(func() {
		for buf := make([]byte, 32<<10); ; {
			m, err := c.Receive(b.Context(), buf, lane)
			if err != nil {
				return
			}
			use(m.Data)
		}
	})
}

// mbit returns the Mbit/s of payload that arrived, if the transfer began d ago.
func (f *transfer) mbit(d time.Duration) float64 { return float64(f.bytes.Load()) * 8e-6 / d.Seconds() }

func TestTransportLossyBulk(t *testing.T) {
	onLink(t, 1, netsim.Link{Rate: 50e6, Delay: 25 * ms, Loss: 0.02, Queue: 50 * ms}, func(b *bed) {
		f := b.bulk("udp")
		time.Sleep(6 * sec)
		b.atLeast("Mbit/s", f.mbit(6*sec), 42)
		b.atMost("wire bytes per byte", float64(b.Stats().Offered.Bytes)/float64(f.bytes.Load()), 1.15)
	})
}

// TestTransportLongAndLossy needs the lane's window to grow as fast as the controller's, in spite of gaps.
func TestTransportLongAndLossy(t *testing.T) {
	onLink(t, 1, netsim.Link{Rate: 100e6, Delay: 100 * ms, Loss: 0.1, Queue: 100 * ms}, func(b *bed) {
		f := b.bulk("udp")
		time.Sleep(15 * sec)
		b.atLeast("share", f.mbit(15*sec)/90, 0.75)
	})
}

func TestTransportMixed(t *testing.T) {
	onLink(t, 1, netsim.Link{Rate: 20e6, Delay: 25 * ms, Queue: 250 * ms}, func(b *bed) {
		const messages = 600
		f, start := b.bulk("udp"), time.Now()
		arrived := make(chan time.Duration, messages)
		b.receive(f.to, urgentLane, func(p []byte) {
			arrived <- time.Since(start) - time.Duration(binary.BigEndian.Uint64(p))
		})
		message := make([]byte, 100)
		for range messages {
			binary.BigEndian.PutUint64(message, uint64(time.Since(start)))
			b.must(f.from.Send(urgentLane, message))
			time.Sleep(sec / 60)
		}
		b.atLeast("Mbit/s", f.mbit(time.Since(start)), 17)
		time.Sleep(100 * ms)
		b.atLeast("urgent messages", float64(len(arrived)), messages)
		delays := make([]time.Duration, len(arrived))
		for i := range delays {
			delays[i] = <-arrived
		}
		slices.Sort(delays)
		b.atMost("p99 of their delay in ms", delays[len(delays)*99/100].Seconds()*1e3, 45)
	})
}

func TestTransportSharing(t *testing.T) {
	for rival, share := range map[string]float64{"quic": 0.2, "udp": 0.35} {
		for _, queue := range []time.Duration{50 * ms, 250 * ms} {
			t.Run(fmt.Sprint(rival, queue), func(t *testing.T) {
				t.Parallel()
				onLink(t, 1, netsim.Link{Rate: 20e6, Delay: 25 * ms, Queue: queue}, func(b *bed) {
					theirs := b.bulk(rival)
					ours := b.bulk("udp")
					theirs.bytes.Store(0)
					time.Sleep(10 * sec)
					b.atLeast("our share", ours.mbit(10*sec)/20, share)
					b.atLeast("their share", theirs.mbit(10*sec)/20, share)
				})
			})
		}
	}
}

// TestTransportSweep runs bulk over random links, start-up included. In the middle third of some runs the
// rate is halved or doubled.
func TestTransportSweep(t *testing.T) {
	for seed := *transportFirst; seed < *transportFirst+*transportCells; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			forth, back, scale := randomLinks(seed)
			third := max(2*sec, 80*forth.Delay)
			onLink(t, seed, back, func(b *bed) {
				var f *transfer
				for _, scale := range []float64{1, scale, 1} {
					link := forth
					link.Rate = int64(float64(link.Rate) * scale)
					b.must(b.SetRoute(senderHost, receiverHost, link))
					if f == nil {
						f = b.bulk("udp")
					}
					time.Sleep(third)
				}
				// All that gets through counts as deliverable, though a twentieth of it is headers.
				deliverable := float64(forth.Rate) * 1e-6 * (2 + scale) / 3 * (1 - forth.Loss)
				what := fmt.Sprintf("seed %d, %v, rate x%v, %.2f Mbit/s back: share", seed, forth, scale, float64(back.Rate)*1e-6)
				b.atLeast(what, f.mbit(3*third)/deliverable, 0.75)
			})
		})
	}
}

func randomLinks(seed uint64) (forth, back netsim.Link, scale float64) {
	rng := rand.New(rand.NewPCG(seed, 3))
	between := func(lo, hi float64) float64 { return lo * math.Pow(hi/lo, rng.Float64()) }
	oneIn := func(n int) bool { return rng.IntN(n) == 0 }

	rate, rtt := between(1e6, 200e6), between(5, 300)*float64(ms)
	forth = netsim.Link{Rate: int64(rate), Delay: time.Duration(rtt / 2).Round(ms / 10), MTU: 1472}
	forth.Queue = max(time.Duration(between(0.1, 5)*rtt), 3*ms).Round(ms)
	if oneIn(2) {
		forth.Loss = float64(rng.IntN(16)) / 100
	}
	if oneIn(3) {
		forth.Jitter, forth.KeepOrder = time.Duration(between(1, 20))*ms, oneIn(2)
	}
	if oneIn(4) {
		forth.Reorder = math.Round(between(1, 50)) / 1000
	}
	back, scale = forth, 1
	if oneIn(4) {
		back.Rate = int64(rate / between(10, 50))
	}
	if oneIn(3) {
		scale = []float64{0.5, 2}[rng.IntN(2)]
	}
	return forth, back, scale
}
