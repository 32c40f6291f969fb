package quicbackend

import (
	"errors"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
)

// flushPatience is how long Close lets quic-go send what is queued. Only a full window makes it take so long.
const flushPatience = 20 * time.Millisecond

func (l *link) Close(g backend.Goodbye) {
	if g.Cause == backend.Finished {
		l.flush()
	}
	l.mu.Lock()
	l.stop()
	l.mu.Unlock()
	l.hangUp(g)
}

// flush lets the last datagrams out, which quic-go would discard.
func (l *link) flush() {
	if !l.enter() {
		return
	}
	if !l.pumping && len(l.ledger.datagrams) == 0 {
		l.mu.Unlock()
		return
	}
	flushed := make(chan struct{})
	l.flushed = flushed
	l.mu.Unlock()

	l.Wake(false)
	select {
	case <-flushed:
	case <-l.conn.Context().Done():
	case <-time.After(flushPatience):
	}
}

// stop ends all calls to the session. The caller holds the lock.
func (l *link) stop() {
	l.over = true
	if l.timer != nil {
		l.timer.Stop()
	}
	l.endStall()
}

// fail breaks the connection off. The session hears of it once the readers have ended.
func (l *link) fail(g backend.Goodbye) {
	l.mu.Lock()
	if l.verdict == nil {
		l.verdict = &g
	}
	l.endStall()
	l.mu.Unlock()
	l.hangUp(g)
}

// failIfStreamError blames the peer for a stream that it reset or stopped. Any other error from a stream
// means that the connection has ended.
func (l *link) failIfStreamError(err error) {
	if is[*quic.StreamError](err) {
		l.fail(because(backend.Violation, err))
	}
}

// abandon ends a handshake, for a reason or none.
func (l *link) abandon(reason error) {
	if errors.Is(reason, backend.ErrVersion) {
		_ = l.conn.CloseWithError(codeVersion, "") // never fails
	}
	l.hangUp(backend.Goodbye{Cause: backend.Aborted})
}

// hangUp closes the connection, and returns once the goodbye has reached the socket.
func (l *link) hangUp(g backend.Goodbye) {
	l.hangUpOnce.Do(func() {
		l.mu.Lock()
		f := farewell{Goodbye: g, answer: l.answer, confirm: appendRanges(nil, l.receipts.recent)}
		l.mu.Unlock()

		taps, addr := &l.endpoint.taps, l.conn.RemoteAddr()
		var goodbye echo
		taps.open(addr, func(p packet) bool { return !unspoken(g.Cause) && goodbye.keep(p) })
		defer taps.close(addr)
		_ = l.conn.CloseWithError(f.encode())
		for range l.endpoint.cfg.GoodbyePackets - 1 {
			goodbye.repeat()
		}
	})
}

// end tells the session why the connection ended, unless it has closed the link.
func (l *link) end(err error) {
	if !l.enter() {
		return
	}
	l.stop()
	f, remote := explain(err)
	if l.verdict != nil {
		f, remote = farewell{Goodbye: *l.verdict}, false
	}
	if chunks, _ := l.ledger.settle(f.confirm); len(chunks) > 0 {
		l.session.Acked(mono.Now(), chunks)
	}
	l.session.Settle()
	l.mu.Unlock()
	l.session.Ended(f.Goodbye, remote)
}
