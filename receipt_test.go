package lanes_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

// A fateLog collects the receipts of numbered messages.
type fateLog struct {
	mu    sync.Mutex
	fates map[int][]lanes.Fate
}

func (l *fateLog) of(n int) lanes.SendOption {
	return lanes.WithReceipt(func(r lanes.Receipt) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.fates == nil {
			l.fates = make(map[int][]lanes.Fate)
		}
		l.fates[n] = append(l.fates[n], r.Fate)
	})
}

// get returns the one fate of message n.
func (l *fateLog) get(t *testing.T, n int) lanes.Fate {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.fates[n]) != 1 {
		t.Fatalf("message %d has the fates %v", n, l.fates[n])
	}
	return l.fates[n][0]
}

func (l *fateLog) want(t *testing.T, fates ...lanes.Fate) {
	t.Helper()
	for n, want := range fates {
		if got := l.get(t, n); got != want {
			t.Errorf("message %d is %v, want %v", n, got, want)
		}
	}
}

func TestDeliveredIsNeverWrong(t *testing.T) {
	for lane := range uu + 1 {
		t.Run(lanes.Kind(lane).String(), func(t *testing.T) {
			lanetest.Run(t, lanetest.Hostile, func(t *testing.T, w *lanetest.World) {
				client, server := w.Pair(nil)
				const count = 400
				var fates fateLog
				for i := range count {
					ttl := time.Duration(i%2) * 80 * time.Millisecond
					must(t, client.Send(lane, lanetest.Payload(i, []int{20, 20, 20, 900, 3000}[i%5]), fates.of(i), lanes.WithTTL(ttl)))
					time.Sleep(25 * time.Millisecond)
				}
				time.Sleep(time.Minute) // each has its fate by now, with no close to force one
				tally := make(map[lanes.Fate]int)
				for i := range count {
					tally[fates.get(t, i)]++
				}
				must(t, client.Close())
				got := numbers(t, drain(t, server, lane))
				for i := range count {
					fate := fates.get(t, i)
					if fate == lanes.Delivered && !slices.Contains(got, i) {
						t.Errorf("message %d is reported delivered, and did not arrive", i)
					}
					if lane <= ru && fate != lanes.Delivered && (fate != lanes.Expired || i%2 == 0) {
						t.Errorf("reliable message %d is %v", i, fate)
					}
				}
				resendsAll := w.Scheme == "quic" && lane == ro // what is in its stream cannot expire
				if tally[lanes.Delivered] < len(got)/2 || tally[lanes.Delivered] == count && !resendsAll {
					t.Errorf("%d arrived, and the fates are %v", len(got), tally)
				}
			})
		})
	}
}

func TestDeliveredMessageIsNotDroppedLater(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		var fates fateLog
		for i := range 2000 {
			must(t, client.Send(uu, lanetest.Payload(i, 1000), fates.of(i)))
			time.Sleep(2 * time.Millisecond)
		}
		time.Sleep(time.Second)
		must(t, client.Close())
		got := numbers(t, drain(t, server, uu))
		for i := range 2000 {
			if fate := fates.get(t, i); (fate == lanes.Delivered) != slices.Contains(got, i) {
				t.Fatalf("message %d is %v, and %d arrived", i, fate, len(got))
			}
		}
		if len(got) == 2000 {
			t.Error("the lane never filled")
		}
	})
}

func TestReceiptsEndWithTheConnection(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, _ := w.Pair(nil)
		w.Cut()
		var fates fateLog
		must(t, client.Send(ro, nil, fates.of(0)))
		must(t, client.Send(uu, nil, fates.of(1)))
		must(t, client.Send(ru, nil, lanes.WithReceipt(func(lanes.Receipt) { _ = client.Close() })))
		<-client.Done()
		fates.want(t, lanes.Lost, lanes.Lost)
	})
}

func TestTimeToLive(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		client, server := w.Pair(nil)
		var fates fateLog
		must(t, client.Send(ro, lanetest.Payload(0, 10), fates.of(0), lanes.WithTTL(time.Second)))
		time.Sleep(time.Second)
		// The first is begun when it expires, and the second is still queued behind it.
		must(t, client.Send(ro, lanetest.Payload(1, 900_000), fates.of(1), lanes.WithTTL(60*time.Millisecond)))
		must(t, client.Send(ro, lanetest.Payload(2, 10), fates.of(2), lanes.WithTTL(30*time.Millisecond)))
		must(t, client.Send(ro, lanetest.Payload(3, 10), fates.of(3)))
		must(t, client.Close())
		<-client.Done()
		if got := numbers(t, drain(t, server, ro)); !slices.Equal(got, []int{0, 3}) {
			t.Errorf("got %v", got)
		}
		fates.want(t, lanes.Delivered, lanes.Expired, lanes.Expired, lanes.Delivered)
		out, in := client.Stats(), server.Stats()
		if expired := out.SendDrops[lanes.DropExpired] + in.ReceiveDrops[lanes.DropExpired]; expired != 2 || out.BytesSent > 450_000 {
			t.Errorf("%d are counted as expired, and %d bytes were sent", expired, out.BytesSent)
		}
	})
}

func TestProgress(t *testing.T) {
	lanetest.Run(t, netsim.Link{Delay: 25 * time.Millisecond, Rate: 50e6, Loss: 0.001}, func(t *testing.T, w *lanetest.World) {
		client, _ := w.Pair(nil)
		const size = 4 << 20
		var steps []int
		must(t, client.Send(ro, make([]byte, size), lanes.WithProgress(func(confirmed, total int) {
			if steps = append(steps, confirmed); total != size {
				t.Errorf("the total is %d", total)
			}
		})))
		must(t, client.Close())
		<-client.Done()
		if len(steps) < 10 || !slices.IsSorted(steps) || slices.Index(steps, size) != len(steps)-1 {
			t.Error("the steps are", fmt.Sprint(steps[:min(len(steps), 20)]), "of", len(steps))
		}
	})
}
