package lanes

import (
	"crypto/hmac"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/token"
)

// This file is the listener's half of admission. apply.go is the dialer's.

// An Applicant is a dialer that has proved itself and asks to be admitted; see [Config.Admit].
type Applicant struct {
	Addr netip.AddrPort
	// ClientID and UserData are from its token, if it has one.
	ClientID uint64
	UserData []byte
	// TLS has its certificates, if [Config.TLS] asks for them.
	TLS tls.ConnectionState
}

// A visitor is a dialer on its way through admission.
type visitor struct {
	request
	local, remote netip.AddrPort
	state         tls.ConnectionState
	binding       binding
	ticket        *token.Private // nil if the listener takes no tokens
}

// A seat is what a connection holds of its listener.
type seat struct {
	index    int // negative if it holds no slot
	clientID uint64
}

func (l *Listener) admit(a backend.Applicant, state tls.ConnectionState, request []byte) {
	v := &visitor{state: state}
	v.local, v.remote = a.Addrs()
	refused := l.vet(v, request)
	if refused == nil {
		refused = l.welcome(a, v)
	}
	if refused == nil {
		return
	}
	l.mu.Lock()
	l.refused[refused.cause]++
	l.mu.Unlock()
	l.log.log(slog.LevelInfo, "refused a dialer: "+refused.cause.Error(),
		slog.String("addr", v.remote.String()), slog.String("reason", printable(refused.reason)))
	a.Refuse(refused.encode())
}

// vet checks all of a request that does not depend on other connections. The order matters: a dialer hears
// of the listener's addresses, clock and lanes only after it has proved what the listener requires.
func (l *Listener) vet(v *visitor, request []byte) *refusal {
	var err error
	if v.request, err = parseRequest(request); err == nil {
		v.binding, err = bind(v.state, v.id, l.id)
	}
	switch {
	case errors.Is(err, errOtherVersion):
		return &refusal{ErrWrongVersion, fmt.Sprint("the listener speaks version ", protocolVersion)}
	case err != nil:
		return &refusal{ErrProtocol, err.Error()}
	case v.protocolID != l.cfg.ProtocolID:
		return &refusal{ErrWrongProtocolID, fmt.Sprintf("the listener's is not %#x", v.protocolID)}
	}
	if refused := l.vetSharedKey(v); refused != nil {
		return refused
	}
	if refused := l.vetToken(v); refused != nil {
		return refused
	}
	if len(v.lanes) > 0 {
		if err := compareLanes(v.lanes, l.cfg.Lanes); err != nil {
			return &refusal{ErrLanesDiffer, err.Error()}
		}
	}
	return l.ask(v)
}

func (l *Listener) vetSharedKey(v *visitor) *refusal {
	got, want := v.proofs.sharedKey, v.binding.prove(byDialer, nil, l.cfg.SharedKey).sharedKey
	switch {
	case hmac.Equal(got, want):
		return nil
	case len(want) == 0:
		return &refusal{ErrWrongSharedKey, "the dialer has a shared key, and the listener has none"}
	case len(got) == 0:
		return &refusal{ErrWrongSharedKey, "the listener requires a shared key, and the dialer has none"}
	}
	return &refusal{ErrWrongSharedKey, "the two keys differ, or something between the ends is intercepting"}
}

// ask consults the user's callback.
func (l *Listener) ask(v *visitor) *refusal {
	if l.cfg.Admit == nil {
		return nil
	}
	a := Applicant{Addr: v.remote, TLS: v.state}
	if v.ticket != nil {
		a.ClientID, a.UserData = v.ticket.ClientID, slices.Clone(v.ticket.UserData)
	}
	if err := l.cfg.Admit(a); err != nil {
		return &refusal{ErrRefused, err.Error()}
	}
	return nil
}

// welcome finds room for a dialer that is vetted, answers it, and starts its connection.
func (l *Listener) welcome(a backend.Applicant, v *visitor) *refusal {
	c, settle, refused := l.host.receive(v)
	if refused != nil {
		return refused
	}
	if c == nil {
		c = l.newConn()
	}
	s, replaced, refused := l.seat(c, v)
	if refused != nil {
		settle(nil)
		return refused
	}
	if replaced != nil {
		replaced.dismiss(backend.Replaced, "the same client ID has connected again")
	}
	w := welcome{clientID: s.clientID, clientIndex: s.index, maxClients: l.cfg.MaxClients, offer: offer{
		maxSize: l.cfg.MaxMessageSize, tracing: l.cfg.Trace != nil, lanes: l.cfg.Lanes,
	}}
	var keys *token.Keys
	var userData []byte
	if v.ticket != nil {
		keys, userData, w.timeout = &v.ticket.Keys, v.ticket.UserData, v.ticket.Timeout
	}
	w.proofs = v.binding.prove(byListener, keys, l.cfg.SharedKey)
	t := agree(l.cfg, v.state, &v.binding, v.id, &v.offer, &w)
	t.userData = userData
	a.Answer(w.encode())
	l.attach(c, a, t, false)
	settle(c)
	return nil
}

// newConn returns a connection that gives up its slot as it ends, before its user can know that it has.
func (l *Listener) newConn() *Conn {
	c := newConn(l.cfg, l.log, l.cfg.Lanes, &l.budget)
	c.onEnd = func(c *Conn) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.vacate(c)
	}
	return c
}

// attach starts a connection that has a seat. If it has ended meanwhile, the link is closed instead.
func (l *Listener) attach(c *Conn, link backend.Link, t terms, dialer bool) {
	if !c.attach(link, t, dialer, l.unseat) {
		go func() { // not here, since letting go of the endpoint waits for its calls of admit
			link.Close(backend.Goodbye{Cause: backend.Aborted, Reason: listenerClosed})
			l.unseat(c)
		}()
	}
}

// seat gives c the lowest free slot and spends its token. It returns the connection that c replaces, if any,
// whose slot counts as free.
func (l *Listener) seat(c *Conn, v *visitor) (s seat, replaced *Conn, refused *refusal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return s, nil, &refusal{ErrRefused, listenerClosed}
	}
	if v.ticket != nil {
		if replaced, refused = l.tokens.check(v); refused != nil {
			return s, nil, refused
		}
		s.clientID = v.ticket.ClientID
		l.vacate(replaced)
	}
	if s.index = int(l.slots.Prefix()); s.index >= l.cfg.MaxClients {
		return s, nil, &refusal{ErrServerFull, fmt.Sprintf("all %d places are taken", l.cfg.MaxClients)}
	}
	if v.ticket != nil {
		l.tokens.spend(v, c)
	}
	l.slots.Add(uint64(s.index), uint64(s.index)+1)
	l.admitted++
	l.register(c, s)
	return s, replaced, nil
}

// register counts c among the listener's connections until unseat.
func (l *Listener) register(c *Conn, s seat) {
	l.conns[c] = s
	l.endpoint.hold()
}

// vacate frees c's slot and its client ID, if it has them.
func (l *Listener) vacate(c *Conn) {
	if s, seated := l.conns[c]; seated && s.index >= 0 {
		l.slots.Remove(uint64(s.index), uint64(s.index)+1)
		l.tokens.leave(s.clientID)
		l.conns[c] = seat{index: -1}
	}
}

// unseat forgets a connection that has ended.
func (l *Listener) unseat(c *Conn) {
	totals := c.finalTotals()
	l.mu.Lock()
	l.vacate(c)
	delete(l.conns, c)
	l.past.add(&totals)
	l.mu.Unlock()
	l.host.part(c)
	l.endpoint.letGo()
}
