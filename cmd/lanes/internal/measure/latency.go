package measure

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/lanes/lanes"
)

// pace sends messages at r.Hz for the server to echo, and fills in the rest of r.
func (p Plan) pace(ctx context.Context, conn *lanes.Conn, r *Result) error {
	r.Sent = uint64(max(r.Hz*p.Duration.Seconds(), 1))
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	start := time.Now().Add(-time.Second) // no message has the time zero

	var sender sync.WaitGroup
	sender.Go(func() {
		err := p.sendPaced(ctx, conn, start, r.Hz, r.Sent)
		if err == nil && p.Kind.Reliability() == lanes.Unreliable {
			stats := conn.Stats()
			_ = sleep(ctx, 100*time.Millisecond+3*stats.RTT+4*stats.Jitter)
			err = errRestLost
		}
		if err != nil {
			cancel(err)
		}
	})
	defer sender.Wait()
	defer conn.Abort(0, "")
	defer cancel(nil)

	var err error
	r.RoundTrips, err = p.timeEchoes(ctx, conn, start, r.Sent)
	if err != nil && !errors.Is(err, errRestLost) {
		return err
	}
	// The connection still ends with the phase.
	t, err := askTally(context.WithoutCancel(ctx), conn)
	r.Delivered = t.Messages
	return err
}

var errRestLost = errors.New("the echoes that are still missing are lost")

func (p Plan) sendPaced(ctx context.Context, conn *lanes.Conn, start time.Time, hz float64, count uint64) error {
	source, period := newSource(p.Small), time.Duration(float64(time.Second)/hz)
	due := time.Since(start)
	for range count {
		// A message that an earlier Send has held up is timed from when it was due.
		sent := due
		if wait := due - time.Since(start); wait > 0 {
			if err := sleep(ctx, wait); err != nil {
				return err
			}
			sent = time.Since(start)
		}
		if err := conn.Send(laneOf(p.Kind), source.next(sent)); err != nil {
			return err
		}
		due += period
	}
	return nil
}

// timeEchoes returns round trips once no more of count can come, or with the error that stopped it.
func (p Plan) timeEchoes(ctx context.Context, conn *lanes.Conn, start time.Time, count uint64) (trips []time.Duration, _ error) {
	defer func() { slices.Sort(trips) }()
	var checker checker
	buf := make([]byte, p.Small)
	for uint64(len(trips)) < count {
		m, err := conn.Receive(ctx, buf, laneOf(p.Kind))
		if err != nil {
			return trips, cause(ctx, err)
		}
		now := time.Since(start)
		if err := checker.check(p.Kind, m.Data); err != nil {
			return nil, err
		}
		trips = append(trips, now-sentTime(m.Data))
		if p.Kind.Ordering() == lanes.Sequenced && uint64(numberOf(m.Data)) == count {
			break
		}
	}
	return trips, nil
}
