package lanes

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/lanes/lanes/token"
)

const (
	// failoverAfter is how long one of a token's servers may stay silent when there is another to try.
	failoverAfter = 3 * time.Second
	// raceDelay is the head start of each of a host's addresses over the next (RFC 8305 §5).
	raceDelay = 250 * time.Millisecond
	// secondOpinion is how long a host's other addresses get to answer once one has failed a check.
	secondOpinion = time.Second
)

// Dial connects to the listener at a URL, such as "udp://example.com:4000?pin=…" from [Listener.URL].
// With a [Config.Token] the URL needs no host: "udp://" tries the token's servers in order.
//
// ctx bounds the dial, not the connection. Once the URL and the Config are found good and the host is
// found, any error is a [*CloseError].
func Dial(ctx context.Context, url string, cfg *Config) (*Conn, error) {
	t, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	return dial(ctx, t, cfg)
}

func dial(ctx context.Context, t target, cfg *Config) (*Conn, error) {
	cfg, err := cfg.resolve(t)
	if err != nil {
		return nil, err
	}
	d := &dialing{applicant: applicant{cfg: cfg, id: newEndpointID()}, state: Disconnected}
	if err := d.loadToken(); err != nil {
		return nil, err
	}
	var won *admitted
	var failure *CloseError
	switch {
	case t.addressed && t.port == 0:
		return nil, fmt.Errorf("lanes: cannot dial %s: the port must be from 1 to 65535", t.hostPort())
	case t.addressed:
		addrs, err := lookUp(ctx, cfg, t)
		if err != nil {
			return nil, err
		}
		won, failure = d.race(ctx, t, addrs, cfg.handshakeTimeout())
	case d.token != nil:
		won, failure = d.failOver(ctx, t)
	default:
		return nil, fmt.Errorf("lanes: the URL has no address: write %s://HOST:PORT, or set Config.Token", t.scheme)
	}
	if failure != nil {
		d.enter(failure.State)
		return nil, failure
	}
	c := newConn(cfg, &logger{to: cfg.Logger}, won.lanes, nil)
	c.onState = cfg.OnState
	d.enter(Connected)
	c.attach(won.link, won.terms, true, func(*Conn) { won.endpoint.letGo() })
	return c, nil
}

// A dialing is one call of Dial.
type dialing struct {
	applicant
	state  State
	shared *endpoint // on Config.Socket, while a race is on
}

func (d *dialing) enter(s State) {
	if s != d.state && d.cfg.OnState != nil {
		d.cfg.OnState(s)
	}
	d.state = s
}

func (d *dialing) loadToken() (err error) {
	if d.cfg.Token == nil {
		return nil
	}
	if d.token, err = token.Parse(d.cfg.Token); err != nil {
		return fmt.Errorf("lanes: Config.Token: %w", err)
	}
	if id := d.cfg.ProtocolID; id != 0 && id != d.token.ProtocolID {
		return fmt.Errorf("lanes: Config.ProtocolID is %#x, but the token is for %#x: %w", id, d.token.ProtocolID, ErrWrongProtocolID)
	}
	if timeout := d.token.Timeout; timeout > 0 && d.cfg.KeepAlive >= timeout {
		return fmt.Errorf("lanes: Config.KeepAlive is %v: it must be below the token's timeout of %v", d.cfg.KeepAlive, timeout)
	}
	d.cfg.ProtocolID = d.token.ProtocolID
	return nil
}

// failOver tries the token's servers in order, until one gives an answer other than that it is full.
func (d *dialing) failOver(ctx context.Context, t target) (*admitted, *CloseError) {
	start := time.Now()
	var best *CloseError
	for i, addr := range d.token.Servers {
		silence := d.cfg.handshakeTimeout()
		if i < len(d.token.Servers)-1 {
			silence = min(silence, failoverAfter)
		}
		won, failure := d.race(ctx, t.at(addr), []netip.AddrPort{unmap(addr)}, silence)
		if failure == nil || !failure.Timeout() && failure.Cause != ErrServerFull && failure.Cause != ErrBroken {
			return won, failure
		}
		if best = moreTelling(failure, best); ctx.Err() != nil {
			break
		}
		// No server has judged the token. Its life is all that can be known without trusting our clock.
		if life := d.token.Expires.Sub(d.token.Created); !d.token.Expires.IsZero() && time.Since(start) >= life {
			reason := fmt.Sprintf("no server took it within its life of %v", life)
			return nil, &CloseError{State: ConnectTokenExpired, Cause: ErrTokenExpired, Reason: reason, err: best}
		}
	}
	return nil, best
}

// moreTelling picks a denial over silence, silence over a socket that failed, and otherwise a. Either may be nil.
func moreTelling(a, b *CloseError) *CloseError {
	if a == nil || b != nil && a.State != ConnectionDenied && (b.State == ConnectionDenied || a.Cause == ErrBroken) {
		return b
	}
	return a
}

// lookUp returns the addresses of t's host, with the two IP versions taking turns (RFC 8305 §4).
func lookUp(ctx context.Context, cfg *Config, t target) ([]netip.AddrPort, error) {
	if !t.named() {
		ip, _ := netip.ParseAddr(t.host) // an empty host is this machine, as in package net
		return []netip.AddrPort{reachable(unmap(netip.AddrPortFrom(ip, t.port)))}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, cfg.handshakeTimeout())
	defer cancel()
	ips, err := cfg.Resolver.LookupNetIP(ctx, "ip"+t.family, t.host)
	if err != nil {
		return nil, fmt.Errorf("lanes: %w", err)
	}
	var families [2][]netip.AddrPort
	for _, ip := range ips {
		other := bit(ip.Unmap().Is4() != ips[0].Unmap().Is4())
		families[other] = append(families[other], netip.AddrPortFrom(ip.Unmap(), t.port))
	}
	var addrs []netip.AddrPort
	for i := range ips {
		for _, family := range families {
			addrs = append(addrs, family[min(i, len(family)):min(i+1, len(family))]...)
		}
	}
	return addrs, nil
}

// An outcome is how the attempt at one address ended.
type outcome struct {
	won     *admitted
	failure *CloseError
}

// race dials the addresses of one server, each a little after the last, or as soon as that has failed. The
// first to finish TLS makes the request, and the others stop, so that a token is shown once. It gives up if
// none has within silence.
func (d *dialing) race(ctx context.Context, t target, addrs []netip.AddrPort, silence time.Duration) (*admitted, *CloseError) {
	d.enter(SendingConnectionRequest)
	if d.cfg.Socket != nil {
		d.shared, _ = openEndpoint(t.scheme, d.cfg, "", "") // only making a socket can fail
		defer d.shared.letGo()
	}
	ctx, cancel := context.WithTimeout(ctx, d.cfg.handshakeTimeout())
	defer cancel()
	racing, endRace := context.WithCancel(ctx)
	defer endRace()
	patience := time.AfterFunc(silence, endRace)
	defer patience.Stop()

	var first sync.Once
	leader := -1
	outcomes := make([]outcome, len(addrs))
	var attempts sync.WaitGroup
	for i, addr := range addrs {
		own, stop := context.WithCancel(ctx)
		detach := context.AfterFunc(racing, stop)
		attempts.Go(func() {
			defer stop()
			won, failure := d.attempt(own, t, addr, func() bool {
				first.Do(func() {
					if detach() {
						leader = i
						endRace()
						d.enter(SendingChallengeResponse)
					}
				})
				return leader == i
			})
			if outcomes[i] = (outcome{won, failure}); failure != nil && failure.State == ConnectionDenied {
				patience.Reset(secondOpinion + time.Duration(len(addrs)-1-i)*raceDelay)
			}
		})
		if sleep(own, raceDelay); racing.Err() != nil {
			break
		}
	}
	attempts.Wait()
	if leader >= 0 {
		outcomes = outcomes[leader : leader+1]
	}
	return judge(ctx, outcomes)
}

// judge returns the connection among the outcomes, or else the most telling failure.
func judge(ctx context.Context, outcomes []outcome) (*admitted, *CloseError) {
	var best *CloseError
	for _, o := range outcomes {
		if o.won != nil {
			return o.won, nil
		}
		best = moreTelling(best, o.failure)
	}
	if !best.Timeout() {
		return nil, best
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil, &CloseError{State: Disconnected, Cause: ErrAborted, Reason: "the dial was cancelled", err: ctx.Err()}
	}
	best.err = context.DeadlineExceeded
	return nil, best
}

// attempt dials one address, from a socket of its IP version.
func (d *dialing) attempt(ctx context.Context, t target, addr netip.AddrPort, proceed func() bool) (*admitted, *CloseError) {
	e := d.shared
	if e != nil {
		e.hold()
	} else {
		var err error
		network, local := socketFor(addr.Addr())
		if e, err = openEndpoint(t.scheme, d.cfg, network, local); err != nil {
			return nil, &CloseError{State: Disconnected, Cause: ErrBroken, Reason: err.Error(), err: err}
		}
	}
	won, failure := d.apply(ctx, e, addr, trustFor(d.cfg, t, addr.Addr()).config(), proceed)
	if failure != nil {
		e.letGo()
	}
	return won, failure
}

// socketFor returns where a dialer's socket is bound: to a wildcard, so that the route may change under
// it, unless it never leaves the machine.
func socketFor(remote netip.Addr) (network, address string) {
	network, host := "udp4", "127.0.0.1"
	if remote.Is6() {
		network, host = "udp6", "::1"
	}
	if !remote.IsLoopback() {
		host = ""
	}
	return network, net.JoinHostPort(host, "0")
}

// sleep reports whether d has passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
