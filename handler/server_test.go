package handler_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/handler"
	"github.com/lanes/lanes/internal/lanetest"
)

func TestFaultsStayLocal(t *testing.T) {
	watch := func(f func(context.Context) error) func(*session) transitions {
		return func(s *session) transitions { return s.Do().Watch(f) }
	}
	for name, tc := range map[string]struct {
		act    func(*session) transitions
		peer   func(client)
		fault  handler.Fault
		logged string
	}{
		"panic":             {act: func(*session) transitions { panic("secret") }, logged: "server_test.go"},
		"goexit":            {act: func(*session) transitions { runtime.Goexit(); return nil }, logged: "Goexit"},
		"panic in update":   {act: func(s *session) transitions { return s.Do().Update(func(*user) { panic("secret") }) }, logged: "secret"},
		"watched error":     {act: watch(func(context.Context) error { return errors.New("secret") }), logged: "secret"},
		"watched return":    {act: watch(func(context.Context) error { return nil }), logged: "goroutine ended"},
		"watched panic":     {act: watch(func(context.Context) error { panic("secret") }), logged: "panic: secret"},
		"no such lane":      {act: func(s *session) transitions { return s.Do().Send(9, note{}) }, logged: "no lane 9"},
		"unknown type":      {act: func(s *session) transitions { return s.Do().Send(ro, 1) }, logged: "int was not given"},
		"short key":         {act: func(s *session) transitions { return s.Do().SetEncryption(nil) }, logged: "at least 16"},
		"send after next":   {act: func(s *session) transitions { return s.Do().Next(1).Send(ro, note{}) }, logged: "must be last"},
		"play mode outside": {act: func(s *session) transitions { return s.Do().SetPlayMode(handler.Reset) }, logged: "SetPlayMode in the mode"},
		"watched context": {logged: "context ended", act: func(s *session) transitions {
			ctx, cancel := context.WithCancel(s.Ref().Context())
			time.AfterFunc(time.Second, cancel)
			return s.Do().WatchContext(ctx)
		}},
		"unknown ID":    {peer: func(c client) { must(c.t, c.Send(ro, []byte{77})) }, fault: handler.ErrBadPacket, logged: "ID 77"},
		"empty message": {peer: func(c client) { must(c.t, c.Send(uu, nil)) }, fault: handler.ErrBadPacket, logged: "type ID"},
		"bad body":      {peer: func(c client) { must(c.t, c.Send(ro, []byte("\x01{"))) }, fault: handler.ErrBadPacket, logged: "note:"},
		"silence":       {peer: func(client) {}, fault: handler.ErrTimeout, logged: "handshake took more than 30s"},
		"stuck call": {fault: handler.ErrTimeout, logged: "timed out", act: func(s *session) transitions {
			<-s.Ref().Context().Done()
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
				fault, left := max(tc.fault, handler.ErrCrashed), make(chan error, 4)
				site := serve(w, chain(
					phase{Handler: script{
						handle: func(s *session, m handler.Message) transitions {
							if m.Value.(*note).N == 0 {
								return s.Do().Next(1)
							}
							return tc.act(s)
						},
						leave: func(_ stash, cause error) { left <- cause },
					}},
					phase{Mode: handler.Play, Handler: script{handle: echo}},
				))
				bystander, c := site.dial(), site.dial()
				bystander.send(ro, 0)
				must(t, <-left)
				if tc.peer != nil {
					tc.peer(c)
				} else {
					c.send(ro, 1)
				}
				c.wantClose(uint32(fault), fault.Error())
				if strings.Contains(c.Err().Error(), "secret") {
					t.Errorf("the peer was told %v", c.Err())
				}
				wantErr(t, <-left, fault)
				site.wantLog(tc.logged)
				bystander.send(ro, 5)
				bystander.want(5)
				if len(left) > 0 {
					t.Error("Leave was called again")
				}
			})
		})
	}
}

func TestAPanicInLeaveOrTheOrchestrator(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		leaves := make(chan error, 4)
		site := serve(w, config{Codec: codec, Orchestrator: func(_ stash, result any) phase {
			_ = result.(handler.Start)
			fail := false
			return phase{Handler: script{
				handle: func(s *session, m handler.Message) transitions {
					fail = m.Value.(*note).N == 1
					return s.Do().Next(1)
				},
				leave: func(_ stash, cause error) {
					if leaves <- cause; fail {
						panic("in Leave")
					}
				},
			}}
		}})
		for n, logged := range []string{"interface conversion", "in Leave"} {
			c := site.dial()
			c.send(ro, n)
			c.wantClose(uint32(handler.ErrCrashed), "")
			if site.wantLog(logged); len(leaves) != n+1 {
				t.Errorf("%d calls of Leave for %d connections", len(leaves), n+1)
			}
		}
	})
}

func TestAWrongKeyIsAClearError(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		left := make(chan error, 1)
		site := serve(w, chain(phase{Handler: script{
			enter: func(s *session, _ any) transitions { return s.Do().SetEncryption(key) },
			leave: func(_ stash, cause error) { left <- cause },
		}}))
		c := site.dial()
		must(t, c.SetEncryption([]byte("another sixteen bytes")))
		c.send(ro, 1)
		wantErr(t, <-left, lanes.ErrWrongKey)
		c.wantClose(0, "different encryption keys")
		site.wantLog("different encryption keys")
	})
}

func flood(*session, any) (do transitions) {
	for range 40 {
		do = do.SendRaw(ro, make([]byte, 256<<10))
	}
	return do
}

func TestAPeerThatNeverReads(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		left := make(chan error, 1)
		serve(w, chain(phase{Mode: handler.Play, Handler: script{enter: flood, leave: func(_ stash, cause error) { left <- cause }}})).dial()
		wantErr(t, <-left, handler.ErrStalled)
	})
}

func TestShutdown(t *testing.T) {
	lanetest.Run(t, lanetest.Lossy, func(t *testing.T, w *lanetest.World) {
		left := make(chan error, 2)
		site := serve(w, chain(phase{Handler: script{
			handle: func(s *session, m handler.Message) transitions {
				if m.Value == (handler.Shutdown{}) {
					return s.Do().Send(ro, note{N: 99})
				}
				time.Sleep(10 * time.Second)
				return echo(s, m)
			},
			leave: func(_ stash, cause error) { left <- cause },
		}}))
		idle, busy := site.dial(), site.dial()
		busy.send(ro, 1)
		time.Sleep(3 * time.Second)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantErr(t, site.Shutdown(ctx), context.DeadlineExceeded)
		wantErr(t, <-site.served, handler.ErrServerClosed)
		must(t, site.Shutdown(t.Context()))
		if len(left) != 2 {
			t.Errorf("Shutdown returned when %d of 2 handlers had left", len(left))
		}
		busy.want(1)
		for _, c := range []client{idle, busy} {
			c.want(99)
			c.wantClose(uint32(handler.ErrServerClosed), "server closed")
			wantErr(t, <-left, handler.ErrServerClosed)
		}
		if _, err := w.Dial(site.url, nil); err == nil {
			t.Error("the server still accepts")
		}
	})
}

func TestCloseAbortsAStuckSend(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		left := make(chan error, 1)
		site := serve(w, chain(phase{Handler: script{enter: flood, leave: func(_ stash, cause error) { left <- cause }}}))
		c := site.dial()
		time.Sleep(2 * time.Second)
		site.Close()
		wantErr(t, <-left, handler.ErrServerClosed)
		<-c.Done()
		wantErr(t, c.Err(), lanes.ErrAborted)
	})
}

func TestRunEndsWithItsContext(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		dialed, accepted := w.Pair(nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var found stash
		err := handler.Run(ctx, dialed, chain(phase{Handler: script{leave: func(st stash, _ error) { found = st }}}))
		if wantErr(t, err, context.DeadlineExceeded); found.Direction != handler.ClientSide {
			t.Errorf("Leave found %+v", found)
		}
		client{accepted, t}.wantClose(0, "")
	})
}

func TestBadConfig(t *testing.T) {
	first := chain().Orchestrator
	for want, cfg := range map[string]config{
		"Orchestrator": {},
		"RawLanes":     {Orchestrator: first, RawLanes: []int{64}},
		"PhaseWait":    {Orchestrator: first, PhaseWait: -1},
	} {
		if _, err := handler.NewServer(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}
