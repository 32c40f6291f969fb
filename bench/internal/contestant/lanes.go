package contestant

import (
	"context"
	"fmt"
	"net/url"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/bench/internal/message"
	"github.com/lanes/lanes/profiler"
)

// lanesTransport is package lanes with the default Config but for the lanes, one for each channel.
type lanesTransport struct {
	scheme string
	// profiler, if set, follows both ends, and every message has a label.
	profiler *profiler.Profiler
}

var labels = [message.Channels][]lanes.SendOption{
	message.Ordered:    {lanes.WithLabel("event")},
	message.Urgent:     {lanes.WithLabel("command")},
	message.Unreliable: {lanes.WithLabel("snapshot")},
}

func (t lanesTransport) config() *lanes.Config {
	if t.profiler == nil {
		return &lanes.Config{}
	}
	return &lanes.Config{Trace: t.profiler.Trace}
}

var laneConfigs = [message.Channels]lanes.LaneConfig{
	message.Ordered:    {Kind: lanes.ReliableOrdered},
	message.Urgent:     {Kind: lanes.ReliableOrdered, Priority: 1},
	message.Unreliable: {Kind: lanes.UnreliableUnordered},
}

func (t lanesTransport) Listen(plan Plan, accept func(Conn), fail func(error)) (*url.URL, error) {
	cfg := t.config()
	for _, ch := range plan.Channels {
		cfg.Lanes = append(cfg.Lanes, laneConfigs[ch])
	}
	l, err := lanes.Listen(t.scheme+"://"+loopback, cfg)
	if err != nil {
		return nil, err
	}
	go acceptAll(
		func() (*lanes.Conn, error) { return l.AcceptConn(context.Background()) },
		func(c *lanes.Conn) (Conn, error) { return t.newConn(c, plan), nil },
		accept, fail)
	return url.Parse(l.URL())
}

func (t lanesTransport) Dial(ctx context.Context, plan Plan, u *url.URL) (Conn, error) {
	c, err := lanes.Dial(ctx, u.String(), t.config())
	if err != nil {
		return nil, err
	}
	return t.newConn(c, plan), nil
}

type lanesConn struct {
	conn *lanes.Conn
	lane [message.Channels]int
	opts [message.Channels][]lanes.SendOption
	buf  []byte
}

func (t lanesTransport) newConn(conn *lanes.Conn, plan Plan) *lanesConn {
	c := &lanesConn{conn: conn, buf: make([]byte, plan.bufferSize())}
	for lane, ch := range plan.Channels {
		c.lane[ch] = lane
	}
	if t.profiler != nil {
		c.opts = labels
	}
	return c
}

func (c *lanesConn) Send(p []byte) error {
	ch := message.ChannelOf(p)
	return c.conn.Send(c.lane[ch], p, c.opts[ch]...)
}

func (*lanesConn) Flush() error { return nil }

func (c *lanesConn) Receive(handle func([]byte) error) error {
	for n := uint16(1); ; n++ {
		m, err := c.conn.Receive(context.Background(), c.buf)
		if err != nil {
			return err
		}
		if err := handle(m.Data); err != nil {
			return err
		}
		// Loopback carries packets of 64 KiB, which no peer is allowed to use.
		if n%4096 == 0 && c.conn.Stats().MTU > MaxUDPPayload {
			return fmt.Errorf("packets have grown past %d bytes", MaxUDPPayload)
		}
	}
}
