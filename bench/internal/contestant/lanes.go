package contestant

import (
	"context"
	"fmt"
	"net/url"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/bench/internal/message"
)

// lanesTransport is package lanes with the default Config but for the lanes, one for each channel.
type lanesTransport struct{ scheme string }

var laneConfigs = [message.Channels]lanes.LaneConfig{
	message.Ordered:    {Kind: lanes.ReliableOrdered},
	message.Urgent:     {Kind: lanes.ReliableOrdered, Priority: 1},
	message.Unreliable: {Kind: lanes.UnreliableUnordered},
}

func (t lanesTransport) Listen(plan Plan, accept func(Conn), fail func(error)) (*url.URL, error) {
	var cfg lanes.Config
	for _, ch := range plan.Channels {
		cfg.Lanes = append(cfg.Lanes, laneConfigs[ch])
	}
	l, err := lanes.Listen(t.scheme+"://"+loopback, &cfg)
	if err != nil {
		return nil, err
	}
	go acceptAll(
		func() (*lanes.Conn, error) { return l.AcceptConn(context.Background()) },
		func(c *lanes.Conn) (Conn, error) { return newLanesConn(c, plan), nil },
		accept, fail)
	return url.Parse(l.URL())
}

func (lanesTransport) Dial(ctx context.Context, plan Plan, u *url.URL) (Conn, error) {
	c, err := lanes.Dial(ctx, u.String(), nil)
	if err != nil {
		return nil, err
	}
	return newLanesConn(c, plan), nil
}

type lanesConn struct {
	conn *lanes.Conn
	lane [message.Channels]int
	buf  []byte
}

func newLanesConn(conn *lanes.Conn, plan Plan) *lanesConn {
	c := &lanesConn{conn: conn, buf: make([]byte, plan.bufferSize())}
	for lane, ch := range plan.Channels {
		c.lane[ch] = lane
	}
	return c
}

func (c *lanesConn) Send(p []byte) error { return c.conn.Send(c.lane[message.ChannelOf(p)], p) }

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
