package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/handler"
)

const (
	coins       = 8
	recentLines = 20 // of chat, on a board
)

// A world is the state of the game. It broadcasts each change under the lock under which it sends a board,
// so a player hears of each change exactly once.
type world struct {
	everyone, onField lanes.Group

	mu      sync.Mutex
	players map[int]*standing
	runners map[int]*runner // the players on the field
	coins   [coins]cell
	chat    []line
	lastID  int
	lines   int
}

type runner struct {
	cell
	steer
}

func newWorld() *world {
	w := &world{players: make(map[int]*standing), runners: make(map[int]*runner)}
	for i := range w.coins {
		w.coins[i] = randomCell()
	}
	return w
}

func randomCell() cell { return cell{rand.N(width), rand.N(height)} }

func broadcast(g *lanes.Group, lane int, packet any) {
	if err := handler.Broadcast(g, codec, lane, packet); err != nil {
		slog.Error("a broadcast failed", "err", err)
	}
}

func (w *world) status() status {
	w.mu.Lock()
	defer w.mu.Unlock()
	return status{Online: len(w.players), OnField: len(w.runners)}
}

func (w *world) admit(name string) (id int, err error) {
	if name == "" || name != plain(name, maxName) {
		return 0, fmt.Errorf("a name has 1 to %d printable characters", maxName)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range w.players {
		if p.Name == name {
			return 0, fmt.Errorf("the name %s is taken", name)
		}
	}
	w.lastID++
	w.players[w.lastID] = &standing{ID: w.lastID, Name: name}
	broadcast(&w.everyone, talkLane, &arrived{w.lastID, name})
	return w.lastID, nil
}

func (w *world) dismiss(id int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.players, id)
	broadcast(&w.everyone, talkLane, &departed{id})
}

// enter sends a player the board, and from then on its changes. It never waits for the player.
func (w *world) enter(ref handler.Ref, id int, field bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	b := board{Chat: last(w.chat, recentLines)}
	for _, p := range w.players {
		b.Players = append(b.Players, *p)
	}
	err := cmp.Or(ref.TrySend(talkLane, &b), ref.Join(&w.everyone))
	if err != nil || !field {
		return err
	}
	w.runners[id] = &runner{cell: randomCell()}
	return ref.Join(&w.onField)
}

func (w *world) exit(id int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.runners, id)
}

func (w *world) steer(id int, to steer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r := w.runners[id]; r != nil {
		r.steer = steer{cmp.Compare(to.DX, 0), cmp.Compare(to.DY, 0)}
	}
}

func (w *world) say(name, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lines++
	l := line{w.lines, name, plain(text, maxText)}
	w.chat = remember(w.chat, l)
	broadcast(&w.everyone, talkLane, &l)
}

// run plays the game until ctx ends.
func (w *world) run(ctx context.Context) {
	for ticks := time.Tick(tick); ; w.step() {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

func (w *world) step() {
	w.mu.Lock()
	defer w.mu.Unlock()
	var f frame
	var points scored
	for _, id := range slices.Sorted(maps.Keys(w.runners)) {
		r := w.runners[id]
		r.cell = cell{min(max(r.X+r.DX, 0), width-1), min(max(r.Y+r.DY, 0), height-1)}
		if i, p := slices.Index(w.coins[:], r.cell), w.players[id]; i >= 0 && p != nil {
			w.coins[i] = randomCell()
			p.Score++
			points.IDs = append(points.IDs, id)
		}
		f.Pieces = append(f.Pieces, piece{r.cell, id})
	}
	for _, c := range w.coins {
		f.Pieces = append(f.Pieces, piece{cell: c})
	}
	if points.IDs != nil {
		broadcast(&w.everyone, scoreLane, &points)
	}
	broadcast(&w.onField, frameLane, &f)
}
