package handler

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanes/lanes"
)

// A wire is what handlers act on: a connection, or the record that a Harness keeps.
type wire interface {
	Peer
	SetEncryption(key []byte) error
	SetCompression(threshold int) error
	NextPhase() error
	// transmit sends data, which is the encoding of packet unless that is nil.
	transmit(lane int, packet any, data []byte, opts []lanes.SendOption, wait bool) error
	join(g *lanes.Group) (leave func())
	broadcastOthers(g *lanes.Group, lane int, packet any, data []byte, opts []lanes.SendOption) error
	// hangUp starts to close the connection. It is called once, and does not wait.
	hangUp(code uint32, reason string)
}

// A link is the part of a connection's state that other goroutines reach.
type link struct {
	wire        wire
	codec       Codec
	sendTimeout time.Duration
	logger      *slog.Logger

	// ctx ends with the connection, and its cause says why.
	ctx    context.Context
	cancel context.CancelCauseFunc
	hungUp sync.Once

	// alert is all that the connection's goroutine checks between messages. It is raised for everything else.
	alert    atomic.Bool
	draining atomic.Bool

	mu   sync.Mutex
	wake context.CancelFunc // ends the goroutine's wait for a message
}

// rouse has the connection's goroutine attend to what is not a message. The caller holds mu.
func (l *link) rouse() {
	l.alert.Store(true)
	l.wake()
}

// end settles why the connection ends, unless that is settled.
func (l *link) end(cause error) {
	l.cancel(cause)
	l.alert.Store(true)
}

func (l *link) ended() bool { return l.ctx.Err() != nil }

// interrupt ends the connection without waiting for the handler, which may be stuck in a call or a send.
func (l *link) interrupt(cause error) {
	l.end(cause)
	l.hungUp.Do(func() { l.wire.hangUp(goodbye(context.Cause(l.ctx))) })
}

// drain ends the connection once the handler has had its say.
func (l *link) drain() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.draining.Store(true)
	l.rouse()
}

func (l *link) send(e *encoder, lane int, packet any, opts []lanes.SendOption, wait bool) error {
	data, opts, err := e.encode(l.codec, packet, opts)
	if err != nil {
		return err
	}
	return l.sendRaw(lane, packet, data, opts, wait)
}

// sendRaw tries without waiting first, so that only a send that waits pays for a timer.
func (l *link) sendRaw(lane int, packet any, data []byte, opts []lanes.SendOption, wait bool) error {
	err := l.wire.transmit(lane, packet, data, opts, false)
	if err == nil || !wait || !errors.Is(err, lanes.ErrWouldBlock) {
		return err
	}
	if l.sendTimeout > 0 {
		defer time.AfterFunc(l.sendTimeout, func() {
			l.interrupt(ErrStalled.errorf("lane %d has had no room for %v", lane, l.sendTimeout))
		}).Stop()
	}
	return l.wire.transmit(lane, packet, data, opts, true)
}

// report logs why a connection ended, at a level that suits the cause.
func (l *link) report(msg string, cause error, attrs ...any) {
	level := slog.LevelDebug
	switch fault, isFault := errors.AsType[Fault](cause); {
	case fault == ErrCrashed:
		level = slog.LevelError
	case isFault && fault != ErrServerClosed, errors.Is(cause, lanes.ErrProtocol):
		level = slog.LevelWarn
	}
	attrs = append(attrs, "cause", cause)
	if p, ok := errors.AsType[*panicError](cause); ok {
		attrs = append(attrs, "stack", string(p.stack))
	}
	l.log(level, msg, attrs...)
}

func (l *link) log(level slog.Level, msg string, attrs ...any) {
	l.logger.Log(l.ctx, level, "handler: "+msg, append([]any{"peer", l.wire.RemoteAddr()}, attrs...)...)
}
