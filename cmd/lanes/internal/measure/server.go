package measure

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanes/lanes"
)

// Kinds lists the kinds of lane. A connection has a lane of each, in this order, and then the control lane.
var Kinds = []lanes.Kind{
	lanes.ReliableOrdered, lanes.ReliableUnordered, lanes.ReliableSequenced,
	lanes.UnreliableSequenced, lanes.UnreliableUnordered,
}

// controlLane carries empty questions to the server, and a tally back for each.
var controlLane = len(Kinds)

const (
	maxClients  = 64
	checkFailed = 1 // the code with which a server ends a connection that broke a guarantee
)

// config is the same at both ends, so that a dial to any other kind of server is denied.
func config() *lanes.Config {
	cfg := &lanes.Config{MaxClients: maxClients, MaxMessageSize: MaxSize}
	for _, kind := range Kinds {
		cfg.Lanes = append(cfg.Lanes, lanes.LaneConfig{Kind: kind})
	}
	cfg.Lanes = append(cfg.Lanes, lanes.LaneConfig{Name: "bench-control", Priority: 1})
	return cfg
}

// tally is what a server has received on a connection, by a time on its own clock.
type tally struct {
	Messages uint64
	Clock    time.Duration
}

// A Server checks and counts the messages of any number of measurements, and echoes those that ask for it.
type Server struct{ listener *lanes.Listener }

// Listen returns a Server, which must then be served. trace is its [lanes.Config.Trace].
func Listen(url string, trace func(*lanes.Conn) *lanes.Trace) (*Server, error) {
	cfg := config()
	cfg.Trace = trace
	l, err := lanes.Listen(url, cfg)
	if err != nil {
		return nil, err
	}
	return &Server{l}, nil
}

// URL returns what a [Plan] needs to reach the server.
func (s *Server) URL() string { return s.listener.URL() }

// Serve runs the server until ctx ends, which is no error, and then closes it.
func (s *Server) Serve(ctx context.Context) error {
	var conns sync.WaitGroup
	defer conns.Wait()
	defer s.listener.Close()
	for {
		conn, err := s.listener.AcceptConn(ctx)
		if err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
		conns.Go(func() { serve(ctx, conn) })
	}
}

func serve(ctx context.Context, conn *lanes.Conn) {
	hangUp := func() { conn.Abort(0, "the server has stopped") }
	defer context.AfterFunc(ctx, hangUp)()

	var (
		messages atomic.Uint64
		control  sync.WaitGroup
	)
	control.Go(func() { answer(ctx, conn, &messages) })
	defer control.Wait()
	defer hangUp()

	// A connection measures one kind: that of its first message.
	from := make([]int, len(Kinds))
	for i := range from {
		from[i] = i
	}
	var (
		checker checker
		buf     []byte
	)
	for {
		m, err := conn.Receive(context.Background(), buf, from...)
		if err != nil {
			return
		}
		from, buf = append(from[:0], m.Lane), m.Data[:cap(m.Data)]
		if err := checker.check(Kinds[m.Lane], m.Data); err != nil {
			conn.Abort(checkFailed, err.Error())
			return
		}
		messages.Add(1)
		if sentTime(m.Data) != 0 && conn.Send(m.Lane, m.Data) != nil {
			return
		}
	}
}

func answer(ctx context.Context, conn *lanes.Conn, messages *atomic.Uint64) {
	for start := time.Now(); ; {
		if _, err := conn.Receive(ctx, nil, controlLane); err != nil {
			return
		}
		reply, _ := binary.Append(nil, binary.LittleEndian, tally{messages.Load(), time.Since(start)})
		if conn.Send(controlLane, reply) != nil {
			return
		}
	}
}

func askTally(ctx context.Context, conn *lanes.Conn) (tally, error) {
	var t tally
	if err := conn.Send(controlLane, nil); err != nil {
		return t, err
	}
	m, err := conn.Receive(ctx, nil, controlLane)
	if err == nil {
		_, err = binary.Decode(m.Data, binary.LittleEndian, &t)
	}
	return t, err
}

func laneOf(kind lanes.Kind) int { return slices.Index(Kinds, kind) }
