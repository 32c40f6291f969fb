package browsertest

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

const (
	reliable   = int(lanes.ReliableOrdered)
	unreliable = int(lanes.UnreliableUnordered)
	connRows   = "#conns > tbody > tr.opens"
)

func TestPage(t *testing.T) {
	chromium := findChromium(t)
	for _, scheme := range lanetest.Schemes {
		t.Run(scheme, func(t *testing.T) { testPage(t, chromium, scheme) })
	}
}

func testPage(t *testing.T, chromium, scheme string) {
	const script, image = "<script>alert(1)</script>", "<img src=x onerror=alert(2)>"
	w := newWorld(t, scheme)
	b := open(t, chromium, w.profiler)
	b.await("#types caption", "No messages yet")

	near, server := w.join(netsim.Link{})
	far, _ := w.join(netsim.Link{Delay: 200 * time.Millisecond})
	for range 7 {
		lanetest.Must(t, server.Send(reliable, make([]byte, 1000), lanes.WithLabel("snapshot")))
	}
	lanetest.Must(t, near.Send(reliable, []byte("hello"), lanes.WithLabel(script)))
	err := server.Send(unreliable, make([]byte, 9000), lanes.WithLabel("world map"), lanes.WithOversize(lanes.Drop))
	if !errors.Is(err, lanes.ErrMessageTooLarge) {
		t.Fatalf("the forced drop gave %v", err)
	}
	b.await("#types tr", "snapshot", "\t7\t7 kB")
	b.await("#sent-chart .legend", "snapshot")
	b.await("#drops tr", "world map", "oversize", "to 198.51.100.1:", "9 kB")
	b.await("#types tr", script)
	b.await("#received-chart .legend", script)
	b.click("#by-lane")
	b.await("#sent-chart .legend", "0 reliable-ordered")

	b.click("[data-sort=rtt]")
	b.await(connRows+":first-child", "198.51.100.2:")
	b.click("[data-sort=rtt]")
	b.await(connRows+":first-child", "198.51.100.1:")
	b.click(connRows + ":first-child")
	b.await(".detail .lanes tr", "reliable-ordered", "7 · 7 kB", "1 · 5 B")
	b.await(".detail .types tr", script)

	b.click("#pause")
	b.await("#status", "Paused")
	before := b.texts("main")
	far.Abort(7, image)
	time.Sleep(2500 * time.Millisecond) // two polls
	if after := b.texts("main"); !slices.Equal(before, after) {
		t.Errorf("the paused page went from %q to %q", before, after)
	}
	b.click("#pause")
	b.await(connRows, "code 7", image)
	if markup := b.texts("main script, main img"); len(markup) > 0 {
		t.Errorf("a peer's text made %d elements", len(markup))
	}
}

func TestPageWithACrowd(t *testing.T) {
	const crowd = 5000
	chromium := findChromium(t)
	w := newWorld(t, "udp")
	// Following one connection many times gives the page its rows without so many handshakes.
	_, server := w.join(netsim.Link{})
	for range crowd - 2 {
		w.profiler.Trace(server)
	}
	w.join(netsim.Link{Delay: 100 * time.Millisecond})

	b := open(t, chromium, w.profiler)
	b.await("#range", "1–25 of 5,000")
	b.click("#next")
	b.await(connRows+":first-child", "26\t")
	b.click("[data-sort=rtt]")
	b.await(connRows+":first-child", "5000\t", "198.51.100.2:")
	if rows := len(b.texts(connRows)); rows != 25 {
		t.Errorf("the page holds %d rows", rows)
	}
	b.run(chromedp.SendKeys(chromedp.CSS("#match"), "100.2:"))
	b.await("#range", "1–1 of 1")
}
