package tunnel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/lanes/lanes"
)

// targetTimeout bounds the dial of a target.
const targetTimeout = 10 * time.Second

// A Server connects admitted clients to the targets that its operator named.
type Server struct {
	listener *lanes.Listener
	allowed  []Target
	issuer   *issuer // nil if it takes no tokens
	log      *slog.Logger
}

// Listen opens a server. cfg must have a Logger, and a SharedKey or a TokenKey.
func Listen(url string, cfg lanes.Config, allowed []Target) (*Server, error) {
	if cfg.SharedKey == nil && cfg.TokenKey == nil {
		return nil, errors.New("a tunnel's server admits only peers with a key or a token: " +
			`make a key with "lanes keygen FILE", and give it to both ends with --key-file`)
	}
	listener, err := lanes.Listen(url, configure(cfg))
	if err != nil {
		return nil, err
	}
	s := &Server{listener: listener, allowed: allowed, log: cfg.Logger}
	if cfg.TokenKey != nil {
		if s.issuer, err = newIssuer(listener, cfg); err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	return s, nil
}

// URL returns what clients dial.
func (s *Server) URL() string { return s.listener.URL() }

// Serve runs until ctx ends, and then resets what is open.
func (s *Server) Serve(ctx context.Context) {
	var conns sync.WaitGroup
	defer conns.Wait()
	defer s.listener.Close()
	for {
		conn, err := s.listener.AcceptConn(ctx)
		if err != nil {
			return
		}
		conns.Go(func() {
			defer attend(ctx, conn)()
			s.serve(ctx, conn)
		})
	}
}

func (s *Server) serve(ctx context.Context, conn *lanes.Conn) {
	log := s.log.With("peer", conn.RemoteAddr())
	refuse := func(code uint32, reason string) {
		log.Warn("refused", "reason", reason)
		_ = conn.CloseWithReason(code, reason)
	}
	first, err := conn.Receive(ctx, nil, streamLane)
	if err != nil {
		return // it asked for nothing, as a ping does
	}
	var req request
	if json.Unmarshal(first.Data, &req) != nil {
		refuse(codeBadRequest, `this is a tunnel's server: connect with "lanes tunnel"`)
		return
	}
	if s.issuer != nil {
		holder, err := s.issuer.answer(conn, req)
		if err != nil {
			refuse(codeBadRequest, err.Error())
			return
		}
		log = log.With("client", holder)
	}
	if !slices.Contains(s.allowed, req.Target) {
		refuse(codeNotAllowed, fmt.Sprintf("the server has no --allow %.300s", req.Target))
		return
	}
	if req.Check {
		return
	}
	dialer := net.Dialer{Timeout: targetTimeout}
	target, err := dialer.DialContext(ctx, req.Target.Network, req.Target.Address)
	if err != nil {
		refuse(codeUnreachable, "the server cannot reach the target: "+err.Error())
		return
	}
	log.Info("opened", "target", req.Target)
	switch target := target.(type) {
	case *net.TCPConn:
		err = joinStream(ctx, conn, target)
	case *net.UDPConn:
		err = joinFlow(conn, target)
	}
	log.Info("closed", "target", req.Target, "err", err)
}
