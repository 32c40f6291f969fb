package workload

import (
	"context"
	"sync"
	"time"

	"github.com/lanes/lanes/bench/internal/contestant"
	"github.com/lanes/lanes/bench/internal/message"
)

const (
	bulkSize   = 32 << 10
	smallSize  = 64
	updateSize = 100
	eventSize  = 50

	updatePeriod = time.Second / 60
	tickPeriod   = time.Second / 30

	// Each tick, the server of a crowd sends each client some updates and one event.
	updatesPerTick  = 3
	messagesPerTick = updatesPerTick + 1
)

// A Process is the server's or the client's side of a workload.
type Process struct {
	Meter
	// Fail is told of each error.
	Fail func(error)

	mu    sync.Mutex
	conns []contestant.Conn
}

// A Role is what one side does.
type Role struct {
	// handle takes each message that arrives, once it is checked. It may be nil.
	handle func(p *Process, c contestant.Conn) func([]byte) error
	// senders run side by side, once all connections are up. They return only with an error.
	senders []sender
}

type sender func(ctx context.Context, p *Process, conns []contestant.Conn) error

// Attend adds c to the process, and checks and counts what arrives on it until that fails.
func (p *Process) Attend(role Role, c contestant.Conn) {
	var checker message.Checker
	handle := func([]byte) error { return nil }
	if role.handle != nil {
		handle = role.handle(p, c)
	}
	p.mu.Lock()
	p.conns = append(p.conns, c)
	p.mu.Unlock()

	p.Fail(c.Receive(func(m []byte) error {
		if err := checker.Check(m); err != nil {
			return err
		}
		p.bytes.Add(int64(len(m)))
		return handle(m)
	}))
}

// Conns returns the connections that are attended.
func (p *Process) Conns() []contestant.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.conns
}

// Start starts the role's senders.
func (p *Process) Start(ctx context.Context, role Role) {
	for _, send := range role.senders {
		go func() { p.Fail(send(ctx, p, p.Conns())) }()
	}
}

func sending(senders ...sender) Role { return Role{senders: senders} }

// flatOut sends as fast as the transport takes messages.
func flatOut(size int) sender {
	return func(_ context.Context, _ *Process, conns []contestant.Conn) error {
		source := message.NewSource(message.Ordered, size)
		for {
			if err := conns[0].Send(source.Next()); err != nil {
				return err
			}
		}
	}
}

// updates sends a stamped message at 60 Hz.
func updates(ch message.Channel) sender {
	return func(ctx context.Context, p *Process, conns []contestant.Conn) error {
		source := message.NewSource(ch, updateSize)
		return every(ctx, updatePeriod, func(now time.Time) error { return conns[0].Send(p.stamp(source, now)) })
	}
}

// timing records the age of each stamped message.
var timing = Role{handle: func(p *Process, _ contestant.Conn) func([]byte) error { return p.time }}

var echoing = Role{handle: func(_ *Process, c contestant.Conn) func([]byte) error { return c.Send }}

// pinging keeps one message on its way there and back.
var pinging = Role{
	senders: []sender{func(ctx context.Context, _ *Process, conns []contestant.Conn) error {
		if err := conns[0].Send(message.NewSource(message.Ordered, smallSize).Next()); err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	}},
	handle: func(p *Process, c contestant.Conn) func([]byte) error {
		source := message.NewSource(message.Ordered, smallSize)
		source.Next() // the sender's
		return func(m []byte) error {
			_ = p.time(m)
			return c.Send(p.stamp(source, time.Now()))
		}
	},
}

func counting(p *Process, _ contestant.Conn) func([]byte) error { return p.count }

// playing has each client send its input once a tick. Real clients do not tick in step, so they take turns.
var playing = Role{handle: counting, senders: []sender{
	func(ctx context.Context, p *Process, conns []contestant.Conn) error {
		input, turn := message.NewSource(message.Unreliable, smallSize), 0
		return every(ctx, tickPeriod/time.Duration(len(conns)), func(now time.Time) error {
			c := conns[turn]
			turn = (turn + 1) % len(conns)
			if err := c.Send(p.stamp(input, now)); err != nil {
				return err
			}
			return c.Flush()
		})
	},
}}

// hosting is a game server's loop, which serves all its clients once a tick.
var hosting = Role{handle: counting, senders: []sender{
	func(ctx context.Context, p *Process, conns []contestant.Conn) error {
		update, event := message.NewSource(message.Unreliable, updateSize), message.NewSource(message.Ordered, eventSize)
		return every(ctx, tickPeriod, func(now time.Time) error {
			var tick [messagesPerTick][]byte
			for i := range updatesPerTick {
				tick[i] = append(tick[i], update.NextStamped(now)...)
			}
			tick[updatesPerTick] = event.NextStamped(now)
			for _, c := range conns {
				for _, m := range tick {
					if err := c.Send(m); err != nil {
						return err
					}
				}
				if err := c.Flush(); err != nil {
					return err
				}
			}
			if p.covers(now) {
				p.sent.Add(int64(messagesPerTick * len(conns)))
			}
			return nil
		})
	},
}}

// every calls tick on a fixed schedule. A tick that an earlier one has held up is told the time when it was
// due, so that a Send that blocks cannot hide the delay that it causes.
func every(ctx context.Context, period time.Duration, tick func(now time.Time) error) error {
	for due := time.Now(); ctx.Err() == nil; due = due.Add(period) {
		now := due
		if wait := time.Until(due); wait > 0 {
			time.Sleep(wait)
			now = time.Now()
		}
		if err := tick(now); err != nil {
			return err
		}
	}
	return ctx.Err()
}
