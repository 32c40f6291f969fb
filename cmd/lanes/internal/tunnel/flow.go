package tunnel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/lanes/lanes"
)

const (
	maxDatagram = 64 << 10
	// maxFlows bounds a port's flows. A new one takes the place of the one that has been idle longest.
	maxFlows = 512
	// flowIdle is the silence, both ways, that ends a flow: a NAT's least, by RFC 4787 §4.3.
	flowIdle = 2 * time.Minute
	// A flow holds this much while it connects, and drops the rest.
	maxEarlyBytes, maxEarlyDatagrams = 128 << 10, 128
)

// A flowPort gives each address that sends to it a connection of its own.
type flowPort struct {
	route
	*net.UDPConn
	limit int

	mu    sync.Mutex
	flows map[netip.AddrPort]*flow
}

// A flow is the datagrams of one local address. Its port's lock guards it.
type flow struct {
	end        context.CancelFunc
	active     time.Time
	conn       *lanes.Conn // nil while it connects
	early      [][]byte
	earlyBytes int
}

func newFlowPort(r route, socket *net.UDPConn) *flowPort {
	return &flowPort{route: r, UDPConn: socket, limit: maxFlows, flows: make(map[netip.AddrPort]*flow)}
}

func (p *flowPort) Addr() net.Addr { return p.LocalAddr() }

func (p *flowPort) Serve(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { p.expire(ctx) })
	context.AfterFunc(ctx, func() { p.Close() })
	buf := make([]byte, maxDatagram)
	for {
		n, from, err := p.ReadFromUDPAddrPort(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			continue
		}
		p.mu.Lock()
		f := p.flows[from]
		if f == nil {
			p.makeRoom()
			own, end := context.WithCancel(ctx)
			f = &flow{end: end}
			p.flows[from] = f
			running.Go(func() { p.run(own, from, f) })
		}
		f.send(buf[:n])
		p.mu.Unlock()
	}
}

func (f *flow) send(datagram []byte) {
	f.active = time.Now()
	if f.conn != nil {
		_ = f.conn.Send(datagramLane, datagram) // it never waits, and the flow's reader sees a failure
	} else if f.earlyBytes+len(datagram) <= maxEarlyBytes && len(f.early) < maxEarlyDatagrams {
		f.early, f.earlyBytes = append(f.early, bytes.Clone(datagram)), f.earlyBytes+len(datagram)
	}
}

// run connects a flow and brings back its answers. Once it has ended, the next datagram starts another.
func (p *flowPort) run(ctx context.Context, from netip.AddrPort, f *flow) {
	started := time.Now()
	_ = p.carry(ctx, from.String(), func(conn *lanes.Conn) error {
		p.mu.Lock()
		f.conn = conn
		for _, datagram := range f.early {
			f.send(datagram)
		}
		f.early = nil
		p.mu.Unlock()
		return eachDatagram(conn, func(datagram []byte) {
			p.mu.Lock()
			f.active = time.Now()
			p.mu.Unlock()
			_, _ = p.WriteToUDPAddrPort(datagram, from)
		})
	})
	pause(ctx, retryPause-time.Since(started)) // a refused sender costs a handshake a second, not one a datagram
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.flows[from] == f {
		p.forget(from)
	}
}

func (p *flowPort) forget(from netip.AddrPort) {
	p.flows[from].end()
	delete(p.flows, from)
}

func (p *flowPort) makeRoom() {
	if len(p.flows) < p.limit {
		return
	}
	var idlest netip.AddrPort
	var since time.Time
	for from, f := range p.flows {
		if since.IsZero() || f.active.Before(since) {
			idlest, since = from, f.active
		}
	}
	p.forget(idlest)
}

func (p *flowPort) expire(ctx context.Context) {
	for tick := time.Tick(flowIdle / 8); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-tick:
			p.forgetIdle(now)
		}
	}
}

func (p *flowPort) forgetIdle(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for from, f := range p.flows {
		if now.Sub(f.active) >= flowIdle {
			p.forget(from)
		}
	}
}

// joinFlow is the server's end of a flow. The socket is connected, so only the target can answer.
func joinFlow(conn *lanes.Conn, target *net.UDPConn) error {
	var answers sync.WaitGroup
	defer answers.Wait()
	defer target.Close()
	answers.Go(func() {
		buf := make([]byte, maxDatagram)
		for {
			n, err := target.Read(buf)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err == nil { // other errors are news of a lost datagram
				_ = conn.Send(datagramLane, buf[:n])
			}
		}
	})
	return eachDatagram(conn, func(datagram []byte) { _, _ = target.Write(datagram) })
}

// eachDatagram calls deliver until the connection ends.
func eachDatagram(conn *lanes.Conn, deliver func([]byte)) error {
	var buf []byte
	for {
		m, err := conn.Receive(context.Background(), buf, datagramLane)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		buf = m.Data
		deliver(buf)
	}
}
