package handler_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/handler"
	"github.com/lanes/lanes/internal/lanetest"
)

// The default lanes.
const (
	ro = iota
	ru
	rs
	us
	uu
)

type (
	user struct {
		Name  string
		Score int
	}
	session     = handler.Session[user]
	transitions = handler.Transitions[user]
	stash       = handler.Stash[user]
	phase       = handler.Phase[user]
	config      = handler.Config[user]

	note struct {
		N    int
		Text string
	}
	login struct{ Key []byte }
)

var (
	codec = handler.NewCodec(handler.Packet[note](1), handler.Packet[login](300))
	key   = []byte("sixteen or more bytes")
	must  = lanetest.Must
)

// A script is a handler made of functions, any of which may be nil.
type script struct {
	enter  func(*session, any) transitions
	handle func(*session, handler.Message) transitions
	leave  func(stash, error)
}

func (h script) Enter(s *session, args any) transitions {
	if h.enter == nil {
		return nil
	}
	return h.enter(s, args)
}

func (h script) Handle(s *session, m handler.Message) transitions {
	if h.handle == nil {
		return nil
	}
	return h.handle(s, m)
}

func (h script) Leave(st stash, cause error) {
	if h.leave != nil {
		h.leave(st, cause)
	}
}

func echo(s *session, m handler.Message) transitions { return s.Do().Send(m.Lane, m.Value) }

func moveOn(s *session, _ handler.Message) transitions { return s.Do().Next(1) }

// chain starts with the first phase, and takes each result for the index of the next.
func chain(phases ...phase) config {
	return config{Codec: codec, Orchestrator: func(_ stash, result any) phase {
		if i, _ := result.(int); i < len(phases) {
			return phases[i]
		}
		return phase{}
	}}
}

// A site is a server in a World.
type site struct {
	*lanetest.World
	*handler.Server[user]
	url    string
	served chan error
}

func serve(w *lanetest.World, cfg config) *site { return serveWith(w, cfg, nil) }

func serveWith(w *lanetest.World, cfg config, transport *lanes.Config) *site {
	cfg.Logger = slog.New(slog.NewTextHandler(&w.Log, nil))
	server, err := handler.NewServer(cfg)
	must(w.T, err)
	l := w.Listen(transport)
	s := &site{w, server, l.URL(), make(chan error, 1)}
	go func() { s.served <- server.Serve(l) }()
	w.T.Cleanup(func() {
		server.Close()
		must(w.T, server.Shutdown(context.WithoutCancel(w.T.Context())))
	})
	return s
}

// A client is a plain connection.
type client struct {
	*lanes.Conn
	t *testing.T
}

func (s *site) dial() client {
	s.T.Helper()
	c, err := s.Dial(s.url, nil)
	must(s.T, err)
	return client{c, s.T}
}

func (s *site) wantLog(text string) {
	s.T.Helper()
	if !strings.Contains(s.Log.String(), text) {
		s.T.Errorf("the log lacks %q:\n%s", text, &s.Log)
	}
}

func (c client) send(lane, n int) {
	c.t.Helper()
	must(c.t, handler.Send(c.Conn, codec, lane, note{N: n}))
}

func (c client) receive() (lanes.Message, error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), 5*time.Minute)
	defer cancel()
	return c.Receive(ctx, nil)
}

func (c client) want(n int) lanes.Message {
	c.t.Helper()
	m, err := c.receive()
	must(c.t, err)
	packet, err := codec.Decode(m.Data, nil)
	must(c.t, err)
	if got := packet.(*note).N; got != n {
		c.t.Fatalf("got note %d, want %d", got, n)
	}
	return m
}

func (c client) wantClose(code uint32, reason string) {
	c.t.Helper()
	_, err := c.receive()
	if code == 0 && reason == "" && errors.Is(err, io.EOF) {
		return
	}
	if e, ok := errors.AsType[*lanes.CloseError](err); !ok || e.Code != code || !strings.Contains(e.Reason, reason) {
		c.t.Fatalf("got %v, want a close with code %d and %q", err, code, reason)
	}
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got the error %v, want %v", got, want)
	}
}
