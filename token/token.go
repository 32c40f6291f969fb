// Package token mints, parses and opens connect tokens.
//
// A web backend that has signed a player in calls [Mint] and hands the result
// to the client over HTTPS. The client reads it with [Parse] and presents
// [Public.Request] to a server, which shares the backend's key and calls
// [Open]. Package lanes takes the last two steps itself, given Config.Token
// and Config.TokenKey.
//
// The format is that of netcode 1.02, so a backend that already issues such
// tokens works unchanged. Only the token is shared with netcode, not its
// packets. This package does not import the transport.
//
// A whole token holds its session keys in the clear: treat it as a password.
package token

import (
	"crypto/cipher"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/crypto/chacha20poly1305"
)

// Sizes, in bytes, and limits of the format.
const (
	Size         = 2048 // a whole token
	KeySize      = 32   // the key that the backend and its servers share
	UserDataSize = 256
	MaxServers   = 32
	RequestSize  = 1077 // version, protocol ID, expiry, nonce and sealed part
)

// What [Mint] puts in place of a zero field of [Claims].
const (
	DefaultTimeout = 10 * time.Second
	// DefaultLifetime leaves time to try several servers, even if the clocks
	// of backend and server are 20 seconds apart.
	DefaultLifetime = time.Minute
)

// Errors of [Parse] and [Open], to be matched with [errors.Is].
var (
	ErrMalformed  = errors.New("token: malformed")
	ErrVersion    = errors.New("token: not in the netcode 1.02 format")
	ErrProtocolID = errors.New("token: wrong protocol ID")
	ErrSeal       = errors.New("token: sealed with another key, or altered")
)

// Claims is what a backend tells a server about a client.
type Claims struct {
	// ProtocolID names the application and its version. It must be the server's.
	ProtocolID uint64
	// ClientID names the holder.
	ClientID uint64
	// Servers lists, in the order to try them, the 1 to MaxServers addresses
	// at which the token is good.
	Servers []netip.AddrPort
	// Timeout is the silence that ends a connection; negative means none.
	// Mint rounds it up to a second and reads zero as DefaultTimeout.
	Timeout time.Duration
	// Expires is when the token stops admitting; it never ends a connection.
	// Mint rounds it down to a second and reads zero as DefaultLifetime from
	// now. From Open, zero means never.
	Expires time.Time
	// NeverExpires asks for a token without an expiry; Expires must be zero.
	// Open sets it for such a token.
	NeverExpires bool
	// UserData is for the server alone: the client cannot read it. Mint pads
	// it with zeros, so Open always returns UserDataSize bytes.
	UserData []byte
}

// Keys are a token's session keys. Only its holder and the servers know them.
type Keys struct {
	ClientToServer, ServerToClient [32]byte
}

func newAEAD(key []byte) (cipher.AEAD, error) {
	if len(key) != KeySize {
		return nil, fmt.Errorf("token: the key is %d bytes; it must be %d random bytes, not their hex or base64 text", len(key), KeySize)
	}
	return chacha20poly1305.NewX(key)
}
