package handler_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/handler"
	"github.com/lanes/lanes/internal/lanetest"
)

// publish is an Enter that hands out the handler's Ref.
func publish(refs chan<- handler.Ref) func(*session, any) transitions {
	return func(s *session, _ any) transitions {
		refs <- s.Ref()
		return s.Do().Watch(func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
	}
}

func TestARefEndsWithItsHandler(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		refs := make(chan handler.Ref, 1)
		var first handler.Ref
		var group lanes.Group
		c := serve(w, chain(
			phase{Timeout: 5 * time.Second, Handler: script{
				enter: publish(refs), handle: moveOn,
				leave: func(stash, error) { wantErr(t, first.Close(1, "from Leave"), handler.ErrLeft) },
			}},
			phase{Mode: handler.Play, Handler: script{enter: publish(refs), handle: echo}},
		)).dial()
		first = <-refs
		must(t, first.Join(&group))
		must(t, first.Send(ro, note{N: 1}))
		must(t, first.BroadcastOthers(&group, ro, note{N: -1}))
		must(t, handler.Broadcast(&group, codec, ro, note{N: 2}))
		_, err := first.After(time.Second, note{N: -1})
		must(t, err)
		must(t, first.Post("go on"))
		second := <-refs
		c.want(1)
		c.want(2)

		for _, stale := range []handler.Ref{first, {}} {
			_, err := stale.After(0, 0)
			for _, err := range []error{
				err, stale.Send(ro, note{}), stale.TrySend(ro, note{}), stale.SendRaw(ro, nil), stale.Post(0),
				stale.Join(&group), stale.BroadcastOthers(&group, ro, note{}), stale.Close(1, ""),
			} {
				wantErr(t, err, handler.ErrLeft)
			}
			wantErr(t, stale.Context().Err(), context.Canceled)
		}
		if group.Len() != 0 {
			t.Error("the connection is still in the group")
		}

		stop, err := second.After(time.Second, note{N: -1})
		must(t, err)
		stop()
		_, err = second.After(time.Minute, note{N: 3})
		must(t, err)
		c.want(3)
		must(t, second.Send(ro, note{N: 4}))
		must(t, second.Close(5, "kicked"))
		c.want(4)
		c.wantClose(5, "kicked")
	})
}

func TestEventsAndMessagesNeverOverlap(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		const posters, each = 4, 200
		refs, calls, busy := make(chan handler.Ref, 1), 0, false
		var last [posters + 1]int
		c := serve(w, chain(phase{Handler: script{enter: publish(refs), handle: func(s *session, m handler.Message) transitions {
			n := m.Value.(*note).N
			if from := n / 1000; busy || n%1000 != last[from] || m.Posted != (from > 0) {
				t.Errorf("note %d is out of turn", n)
			}
			last[n/1000]++
			busy = true
			time.Sleep(time.Millisecond)
			busy = false
			if calls++; calls == (posters+1)*each {
				return s.Do().Close(0, "")
			}
			return nil
		}}})).dial()
		ref := <-refs
		for from := range posters {
			go func() {
				for n := range each {
					wantErr(t, ref.Post(&note{N: (from+1)*1000 + n}), nil)
					time.Sleep(3 * time.Millisecond)
				}
			}()
		}
		for n := range each {
			c.send(ro, n)
		}
		c.wantClose(0, "")
	})
}

func TestASendFromOutsideNeverLandsInTheNextPhase(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		refs := make(chan handler.Ref, 1)
		c := serve(w, chain(
			phase{Handler: script{enter: publish(refs), handle: moveOn}},
			phase{Handler: script{enter: func(s *session, _ any) transitions { return s.Do().Close(0, "") }}},
		)).dial()
		ref, sent := <-refs, 0
		var wg sync.WaitGroup
		wg.Go(func() {
			for ref.SendRaw(ro, make([]byte, 100<<10)) == nil {
				sent++
			}
		})
		time.Sleep(5 * time.Second)
		wantErr(t, ref.TrySend(ro, note{}), lanes.ErrWouldBlock)
		must(t, ref.Post("go on"))
		time.Sleep(time.Second)
		received := 0
		for m, err := c.receive(); err == nil; m, err = c.receive() {
			if received++; m.Phase != 0 {
				t.Errorf("message %d is of phase %d", received, m.Phase)
			}
		}
		if wg.Wait(); received != sent {
			t.Errorf("%d of %d messages arrived", received, sent)
		}
	})
}

func TestPacketsAreLabelledAndRawLanesAreNot(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		labels := make(chan string, 10)
		trace := &lanes.Trace{Traffic: func(tr lanes.Traffic) {
			if tr.Outbound {
				labels <- tr.Label
			}
		}}
		cfg := chain(phase{Handler: script{handle: func(s *session, m handler.Message) transitions {
			return s.Do().Send(ro, note{N: len(m.Data)}).Send(ro, note{}, lanes.WithLabel("own")).SendRaw(ro, m.Data)
		}}})
		cfg.RawLanes = []int{ru}
		c := serveWith(w, cfg, &lanes.Config{Trace: func(*lanes.Conn) *lanes.Trace { return trace }}).dial()
		must(t, c.Send(ru, []byte("no packet")))
		c.want(len("no packet"))
		for _, want := range []string{"note", "own", ""} {
			if got := <-labels; got != want {
				t.Errorf("got the label %q, want %q", got, want)
			}
		}
	})
}
