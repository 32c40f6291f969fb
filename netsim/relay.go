package netsim

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	readSize     = 1 << 16 // holds any datagram
	socketBuffer = 8 << 20 // so that bursts meet the link's queue and not the kernel's
)

type relayLimits struct {
	clients int
	idle    time.Duration
}

// A Relay passes UDP packets between clients and one server, over a link. Like
// a NAT, it gives each client a port of its own, for up to 4096 clients, and
// forgets one after two minutes of silence. All clients share one bottleneck
// each way.
type Relay struct {
	simulator
	limits    relayLimits
	front     *net.UDPConn // faces the clients
	target    netip.AddrPort
	toServer  *mailbox
	toClients *mailbox
	down      *path
	workers   sync.WaitGroup

	clientsMu sync.Mutex
	clients   map[netip.AddrPort]*relayClient // nil once closed
}

type relayClient struct {
	addr netip.AddrPort
	back *net.UDPConn // connected to the target; its read deadline is the idle timer
}

// NewRelay listens on a UDP address, such as "127.0.0.1:0", and relays to the
// target's. It serves whoever reaches it, so keep it off public addresses.
func NewRelay(listen, target string, seed uint64, link Link) (*Relay, error) {
	return newRelay(listen, target, seed, link, relayLimits{clients: 4096, idle: 2 * time.Minute})
}

func newRelay(listen, target string, seed uint64, link Link, limits relayLimits) (*Relay, error) {
	if err := link.Validate(); err != nil {
		return nil, err
	}
	server, err := net.ResolveUDPAddr("udp", target)
	if err != nil {
		return nil, fmt.Errorf("netsim: the relay's target: %w", err)
	}
	if server.IP == nil || server.IP.IsUnspecified() || server.Port == 0 {
		return nil, fmt.Errorf(`netsim: the relay's target is %q; it needs one host and a port, such as "127.0.0.1:9000"`, target)
	}
	pc, err := net.ListenPacket("udp", listen)
	if err != nil {
		return nil, fmt.Errorf("netsim: the relay's address: %w", err)
	}
	if own := pc.LocalAddr().(*net.UDPAddr); own.Port == server.Port &&
		(own.IP.Equal(server.IP) || own.IP.IsUnspecified() && server.IP.IsLoopback()) {
		pc.Close()
		return nil, fmt.Errorf("netsim: the relay's target %q is its own address", target)
	}
	r := &Relay{
		limits:    limits,
		front:     pc.(*net.UDPConn),
		target:    addrPort(server),
		toServer:  newMailbox(),
		toClients: newMailbox(),
		clients:   make(map[netip.AddrPort]*relayClient),
	}
	growBuffers(r.front)
	r.init(seed, link)
	r.down = r.pathTo("down", r.toClients)
	r.workers.Go(r.readClients)
	r.workers.Go(func() { r.forward(r.toServer, r.writeServer) })
	r.workers.Go(func() { r.forward(r.toClients, r.writeClient) })
	return r, nil
}

// growBuffers takes what the system allows; the relay works with less.
func growBuffers(c *net.UDPConn) {
	_ = c.SetReadBuffer(socketBuffer)
	_ = c.SetWriteBuffer(socketBuffer)
}

// Addr returns the *net.UDPAddr that clients send to.
func (r *Relay) Addr() net.Addr { return r.front.LocalAddr() }

// Close stops the relay and drops the packets that it holds.
func (r *Relay) Close() error {
	err := r.front.Close()
	r.clientsMu.Lock()
	for _, c := range r.clients {
		c.back.Close()
	}
	r.clients = nil
	r.clientsMu.Unlock()
	r.toServer.end(net.ErrClosed)
	r.toClients.end(net.ErrClosed)
	r.workers.Wait()
	r.abandon()
	return err
}

func (r *Relay) readClients() {
	up := r.pathTo("up", r.toServer)
	buf := make([]byte, readSize)
	for {
		switch n, from, err := r.front.ReadFromUDPAddrPort(buf); {
		case err == nil:
			r.send(up, newPacket(unmap(from), r.target, buf[:n]))
		case !transient(err):
			return
		}
	}
}

func (r *Relay) writeClient(p *packet) error {
	_, err := r.front.WriteToUDPAddrPort(p.Data, p.To)
	return err
}

func (r *Relay) writeServer(p *packet) error {
	c, err := r.client(p.From)
	if err != nil {
		return err
	}
	r.touch(c)
	_, err = c.back.Write(p.Data)
	return err
}

// client returns the client at addr, which it adds if there is room.
func (r *Relay) client(addr netip.AddrPort) (*relayClient, error) {
	r.clientsMu.Lock()
	defer r.clientsMu.Unlock()
	if c := r.clients[addr]; c != nil {
		return c, nil
	}
	if r.clients == nil || len(r.clients) >= r.limits.clients {
		return nil, errors.New("netsim: the relay takes no more clients")
	}
	back, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(r.target))
	if err != nil {
		return nil, err
	}
	growBuffers(back)
	c := &relayClient{addr: addr, back: back}
	r.clients[addr] = c
	r.workers.Go(func() { r.readServer(c) })
	return c, nil
}

// readServer relays the server's packets to c until c is idle or closed.
func (r *Relay) readServer(c *relayClient) {
	defer r.forget(c)
	buf := make([]byte, readSize)
	for {
		switch n, err := c.back.Read(buf); {
		case err == nil:
			r.touch(c)
			r.send(r.down, newPacket(r.target, c.addr, buf[:n]))
		case !transient(err):
			return
		}
	}
}

// touch restarts the idle timer. That fails only once c is closed anyway.
func (r *Relay) touch(c *relayClient) { _ = c.back.SetReadDeadline(time.Now().Add(r.limits.idle)) }

func (r *Relay) forget(c *relayClient) {
	r.clientsMu.Lock()
	defer r.clientsMu.Unlock()
	delete(r.clients, c.addr)
	c.back.Close()
}
