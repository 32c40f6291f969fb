package handler_test

import (
	"io"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/handler"
)

func wantEffects(t *testing.T, got []any, want ...any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the effects are %+v, want %+v", got, want)
	}
}

func TestHarnessRecordsEffects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var group lanes.Group
		var causes []error
		h := handler.NewHarness(config{Codec: codec}, stash{Mode: handler.Play, PlayMode: handler.InWorld, Value: user{"ada", 1}})
		wantEffects(t, h.Enter(phase{Args: 7, Handler: script{
			enter: func(s *session, args any) transitions {
				must(t, s.Ref().Join(&group))
				_, _ = s.Ref().After(time.Hour, "time")
				unused, do := s.Do(), s.Do().SetCompression(args.(int))
				unused.Close(1, "two lists must not share memory")
				return do.SetEncryption(key).SendRaw(uu, []byte("raw"))
			},
			handle: func(s *session, m handler.Message) transitions {
				if m.Posted {
					return s.Do().SetPlayMode(handler.Reset).Next(m.Value)
				}
				return echo(s, m)
			},
			leave: func(_ stash, cause error) { causes = append(causes, cause) },
		}}), handler.Joined{Group: &group}, handler.Compressed{Threshold: 7}, handler.Encrypted{Key: key}, handler.Sent{Lane: uu, Data: []byte("raw")})
		if got := h.Stash(); got.PlayMode != handler.InWorld || got.Value.Name != "ada" {
			t.Errorf("the stash is %+v", got)
		}
		wantEffects(t, h.Handle(handler.Message{Data: []byte("\x01{\"N\":2}")}), handler.Sent{Packet: &note{N: 2}})
		wantEffects(t, h.Poll())
		time.Sleep(time.Hour)
		synctest.Wait()
		wantEffects(t, h.Poll(), handler.Finished{Result: "time"})
		wantEffects(t, h.Close())
		if h.Err() != nil || !reflect.DeepEqual(causes, []error{nil}) || h.Stash().Value != (user{}) {
			t.Errorf("it ended with %v, Leave got %v, and the stash is %+v", h.Err(), causes, h.Stash())
		}
	})
}

func TestHarnessReportsTheEnd(t *testing.T) {
	enter := func() *handler.Harness[user] {
		h := handler.NewHarness(config{Codec: codec}, stash{})
		h.Enter(phase{Handler: handler.Func[user](echo)})
		return h
	}
	h := enter()
	wantEffects(t, h.Close(), handler.Closed{})
	wantErr(t, h.Err(), io.EOF)

	h = enter()
	wantEffects(t, h.Handle(handler.Message{Value: "no packet"}), handler.Closed{Code: uint32(handler.ErrCrashed), Reason: "handler: crashed"})
	wantErr(t, h.Err(), handler.ErrCrashed)
}

func TestEventsAreBounded(t *testing.T) {
	refs := make(chan handler.Ref, 1)
	h := handler.NewHarness(config{Codec: codec}, stash{})
	h.Enter(phase{Handler: script{enter: publish(refs), handle: echo}})
	defer h.Close()
	ref := <-refs
	for range handler.MaxEvents {
		must(t, ref.Post(note{}))
	}
	wantErr(t, ref.Post(note{}), handler.ErrBusy)
	if n := len(h.Poll()); n != handler.MaxEvents {
		t.Errorf("%d events were handled", n)
	}
	must(t, ref.Post(note{}))
}
