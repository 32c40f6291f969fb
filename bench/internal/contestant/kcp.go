package contestant

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"net/url"
	"slices"

	"github.com/xtaci/kcp-go/v5"

	"github.com/lanes/lanes/bench/internal/message"
)

// kcpTransport is kcp-go in its fastest mode, with AES-GCM.
//
// Unreliable messages share the reliable session, where a tick's messages fit one packet. Urgent ones have a
// session of their own, where they do not wait behind the send window; the server sees two connections.
type kcpTransport struct {
	writeDelay               bool
	dataShards, parityShards int
}

const (
	kcpWindow       = 1024
	kcpSocketBuffer = 8 << 20
)

func (t kcpTransport) Listen(plan Plan, accept func(Conn), fail func(error)) (*url.URL, error) {
	key := make([]byte, 16)
	_, _ = rand.Read(key)
	crypt, err := kcp.NewAESGCMCrypt(key)
	if err != nil {
		return nil, err
	}
	l, err := kcp.ListenWithOptions(loopback, crypt, t.dataShards, t.parityShards)
	if err != nil {
		return nil, err
	}
	growBuffers(l)
	setUp := func(s *kcp.UDPSession) (Conn, error) {
		if err := t.tune(s); err != nil {
			return nil, err
		}
		return newStream(s, plan, false), awaitAnnouncement(s)
	}
	go acceptAll(l.AcceptKCP, setUp, accept, fail)
	return &url.URL{Scheme: "kcp", Host: l.Addr().String(), RawQuery: hex.EncodeToString(key)}, nil
}

func (t kcpTransport) Dial(_ context.Context, plan Plan, u *url.URL) (Conn, error) {
	ordered, err := t.dialSession(plan, u)
	if err != nil || !slices.Contains(plan.Channels, message.Urgent) {
		return ordered, err
	}
	urgent, err := t.dialSession(plan, u)
	return &split{message.Ordered: ordered, message.Urgent: urgent}, err
}

func (t kcpTransport) dialSession(plan Plan, u *url.URL) (Conn, error) {
	key, err := hex.DecodeString(u.RawQuery)
	if err != nil {
		return nil, err
	}
	crypt, err := kcp.NewAESGCMCrypt(key)
	if err != nil {
		return nil, err
	}
	s, err := kcp.DialWithOptions(u.Host, crypt, t.dataShards, t.parityShards)
	if err != nil {
		return nil, err
	}
	growBuffers(s)
	if err := t.tune(s); err != nil {
		return nil, err
	}
	return newStream(s, plan, false), announce(s)
}

func (t kcpTransport) tune(s *kcp.UDPSession) error {
	s.SetNoDelay(1, 10, 2, 1)
	s.SetWindowSize(kcpWindow, kcpWindow)
	s.SetWriteDelay(t.writeDelay)
	s.SetStreamMode(true) //nolint:staticcheck // Nothing else lets small writes share a segment.
	if !s.SetMtu(MaxUDPPayload) {
		return errors.New("kcp-go refused the MTU")
	}
	return nil
}

// growBuffers is content with the default where the system refuses, as quic-go and lanes are.
func growBuffers(socket interface {
	SetReadBuffer(int) error
	SetWriteBuffer(int) error
},
) {
	_ = socket.SetReadBuffer(kcpSocketBuffer)
	_ = socket.SetWriteBuffer(kcpSocketBuffer)
}
