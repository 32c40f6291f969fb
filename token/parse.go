package token

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// Public is what the holder of a token can read. Nothing vouches for it but
// the channel on which the token came.
type Public struct {
	ProtocolID uint64
	Created    time.Time
	Expires    time.Time     // zero means never
	Timeout    time.Duration // negative means none
	Servers    []netip.AddrPort
	Keys       Keys

	request []byte
}

// base64Prefix is how a token starts once it has been turned into base64.
var base64Prefix = base64.StdEncoding.AppendEncode(nil, []byte(version[:12]))

// Parse reads the public part of a token. It needs no key and does not judge
// the expiry. Its errors match [ErrMalformed] or [ErrVersion].
func Parse(b []byte) (*Public, error) {
	if len(b) != Size {
		if bytes.Contains(b, base64Prefix) {
			return nil, fmt.Errorf("%w: this is base64 text; decode it to the token's %d bytes first", ErrMalformed, Size)
		}
		return nil, fmt.Errorf("%w: it is %d bytes, not %d", ErrMalformed, len(b), Size)
	}
	r := reader(b)
	if err := r.version(); err != nil {
		return nil, err
	}
	protocolID, created, expires := r.uint64(), r.uint64(), r.uint64()
	if created > expires {
		return nil, fmt.Errorf("%w: it expires before it was created", ErrMalformed)
	}
	r.take(nonceSize + sealedSize)
	s, err := r.session()
	if err != nil {
		return nil, err
	}
	return &Public{
		ProtocolID: protocolID,
		Created:    unixTime(created),
		Expires:    unixTime(expires),
		Timeout:    s.timeout,
		Servers:    s.servers,
		Keys:       s.keys,
		request:    slices.Concat(b[:createdOffset], b[createdOffset+8:RequestSize+8]),
	}, nil
}

// Request returns the [RequestSize] bytes that a client presents to a server.
// Unlike the whole token, they do not give away the session keys.
func (p *Public) Request() []byte { return slices.Clone(p.request) }

// Private is what a server learns from a request. The seal vouches for all of it.
type Private struct {
	Claims
	Keys Keys
	// ID, the seal's tag, tells one token from another, so that a server can
	// admit each only once.
	ID [16]byte
}

// Open checks the seal of a request and returns its contents. Its errors match
// [ErrMalformed], [ErrVersion], [ErrProtocolID] or [ErrSeal], unless the key
// is not [KeySize] bytes.
//
// The rest is for the caller to judge: the expiry, whether the token names
// this server or was used before, and whether the sender knows its Keys.
func Open(key []byte, protocolID uint64, request []byte) (*Private, error) {
	aead, err := newAEAD(key)
	if err != nil {
		return nil, err
	}
	if len(request) != RequestSize {
		return nil, fmt.Errorf("%w: the request is %d bytes, not the %d of Public.Request", ErrMalformed, len(request), RequestSize)
	}
	r := reader(request)
	if err := r.version(); err != nil {
		return nil, err
	}
	if id := r.uint64(); id != protocolID {
		return nil, fmt.Errorf("%w: it is for %#x, not %#x", ErrProtocolID, id, protocolID)
	}
	expires, nonce, sealed := unixTime(r.uint64()), r.take(nonceSize), r.take(sealedSize)
	if r, err = aead.Open(nil, nonce, sealed, request[:boundSize]); err != nil {
		return nil, ErrSeal
	}
	clientID := r.uint64()
	s, err := r.session()
	if err != nil {
		return nil, err
	}
	return &Private{
		Claims: Claims{
			ProtocolID:   protocolID,
			ClientID:     clientID,
			Servers:      s.servers,
			Timeout:      s.timeout,
			Expires:      expires,
			NeverExpires: expires.IsZero(),
			UserData:     slices.Clone(r.take(UserDataSize)),
		},
		Keys: s.keys,
		ID:   [tagSize]byte(sealed[plainSize:]),
	}, nil
}
