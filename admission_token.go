package lanes

import (
	"bytes"
	"container/heap"
	"crypto/hmac"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/token"
)

const (
	// maxSpentTokens bounds the history of tokens that have not expired. Past it, the one that is
	// closest to its expiry is forgotten.
	maxSpentTokens = 1 << 18
	// retryWindow is how long the dial that spent a token may show it again, as it does at the listener's
	// next address if the answer was lost.
	retryWindow = 30 * time.Second
)

// SetTokenKeys replaces the keys that tokens may be sealed with. To rotate, set the new key and the old one,
// and drop the old one when its tokens have expired. The listener must have had a [Config.TokenKey].
func (l *Listener) SetTokenKeys(keys ...[]byte) error {
	if l.cfg.TokenKey == nil || len(keys) == 0 {
		return errors.New("lanes: SetTokenKeys needs at least one key, and a listener with a Config.TokenKey")
	}
	var own [][]byte
	for i, key := range keys {
		if err := checkTokenKey(fmt.Sprint("lanes: token key ", i), key); err != nil {
			return err
		}
		own = append(own, bytes.Clone(key))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tokens.keys = own
	return nil
}

func (l *Listener) vetToken(v *visitor) *refusal {
	l.mu.Lock()
	keys := l.tokens.keys
	l.mu.Unlock()
	switch {
	case keys == nil && len(v.token) == 0:
		return nil
	case keys == nil:
		return &refusal{ErrNoToken, "the dialer has a token, and the listener has no key for tokens"}
	case len(v.token) == 0:
		return &refusal{ErrNoToken, "the listener admits only holders of a connect token"}
	}
	var err error
	for _, key := range keys {
		if v.ticket, err = token.Open(key, l.cfg.ProtocolID, v.token); !errors.Is(err, token.ErrSeal) {
			break
		}
	}
	switch {
	case err != nil:
		return &refusal{ErrBadToken, "it is altered, or sealed with a key that the listener does not have"}
	case !hmac.Equal(v.proofs.token, v.binding.prove(byDialer, &v.ticket.Keys, nil).token):
		return &refusal{ErrBadToken, "the dialer did not prove its keys, or something between the ends is intercepting"}
	case !slices.ContainsFunc(v.ticket.Servers, func(addr netip.AddrPort) bool { return l.goesBy(unmap(addr), v) }):
		return &refusal{ErrWrongServer, fmt.Sprintf("it is for %v, and this listener is %v; behind a NAT or a proxy, "+
			"set its Config.PublicAddrs", v.ticket.Servers, append(slices.Clone(l.cfg.PublicAddrs), v.local))}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	_, refused := l.tokens.check(v) // so that Config.Admit is not asked in vain; seat has the last word
	return refused
}

// goesBy reports whether an address in a token, which has no zone, is the listener's.
func (l *Listener) goesBy(addr netip.AddrPort, v *visitor) bool {
	return addr == netip.AddrPortFrom(v.local.Addr().WithZone(""), v.local.Port()) || slices.Contains(l.names, addr)
}

// namesOf returns the addresses by which a token may name a listener.
func namesOf(bound netip.AddrPort, public []netip.AddrPort) []netip.AddrPort {
	names := []netip.AddrPort{bound}
	for _, addr := range public {
		names = append(names, unmap(addr))
	}
	if bound.Addr().IsUnspecified() {
		own, _ := net.InterfaceAddrs() // without them, the address that a dialer reached still counts
		for _, addr := range own {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				names = append(names, netip.AddrPortFrom(prefix.Addr().Unmap(), bound.Port()))
			}
		}
	}
	return names
}

// expiryOf returns a token's expiry in Unix seconds.
func expiryOf(t *token.Private) int64 {
	if t.NeverExpires {
		return math.MaxInt64
	}
	return t.Expires.Unix()
}

type tokenID = [16]byte

// A tokenBook is a listener's record of tokens. The listener's lock guards it.
type tokenBook struct {
	keys     [][]byte
	spent    map[tokenID]spending
	expiries expiries
	holders  map[uint64]holder // of the connected client IDs
}

// A spending is the dial that used a token.
type spending struct {
	by endpointID
	at mono.Time
}

type holder struct {
	conn *Conn
	expiry
}

type expiry struct {
	token tokenID
	at    int64
}

// check judges a token by the clock and the record, and returns the connection that it would replace, if any.
func (b *tokenBook) check(v *visitor) (*Conn, *refusal) {
	now := time.Now()
	if expiryOf(v.ticket) <= now.Unix() {
		return nil, &refusal{ErrTokenExpired, fmt.Sprintf("it expired at %s, and the listener's clock reads %s",
			v.ticket.Expires.UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339))}
	}
	old, connected := b.holders[v.ticket.ClientID]
	if s, spent := b.spent[v.ticket.ID]; spent {
		retry := s.by == v.id && mono.Now().Sub(s.at) < retryWindow && (!connected || old.token == v.ticket.ID)
		if !retry {
			return nil, &refusal{ErrTokenUsed, "a token admits once: get a new one"}
		}
	}
	if connected && old.at > expiryOf(v.ticket) {
		return nil, &refusal{ErrAlreadyConnected, "this client ID is connected with a token that expires later"}
	}
	return old.conn, nil
}

func (b *tokenBook) spend(v *visitor, c *Conn) {
	if b.spent == nil {
		b.spent, b.holders = make(map[tokenID]spending), make(map[uint64]holder)
	}
	e := expiry{v.ticket.ID, expiryOf(v.ticket)}
	b.holders[v.ticket.ClientID] = holder{c, e}
	if _, retry := b.spent[e.token]; retry {
		return
	}
	now := time.Now().Unix()
	for len(b.expiries) >= maxSpentTokens || len(b.expiries) > 0 && b.expiries[0].at <= now {
		delete(b.spent, heap.Pop(&b.expiries).(expiry).token)
	}
	b.spent[e.token] = spending{v.id, mono.Now()}
	heap.Push(&b.expiries, e)
}

func (b *tokenBook) leave(clientID uint64) { delete(b.holders, clientID) }

// expiries is a heap with the earliest first.
type expiries []expiry

func (h expiries) Len() int           { return len(h) }
func (h expiries) Less(i, j int) bool { return h[i].at < h[j].at }
func (h expiries) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *expiries) Push(e any)        { *h = append(*h, e.(expiry)) }

func (h *expiries) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
