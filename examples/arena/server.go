package main

import (
	"context"

	"golang.org/x/time/rate"

	"github.com/lanes/lanes/handler"
)

// A player is the value in a connection's stash, at either end.
type player struct {
	ID   int
	Name string
	// Speech limits chat, at the server.
	Speech *rate.Limiter
	// OnField lasts until the next reset.
	OnField bool
}

func baseline(p player) player { return player{ID: p.ID, Name: p.Name, Speech: p.Speech} }

type (
	session     = handler.Session[player]
	transitions = handler.Transitions[player]
	stash       = handler.Stash[player]
	phase       = handler.Phase[player]
	base        = handler.Base[player]
)

// A place is where a handler sends the connection next.
type place int

const (
	toStatus place = iota + 1
	toLogin
	toLobby
	toField
)

// enterRoom and crossOver are the same at both ends.
func enterRoom(s *session, at place) transitions {
	return s.Do().SetPlayMode(handler.InWorld).Update(func(p *player) { p.OnField = at == toField })
}

func crossOver(s *session, do transitions) transitions {
	to := toField
	if s.Stash().Value.OnField {
		to = toLobby
	}
	return do.SetPlayMode(handler.Reset).Next(to)
}

func newServer(w *world) (*handler.Server[player], error) {
	return handler.NewServer(handler.Config[player]{
		Codec: codec, Baseline: baseline,
		Orchestrator: func(_ stash, result any) phase {
			switch result {
			case toStatus:
				return phase{Mode: handler.Status, Handler: statusDesk{world: w}}
			case toLogin:
				return phase{Mode: handler.Login, Handler: loginDesk{world: w}}
			case toLobby, toField:
				return phase{Mode: handler.Play, Handler: room{w}, Args: result}
			}
			return phase{Mode: handler.Handshake, Handler: handler.Func[player](handshake)}
		},
	})
}

func handshake(s *session, m handler.Message) transitions {
	switch h, ok := m.Value.(*hello); {
	case !ok:
		return refuse(s, m, "the first packet must be a hello")
	case h.Status:
		return s.Do().Next(toStatus)
	}
	return s.Do().Next(toLogin)
}

// refuse closes the connection over a packet that is out of place, unless it is only late.
func refuse(s *session, m handler.Message, reason string) transitions {
	if m.Late || m.Posted {
		return nil
	}
	return s.Do().Close(codeRefused, reason)
}

type statusDesk struct {
	base
	world *world
}

func (d statusDesk) Enter(s *session, _ any) transitions {
	return s.Do().Send(talkLane, d.world.status()).Close(0, "")
}

type loginDesk struct {
	base
	world *world
}

func (d loginDesk) Handle(s *session, m handler.Message) transitions {
	l, ok := m.Value.(*login)
	if !ok {
		return refuse(s, m, "log in first")
	}
	own := newKey()
	key, err := agree(own, l.PublicKey)
	if err != nil {
		return s.Do().Close(codeRefused, err.Error())
	}
	id, err := d.world.admit(l.Name)
	if err != nil {
		return s.Do().Close(codeRefused, err.Error())
	}
	context.AfterFunc(s.Context(), func() { d.world.dismiss(id) })
	return s.Do().
		Send(talkLane, &welcome{id, own.PublicKey().Bytes()}).
		SetCompression(compressFrom).
		SetEncryption(key).
		Update(func(p *player) { *p = player{ID: id, Name: l.Name, Speech: rate.NewLimiter(1, 5)} }).
		Next(toLobby)
}

// A room is the lobby or the field. Both have the chat and the scores.
type room struct{ world *world }

func (r room) Enter(s *session, args any) transitions {
	if r.world.enter(s.Ref(), s.Stash().Value.ID, args == toField) != nil {
		return s.Do().Close(codeRefused, "too far behind to be sent the board")
	}
	return enterRoom(s, args.(place))
}

func (r room) Handle(s *session, m handler.Message) transitions {
	me := s.Stash().Value
	switch p := m.Value.(type) {
	case *steer:
		if !m.Late { // it was meant for the last time on the field
			r.world.steer(me.ID, *p)
		}
	case *say:
		if !me.Speech.Allow() {
			return s.Do().Send(talkLane, &notice{"not sent: one line a second at most"})
		}
		r.world.say(me.Name, p.Text)
	case *ping:
		return s.Do().Send(pingLane, p)
	case *cross:
		return crossOver(s, s.Do())
	default:
		return refuse(s, m, "that packet is not part of the game")
	}
	return nil
}

func (r room) Leave(st stash, _ error) { r.world.exit(st.Value.ID) }
