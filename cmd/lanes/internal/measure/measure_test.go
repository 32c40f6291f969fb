package measure

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/netsim"
)

func startServer(t *testing.T, scheme string) string {
	t.Helper()
	server, err := Listen(scheme+"://127.0.0.1:0", nil)
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan error)
	go func() { served <- server.Serve(t.Context()) }()
	t.Cleanup(func() {
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	return server.URL()
}

func TestCountsAreTheReceivers(t *testing.T) {
	// Messages of this size fit no packet with another, and only their packets are that large.
	const size = 1000
	for _, scheme := range []string{"udp", "quic"} {
		t.Run(scheme, func(t *testing.T) {
			url := startServer(t, scheme)
			var phase string
			large := 0
			link := netsim.Link{Drop: func(p netsim.Packet) bool {
				toServer := strings.Contains(url, p.To.String())
				if phase != "latency" || !toServer || len(p.Data) < size || len(p.Data) > size+100 {
					return false
				}
				large++
				return large%2 == 0
			}}
			r, err := Plan{
				URL: url, Kind: lanes.UnreliableUnordered, Link: &link,
				Large: size, Small: size, Duration: 500 * time.Millisecond, Hz: 100,
				OnPhase: func(name string) { phase = name },
			}.Run(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			if echoed := uint64(len(r.RoundTrips)); echoed == 0 || echoed > r.Delivered || r.Delivered >= r.Sent {
				t.Errorf("sent %d, delivered %d, echoed %d", r.Sent, r.Delivered, echoed)
			}
		})
	}
}

func TestThroughputIsWhatCrossedTheLink(t *testing.T) {
	// An unreliable lane accepts messages far faster than this.
	link := netsim.Link{Rate: 2_000_000}
	r, err := Plan{
		URL: startServer(t, "udp"), Kind: lanes.UnreliableUnordered, Link: &link,
		Large: 1000, Small: 1000, Duration: 300 * time.Millisecond, Hz: 500, OnPhase: func(string) {},
	}.Run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if r.BitsPerSecond == 0 || r.BitsPerSecond > 2*float64(link.Rate) || r.Hz*1000*8 > float64(link.Rate)/2 {
		t.Errorf("%v bit/s, and latency at %v Hz, on a link of %d bit/s", r.BitsPerSecond, r.Hz, link.Rate)
	}
}

func TestServerEndsAConnectionThatBreaksAGuarantee(t *testing.T) {
	conn, err := lanes.Dial(t.Context(), startServer(t, "udp"), config())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Abort(0, "")
	if err := conn.Send(0, []byte("not a message of ours")); err != nil {
		t.Fatal(err)
	}
	_, err = conn.Receive(t.Context(), nil)
	if closed, ok := errors.AsType[*lanes.CloseError](err); !ok || !strings.Contains(closed.Reason, "damaged") {
		t.Errorf("got %v", err)
	}
}

func TestCancelEndsARun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	plan := Plan{URL: startServer(t, "udp"), Large: 64, Small: 64, Duration: time.Hour, Hz: 1}
	plan.OnPhase = func(string) { time.AfterFunc(50*time.Millisecond, cancel) }
	if _, err := plan.Run(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestChecker(t *testing.T) {
	source := newSource(MinSize)
	messages := [][]byte{nil}
	for range 3 {
		messages = append(messages, slices.Clone(source.next(0)))
	}
	const damaged = 4
	messages = append(messages, slices.Clone(messages[2]))
	messages[damaged][MinSize-1] ^= 1

	for _, tc := range []struct {
		order  []int
		passes []lanes.Kind
	}{
		{[]int{1, 2, 3}, Kinds},
		{[]int{1, 3}, Kinds[1:]},
		{[]int{2, 1}, []lanes.Kind{lanes.ReliableUnordered, lanes.UnreliableUnordered}},
		{[]int{1, 2, 2}, nil},
		{[]int{1, damaged}, nil},
		{[]int{0}, nil},
	} {
		for _, kind := range Kinds {
			var (
				c   checker
				err error
			)
			for _, i := range tc.order {
				err = errors.Join(err, c.check(kind, messages[i]))
			}
			if (err == nil) != slices.Contains(tc.passes, kind) {
				t.Errorf("%v on %v: got %v", tc.order, kind, err)
			}
		}
	}
}

func TestPercentile(t *testing.T) {
	var r Result
	for i := range 100 {
		if _, ok := r.Percentile(99); ok {
			t.Fatalf("a p99 from %d round trips", i)
		}
		r.RoundTrips = append(r.RoundTrips, time.Duration(i+1))
	}
	for _, p := range []int{50, 90, 99} {
		if got, ok := r.Percentile(p); !ok || got != time.Duration(p) {
			t.Errorf("p%d of 1 to 100 is %d, %v", p, got, ok)
		}
	}
}
