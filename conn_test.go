package lanes_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

// The default lanes, by kind.
const (
	ro = iota
	ru
	rs
	us
	uu
)

var must = lanetest.Must

// drain reads a lane to its end.
func drain(t *testing.T, c *lanes.Conn, lane int) (messages [][]byte) {
	t.Helper()
	for {
		m, err := c.Receive(t.Context(), nil, lane)
		if err != nil {
			if !errors.Is(err, io.EOF) {
				t.Errorf("after %d messages: %v", len(messages), err)
			}
			return messages
		}
		messages = append(messages, m.Data)
	}
}

// suiteSizes has each size once: the smallest, those around every packet and buffer boundary, and the largest.
func suiteSizes(largest int) []int {
	sizes := []int{0, 1, 2, 3}
	for _, boundary := range []int{128, 256, lanes.MaxUnfragmented, 1140, 1200, 1280, 1410, 1472, 2048, 2300, 2830, 16384} {
		for size := boundary - 32; size <= boundary+32; size++ {
			sizes = append(sizes, size)
		}
	}
	sizes = append(sizes, 32<<10, 64<<10-1, 64<<10, 64<<10+1, 73_000, 330_000, largest)
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

func TestGuarantees(t *testing.T) {
	links := map[string]netsim.Link{"clean": lanetest.Clean, "hostile": lanetest.Hostile}
	for lane := range uu + 1 {
		kind := lanes.Kind(lane)
		for name, link := range links {
			t.Run(fmt.Sprint(kind, "/", name), func(t *testing.T) {
				t.Parallel()
				lanetest.Run(t, link, func(t *testing.T, w *lanetest.World) {
					checkGuarantee(t, w, kind, link.Loss == 0)
				})
			})
		}
	}
}

func checkGuarantee(t *testing.T, w *lanetest.World, kind lanes.Kind, clean bool) {
	client, server := w.Pair(nil)
	largest := client.MaxMessageSize()
	if kind.Reliability() == lanes.Unreliable {
		largest = lanes.MaxUnreliableMessageSize
	}
	sizes := suiteSizes(largest)
	go func() {
		for i, size := range sizes {
			if err := client.Send(int(kind), lanetest.Payload(i, size)); err != nil {
				t.Errorf("sending %d bytes: %v", size, err)
			}
			// At this pace no queue overflows, and nothing waits long enough to be superseded.
			time.Sleep(20*time.Millisecond + time.Duration(size)*5*time.Microsecond)
		}
		if err := client.CloseWrite(); err != nil {
			t.Error(err)
		}
	}()

	var got []int
	for _, m := range drain(t, server, int(kind)) {
		i, known := slices.BinarySearch(sizes, len(m))
		if !known || !bytes.Equal(m, lanetest.Payload(i, len(m))) {
			t.Fatalf("a message of %d bytes is not one that was sent", len(m))
		}
		got = append(got, i)
	}
	if kind.Ordering() != lanes.Unordered && !slices.IsSorted(got) {
		t.Errorf("out of order: %v", got)
	}
	if distinct := slices.Compact(slices.Sorted(slices.Values(got))); len(distinct) < len(got) {
		t.Errorf("%d messages came twice", len(got)-len(distinct))
	}
	switch {
	case clean || kind <= lanes.ReliableUnordered:
		if len(got) != len(sizes) {
			t.Errorf("%d of %d messages arrived", len(got), len(sizes))
		}
	case kind == lanes.ReliableSequenced && !slices.Contains(got, len(sizes)-1):
		t.Error("the last message did not arrive")
	case len(got) == 0 || len(got) == len(sizes):
		t.Errorf("%d of %d messages arrived through 20%% loss", len(got), len(sizes))
	}

	// Every message is accounted for, once.
	time.Sleep(5 * time.Second)
	out, in := client.Stats().Lanes[kind], server.Stats().Lanes[kind]
	if sum := out.SendDrops.Total() + in.MessagesReceived + in.ReceiveDrops.Total() + in.MessagesLost; out.MessagesSent != sum {
		t.Errorf("the counts do not add up:\nsender   %+v\nreceiver %+v", out, in)
	}
}
