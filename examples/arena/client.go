package main

import (
	"cmp"
	"context"
	"crypto/ecdh"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/handler"
)

// queryStatus talks to the server's handlers over a plain connection, and closes it.
func queryStatus(ctx context.Context, c *lanes.Conn) (*status, error) {
	defer c.Close()
	if err := handler.Send(c, codec, talkLane, hello{Status: true}); err != nil {
		return nil, err
	}
	m, err := c.Receive(ctx, nil)
	if err != nil {
		return nil, err
	}
	packet, err := codec.Decode(m.Data, nil)
	if s, ok := packet.(*status); ok {
		return s, nil
	}
	return nil, cmp.Or(err, errors.New("the server did not answer with its status"))
}

// A client is a player's connection, driven by a terminal or a bot.
type client struct {
	name    string
	started time.Time
	cancel  context.CancelFunc
	done    chan struct{}
	err     error // set before done is closed

	mu   sync.Mutex
	ref  handler.Ref
	view view
}

// A view is what a client knows of the game.
type view struct {
	id      int
	onField bool
	pieces  []piece
	chat    []line
	notice  string
	ping    time.Duration

	// Points may overtake word of a player's arrival, or follow that of the departure.
	names  map[int]string
	scores map[int]int
}

// standings lists the players, best first.
func (v *view) standings() (list []standing) {
	for id, name := range v.names {
		list = append(list, standing{id, name, v.scores[id]})
	}
	slices.SortFunc(list, func(a, b standing) int { return cmp.Or(b.Score-a.Score, a.ID-b.ID) })
	return list
}

// join logs in and plays until leave is called or the connection ends.
func join(conn *lanes.Conn, name string) *client {
	ctx, cancel := context.WithCancel(context.Background())
	c := &client{name: name, started: time.Now(), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.err = handler.Run(ctx, conn, handler.Config[player]{Codec: codec, Baseline: baseline, Orchestrator: c.orchestrate})
	}()
	return c
}

// leave closes the connection, and returns why it had ended if it had.
func (c *client) leave() error {
	c.cancel()
	if <-c.done; errors.Is(c.err, context.Canceled) {
		return nil
	}
	return c.err
}

// look calls f with the view, which it must not keep.
func (c *client) look(f func(*view)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f(&c.view)
}

// command has a say, steer or cross sent to the server, if the player is in a room.
func (c *client) command(packet any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ref.Post(packet) != nil {
		c.view.notice = "not sent: try again"
	}
}

func (c *client) orchestrate(_ stash, result any) phase {
	switch result {
	case toLogin:
		return phase{Mode: handler.Login, Handler: applicant{name: c.name, key: newKey()}}
	case toLobby, toField:
		return phase{Mode: handler.Play, Handler: visitor{client: c}, Args: result}
	}
	return phase{Mode: handler.Handshake, Handler: greeter{}}
}

type greeter struct{ base }

func (greeter) Enter(s *session, _ any) transitions {
	return s.Do().Send(talkLane, &hello{}).Next(toLogin)
}

type applicant struct {
	base
	name string
	key  *ecdh.PrivateKey
}

func (a applicant) Enter(s *session, _ any) transitions {
	return s.Do().Send(talkLane, &login{a.name, a.key.PublicKey().Bytes()})
}

func (a applicant) Handle(s *session, m handler.Message) transitions {
	w, ok := m.Value.(*welcome)
	if !ok {
		return refuse(s, m, "a login is answered with a welcome")
	}
	key, err := agree(a.key, w.PublicKey)
	if err != nil {
		return s.Do().Close(codeRefused, err.Error())
	}
	return s.Do().SetEncryption(key).Update(func(p *player) { p.ID = w.ID }).Next(toLobby)
}

// A visitor is the client's side of a room.
type visitor struct {
	base
	*client
}

type pingDue struct{}

func (v visitor) Enter(s *session, args any) transitions {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.ref = s.Ref()
	v.view = view{
		id: s.Stash().Value.ID, onField: args == toField, chat: v.view.chat, ping: v.view.ping,
		names: make(map[int]string), scores: make(map[int]int),
	}
	_ = v.ref.Post(pingDue{}) // it fails only if the connection has ended
	return enterRoom(s, args.(place))
}

func (v visitor) Handle(s *session, m handler.Message) transitions {
	if !m.Posted {
		v.look(func(seen *view) { seen.apply(m, time.Since(v.started)) })
		return nil
	}
	switch m.Value.(type) {
	case pingDue:
		_, _ = s.Ref().After(time.Second, pingDue{})
		return s.Do().Send(pingLane, &ping{time.Since(v.started)})
	case steer:
		return s.Do().Send(steerLane, m.Value)
	case cross: // without waiting for the server, whose last words in this room will be late
		return crossOver(s, s.Do().Send(talkLane, m.Value))
	}
	return s.Do().Send(talkLane, m.Value)
}

// maxKnown bounds the players that a server can make a client remember.
const maxKnown = 4096

func (v *view) apply(m handler.Message, now time.Duration) {
	switch p := m.Value.(type) {
	case *line:
		v.hear(*p)
	case *board:
		v.hear(p.Chat...)
	case *notice:
		v.notice = p.Text
	}
	if m.Late { // the board of this room has all the rest
		return
	}
	switch p := m.Value.(type) {
	case *board:
		for _, s := range p.Players {
			v.name(s.ID, s.Name)
			v.add(s.ID, s.Score)
		}
	case *arrived:
		v.name(p.ID, p.Name)
	case *departed:
		delete(v.names, p.ID)
		delete(v.scores, p.ID)
	case *scored:
		for _, id := range p.IDs {
			v.add(id, 1)
		}
	case *frame:
		v.pieces = p.Pieces
	case *ping:
		v.ping = now - p.Sent
	}
}

func (v *view) name(id int, name string) {
	if len(v.names) < maxKnown {
		v.names[id] = plain(name, maxName)
	}
}

func (v *view) add(id, points int) {
	if _, known := v.names[id]; known || len(v.scores) < maxKnown {
		v.scores[id] += points
	}
}

// hear adds the lines that are new.
func (v *view) hear(lines ...line) {
	for _, l := range lines {
		if len(v.chat) == 0 || l.Number > v.chat[len(v.chat)-1].Number {
			v.chat = remember(v.chat, line{l.Number, plain(l.Name, maxName), plain(l.Text, maxText)})
		}
	}
}
