package main

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/handler"
	"github.com/lanes/lanes/internal/lanetest"
)

// host serves a world that is not running yet.
func host(t *testing.T, sim *lanetest.World) (w *world, dial func() (*lanes.Conn, error)) {
	w = newWorld()
	server, err := newServer(w)
	lanetest.Must(t, err)
	l := sim.Listen(transport())
	go server.Serve(l) //nolint:errcheck // It fails only once it is shut down.
	t.Cleanup(func() { lanetest.Must(t, server.Shutdown(context.WithoutCancel(t.Context()))) })
	return w, func() (*lanes.Conn, error) { return sim.Dial(l.URL(), transport()) }
}

func TestBotsAgreeWithTheServer(t *testing.T) {
	bots := 20
	if os.Getenv("LANES_CI") == "1" {
		bots = 200
	}
	lanetest.Run(t, lanetest.Lossy, func(t *testing.T, sim *lanetest.World) {
		w, dial := host(t, sim)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var wg sync.WaitGroup
		wg.Go(func() { w.run(ctx) })
		clients := make([]*client, bots)
		for i := range clients {
			wg.Go(func() {
				var err error
				if clients[i], err = runBot(ctx, dial, fmt.Sprint("bot", i)); err != nil {
					t.Errorf("bot %d: %v", i, err)
				}
			})
		}
		wg.Wait()
		time.Sleep(15 * time.Second) // for what is on its way, and for a leaver whose goodbye was lost to time out

		w.mu.Lock()
		truth, points := view{names: map[int]string{}, scores: map[int]int{}, chat: slices.Clone(w.chat)}, 0
		for id, p := range w.players {
			truth.names[id], truth.scores[id] = p.Name, p.Score
			points += p.Score
		}
		logins := w.lastID
		w.mu.Unlock()
		t.Logf("%d bots made %d logins and %d lines of chat, and hold %d points", bots, logins, len(truth.chat), points)
		if len(truth.names) != bots || logins < bots*3/2 || len(truth.chat) == 0 || points == 0 {
			t.Errorf("%d are online, or too little happened", len(truth.names))
		}
		clients = slices.DeleteFunc(clients, func(c *client) bool { return c == nil })
		for _, c := range clients {
			c.look(func(v *view) {
				if got, want := v.standings(), truth.standings(); !slices.Equal(got, want) {
					t.Errorf("%s has the scores\n%v, want\n%v", c.name, got, want)
				}
				// A bot has the chat from a little before it joined.
				if want := last(truth.chat, max(len(v.chat), recentLines)); !slices.Equal(v.chat, want) {
					t.Errorf("%s has the chat\n%v, want\n%v", c.name, v.chat, want)
				}
			})
		}
		for _, c := range clients {
			wg.Go(func() {
				if err := c.leave(); err != nil {
					t.Errorf("%s: %v", c.name, err)
				}
			})
		}
		wg.Wait()
	})
}

func TestNamesAndStatus(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, sim *lanetest.World) {
		_, dial := host(t, sim)
		connect := func() *lanes.Conn {
			conn, err := dial()
			lanetest.Must(t, err)
			return conn
		}
		ada := join(connect(), "ada")
		time.Sleep(time.Second)
		ada.command(cross{})
		for name, want := range map[string]string{"ada": "is taken", "": "1 to 14", "\x1b[2J": "printable"} {
			c := join(connect(), name)
			if <-c.done; c.err == nil || !strings.Contains(c.err.Error(), want) {
				t.Errorf("the name %q got %v, want %q", name, c.err, want)
			}
		}
		if got, err := queryStatus(t.Context(), connect()); err != nil || *got != (status{Online: 1, OnField: 1}) {
			t.Errorf("the status is %v, %v", got, err)
		}
		lanetest.Must(t, ada.leave())
	})
}

func TestChatIsRateLimited(t *testing.T) {
	w, cfg := newWorld(), handler.Config[player]{Codec: codec, Baseline: baseline}
	desk := handler.NewHarness(cfg, stash{})
	desk.Enter(phase{Mode: handler.Login, Handler: loginDesk{world: w}})
	desk.Handle(handler.Message{Value: &login{"ada", newKey().PublicKey().Bytes()}})

	lobby := handler.NewHarness(cfg, desk.Stash())
	lobby.Enter(phase{Mode: handler.Play, Handler: room{w}, Args: toLobby})
	defer lobby.Close()
	var effects []any
	for said := 0; effects == nil && said < 1000; said++ {
		effects = lobby.Handle(handler.Message{Value: &say{"again"}})
	}
	if want := []any{handler.Sent{Lane: talkLane, Packet: &notice{"not sent: one line a second at most"}}}; !reflect.DeepEqual(effects, want) {
		t.Errorf("a flood of chat led to %+v", effects)
	}
}

func TestAPeersTextNeverReachesTheTerminalRaw(t *testing.T) {
	const evil = "\x1b]0;x\a\u009b2J\r\n\u202e\xff"
	v := view{names: map[int]string{}, scores: map[int]int{}}
	for _, packet := range []any{&board{[]standing{{1, evil, 2}}, []line{{1, evil, evil}}}, &notice{evil}, &arrived{2, evil}} {
		v.apply(handler.Message{Value: packet}, 0)
	}
	picture := strings.NewReplacer("\x1b[H", "", "\x1b[K\r\n", "", "\x1b[K", "").Replace(new(screen).draw(&v))
	if strings.ContainsAny(picture, "\x1b\a\u009b\r\n\u202e") || strings.Contains(picture, "\xff") || strings.Count(picture, "?]0;x") != 5 {
		t.Errorf("the picture is %q", picture)
	}
}

func TestKeys(t *testing.T) {
	keys := make(chan rune)
	go readKeys(strings.NewReader("\t\x1b[A\x1bOD\x1b[3~d\rwaq\x7fy é\r q"), keys)
	var ui screen
	var got []any
	for key := range keys {
		if !ui.press(key, func(packet any) { got = append(got, packet) }) {
			got = append(got, "quit")
		}
	}
	if want := []any{cross{}, steer{0, -1}, steer{-1, 0}, steer{1, 0}, say{"way é"}, steer{}, "quit"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzFrame(f *testing.F) {
	for _, seed := range []string{"", "\x01", "\x01\x02", "\x01\x02\x03", "\xff\x02\x03", "\x01\x02\x80"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var decoded frame
		if decoded.UnmarshalBinary(data) == nil && strings.Count(new(screen).draw(&view{pieces: decoded.Pieces}), "\n") != 23 {
			t.Error("the picture does not have 24 rows")
		}
	})
}
