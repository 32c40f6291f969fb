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
		conn, err := transport.Dial(ctx, net.UDPAddrFromAddrPort(addr), d.TLS, e.quicConfig(attemptTimeout))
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
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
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
