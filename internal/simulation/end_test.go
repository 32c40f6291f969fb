package simulation

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
)

// An end plays a script on one end of the connection, and tells the model what happens.
type end struct {
	script
	conn    *lanes.Conn
	peer    *end
	out, in *flow

	phase      int
	closedLane [lanes.MaxLanes]bool

	keyMu   sync.Mutex
	keys    int
	keying  sync.WaitGroup // the peer has yet to follow a change of key
	readErr [lanes.MaxLanes]error
}

// play takes the steps, until one fails because the connection is over.
func (e *end) play() error {
	for _, s := range e.Steps {
		time.Sleep(s.After)
		if err := e.take(s); err != nil {
			return err
		}
	}
	return nil
}

func (e *end) take(s step) error {
	switch s.Action {
	case nextPhase:
		e.phase++
		return e.conn.NextPhase()
	case compress:
		return e.conn.SetCompression(s.Size%200 - 20)
	case rekey:
		n, err := e.setKeys(func(have int) int { return have + 1 })
		e.keying.Go(func() {
			time.Sleep(s.After)
			_, _ = e.peer.setKeys(func(int) int { return n }) // it fails only on an end that has closed
		})
		return err
	case closeLane:
		e.closedLane[s.Lane] = true
		return e.conn.Lane(s.Lane).CloseWrite()
	}
	for range s.Count {
		if err := e.send(s, false); err != nil {
			return err
		}
	}
	return nil
}

// setKeys sets the next keys of the series that both ends share, until this end has as many as it should.
func (e *end) setKeys(target func(have int) int) (int, error) {
	e.keyMu.Lock()
	defer e.keyMu.Unlock()
	for n := target(e.keys); e.keys < n; e.keys++ {
		if err := e.conn.SetEncryption(lanetest.Payload(e.keys, 32)); err != nil {
			return e.keys, err
		}
	}
	return e.keys, nil
}

func (e *end) send(s step, required bool) error {
	if e.closedLane[s.Lane] {
		return nil
	}
	lane := e.conn.Lanes()[s.Lane]
	m := &message{step: s, phase: e.phase, required: required, reliable: lane.Kind.Reliability() == lanes.Reliable}
	opts := []lanes.SendOption{lanes.WithTTL(s.TTL), lanes.WithLabel(s.Label)}
	if s.Oversize >= 0 {
		lane.Oversize = lanes.Oversize(s.Oversize)
		opts = append(opts, lanes.WithOversize(lane.Oversize))
	}
	if s.Receipt {
		opts = append(opts, lanes.WithReceipt(func(r lanes.Receipt) {
			e.out.locked(func() { m.fates = append(m.fates, r.Fate) })
		}))
	}
	oversize := !m.reliable && s.Size > lanes.MaxUnfragmented
	dropped := oversize && lane.Oversize == lanes.Drop
	e.out.locked(func() {
		m.reliable = m.reliable || oversize && lane.Oversize == lanes.UpgradeToReliable
		m.id, e.out.sent = len(e.out.sent), append(e.out.sent, m)
	})
	tooLarge := dropped || s.Size > e.conn.MaxMessageSize() || !m.reliable && s.Size > lanes.MaxUnreliableMessageSize

	err := e.transmit(m, opts)
	e.out.locked(func() {
		if m.refused = err != nil; err == nil || dropped {
			e.out.lanes[s.Lane].counted++
		}
		if tooLarge != errors.Is(err, lanes.ErrMessageTooLarge) {
			e.out.failf("sending %v: %v", m, err)
		}
	})
	if tooLarge || m.reliable && errors.Is(err, lanes.ErrWouldBlock) {
		return nil
	}
	return err
}

func (e *end) transmit(m *message, opts []lanes.SendOption) error {
	switch {
	case m.Action == broadcast:
		group := lanes.Group{MaxBacklog: 1 << 30}
		group.Add(e.conn)
		err := group.Broadcast(m.Lane, m.data(), opts...)
		if group.Len() == 0 {
			return cmp.Or(e.conn.Err(), errors.New("the connection is closing"))
		}
		return err
	case m.Try:
		return e.conn.TrySend(m.Lane, m.data(), opts...)
	}
	return e.conn.Send(m.Lane, m.data(), opts...)
}

// readAll reads each lane to its end.
func (e *end) readAll() {
	if e.Reading == receiveAll || e.Reading == poll {
		e.readUntilError(-1)
		return
	}
	var readers sync.WaitGroup
	for lane := range e.in.lanes {
		readers.Go(func() { e.readUntilError(lane) })
	}
	readers.Wait()
}

// readUntilError reads a lane, or all if it is negative.
func (e *end) readUntilError(lane int) {
	buf := make([]byte, e.Buffer)
	for n := 0; ; n++ {
		if n%e.RestEvery == 0 {
			time.Sleep(e.Rest)
		}
		if err := e.readOne(lane, buf); err != nil {
			e.readErr[max(lane, 0)] = err
			return
		}
	}
}

func (e *end) readOne(lane int, buf []byte) (err error) {
	s := sighting{hasPhase: e.Reading != read && e.Reading != readFrom, allLanes: lane < 0}
	var n int
	switch e.Reading {
	case receiveAll:
		s.Message, err = e.conn.Receive(context.Background(), buf)
	case receiveEach:
		s.Message, err = e.conn.Receive(context.Background(), buf, lane)
	case poll:
		for s.Message, err = e.conn.TryReceive(buf); errors.Is(err, lanes.ErrWouldBlock); s.Message, err = e.conn.TryReceive(buf) {
			time.Sleep(16 * ms)
		}
	case read:
		n, err = e.conn.Lane(lane).Read(buf)
		s.stream = e.in.lanes[lane].kind == lanes.ReliableOrdered
	case readFrom:
		n, _, err = e.conn.Lane(lane).ReadFrom(buf)
	}
	if !s.hasPhase {
		if s.Message = (lanes.Message{Lane: lane, Data: buf[:n]}); !s.stream {
			s.room = len(buf)
		}
	}
	short := errors.Is(err, io.ErrShortBuffer)
	if err != nil && !short {
		return err
	}
	e.in.locked(func() {
		if cut := e.in.see(s); short != (cut && e.in.lanes[s.Lane].kind.Reliability() == lanes.Reliable) {
			e.in.failf("a read of lane %d returned %v, with cut = %v", s.Lane, err, cut)
		}
	})
	return nil
}

// sweep reads the messages that wait for an epoch which a failed connection will never complete.
func (e *end) sweep() {
	for lane := range e.in.lanes {
		for {
			m, err := e.conn.TryReceive(nil, lane)
			if err != nil {
				break
			}
			e.in.locked(func() {
				if e.in.see(sighting{Message: m, hasPhase: true}); isEOF(cmp.Or(e.readErr[lane], e.readErr[0])) {
					e.in.failf("lane %d has a message after io.EOF", lane)
				}
			})
		}
	}
}

// expectReads checks how the readers ended.
func (e *end) expectReads(want string, ok func(error) bool) {
	for lane, err := range e.readErr {
		if err != nil && !ok(err) {
			e.in.locked(func() { e.in.failf("reading lane %d ended with %q, want %s", lane, err, want) })
		}
	}
}

func (e *end) seesEmpties() bool { return e.Reading != read }
