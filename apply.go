package lanes

import (
	"context"
	"crypto/hmac"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/token"
)

// This file is the dialer's half of admission. admission.go is the listener's.

// An applicant is what a dialer brings to each handshake.
type applicant struct {
	cfg     *Config
	id      endpointID
	token   *token.Public // may be nil
	listens bool          // it is a PacketConn
}

// admitted is a handshake that has succeeded. Its link is not started.
type admitted struct {
	endpoint *endpoint
	link     backend.Link
	lanes    []LaneConfig
	terms    terms
}

var errOutrun = errors.New("another address answered first")

// apply shakes hands with the listener at addr. Once TLS is done it asks proceed whether to go on.
func (a *applicant) apply(ctx context.Context, e *endpoint, addr netip.AddrPort, config *tls.Config, proceed func() bool) (*admitted, *CloseError) {
	var (
		state     tls.ConnectionState
		bound     binding
		requested bool
		foreign   bool // the listener speaks another version
	)
	link, answer, err := e.Dial(ctx, addr, backend.Dialing{
		TLS: config,
		Request: func(s tls.ConnectionState, greeting []byte) ([]byte, error) {
			listener, err := parseGreeting(greeting)
			if foreign = errors.Is(err, errOtherVersion); foreign {
				return []byte{protocolVersion}, nil // so that the listener can log it
			}
			if err != nil {
				return nil, err
			}
			if bound, err = bind(s, a.id, listener); err != nil {
				return nil, err
			}
			if requested = proceed(); !requested {
				return nil, errOutrun
			}
			state = s
			return a.request(&bound), nil
		},
	})
	var w *welcome
	var failure *CloseError
	switch {
	case foreign:
		failure = denial(errOtherVersion, addr)
	case err != nil:
		failure = dialFailure(ctx, err, addr, requested)
	default:
		w, failure = a.check(answer, &bound, addr)
	}
	if failure != nil {
		if err == nil {
			link.Close(backend.Goodbye{Cause: backend.Aborted, Reason: "the dialer did not accept the answer"})
		}
		return nil, failure
	}
	lanes := w.lanes
	if len(a.cfg.Lanes) > 0 {
		lanes = slices.Clone(a.cfg.Lanes)
		for i := range lanes {
			lanes[i].Name = w.lanes[i].Name
		}
	}
	return &admitted{e, link, lanes, agree(a.cfg, state, &bound, bound.listener, &w.offer, w)}, nil
}

func (a *applicant) keys() *token.Keys {
	if a.token == nil {
		return nil
	}
	return &a.token.Keys
}

func (a *applicant) request(b *binding) []byte {
	q := request{id: a.id, protocolID: a.cfg.ProtocolID, listens: a.listens, offer: offer{
		maxSize: a.cfg.MaxMessageSize, tracing: a.cfg.Trace != nil, lanes: a.cfg.Lanes,
		proofs: b.prove(byDialer, a.keys(), a.cfg.SharedKey),
	}}
	if a.token != nil {
		q.token = a.token.Request()
	}
	return q.encode()
}

// check returns the welcome in an answer, if that is what it holds and it proves all that we require.
func (a *applicant) check(answer []byte, b *binding, addr netip.AddrPort) (*welcome, *CloseError) {
	w, refused, err := parseAnswer(answer)
	switch {
	case err != nil:
		return nil, denial(err, addr)
	case refused != nil:
		return nil, refused.closeError()
	}
	want := b.prove(byListener, a.keys(), a.cfg.SharedKey)
	if !hmac.Equal(w.proofs.token, want.token) || !hmac.Equal(w.proofs.sharedKey, want.sharedKey) {
		reason := fmt.Sprintf("%v did not prove that it knows the token's keys or the shared key", addr)
		return nil, &CloseError{State: ConnectionDenied, Cause: ErrUntrusted, Reason: reason}
	}
	if len(a.cfg.Lanes) > 0 {
		if err := compareLanes(a.cfg.Lanes, w.lanes); err != nil {
			return nil, &CloseError{State: ConnectionDenied, Cause: ErrLanesDiffer, Reason: err.Error()}
		}
	}
	return w, nil
}

// dialFailure explains the error of a backend's Dial.
func dialFailure(ctx context.Context, err error, addr netip.AddrPort, requested bool) *CloseError {
	switch {
	case ctx.Err() == nil && !errors.Is(err, errOutrun):
		return denial(err, addr)
	case requested:
		return &CloseError{State: ChallengeResponseTimedOut, Reason: fmt.Sprintf("%v stopped answering", addr)}
	}
	return &CloseError{State: ConnectionRequestTimedOut, Reason: fmt.Sprintf("no answer from %v: "+
		"check the address, that a lanes listener with the same scheme runs there, and that no firewall drops UDP", addr)}
}

// denial explains a handshake that failed by itself.
func denial(err error, addr netip.AddrPort) *CloseError {
	e := &CloseError{State: ConnectionDenied, Reason: fmt.Sprintf("%v: %v", addr, err), err: err}
	if failed, ok := errors.AsType[distrust](err); ok {
		e.Cause, e.Reason = ErrUntrusted, fmt.Sprintf("%v: %v", addr, failed)
	} else if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		e.Cause, e.Reason = ErrUntrusted, fmt.Sprintf("%v: %v; %s", addr, unverified.Err, trustAdvice)
	} else if errors.Is(err, backend.ErrVersion) || errors.Is(err, errOtherVersion) {
		e.Cause, e.Remote = ErrWrongVersion, true
		e.Reason = fmt.Sprintf("%v runs a version of lanes that this one cannot talk to", addr)
	} else if errors.Is(err, errMalformedHandshake) {
		e.Cause = ErrProtocol
	} else if _, ok := errors.AsType[*net.OpError](err); ok {
		e.State, e.Cause = Disconnected, ErrBroken
	} else {
		e.Cause, e.Remote = ErrRefused, true
	}
	return e
}
