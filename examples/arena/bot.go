package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lanes/lanes"
)

const (
	botReaction = 2 * tick
	botStay     = 20 * time.Second // at least, and up to thrice that
)

var botRemarks = []string{"mine!", "who took my coin?", "good game", "so close", "beep"}

// runBot joins, plays for a while, leaves and joins again, until ctx ends. It returns its last client, which
// is still connected.
func runBot(ctx context.Context, dial func() (*lanes.Conn, error), name string) (*client, error) {
	for visit := 1; ; visit++ {
		conn, err := dial()
		if err != nil {
			return nil, err
		}
		c := join(conn, fmt.Sprint(name, ".", visit))
		stay, cancel := context.WithTimeout(ctx, botStay+rand.N(2*botStay))
		c.autopilot(stay)
		if cancel(); ctx.Err() != nil {
			return c, nil
		}
		if err := c.leave(); err != nil {
			return nil, err
		}
	}
}

// autopilot chases coins, chats and takes breaks in the lobby, until ctx or the connection ends.
func (c *client) autopilot(ctx context.Context) {
	var heading steer
	for ticks := time.Tick(botReaction); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		case <-c.done:
			return
		}
		var onField bool
		var best steer
		c.look(func(v *view) { onField, best = v.onField, v.towardsCoin() })
		switch luck := rand.N(200); {
		case luck == 0:
			c.command(say{botRemarks[rand.N(len(botRemarks))]})
		case luck == 1 || !onField && luck < 40:
			heading = steer{}
			c.command(cross{})
		case onField && best != heading:
			heading = best
			c.command(heading)
		}
	}
}

// towardsCoin returns the way to the nearest coin, along one axis: a bot reacts too late to stop on a coin,
// but it can run over one.
func (v *view) towardsCoin() (way steer) {
	i := slices.IndexFunc(v.pieces, func(p piece) bool { return p.ID == v.id })
	if i < 0 {
		return way
	}
	nearest := math.MaxInt
	for _, p := range v.pieces {
		dx, dy := p.X-v.pieces[i].X, p.Y-v.pieces[i].Y
		if distance := dx*dx + dy*dy; p.ID == 0 && distance < nearest {
			nearest, way = distance, steer{DX: cmp.Compare(dx, 0)}
			if dy*dy > dx*dx {
				way = steer{DY: cmp.Compare(dy, 0)}
			}
		}
	}
	return way
}
