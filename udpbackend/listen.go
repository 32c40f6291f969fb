package udpbackend

import (
	"context"
	"crypto/tls"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/socket"
)

// repeatGap is the least time between two flights of a listener, since a dialer's is several packets.
const repeatGap = 40 * time.Millisecond

// A listener starts a handshake for each dialer that has proved its address.
type listener struct {
	backend.Listening
	endpoint *endpoint
	secrets  *secrets
	gate     backend.Gate
	cpus     chan struct{} // bounds the handshakes that compute at once
	ctx      context.Context
	stop     context.CancelFunc
}

func (e *endpoint) Listen(listening backend.Listening) error {
	if err := errors.Join(context.Cause(e.ctx), checkMessageSize(len(listening.Greeting))); err != nil {
		return err
	}
	l := &listener{
		Listening: listening,
		endpoint:  e,
		secrets:   newSecrets(listening.TLS, e.socket.LocalAddr().Port()),
		cpus:      make(chan struct{}, runtime.GOMAXPROCS(0)),
	}
	l.ctx, l.stop = context.WithCancel(e.ctx)
	e.listener.Store(l)
	e.addShards()
	return nil
}

func (e *endpoint) StopListening() {
	if l := e.listener.Load(); l != nil {
		l.stop()
	}
}

func (l *listener) accepting() bool { return l != nil && l.ctx.Err() == nil }

// begin starts a handshake with its first packet, if there is room. It reports false for garbage.
func (l *listener) begin(via *sender, id, dialer connID, path socket.Path, packet []byte) bool {
	host := path.Remote.Addr()
	if !l.gate.Enter(host) {
		l.endpoint.deferred.Add(1)
		return true
	}
	a := &acceptance{listener: l, handshake: newHandshake(l.endpoint, id, path), verdict: make(chan verdict, 1)}
	a.sender, a.peerID = via, dialer
	a.leave = func() { l.gate.Leave(host) }
	if !a.post(path, packet) || l.endpoint.beginHandshake(a.handshake) != nil {
		a.leave()
		return false
	}
	a.users.Store(1)
	go a.run(l.secrets.resetToken(id))
	return true
}

type verdict struct {
	answer  []byte
	refused bool
}

// An applicant implements [backend.Applicant]. It outlives its handshake, and so holds none of it.
type applicant struct {
	*conn
	verdict chan<- verdict
}

func (a *applicant) Answer(answer []byte) { a.verdict <- verdict{frameMessage(answer), false} }
func (a *applicant) Refuse(answer []byte) { a.verdict <- verdict{frameMessage(answer), true} }

// An acceptance is the listener's side of a handshake.
type acceptance struct {
	*handshake
	listener *listener
	conn     *conn // nil until the request is whole
	verdict  chan verdict

	users atomic.Int32 // run and Admit; the last to finish leaves the gate
	leave func()

	firstFlightAt, lastFlightAt time.Time
	firstData                   <-chan struct{}
	decided, refused            bool
}

func (a *acceptance) release() {
	if a.users.Add(-1) == 0 {
		a.leave()
	}
}

func (a *acceptance) run(token resetToken) {
	defer a.release()
	defer a.endpoint.endHandshake(a.handshake)

	ctx, cancel := context.WithTimeout(a.listener.ctx, a.listener.Timeout)
	defer cancel()
	server := tls.QUICServer(&tls.QUICConfig{TLSConfig: a.listener.TLS})
	err := a.startTLS(ctx, server, append(token[:], a.listener.Greeting...))
	for err == nil && !a.decided {
		err = a.step(ctx)
	}
	if err != nil && ctx.Err() == nil {
		a.abort(err)
	}
	if err == nil { // the answer is repeated even after StopListening, since its link lives on
		ctx, cancel := context.WithTimeout(a.endpoint.ctx, a.listener.Timeout)
		defer cancel()
		for err == nil && !a.confirmed {
			err = a.step(ctx)
		}
	}

	switch {
	case a.conn == nil:
	case a.refused:
		a.conn.discard()
	case !a.decided:
		a.conn.fail(backend.Goodbye{Cause: backend.Aborted, Reason: err.Error()}, true)
	case errors.Is(err, errAborted):
		a.conn.fail(backend.Goodbye{Cause: backend.Aborted, Reason: "the dialer gave up"}, true)
	}
}

// step waits for one event and acts on it.
func (a *acceptance) step(ctx context.Context) (err error) {
	select {
	case v := <-a.verdict:
		err = a.decide(v)
	case <-ctx.Done():
		if len(a.verdict) == 0 {
			return ctx.Err()
		}
		err = a.decide(<-a.verdict) // it came in time, and its link may have started
	case <-a.firstData:
		a.confirmed, a.firstData = true, nil
	case packet := <-a.inbox:
		err = a.take(packet)
	}
	if err == nil && a.unsent {
		if a.lastFlightAt = time.Now(); a.firstFlightAt.IsZero() {
			a.firstFlightAt = a.lastFlightAt
		}
		a.sendFlight()
	}
	return err
}

func (a *acceptance) decide(v verdict) error {
	a.decided, a.refused = true, v.refused
	return a.write(&a.levels[typeAdmission], v.answer)
}

func (a *acceptance) take(packet arrival) error {
	a.listener.cpus <- struct{}{}
	err := a.receive(packet)
	<-a.listener.cpus
	if err != nil {
		return err
	}
	if !a.progress && !a.confirmed && !a.lastFlightAt.IsZero() && time.Since(a.lastFlightAt) >= repeatGap {
		a.unsent = true // the dialer repeats itself, so it lacks some of ours
	}
	if a.conn != nil {
		return nil
	}
	request, whole, err := readMessage(a.admission)
	if !whole {
		return err
	}
	return a.admit(request)
}

func (a *acceptance) admit(request []byte) error {
	c := newConn(a.handshake, time.Since(a.firstFlightAt))
	a.firstData = c.heard
	if err := a.endpoint.register(c); err != nil {
		return err
	}
	a.conn = c
	state := a.tls.ConnectionState()
	a.users.Add(1)
	go func() {
		defer a.release()
		a.listener.Admit(&applicant{c, a.verdict}, state, request)
	}()
	return nil
}
