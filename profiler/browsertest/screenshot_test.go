package browsertest

import (
	"flag"
	"math"
	"os"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

var (
	screenshot = flag.String("screenshot", "", "play a simulated game, and save a picture of the page in this `file`")
	playFor    = flag.Duration("play", 2*time.Minute, "how long the game runs before the picture")
	theme      = flag.String("theme", "dark", "the picture's color scheme: dark or light")
)

func TestScreenshot(t *testing.T) {
	if *screenshot == "" {
		t.Skip("no -screenshot")
	}
	chromium := findChromium(t)
	w := newWorld(t, "udp",
		lanes.LaneConfig{Name: "events"},
		lanes.LaneConfig{Name: "state", Kind: lanes.UnreliableSequenced, Priority: 1},
		lanes.LaneConfig{Name: "voice", Kind: lanes.UnreliableUnordered, Priority: 1},
	)
	for i := range 6 {
		link := netsim.Link{Delay: time.Duration(9+4*i) * time.Millisecond, Jitter: 3 * time.Millisecond, KeepOrder: true}
		if i >= 4 {
			link.Loss, link.Jitter, link.Rate = 0.03, 20*time.Millisecond, 900_000
		}
		client, server := w.join(link)
		go play(client, server, i)
	}
	time.Sleep(*playFor)

	b := open(t, chromium, w.profiler)
	b.run(chromedp.EmulateViewport(1440, 900, chromedp.EmulateScale(1.5)))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: *theme}},
	})
	lanetest.Must(t, err)
	b.await("#types tr", "snapshot")
	b.click("[data-sort=rtt]")
	b.await("[aria-sort]", "Round trip")
	b.click(connRows + ":first-child")
	b.await(".detail .lanes tr", "voice")
	b.run(chromedp.Evaluate[chromedp.Void]("scrollTo(0, 0)"), chromedp.Sleep(time.Second))
	picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
	lanetest.Must(t, err)
	lanetest.Must(t, os.WriteFile(*screenshot, picture, 0o644))
}

// play sends a game's traffic until the connection ends.
func play(client, server *lanes.Conn, player int) {
	const events, state, voice, ticksPerSecond = 0, 1, 2, 30
	ticker := time.NewTicker(time.Second / ticksPerSecond)
	defer ticker.Stop()
	for tick := 0; client.Err() == nil; tick++ {
		<-ticker.C
		send := func(c *lanes.Conn, every, lane int, label string, size float64) {
			if tick%every == 0 {
				_ = c.TrySend(lane, make([]byte, int(size)), lanes.WithLabel(label)) // a full lane skips a turn
			}
		}
		second := float64(tick) / ticksPerSecond
		action := 1 + 0.3*math.Sin(second/11) + 0.12*math.Sin(second/2.7)
		send(server, 1, state, "snapshot", 1100*action)
		send(server, 3, events, "entity event", 500*action*action)
		send(client, 1, state, "input", 60*action)
		send(client, 20, events, "chat", 80)
		if math.Sin(second/5+float64(player)) > 0.3 {
			send(client, 1, voice, "voice", 160)
		}
		send(server, 1, voice, "voice", 240)
		if math.Sin(second/7-float64(player)/8) > 0.85 {
			send(server, 4, events, "terrain", 4000)
		}
		send(client, 30, voice, "replay clip", 3000)
	}
}
