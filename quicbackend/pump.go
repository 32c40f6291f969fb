package quicbackend

import (
	"errors"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
)

// A pump moves chunks from the session to quic-go. Whoever has set link.pumping owns it.
type pump struct {
	link  *link
	pipes map[uint8]*quic.Stream // by lane
	meter

	// What was pulled and is not yet sent: chunks, whose bytes begin at buf[offset].
	buf    *buffer
	offset int
	chunks []backend.Chunk
	spare  []backend.Chunk // the array under chunks

	next parcel // numbered, but not yet taken by quic-go
}

func (l *link) Wake(inline bool) {
	if !l.enter() {
		return
	}
	busy := l.pumping
	l.wanted, l.pumping = true, true
	if !busy && inline {
		l.mu.Unlock()
		if l.pump.work(false) || !l.enter() {
			return
		}
	}
	if !busy {
		l.endpoint.group.Go(func() { l.pump.work(true) })
	}
	l.mu.Unlock()
}

// work sends until the session has no more, and reports true. Without wait it pulls only once, and reports
// false, still owning the pump, where it would have to wait or to pull again.
func (p *pump) work(wait bool) bool {
	for mayPull := true; ; mayPull = wait {
		err := p.sendPulled(wait)
		if err == nil && p.credit < room {
			err = p.renewCredit(wait)
		}
		if err == nil {
			var done bool
			if done, err = p.pull(mayPull, wait); done {
				return true
			}
		}
		if errors.Is(err, quic.ErrWouldBlock) {
			return false
		}
		if err != nil {
			p.link.failIfStreamError(err)
			return true // the pump stays taken: the connection has ended
		}
	}
}

// pull takes the next chunks from the session, or else gives up the pump and reports true.
func (p *pump) pull(mayPull, wait bool) (done bool, err error) {
	l := p.link
	if !l.enter() {
		return true, nil
	}
	if flushed := l.flushed; !l.wanted && flushed != nil && wait {
		l.mu.Unlock()
		err := p.awaitDrain()
		close(flushed)
		return true, err
	}
	defer l.mu.Unlock()
	if !l.wanted && l.flushed == nil {
		p.rest()
		return true, nil
	}
	if !mayPull {
		return false, quic.ErrWouldBlock
	}
	if p.buf == nil {
		p.buf = buffers.Get().(*buffer)
	}
	now := mono.Now()
	space := p.buf[maxHeader : maxHeader : maxHeader+min(p.credit, backend.MaxChunk)]
	_, p.spare, l.wanted = l.session.Pull(now, space, p.spare[:0])
	p.chunks, p.offset = p.spare, maxHeader
	l.session.Settle()
	if len(p.chunks) > 0 {
		l.sendReports(now, true)
	}
	return false, nil
}

// rest gives up the pump. The caller holds the link's lock.
func (p *pump) rest() {
	l := p.link
	if l.reprobe {
		l.sendProbe()
	}
	l.pumping, l.reprobe = false, false
	if p.buf != nil {
		buffers.Put(p.buf)
		p.buf = nil
	}
}
