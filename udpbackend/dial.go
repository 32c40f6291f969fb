package udpbackend

import (
	"context"
	"crypto/tls"
	"errors"
	"net/netip"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/socket"
)

const (
	// A dialer repeats its flight after firstRetry, and backs off only a little: flights are a few packets,
	// and a handshake needs several in a row to get through.
	firstRetry = 100 * time.Millisecond
	lastRetry  = 250 * time.Millisecond
	// knockAgainAfter is how many unanswered flights suggest that the listener has restarted.
	knockAgainAfter = 3
)

// errRestarted ends a handshake that the listener has forgotten.
var errRestarted = errors.New("the listener has restarted")

// A dial is the dialer's side of a handshake, which drives all repeats.
type dial struct {
	*handshake
	backend.Dialing
	began     time.Time
	rtt       time.Duration // of the knock; zero until it is answered
	retries   int
	retry     *time.Timer
	requested *conn // set once the request is made
}

func (e *endpoint) Dial(ctx context.Context, addr netip.AddrPort, dialing backend.Dialing) (backend.Link, []byte, error) {
	addr = netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
	for {
		if link, answer, err := e.dialOnce(ctx, addr, dialing); !errors.Is(err, errRestarted) {
			return link, answer, err
		}
	}
}

func (e *endpoint) dialOnce(ctx context.Context, addr netip.AddrPort, dialing backend.Dialing) (backend.Link, []byte, error) {
	h := newHandshake(e, connID(random64()), socket.Path{Remote: addr})
	h.dialing = true
	if err := e.beginHandshake(h); err != nil {
		return nil, nil, err
	}
	defer e.endHandshake(h)

	d := &dial{handshake: h, Dialing: dialing, began: time.Now(), retry: time.NewTimer(firstRetry)}
	defer d.retry.Stop()
	answer, err := d.run(ctx)
	if err != nil {
		h.abort(err)
		if d.requested != nil {
			d.requested.discard()
		}
		return nil, nil, err
	}
	h.sendFrame(handshakeFrame{kind: frameDone}, lastWords)
	return d.requested, answer, nil
}

func (d *dial) run(ctx context.Context) ([]byte, error) {
	d.knock()
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-d.endpoint.ctx.Done():
			return nil, context.Cause(d.endpoint.ctx)
		case <-d.retry.C:
			d.retries++
			d.repeat()
		case a := <-d.inbox:
			if err := d.take(ctx, a); err != nil {
				return nil, err
			}
			if answer, whole, err := readMessage(d.admission); whole || err != nil {
				return answer, err
			}
			if d.unsent {
				d.retries = 0
				d.repeat()
			}
		}
	}
}

func (d *dial) knock() {
	d.endpoint.sender.send(func(out *batch) { out.add(d.path, appendKnock(out.room(knockSize), d.id)) })
}

// repeat sends the current flight, and sets the time for the next.
func (d *dial) repeat() {
	if d.tls == nil || d.retries%(knockAgainAfter+1) == knockAgainAfter {
		d.knock() // alone, since a short queue would drop it behind a flight, or the flight behind it
	} else if !d.sendFlight() {
		d.sendFrame(handshakeFrame{kind: frameStream}, 1) // asks for the rest of the listener's flight
	}
	d.retry.Reset(min(max(firstRetry, d.rtt*3/2)+time.Duration(d.retries)*firstRetry/2, lastRetry))
}

func (d *dial) take(ctx context.Context, a arrival) error {
	switch {
	case hasMagic(a.packet, refusalMagic):
		if d.tls == nil {
			return backend.ErrVersion
		}
		return nil
	case typeOf(a.packet) == typeCookie:
		return d.takeCookie(ctx, a.packet)
	case d.tls == nil:
		return nil
	}
	if err := d.receive(a); err != nil {
		return err
	}
	if d.tlsDone && d.requested == nil {
		return d.request()
	}
	return nil
}

func (d *dial) takeCookie(ctx context.Context, packet []byte) error {
	if len(packet) != cookiePacketSize {
		return nil
	}
	id, c := readCookie(packet)
	switch {
	case d.tls == nil:
		d.peerID, d.cookie, d.rtt = id, c, time.Since(d.began)
		return d.startTLS(ctx, tls.QUICClient(&tls.QUICConfig{TLSConfig: d.TLS}), nil)
	case id == d.peerID: // the next repeat carries it; at once, forged cookies could make a flood of us
		d.cookie = c
	case d.retries >= knockAgainAfter: // only a dial that is stuck believes this, since anyone could say it
		return errRestarted
	}
	return nil
}

// request makes the connection, since data may overtake the answer, and writes the request.
func (d *dial) request() error {
	if len(d.params) < tokenSize {
		return errors.New("the listener's transport parameters are malformed")
	}
	request, err := d.Request(d.tls.ConnectionState(), d.params[tokenSize:])
	if err == nil {
		err = checkMessageSize(len(request))
	}
	if err != nil {
		return err
	}
	c := newConn(d.handshake, d.rtt)
	c.token = resetToken(d.params)
	if err := d.endpoint.register(c); err != nil {
		return err
	}
	d.requested = c
	return d.write(&d.levels[typeAdmission], frameMessage(request))
}
