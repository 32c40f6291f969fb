package handler

import (
	"context"
	"errors"
	"fmt"

	"github.com/lanes/lanes"
)

// Transitions is what a handler wants done, which is carried out in order once its call has returned. Nil is
// nothing. Each method returns the list with one more, as append does; start from [Session.Do]:
//
//	return s.Do().Send(0, &Welcome{}).SetEncryption(key).Next(loggedIn{})
//
// One that cannot be carried out, such as a send on a lane that does not exist, ends the connection with
// [ErrCrashed].
type Transitions[S any] []transition

type transition struct {
	op    op
	n     int
	value any
	data  []byte
	opts  []lanes.SendOption
}

type op uint8

const (
	opSend op = iota
	opSendRaw
	opEncrypt
	opCompress
	opUpdate
	opPlayMode
	opWatch
	opWatchContext
	opNext
	opClose
)

// Send sends a packet, encoded by the codec and labelled with its type's name. It waits while a reliable
// lane is full; see [Config.SendTimeout].
func (t Transitions[S]) Send(lane int, packet any, opts ...lanes.SendOption) Transitions[S] {
	t, send := t.addSend(opSend, lane, opts)
	send.value = packet
	return t
}

// SendRaw is like Send, for bytes that bypass the codec.
func (t Transitions[S]) SendRaw(lane int, data []byte, opts ...lanes.SendOption) Transitions[S] {
	t, send := t.addSend(opSendRaw, lane, opts)
	send.data = data
	return t
}

// addSend builds a transition in place, since copying one is much of the cost of a small message.
func (t Transitions[S]) addSend(op op, lane int, opts []lanes.SendOption) (Transitions[S], *transition) {
	t = append(t, transition{})
	send := &t[len(t)-1]
	send.op, send.n, send.opts = op, lane, opts
	return t, send
}

// SetEncryption calls [lanes.Conn.SetEncryption]. The peer must set the same key.
func (t Transitions[S]) SetEncryption(key []byte) Transitions[S] {
	return append(t, transition{op: opEncrypt, data: key})
}

// SetCompression calls [lanes.Conn.SetCompression].
func (t Transitions[S]) SetCompression(threshold int) Transitions[S] {
	return append(t, transition{op: opCompress, n: threshold})
}

// Update changes the user's value in the stash.
func (t Transitions[S]) Update(change func(*S)) Transitions[S] {
	return append(t, transition{op: opUpdate, value: change})
}

// SetPlayMode changes the play mode in the stash, whose mode must be [Play]. [Reset] also puts the user's
// value at its [Config.Baseline].
func (t Transitions[S]) SetPlayMode(mode PlayMode) Transitions[S] {
	return append(t, transition{op: opPlayMode, value: mode})
}

// Watch runs f on a goroutine, with the handler's [Ref.Context]. If f returns or panics before the handler
// has left, the handler has crashed.
func (t Transitions[S]) Watch(f func(context.Context) error) Transitions[S] {
	return append(t, transition{op: opWatch, value: f})
}

// WatchContext makes it a crash of the handler if ctx ends before the handler has left.
func (t Transitions[S]) WatchContext(ctx context.Context) Transitions[S] {
	return append(t, transition{op: opWatchContext, value: ctx})
}

// Next ends the phase, and gives result to the [Orchestrator]. It must be last.
func (t Transitions[S]) Next(result any) Transitions[S] {
	return append(t, transition{op: opNext, value: result})
}

// Close calls [lanes.Conn.CloseWithReason], so all that was sent before it is delivered. It must be last.
func (t Transitions[S]) Close(code uint32, reason string) Transitions[S] {
	return append(t, transition{op: opClose, value: closedWith(code, reason)})
}

// carryOut carries out a call's transitions, but for a last Next, whose result it returns.
func (m *machine[S]) carryOut(list Transitions[S]) (result any, next bool) {
	for i := range list {
		t := &list[i]
		var err error
		switch {
		case t.op == opSend:
			err = m.sendFailure(t.n, m.send(&m.encoder, t.n, t.value, t.opts, true))
		case t.op == opSendRaw:
			err = m.sendFailure(t.n, m.sendRaw(t.n, nil, t.data, t.opts, true))
		case t.op < opNext:
			err = m.change(t)
		case i < len(list)-1:
			err = errors.New("a transition follows Next or Close, which must be last")
		case t.op == opNext:
			result, next = t.value, true
		default:
			m.end(t.value.(error))
		}
		if err != nil {
			m.end(ErrCrashed.errorf("%w", err))
			break
		}
	}
	if m.lent {
		m.lent = false
		clear(m.scratch[:min(len(list), len(m.scratch))])
	}
	return result, next
}

// sendFailure returns the error of a send if it is the handler's mistake.
func (m *machine[S]) sendFailure(lane int, err error) error {
	if err == nil {
		return nil
	}
	if _, ended := errors.AsType[*lanes.CloseError](err); ended {
		return nil // what the peer sent before it left is still to be handled
	}
	if errors.Is(err, lanes.ErrMessageTooLarge) && m.unreliable(lane) && m.lanes[lane].Oversize == lanes.Drop {
		return nil // as the lane's policy asks
	}
	return err
}

func (m *machine[S]) change(t *transition) error {
	switch t.op {
	case opEncrypt:
		return m.wire.SetEncryption(t.data)
	case opCompress:
		return m.wire.SetCompression(t.n)
	case opUpdate:
		t.value.(func(*S))(&m.stash.Value)
	case opPlayMode:
		return m.setPlayMode(t.value.(PlayMode))
	case opWatch:
		go m.session.ref.term.watch(t.value.(func(context.Context) error))
	case opWatchContext:
		m.session.ref.term.watchContext(t.value.(context.Context))
	}
	return nil
}

func (m *machine[S]) setPlayMode(mode PlayMode) error {
	switch {
	case m.stash.Mode != Play:
		return fmt.Errorf("SetPlayMode in the mode %q: it needs %q", m.stash.Mode, Play)
	case mode == Reset:
		m.stash.Value = m.cfg.Baseline(m.stash.Value)
	case mode != Init && mode != InWorld:
		return fmt.Errorf("there is no play mode %q: use %q, %q or %q", mode, Init, Reset, InWorld)
	}
	m.stash.PlayMode = mode
	return nil
}
