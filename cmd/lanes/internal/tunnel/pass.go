package tunnel

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/token"
)

// A token admits once, and a tunnel needs many connections. So the server hands each admitted connection passes:
// tokens with the same servers and expiry, each good for one more connection. They are sealed with a key derived
// from the token key, so they survive a restart and are worthless at any server that is not a tunnel's.

const (
	// maxGrant is the most passes that one connection gets, and so the rate at which a burst of streams can grow.
	maxGrant = 4
	// walletSize is how many passes a client keeps at hand.
	walletSize = 64
)

// An issuer is the server's half.
type issuer struct {
	tokenKey, passKey []byte
	protocolID        uint64
}

func newIssuer(listener *lanes.Listener, cfg lanes.Config) (*issuer, error) {
	passKey, err := hkdf.Key(sha256.New, cfg.TokenKey, nil, "lanes tunnel pass", token.KeySize)
	if err != nil {
		return nil, err
	}
	return &issuer{cfg.TokenKey, passKey, cfg.ProtocolID}, listener.SetTokenKeys(passKey, cfg.TokenKey)
}

// answer sends the passes that req asks for, and returns the client ID of the token that they descend from.
func (i *issuer) answer(conn *lanes.Conn, req request) (holder uint64, err error) {
	ticket, err := token.Open(i.passKey, i.protocolID, req.Ticket)
	if err == nil {
		holder = binary.BigEndian.Uint64(ticket.UserData)
	} else if ticket, err = token.Open(i.tokenKey, i.protocolID, req.Ticket); err == nil {
		holder = ticket.ClientID
	}
	if err != nil || ticket.ClientID != conn.ClientID() {
		return 0, errors.New("the request does not show the token that admitted it")
	}
	claims := ticket.Claims
	claims.UserData = binary.BigEndian.AppendUint64(nil, holder)
	var passes []byte
	for range min(req.Passes, maxGrant) {
		claims.ClientID = rand.Uint64() // a second connection with one client ID would replace the first
		pass, err := token.Mint(i.passKey, claims)
		if err != nil {
			return 0, err
		}
		passes = append(passes, pass...)
	}
	return holder, conn.Send(streamLane, passes)
}

// A wallet is the client's half.
type wallet struct {
	// token is tried when no pass is left or on its way. At first it is unspent, and a restart makes it so again.
	token []byte

	mu      sync.Mutex
	passes  [][]byte
	out     int           // dials in progress, each of which may bring passes
	changed chan struct{} // closed and replaced when one ends
}

func newWallet(token []byte) *wallet { return &wallet{token: token, changed: make(chan struct{})} }

// open dials with one pass after another, until one has not been spent by a dial that seemed to fail.
func (w *wallet) open(ctx context.Context, url string, cfg lanes.Config, req request) (*lanes.Conn, error) {
	for {
		var err error
		if cfg.Token, req.Passes, err = w.take(ctx); err != nil {
			return nil, err
		}
		conn, passes, err := redeem(ctx, url, &cfg, req)
		isToken, spent := slices.Equal(cfg.Token, w.token), errors.Is(err, lanes.ErrTokenUsed)
		if err != nil && !spent && !isToken {
			passes = [][]byte{cfg.Token}
		}
		w.settle(passes)
		if !spent || isToken {
			return conn, err
		}
	}
}

// take waits for something to dial with, and says how many passes to ask for. A call of settle must follow.
func (w *wallet) take(ctx context.Context) (ticket []byte, want int, err error) {
	w.mu.Lock()
	for len(w.passes) == 0 && w.out > 0 {
		changed := w.changed
		w.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, 0, ctx.Err()
		}
		w.mu.Lock()
	}
	defer w.mu.Unlock()
	w.out++
	if ticket = w.token; len(w.passes) > 0 {
		ticket, w.passes = w.passes[0], w.passes[1:]
	}
	return ticket, min(walletSize-len(w.passes), maxGrant), nil
}

func (w *wallet) settle(passes [][]byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.passes = append(w.passes, passes[:min(len(passes), walletSize-len(w.passes))]...)
	w.out--
	close(w.changed)
	w.changed = make(chan struct{})
}

// redeem dials with cfg.Token, and returns the passes that the server gives for it.
func redeem(ctx context.Context, url string, cfg *lanes.Config, req request) (*lanes.Conn, [][]byte, error) {
	public, err := token.Parse(cfg.Token)
	if err != nil {
		return nil, nil, err
	}
	req.Ticket = public.Request()
	conn, err := dial(ctx, url, cfg, req)
	if err != nil {
		return nil, nil, err
	}
	grant, err := conn.Receive(ctx, nil, streamLane)
	if err != nil {
		conn.Abort(codeStopping, "")
		return nil, nil, err
	}
	return conn, slices.Collect(slices.Chunk(grant.Data, token.Size)), nil
}
