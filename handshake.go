package lanes

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"math"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/token"
)

// This file is the three messages of admission, which follow TLS. docs/security.md describes them.

// protocolVersion is the version of these messages and of the chunks. It is the first byte of each message.
const protocolVersion = 1

var (
	errOtherVersion       = errors.New("another protocol version")
	errMalformedHandshake = errors.New("malformed handshake message")
)

// openHandshake returns a reader of what follows the version.
func openHandshake(b []byte) (reader, error) {
	switch {
	case len(b) == 0:
		return reader{}, errMalformedHandshake
	case b[0] != protocolVersion:
		return reader{}, errOtherVersion
	}
	return reader{rest: b[1:]}, nil
}

// close ends the reading of a handshake message. Bytes that are left over are for later versions.
func (r *reader) close() error {
	if r.bad {
		return errMalformedHandshake
	}
	return nil
}

func (r *reader) endpointID() (id endpointID) {
	r.bad = copy(id[:], r.bytes(uint64(len(id)))) != len(id) || r.bad
	return id
}

func appendGreeting(id endpointID) []byte { return appendBytes([]byte{protocolVersion}, id[:]) }

func parseGreeting(b []byte) (endpointID, error) {
	r, err := openHandshake(b)
	if err != nil {
		return endpointID{}, err
	}
	id := r.endpointID()
	return id, r.close()
}

// An offer is what each end says of itself.
type offer struct {
	maxSize int
	tracing bool
	lanes   []LaneConfig // a dialer may have none
	proofs  proofs
}

// proofs show that an end knows the token's keys and the shared key. Each is empty if it has no such key.
type proofs struct{ token, sharedKey []byte }

func (o *offer) appendTo(b []byte) []byte {
	b = appendUvarints(b, uint64(o.maxSize), bit(o.tracing), uint64(len(o.lanes)))
	for _, l := range o.lanes {
		b = appendBytes(b, []byte(l.Name))
		b = appendUvarints(b, uint64(l.Kind), uint64(l.Oversize), bit(l.NoRedundancy), uint64(l.Weight), uint64(int64(l.Priority)))
	}
	return appendBytes(appendBytes(b, o.proofs.token), o.proofs.sharedKey)
}

func (o *offer) parse(r *reader) {
	o.maxSize, o.tracing = int(r.uvarint(largestMessage)), r.uvarint(1) == 1
	for range r.uvarint(MaxLanes) {
		o.lanes = append(o.lanes, LaneConfig{
			Name: string(r.bytes(maxLaneName)), Kind: Kind(r.uvarint(uint64(UnreliableUnordered))),
			Oversize: Oversize(r.uvarint(uint64(Drop))), NoRedundancy: r.uvarint(1) == 1, Weight: int(r.uvarint(maxWeight)),
			Priority: int(max(math.MinInt, min(int64(r.uvarint(math.MaxUint64)), math.MaxInt))),
		})
	}
	o.proofs = proofs{r.bytes(sha256.Size), r.bytes(sha256.Size)}
	r.bad = r.bad || o.maxSize == 0
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// A request is the dialer's message.
type request struct {
	offer
	id         endpointID
	protocolID uint64
	token      []byte // the part of it that may be shown
	listens    bool   // it is a PacketConn, so it may be dialed too
}

func (q *request) encode() []byte {
	b := appendBytes(q.appendTo([]byte{protocolVersion}), q.id[:])
	return appendBytes(appendUvarints(b, q.protocolID, bit(q.listens)), q.token)
}

func parseRequest(b []byte) (q request, err error) {
	r, err := openHandshake(b)
	if err != nil {
		return q, err
	}
	q.parse(&r)
	q.id, q.protocolID, q.listens = r.endpointID(), r.uvarint(math.MaxUint64), r.uvarint(1) == 1
	q.token = r.bytes(token.RequestSize)
	return q, r.close()
}

// A welcome is the listener's answer to a dialer that it admits.
type welcome struct {
	offer
	clientID                uint64
	clientIndex, maxClients int
	timeout                 time.Duration // the token's, if there is one
}

func (w *welcome) encode() []byte {
	return appendUvarints(w.appendTo([]byte{protocolVersion, 0}),
		w.clientID, uint64(w.clientIndex), uint64(w.maxClients), uint64(w.timeout))
}

// A refusal is the listener's answer to any other dialer.
type refusal struct {
	cause  Cause
	reason string
}

func (f *refusal) encode() []byte {
	return appendBytes(appendUvarints([]byte{protocolVersion}, uint64(f.cause)), []byte(cutReason(f.reason)))
}

func (f *refusal) closeError() *CloseError {
	e := &CloseError{State: ConnectionDenied, Cause: f.cause, Reason: f.reason, Remote: true}
	if f.cause == ErrTokenExpired {
		e.State = ConnectTokenExpired
	}
	return e
}

// parseAnswer returns a welcome or a refusal.
func parseAnswer(b []byte) (*welcome, *refusal, error) {
	r, err := openHandshake(b)
	if err != nil {
		return nil, nil, err
	}
	if cause := Cause(r.uvarint(math.MaxUint8)); cause != 0 {
		f := &refusal{cause, string(r.bytes(backend.MaxReason))}
		return nil, f, r.close()
	}
	var w welcome
	w.parse(&r)
	w.clientID = r.uvarint(math.MaxUint64)
	w.clientIndex, w.maxClients = int(r.uvarint(math.MaxInt32)), int(r.uvarint(math.MaxInt32))
	w.timeout = time.Duration(r.uvarint(math.MaxUint64))
	r.bad = r.bad || checkLanes(w.lanes) != nil
	return &w, nil, r.close()
}

// A binding ties proofs to one TLS session between two endpoints, so that none can be replayed or relayed.
type binding struct {
	exporter         [32]byte
	dialer, listener endpointID
}

func bind(state tls.ConnectionState, dialer, listener endpointID) (binding, error) {
	b := binding{dialer: dialer, listener: listener}
	exported, err := state.ExportKeyingMaterial("EXPORTER-lanes-admission", nil, len(b.exporter))
	copy(b.exporter[:], exported)
	return b, err
}

// The labels of the two directions, so that no proof can be reflected.
const (
	byDialer   = "lanes dialer"
	byListener = "lanes listener"
)

// prove returns the proofs that one end makes. keys and sharedKey may be nil.
func (b *binding) prove(by string, keys *token.Keys, sharedKey []byte) (p proofs) {
	if keys != nil && by == byDialer {
		p.token = b.mac(keys.ClientToServer[:], by+" token")
	} else if keys != nil {
		p.token = b.mac(keys.ServerToClient[:], by+" token")
	}
	if sharedKey != nil {
		p.sharedKey = b.mac(sharedKey, by+" shared key")
	}
	return p
}

func (b *binding) mac(key []byte, label string) []byte {
	h := hmac.New(sha256.New, key)
	for _, part := range [][]byte{b.exporter[:], b.dialer[:], b.listener[:], []byte(label)} {
		h.Write(part)
	}
	return h.Sum(nil)
}

// agree returns the terms that follow from a handshake, whichever end this is.
func agree(cfg *Config, state tls.ConnectionState, b *binding, peer endpointID, theirs *offer, w *welcome) terms {
	t := terms{
		peer: peer, maxSize: min(cfg.MaxMessageSize, theirs.maxSize), labelled: cfg.Trace != nil || theirs.tracing,
		timeout: cfg.Timeout, clientID: w.clientID, clientIndex: w.clientIndex, maxClients: w.maxClients,
		salt: b.exporter, tls: summarize(state),
	}
	if len(w.proofs.token) > 0 && w.timeout != 0 {
		t.timeout = w.timeout
	}
	return t
}
