package quicbackend

import (
	"context"
	"errors"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/mono"
)

// What quic-go has queued can no longer be overtaken, expire or be superseded. So the pump gives it one
// quantum, and waits until that has left.
const (
	quantumTime            = 2 * time.Millisecond
	minQuantum, maxQuantum = 3 * room, 256 * room
)

// A meter says how much more the pump may pull.
type meter struct {
	credit  int // bytes
	granted int // the credit when it was last renewed

	// Datagrams since quic-go last drained, and the longest of them.
	datagrams, longest int

	// Under a cap on the rate: the bytes sent that are charged, and the time that pays for them.
	charged uint64
	paidAt  mono.Time
}

func (m *meter) queuedDatagram(size int) {
	m.datagrams, m.longest = m.datagrams+1, max(m.longest, size)
}

// quantum returns what the link sends in quantumTime, in whole packets.
func (p *pump) quantum() int {
	rate := bandwidth(p.link.conn.ConnectionStats())
	if limit := p.link.endpoint.cfg.MaxSendRate; limit > 0 {
		rate = min(rate, float64(limit))
	}
	p.granted = int(min(max(rate*quantumTime.Seconds(), minQuantum), maxQuantum)) / room * room
	return p.granted
}

func (p *pump) renewCredit(wait bool) error {
	if !wait {
		return quic.ErrWouldBlock
	}
	if err := p.awaitDrain(); err != nil {
		return err
	}
	if err := p.awaitRate(); err != nil {
		return err
	}
	p.credit = p.quantum()
	return nil
}

// awaitDrain returns once quic-go has put all that is queued into packets.
//
// quic-go has no such signal. But it fills a packet with datagrams first and then with streams by urgency,
// and asks a limited write how much of the room left it wants. So we write on the unused half of the peer's
// control stream, at the lowest urgency, and answer "none". Nothing is sent.
func (p *pump) awaitDrain() error {
	var left int
	decline := func(offered int) int {
		left = offered
		return 0
	}
	// Room that is left may be room that the next datagram did not fit.
	for range p.datagrams + 1 {
		if _, err := p.link.peerControl.WriteWithLimit(blank[:], decline); !errors.Is(err, quic.ErrWriteLimitReached) {
			return err
		}
		if left >= p.longest {
			break
		}
	}
	p.datagrams, p.longest = 0, 0
	return nil
}

// awaitRate keeps to MaxSendRate. It charges all that quic-go sent, headers and resent packets included, but
// no more than a few quanta: acknowledging a fast peer must not silence this end.
func (p *pump) awaitRate() error {
	limit := p.link.endpoint.cfg.MaxSendRate
	if limit <= 0 {
		return nil
	}
	now, sent := mono.Now(), p.link.conn.ConnectionStats().BytesSent
	cost := min(sent-p.charged, 4*uint64(p.granted))
	p.charged = sent
	p.paidAt = max(p.paidAt, now.Add(-quantumTime)).Add(time.Duration(cost) * time.Second / time.Duration(limit))
	if p.paidAt <= now {
		return nil
	}
	ctx := p.link.conn.Context()
	select {
	case <-time.After(p.paidAt.Sub(now)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
