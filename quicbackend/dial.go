package quicbackend

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/backend"
)

const (
	// attemptTimeout is the silence after which a dial starts afresh, before quic-go's backoff grows long.
	attemptTimeout = 4 * time.Second

	// knockInterval is the longest that a listener which has just come up waits to hear from a dialer.
	knockInterval = 250 * time.Millisecond

	// A dialer that is put off waits a random part of a pause, which doubles from the first to the last.
	firstRedialPause = 50 * time.Millisecond
	lastRedialPause  = 800 * time.Millisecond
)

func (e *endpoint) Dial(ctx context.Context, addr netip.AddrPort, d backend.Dialing) (backend.Link, []byte, error) {
	transport, err := e.open(nil)
	if err != nil {
		return nil, nil, err
	}
	for pause := firstRedialPause; ; pause = min(2*pause, lastRedialPause) {
		a := attempt{Dialing: d}
		remote := net.UDPAddrFromAddrPort(addr)
		stopKnocking := e.knock(remote)
		conn, err := transport.Dial(ctx, remote, d.TLS, e.quicConfig(attemptTimeout))
		stopKnocking()
		if err == nil {
			a.link = newLink(e, conn)
			if err = a.run(ctx); err == nil {
				return a.link, a.answer, nil
			}
		}
		switch {
		case ctx.Err() != nil:
			return nil, nil, ctx.Err()
		case versionMismatch(err):
			return nil, nil, backend.ErrVersion
		case a.requested || !worthRedialing(err):
			return nil, nil, err
		case is[*quic.IdleTimeoutError](err):
			continue // silence asks for no pause
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

// knock repeats the first packet of a handshake with addr, which quic-go does ever more rarely, until the
// listener has asked for a Retry. That costs the listener no state.
func (e *endpoint) knock(addr net.Addr) (stop func()) {
	var first echo
	e.taps.open(addr, func(p packet) bool {
		if lacksToken(p.data) {
			return first.keep(p)
		}
		first.forget()
		return true
	})
	stopped := make(chan struct{})
	e.group.Go(func() {
		for {
			select {
			case <-time.After(knockInterval):
				first.repeat()
			case <-stopped:
				return
			}
		}
	})
	return func() {
		e.taps.close(addr)
		close(stopped)
	}
}

// lacksToken reports whether a packet that we send is an Initial packet with no token (RFC 9000 §17.2.2).
func lacksToken(p []byte) bool {
	const typeBits, idsAt = 0x30, 5
	if p[0]&(longHeaderBit|typeBits) != longHeaderBit {
		return false
	}
	p = p[idsAt:]
	for range 2 { // connection IDs
		p = p[1+p[0]:]
	}
	return p[0] == 0
}

// worthRedialing reports whether err says that the listener was silent, busy or restarting, or that our
// address changed.
func worthRedialing(err error) bool {
	if failed, ok := errors.AsType[*quic.TransportError](err); ok {
		return failed.Remote && (failed.ErrorCode == quic.ConnectionRefused || failed.ErrorCode == quic.InvalidToken ||
			failed.ErrorCode == quic.ApplicationErrorErrorCode)
	}
	return is[*quic.IdleTimeoutError](err) || is[*quic.HandshakeTimeoutError](err) ||
		is[*quic.StatelessResetError](err) || is[*quic.ApplicationError](err)
}

// An attempt is the part of one handshake that follows TLS.
type attempt struct {
	backend.Dialing
	link      *link
	requested bool
	answer    []byte
}

// run gets the answer, or else closes the link.
func (a *attempt) run(ctx context.Context) error {
	stop := a.link.endpoint.afterFunc(ctx, func() { a.link.abandon(nil) })
	err := a.exchange()
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		a.link.abandon(err)
	}
	return err
}

func (a *attempt) exchange() error {
	l := a.link
	greeting, err := l.acceptControl()
	if err != nil {
		return err
	}
	a.requested = true
	request, err := a.Request(l.conn.ConnectionState().TLS, greeting)
	if err != nil {
		return err
	}
	if err = l.openControl(request); err == nil {
		a.answer, err = readMessage(l.peerControl)
	}
	if err == nil {
		return nil
	}
	if f, _ := explain(err); f.answer != nil {
		a.answer = f.answer
		return nil
	}
	if is[*quic.ApplicationError](err) {
		return errors.New("the listener hung up before it answered")
	}
	return fmt.Errorf("waiting for the listener's answer: %w", err)
}
