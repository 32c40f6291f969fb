package handler_test

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/handler"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

// The client sends its login, switches compression and a key on, and sends on every other lane without waiting.
func TestPlayTrafficRightBehindALogin(t *testing.T) {
	const logins, atOnce, perLane = 1000, 20, 3
	filler := strings.Repeat("compress me ", 200)
	link := netsim.Link{Delay: 20 * time.Millisecond, Jitter: 60 * time.Millisecond, Reorder: 0.3, Loss: 0.02}
	lanetest.Run(t, link, func(t *testing.T, w *lanetest.World) {
		site := serve(w, chain(
			phase{Mode: handler.Login, Handler: script{handle: func(s *session, m handler.Message) transitions {
				l, ok := m.Value.(*login)
				if !ok {
					return s.Do().Close(1, "play traffic overtook the login")
				}
				return s.Do().SetCompression(64).SetEncryption(l.Key).Next(1)
			}}},
			phase{Mode: handler.Play, Handler: script{handle: func(s *session, m handler.Message) transitions {
				if m.Late {
					return s.Do().Close(1, "play traffic is late")
				}
				return echo(s, m)
			}}},
		))
		play := func(id int) error {
			c, err := w.Dial(site.url, nil)
			if err != nil {
				return err
			}
			own := lanetest.Payload(id, 32)
			var echoes []int
			done := false
			err = handler.Run(t.Context(), c, chain(
				phase{Mode: handler.Login, Handler: script{enter: func(s *session, _ any) transitions {
					return s.Do().Send(ro, login{own}).SetCompression(64).SetEncryption(own).Next(1)
				}}},
				phase{Mode: handler.Play, Handler: script{
					enter: func(*session, any) (do transitions) {
						for n := range perLane {
							do = do.Send(ru, note{n, filler}).Send(rs, note{n, filler}).Send(us, note{n, filler}).Send(uu, note{n, filler})
						}
						return do
					},
					handle: func(s *session, m handler.Message) transitions {
						switch n := m.Value.(*note); {
						case n.Text != filler:
							return s.Do().Close(1, "a damaged echo")
						case m.Lane == ru:
							echoes = append(echoes, n.N)
						case m.Lane == rs && n.N == perLane-1:
							done = true
						}
						if done && len(echoes) == perLane {
							return s.Do().Close(0, "")
						}
						return nil
					},
				}, Timeout: time.Minute},
			))
			if slices.Sort(echoes); err == nil && (!done || !slices.Equal(echoes, []int{0, 1, 2})) {
				return fmt.Errorf("the reliable echoes are %v, and the last sequenced one came: %v", echoes, done)
			}
			return err
		}
		var wg sync.WaitGroup
		var worked atomic.Int32
		for first := range atOnce {
			wg.Go(func() {
				for id := first; id < logins; id += atOnce {
					if err := play(id); err != nil {
						t.Errorf("login %d: %v", id, err)
						return
					}
					worked.Add(1)
				}
			})
		}
		wg.Wait()
		if worked.Load() != logins || site.LateDrops() != 0 {
			t.Errorf("%d of %d logins worked, with %d late drops", worked.Load(), logins, site.LateDrops())
		}
	})
}

func TestThisEndMovesFirst(t *testing.T) {
	lanetest.Run(t, netsim.Link{Delay: 25 * time.Millisecond, Jitter: 50 * time.Millisecond}, func(t *testing.T, w *lanetest.World) {
		const old = 50
		var late []int
		var drops uint64
		site := serve(w, chain(
			phase{Handler: script{enter: func(s *session, _ any) transitions { return s.Do().Send(ro, note{N: -1}).Next(1) }}},
			phase{Handler: script{handle: func(s *session, m handler.Message) transitions {
				if m.Late {
					late = append(late, m.Value.(*note).N)
					return nil
				}
				drops = s.LateDrops()
				return s.Do().Send(ro, note{N: len(late)})
			}}},
		))
		c := site.dial()
		for range 5 {
			c.send(uu, 1000)
		}
		time.Sleep(time.Second)
		var want []int
		for n := range old {
			c.send(n%2, n)
			want = append(want, n)
			time.Sleep(time.Millisecond)
		}
		c.want(-1)
		must(t, c.NextPhase())
		c.send(rs, 0)
		if m := c.want(old); m.Phase != 1 {
			t.Errorf("the answer is of phase %d", m.Phase)
		}
		if slices.Sort(late); !slices.Equal(late, want) {
			t.Errorf("the late messages were %v", late)
		}
		if drops != 5 || site.LateDrops() != 5 {
			t.Errorf("the session counted %d late drops and the server %d, want 5", drops, site.LateDrops())
		}
	})
}

func TestAMessageWaitsForItsPhase(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		site := serve(w, chain(
			phase{Handler: script{
				enter: func(s *session, _ any) transitions {
					_, _ = s.Ref().After(5*time.Second, "looked up")
					return nil
				},
				handle: func(s *session, m handler.Message) transitions {
					if !m.Posted {
						t.Error("the first handler got a message of the second phase")
					}
					return s.Do().Next(1)
				},
			}},
			phase{Handler: script{handle: echo}},
		))
		c := site.dial()
		must(t, c.NextPhase())
		for n := range 3 {
			c.send(ro, n)
		}
		for n := range 3 {
			c.want(n)
		}
		must(t, c.NextPhase())
		c.send(ro, 3)
		start := time.Now()
		c.wantClose(uint32(handler.ErrOutOfStep), "a message of phase 2 has waited 10s for the server, which is in phase 1")
		if waited := time.Since(start); waited < 10*time.Second {
			t.Errorf("it waited only %v", waited)
		}
	})
}

func TestAPeerThatForgetsNextPhase(t *testing.T) {
	const warning = "it must call NextPhase"
	cfg := chain(phase{Handler: script{handle: moveOn}}, phase{Mode: handler.Play, Handler: script{handle: echo}})
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		site := serve(w, cfg)
		c := site.dial()
		c.send(ro, 0)
		c.send(ro, 1)
		c.want(1)
		c.send(uu, 2)
		oversize := note{N: 3, Text: strings.Repeat("x", 2000)}
		must(t, handler.Send(c.Conn, codec, uu, oversize, lanes.WithOversize(lanes.UpgradeToReliable)))
		c.want(3)
		time.Sleep(11 * time.Second)
		c.send(uu, 4)
		c.want(4)
		site.wantLog(warning)

		brief := site.dial()
		brief.send(ro, 0)
		time.Sleep(time.Second)
		brief.send(uu, 1)
		time.Sleep(time.Second)
		must(t, brief.Close())
		time.Sleep(time.Second)
		if n := strings.Count(w.Log.String(), warning); n != 2 || site.LateDrops() != 2 {
			t.Errorf("%d warnings and %d drops, want one of each for each peer", n, site.LateDrops())
		}
	})
}

func TestAnUnmirroredChangeKeepsThePhase(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		c := serve(w, chain(phase{Handler: script{handle: moveOn}}, phase{Handler: script{handle: echo}, Unmirrored: true})).dial()
		c.send(ro, 0)
		time.Sleep(time.Second)
		c.send(uu, 1)
		if m := c.want(1); m.Phase != 0 {
			t.Errorf("the answer is of phase %d", m.Phase)
		}
	})
}

func TestCallsAndTransitionsKeepTheirOrder(t *testing.T) {
	lanetest.Run(t, lanetest.Hostile, func(t *testing.T, w *lanetest.World) {
		var calls []string
		left := make(chan struct{})
		site := serve(w, chain(
			phase{Args: "first", Handler: script{
				enter: func(s *session, args any) transitions {
					calls = append(calls, fmt.Sprint("enter ", args, s.Stash()))
					return s.Do().Send(ru, note{N: 1}).SetEncryption(key).Send(ro, note{N: 2}).
						Update(func(u *user) { u.Score = 2 }).Update(func(u *user) { u.Score *= 3 }).Next(1)
				},
				leave: func(st stash, cause error) { calls = append(calls, fmt.Sprint("leave ", st.Value.Score, cause)) },
			}},
			phase{Args: "second", Mode: handler.Play, Handler: script{
				enter: func(s *session, args any) transitions {
					calls = append(calls, fmt.Sprint("enter ", args, s.Stash()))
					return s.Do().SendRaw(rs, []byte("\x01{\"N\":3}")).Close(7, "done")
				},
				leave: func(_ stash, cause error) {
					calls = append(calls, fmt.Sprint("leave ", cause))
					close(left)
				},
			}},
		))
		c := site.dial()
		c.want(1) // it needs no key
		must(t, c.SetEncryption(key))
		c.want(2)
		c.want(3)
		c.wantClose(7, "done")
		<-left
		want := []string{
			"enter first{server handshake  { 0}}", "leave 6 <nil>",
			"enter second{server play init { 6}}", "leave lanes: disconnected: code 7: done",
		}
		if !slices.Equal(calls, want) {
			t.Errorf("the calls were %q", calls)
		}
	})
}

func TestPlayHandsOverOnlyInReset(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		found := make(chan stash, 1)
		cfg := chain(
			phase{Mode: handler.Play, Handler: script{handle: func(s *session, m handler.Message) transitions {
				do := s.Do().SetPlayMode(handler.InWorld).Update(func(u *user) { *u = user{"ada", 9} })
				if m.Value.(*note).N == 1 {
					do = do.SetPlayMode(handler.Reset).Update(func(u *user) { u.Score++ })
				}
				return do.Next(1)
			}}},
			phase{Handler: script{enter: func(s *session, _ any) transitions {
				found <- s.Stash()
				return s.Do().Next(2)
			}}},
		)
		cfg.Baseline = func(u user) user { return user{Name: u.Name} }
		site := serve(w, cfg)
		c := site.dial()
		c.send(ro, 0)
		c.wantClose(uint32(handler.ErrCrashed), "crashed")
		site.wantLog("SetPlayMode(Reset) must come before Next")

		c = site.dial()
		c.send(ro, 1)
		c.wantClose(0, "")
		if got := <-found; got != (stash{Direction: handler.ServerSide, Mode: handler.Play, PlayMode: handler.Reset, Value: user{Name: "ada"}}) {
			t.Errorf("the second handler found %+v", got)
		}
	})
}

func TestWhatAPeerSentBeforeItLeftIsHandled(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		handled, left := 0, make(chan error)
		c := serve(w, chain(phase{Handler: script{
			handle: func(s *session, m handler.Message) transitions {
				time.Sleep(time.Second)
				handled++
				return echo(s, m)
			},
			leave: func(_ stash, cause error) { left <- cause },
		}})).dial()
		for n := range 5 {
			c.send(ro, n)
		}
		must(t, c.Close())
		if wantErr(t, <-left, io.EOF); handled != 5 {
			t.Errorf("%d of 5 messages were handled", handled)
		}
	})
}
