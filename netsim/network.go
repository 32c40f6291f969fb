package netsim

import (
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
)

// A Network is a set of hosts in memory, one for each IP address in use.
// Every pair of hosts has its own queue and random stream in each direction,
// which all flows between the two share.
//
// It has no goroutine and needs no closing. Under testing/synctest, make it
// inside the bubble.
type Network struct {
	simulator

	// Guarded by simulator.mu.
	conns      map[netip.AddrPort]*Conn
	portsTried int

	paths sync.Map // route to *path
}

type route struct{ from, to netip.Addr }

// New returns a network with the given link between all its hosts. If the link
// is invalid, [Network.Listen] says why.
func New(seed uint64, link Link) *Network {
	n := &Network{conns: make(map[netip.AddrPort]*Conn)}
	n.init(seed, link)
	return n
}

// SetRoute gives packets from one host to another a link of their own, which
// SetLink no longer changes. The way back stays as it is.
func (n *Network) SetRoute(from, to netip.Addr, link Link) error {
	if !from.IsValid() || !to.IsValid() {
		return fmt.Errorf("netsim: a route from %v to %v: both must be IP addresses", from, to)
	}
	if err := link.Validate(); err != nil {
		return err
	}
	pa := n.path(route{from.Unmap(), to.Unmap()})
	n.mu.Lock()
	defer n.mu.Unlock()
	pa.link = &link
	return nil
}

func (n *Network) path(r route) *path {
	pa, ok := n.paths.Load(r)
	if !ok {
		pa, _ = n.paths.LoadOrStore(r, newPath(n.seed, r.from.String()+" "+r.to.String(), &n.link, n.destination))
	}
	return pa.(*path)
}

func (n *Network) destination(p *packet) *mailbox {
	if c := n.conns[p.To]; c != nil {
		return c.inbox
	}
	return nil
}

// Listen opens a socket at an IP address and port, such as "192.0.2.1:9000" or
// "[2001:db8::1]:0". Port 0 picks a free one.
func (n *Network) Listen(addr string) (*Conn, error) {
	c := &Conn{socket: socket{inbox: newMailbox()}, network: n}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.link.Validate(); err != nil {
		return nil, err
	}
	if err := n.bind(c, addr); err != nil {
		return nil, err
	}
	return c, nil
}

// bind moves c to addr. The caller holds mu.
func (n *Network) bind(c *Conn, addr string) error {
	a, err := netip.ParseAddrPort(addr)
	if a = unmap(a); err != nil || a.Addr().IsUnspecified() {
		return fmt.Errorf(`netsim: cannot bind to %q: give a host's IP address and a port, such as "192.0.2.1:0"`, addr)
	}
	if a.Port() == 0 {
		a = n.freePort(a.Addr())
	}
	if holder := n.conns[a]; a.Port() == 0 || holder != nil && holder != c {
		return fmt.Errorf("netsim: cannot bind to %q: %w", addr, syscall.EADDRINUSE)
	}
	if old := c.addr.Swap(&a); old != nil {
		delete(n.conns, *old)
	}
	n.conns[a] = c
	return nil
}

// freePort takes the ephemeral ports in turn, so that a new socket does not
// get the packets of one just closed. It gives port 0 if all are in use.
func (n *Network) freePort(host netip.Addr) netip.AddrPort {
	const first, count = 49152, 16384
	for range count {
		a := netip.AddrPortFrom(host, uint16(first+n.portsTried%count))
		n.portsTried++
		if n.conns[a] == nil {
			return a
		}
	}
	return netip.AddrPortFrom(host, 0)
}

// A Conn is a UDP socket on a [Network]. Its addresses are *net.UDPAddr.
type Conn struct {
	socket
	network *Network
	addr    atomic.Pointer[netip.AddrPort] // changes under network.mu
}

var _ net.PacketConn = (*Conn)(nil)

// ReadFrom waits for a packet. As with UDP, what does not fit in b is lost.
func (c *Conn) ReadFrom(b []byte) (int, net.Addr, error) {
	n, from, err := c.ReadFromUDPAddrPort(b)
	if err != nil {
		return 0, nil, err
	}
	return n, net.UDPAddrFromAddrPort(from), nil
}

// ReadFromUDPAddrPort is ReadFrom without an allocation.
func (c *Conn) ReadFromUDPAddrPort(b []byte) (int, netip.AddrPort, error) {
	p, err := c.inbox.take()
	if err != nil {
		return 0, netip.AddrPort{}, opError("read", err)
	}
	defer p.free()
	return copy(b, p.Data), p.From, nil
}

// WriteTo sends a copy of b to a *net.UDPAddr. It never waits, and a dropped
// packet is no error.
func (c *Conn) WriteTo(b []byte, addr net.Addr) (int, error) {
	return c.WriteToUDPAddrPort(b, addrPort(addr))
}

// WriteToUDPAddrPort is WriteTo for a netip.AddrPort.
func (c *Conn) WriteToUDPAddrPort(b []byte, to netip.AddrPort) (int, error) {
	if err := c.checkWrite(len(b), to.IsValid() && to.Port() != 0); err != nil {
		return 0, err
	}
	from, to := c.AddrPort(), unmap(to)
	c.network.send(c.network.path(route{from.Addr(), to.Addr()}), newPacket(from, to, b))
	return len(b), nil
}

// Rebind moves the socket to another address, as a NAT or a change of network
// does. Packets on their way to the old address are lost; those that have
// arrived can still be read. On an error the socket stays where it is.
func (c *Conn) Rebind(addr string) error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.closed.Load() {
		return opError("rebind", net.ErrClosed)
	}
	return c.network.bind(c, addr)
}

// AddrPort returns the socket's current address.
func (c *Conn) AddrPort() netip.AddrPort { return *c.addr.Load() }

// LocalAddr returns the socket's current address as a *net.UDPAddr.
func (c *Conn) LocalAddr() net.Addr { return net.UDPAddrFromAddrPort(c.AddrPort()) }

// DontFragment reports true: a packet over the MTU vanishes and is never
// split, so a transport may probe for the largest size.
func (c *Conn) DontFragment() bool { return true }

// Close frees the address. Packets already sent still arrive.
func (c *Conn) Close() error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if err := c.shut(); err != nil {
		return err
	}
	delete(c.network.conns, c.AddrPort())
	return nil
}
