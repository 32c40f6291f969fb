// Package simulation plays random scenarios on both backends, and checks them against a model of what the
// lanes guarantee. It has tests only; docs/testing.md has the commands.
package simulation

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

const (
	timeout = time.Minute
	// patience is how long a run may take once the link has healed.
	patience = 5 * time.Minute
	// settling is long enough for an idle connection to give up on fragments, and to tell its peer.
	settling = 10 * time.Second
)

func TestSimulation(t *testing.T) {
	for _, scheme := range lanetest.Schemes {
		t.Run(scheme, func(t *testing.T) {
			var runs, sent, arrived, evicted int
			rapid.Check(t, func(rt *rapid.T) {
				r := run{scenario: scenarios.Draw(rt, "scenario")}
				var err error
				lanetest.RunOn(t, scheme, r.Seed, r.healthy(), func(_ *testing.T, w *lanetest.World) { err = r.play(w) })
				if err != nil {
					rt.Fatalf("%s: %v", r.Ending, err)
				}
				if runs++; r.evicted() {
					evicted++
				}
				for _, e := range r.ends {
					for _, m := range e.out.sent {
						sent, arrived = sent+1, arrived+m.reads
					}
				}
			})
			t.Logf("%d runs, %d messages, %d arrived; %d runs ended past twice the memory budget", runs, sent, arrived, evicted)
		})
	}
}

// A run is a scenario as it is played. Its first end is the dialer.
type run struct {
	scenario
	world    *lanetest.World
	listener *lanes.Listener
	socket   *netsim.Conn // the dialer's
	ends     [2]*end
	healed   chan struct{}

	sendErr, closeErr [2]error
	closedOnHealthy   bool // so the goodbye must have arrived
}

func (s *scenario) healthy() netsim.Link { return netsim.Link{Delay: s.Delay} }

func (r *run) play(w *lanetest.World) error {
	r.connect(w)
	var all sync.WaitGroup
	all.Go(r.trouble)
	for i, e := range r.ends {
		all.Go(e.readAll)
		all.Go(func() { r.drive(i) })
	}
	if r.Ending == abort {
		all.Go(func() {
			time.Sleep(r.AbortAfter)
			r.ends[r.Closer].conn.Abort(7, "enough")
		})
	}
	<-r.healed
	var hang error
	watchdog := time.AfterFunc(patience, func() {
		hang = fmt.Errorf("it hangs:\ndialer   %+v\nlistener %+v\n%+v",
			r.ends[0].conn.Stats(), r.ends[1].conn.Stats(), r.listener.Stats().Memory)
		r.abortBoth()
	})
	if all.Wait(); !watchdog.Stop() {
		return hang
	}
	return r.check()
}

func (r *run) connect(w *lanetest.World) {
	cfg := lanes.Config{
		Lanes: r.Lanes, MaxMessageSize: r.MaxMessageSize, MemoryBudget: r.MemoryBudget,
		Timeout: timeout, Linger: timeout, Logger: slog.New(slog.DiscardHandler),
	}
	if r.Labelled {
		cfg.Trace = func(*lanes.Conn) *lanes.Trace { return &lanes.Trace{Traffic: func(lanes.Traffic) {}} }
	}
	r.world, r.listener, r.socket, r.healed = w, w.Listen(&cfg), w.Socket(lanetest.ClientAddr), make(chan struct{})
	cfg.Socket = r.socket
	client, server := w.Connect(r.listener, &cfg)
	up, down := newFlow("from the dialer", r.Lanes), newFlow("from the listener", r.Lanes)
	r.ends[0] = &end{script: r.Ends[0], conn: client, out: up, in: down}
	r.ends[1] = &end{script: r.Ends[1], conn: server, out: down, in: up, peer: r.ends[0]}
	r.ends[0].peer = r.ends[1]
}

func (r *run) trouble() {
	defer close(r.healed)
	// quic-go polls its loss timer without a pause while a lost path probe times out, and simulated time
	// cannot pass meanwhile. So on quic:// the dialer moves only as the link heals.
	late, moved := r.world.Scheme == "quic", false
	for i, f := range r.Faults {
		if r.world.Impair(f.Link); f.Rebind && !late {
			r.rebind(i)
		}
		moved = moved || f.Rebind
		time.Sleep(f.For)
	}
	if r.world.Impair(r.healthy()); moved && late {
		r.rebind(len(r.Faults))
	}
}

func (r *run) rebind(n int) {
	lanetest.Must(r.world.T, r.socket.Rebind(fmt.Sprintf("198.51.100.%d:%d", 1+n%2, 5000+n)))
}

// drive plays an end's script, and then its part in the ending.
func (r *run) drive(i int) {
	e := r.ends[i]
	err := e.play()
	e.keying.Wait()
	if err == nil && r.Ending == probe {
		err = r.probe(e)
	}
	switch r.sendErr[i] = err; {
	case r.Ending == halfClose || r.Ending == probe:
		r.closeErr[i] = e.conn.CloseWrite()
	case r.Ending == closeBoth:
		r.closeErr[i] = e.conn.Close()
	case r.Ending == closeOne && i == r.Closer:
		select {
		case <-r.healed:
			r.closedOnHealthy = i == 0 || !slices.ContainsFunc(r.Faults, func(f fault) bool { return f.Rebind })
		default:
		}
		r.closeErr[i] = e.conn.Close()
	}
}

// probe sends on each lane once all is quiet, when not even an unreliable message has a reason to be lost.
func (r *run) probe(e *end) error {
	<-r.healed
	time.Sleep(timeout) // a keep-alive tells the listener where the dialer has gone
	for busy := true; busy && e.conn.Err() == nil; time.Sleep(settling) {
		busy = e.conn.Stats().SendQueue > 0 || e.peer.conn.Stats().ReceiveQueue > 0
	}
	for lane := range r.Lanes {
		if err := e.send(step{Lane: lane, Size: 100, Oversize: -1}, r.MemoryBudget == 0); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) abortBoth() {
	for _, e := range r.ends {
		e.conn.Abort(0, "")
		<-e.conn.Done()
	}
}

// evicted reports whether the listener closed the connection for want of memory.
func (r *run) evicted() bool {
	err := r.ends[1].conn.Err()
	return r.MemoryBudget != 0 && err != nil && strings.Contains(err.Error(), "out of memory")
}

func (r *run) check() error {
	time.Sleep(settling)
	for _, e := range r.ends {
		e.sweep()
	}
	errs := []error{r.checkEnding()}
	for _, e := range r.ends {
		if err := e.conn.Err(); errors.Is(err, lanes.ErrProtocol) && !r.evicted() {
			errs = append(errs, err)
		}
	}
	r.abortBoth()
	for i, e := range r.ends {
		closed := r.Ending == closeBoth || i == r.Closer && (r.Ending == closeOne || r.Ending == abort)
		e.in.checkReceipts(!closed)
		e.in.checkGaps()
		errs = append(errs, e.in.err())
	}
	return errors.Join(append(errs, r.checkMemory())...)
}

func (r *run) checkEnding() error {
	closer, other := r.ends[r.Closer], r.ends[1-r.Closer]
	switch {
	case r.evicted():
	case r.Ending == halfClose || r.Ending == probe:
		for _, e := range r.ends {
			e.expectReads("EOF", isEOF)
			e.in.locked(func() {
				e.in.checkComplete(e.seesEmpties())
				e.in.checkCounts(e.peer.conn.Stats(), e.conn.Stats(), e.seesEmpties())
			})
		}
		return errors.Join(r.sendErr[0], r.sendErr[1], r.closeErr[0], r.closeErr[1], r.checkMemory())
	case r.Ending == closeOne:
		if r.closedOnHealthy {
			other.expectReads("EOF", isEOF)
		}
		closer.out.locked(func() { closer.out.checkComplete(other.seesEmpties()) })
		return errors.Join(r.sendErr[r.Closer], r.closeErr[r.Closer])
	case r.Ending == closeBoth && r.closeErr[0] != nil && r.closeErr[1] != nil:
		return errors.Join(r.closeErr[:]...) // one may fail, if the other's goodbye is lost
	case r.Ending == abort:
		other.expectReads("a CloseError", func(err error) bool {
			_, failed := errors.AsType[*lanes.CloseError](err)
			return failed || isEOF(err) && closer.closedLane != [lanes.MaxLanes]bool{}
		})
	}
	return nil
}

func (r *run) checkMemory() error {
	if held := r.listener.Stats().Memory; held != 0 {
		return fmt.Errorf("the listener is charged %d bytes with nothing queued", held)
	}
	return nil
}

func isEOF(err error) bool { return errors.Is(err, io.EOF) }
