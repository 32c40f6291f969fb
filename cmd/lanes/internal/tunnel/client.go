package tunnel

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/lanes/lanes"
)

// retryPause keeps a failure that repeats from spinning.
const retryPause = time.Second

// A Client forwards local ports to a server. It holds no connection of its own, so it outlives the server's
// restarts.
type Client struct {
	url    string
	cfg    *lanes.Config
	wallet *wallet // nil without a token
}

// NewClient returns a client of the server at url. cfg must have a Logger.
func NewClient(url string, cfg lanes.Config) *Client {
	c := &Client{url: url, cfg: configure(cfg)}
	if cfg.Token != nil {
		c.wallet = newWallet(cfg.Token)
	}
	return c
}

// Check returns nil if the server admits this client and allows the target, which it does not dial.
func (c *Client) Check(ctx context.Context, target Target) error {
	conn, err := c.open(ctx, request{Target: target, Check: true})
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err = conn.Receive(ctx, nil, streamLane); errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// open makes a connection and sends its request. Data may follow at once.
func (c *Client) open(ctx context.Context, req request) (*lanes.Conn, error) {
	if c.wallet != nil {
		return c.wallet.open(ctx, c.url, *c.cfg, req)
	}
	return dial(ctx, c.url, c.cfg, req)
}

func dial(ctx context.Context, url string, cfg *lanes.Config, req request) (*lanes.Conn, error) {
	message, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	conn, err := lanes.Dial(ctx, url, cfg)
	if err != nil {
		return nil, err
	}
	if err := conn.Send(streamLane, message); err != nil {
		conn.Abort(codeBadRequest, "")
		return nil, err
	}
	return conn, nil
}

// A Port is the local end of a [Forward].
type Port interface {
	io.Closer
	Addr() net.Addr
	// Serve forwards until ctx ends, and then resets what is open and closes the port.
	Serve(ctx context.Context)
}

// Listen opens a forward's local port.
func (c *Client) Listen(f Forward) (Port, error) {
	r := route{c, f.Target, c.cfg.Logger.With("target", f.Target)}
	if f.Network == "udp" {
		socket, err := net.ListenPacket("udp", f.Local)
		if err != nil {
			return nil, err
		}
		return newFlowPort(r, socket.(*net.UDPConn)), nil
	}
	listener, err := net.Listen("tcp", f.Local)
	if err != nil {
		return nil, err
	}
	return streamPort{r, listener.(*net.TCPListener)}, nil
}

// A route leads through a client to one target.
type route struct {
	client *Client
	target Target
	log    *slog.Logger
}

// carry opens a connection for a local peer, and has join use it until it ends.
func (r route) carry(ctx context.Context, from string, join func(*lanes.Conn) error) error {
	conn, err := r.client.open(ctx, request{Target: r.target})
	if err == nil {
		r.log.Info("opened", "from", from)
		defer attend(ctx, conn)()
		err = join(conn)
	}
	if _, failed := errors.AsType[*lanes.CloseError](err); (failed || conn == nil) && ctx.Err() == nil && !closedWith(err, codeReset) {
		r.log.Warn("failed", "from", from, "err", err)
	} else {
		r.log.Info("closed", "from", from, "err", err)
	}
	return err
}

type streamPort struct {
	route
	*net.TCPListener
}

func (p streamPort) Serve(ctx context.Context) {
	var streams sync.WaitGroup
	defer streams.Wait()
	context.AfterFunc(ctx, func() { p.Close() })
	for {
		local, err := p.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of descriptors, most likely
			p.log.Warn("cannot accept", "err", err)
			pause(ctx, retryPause)
			continue
		}
		streams.Go(func() {
			join := func(conn *lanes.Conn) error { return joinStream(ctx, conn, local) }
			if p.carry(ctx, local.RemoteAddr().String(), join) != nil {
				reset(local)
			}
		})
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
