// Package measure is the engine of "lanes bench": a server that checks and counts messages, and a client that
// finds how fast, how soon and how surely one kind of lane carries them.
//
// Every count is the receiver's, and every span of time is read from one clock, so the two ends may be
// different machines.
package measure

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/netsim"
)

const (
	// patience bounds the wait for what is sure to come.
	patience = 30 * time.Second

	// Latency is measured at no more than a quarter of the throughput, counting packetOverhead for each message.
	loadDivisor    = 4
	packetOverhead = 80
	minHz          = 10
)

// A Plan says what to measure.
type Plan struct {
	URL  string // of a [Server]
	Kind lanes.Kind
	// Link, if set, lies between the client and its socket. Each phase starts it afresh from Seed.
	Link *netsim.Link
	Seed uint64
	// Large is the size of the messages that measure throughput, and Small of the others, from MinSize to MaxSize.
	Large, Small int
	// Duration is that of each phase: throughput, message rate and latency.
	Duration time.Duration
	// Hz is the most messages a second that measure latency.
	Hz float64
	// OnPhase is told the name of each phase as it begins.
	OnPhase func(name string)
	// Trace is the client's [lanes.Config.Trace].
	Trace func(*lanes.Conn) *lanes.Trace
}

// Result is what a Plan found.
type Result struct {
	// What the server received while the client sent as fast as it could.
	BitsPerSecond     float64
	MessagesPerSecond float64

	// The rest is of messages sent at a steady Hz, on a connection that carries nothing else.
	Hz              float64
	Sent, Delivered uint64          // to the server
	RoundTrips      []time.Duration // of those that came back, ascending
}

// Percentile returns the round trip that p percent do not exceed. It reports false if there are too few
// for any to lie beyond that.
func (r Result) Percentile(p int) (time.Duration, bool) {
	rank := (p*len(r.RoundTrips) + 99) / 100
	if rank == len(r.RoundTrips) {
		return 0, false
	}
	return r.RoundTrips[rank-1], true
}

// Run carries out the plan. A message that breaks its lane's guarantee is an error.
func (p Plan) Run(ctx context.Context) (Result, error) {
	var r Result
	flood := func(size int) func(context.Context, *lanes.Conn) error {
		return func(ctx context.Context, conn *lanes.Conn) (err error) {
			r.MessagesPerSecond, err = p.flood(ctx, conn, size)
			return err
		}
	}
	if err := p.phase(ctx, "throughput", flood(p.Large)); err != nil {
		return r, err
	}
	r.BitsPerSecond = r.MessagesPerSecond * float64(p.Large) * 8
	if p.Small != p.Large {
		if err := p.phase(ctx, "message rate", flood(p.Small)); err != nil {
			return r, err
		}
	}
	capacity := r.MessagesPerSecond * float64(p.Small) / float64(p.Small+packetOverhead)
	r.Hz = min(p.Hz, max(capacity/loadDivisor, minHz))
	err := p.phase(ctx, "latency", func(ctx context.Context, conn *lanes.Conn) error { return p.pace(ctx, conn, &r) })
	return r, err
}

// phase runs f on a new connection, so that it waits behind nothing that an earlier phase has queued.
// The connection ends with f's context.
func (p Plan) phase(ctx context.Context, name string, f func(context.Context, *lanes.Conn) error) error {
	p.OnPhase(name)
	cfg := config()
	cfg.Trace = p.Trace
	if p.Link != nil {
		socket, err := impairedSocket(*p.Link, p.Seed)
		if err != nil {
			return err
		}
		defer socket.Close()
		cfg.Socket = socket
	}
	conn, err := lanes.Dial(ctx, p.URL, cfg)
	if err != nil {
		return err
	}
	defer conn.Abort(0, "")
	ctx, cancel := context.WithTimeoutCause(ctx, 2*p.Duration+patience, errors.New("messages stopped arriving"))
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Abort(0, "") })
	if err := f(ctx, conn); err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return fmt.Errorf("measuring %s: %w", name, err)
	}
	return nil
}

func impairedSocket(link netsim.Link, seed uint64) (net.PacketConn, error) {
	udp, err := net.ListenUDP("udp", nil)
	if err != nil {
		return nil, err
	}
	_ = udp.SetReadBuffer(4 << 20) // so that bursts meet the link's queue and not the kernel's
	socket, err := netsim.Wrap(udp, seed, link)
	if err != nil {
		return nil, errors.Join(err, udp.Close())
	}
	return socket, nil
}

// flood sends flat out, and returns how many messages a second the server receives.
func (p Plan) flood(ctx context.Context, conn *lanes.Conn, size int) (float64, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var sender sync.WaitGroup
	sender.Go(func() {
		lane, source := laneOf(p.Kind), newSource(size)
		for {
			if err := conn.Send(lane, source.next(0)); err != nil {
				cancel(err)
				return
			}
		}
	})
	defer sender.Wait()
	defer conn.Abort(0, "")

	// Congestion control takes some round trips to find the link's rate.
	warmup := min(max(p.Duration/8, 10*conn.Stats().RTT), p.Duration)
	var tallies [2]tally
	for i, wait := range []time.Duration{warmup, p.Duration} {
		err := sleep(ctx, wait)
		if err == nil {
			tallies[i], err = askTally(ctx, conn)
		}
		if err != nil {
			return 0, cause(ctx, err)
		}
	}
	return float64(tallies[1].Messages-tallies[0].Messages) / max(tallies[1].Clock-tallies[0].Clock, 1).Seconds(), nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// cause replaces the error of a call that ctx has ended with the reason for that.
func cause(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) {
		return context.Cause(ctx)
	}
	return err
}
