package lanes

import (
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/lanes/lanes/internal/socket"
)

// PacketLane is one lane of a [PacketConn], as a [net.PacketConn] with deadlines of its own.
type PacketLane struct {
	deadlines
	owner *PacketConn
	index int
	err   error // why there is no such lane
	in    fanIn[*peer]
}

// ReadFrom reads one message from any peer, as [Lane.ReadFrom] does. The address is the peer's name, a
// [*net.UDPAddr] that must not be changed.
func (l *PacketLane) ReadFrom(b []byte) (int, net.Addr, error) {
	for l.err == nil {
		var how read
		how.deadline, how.fit = &l.readDeadline, fitCut
		s, data, err := l.in.next(&how, b)
		switch {
		case s == nil:
			return 0, nil, err
		case gotMessage(err):
			return len(data), s.value.addr, err
		}
	}
	return 0, nil, l.err
}

// WriteTo sends b as one message to the peer at addr. If there is none it dials, and queues meanwhile.
// It verifies the peer as [Dial] does, by the Config and [PacketConn.AddPeer], and fails at once if it has
// no way to.
//
// On an unreliable lane it never waits, and a peer's failure is only logged. On a reliable lane it waits as
// [Conn.Send] does. If earlier reliable messages to the peer may be lost, it sends nothing and returns a
// [*CloseError], once; the next call dials again.
//
// A peer that has left and cannot be dialed, such as a plain dialer, is no error on an unreliable lane: the
// message is lost, as with UDP.
func (l *PacketLane) WriteTo(b []byte, addr net.Addr) (int, error) { return l.write(b, addr, false) }

// TryWriteTo is like [PacketLane.WriteTo], but returns [ErrWouldBlock] where that would wait.
func (l *PacketLane) TryWriteTo(b []byte, addr net.Addr) (int, error) { return l.write(b, addr, true) }

func (l *PacketLane) write(b []byte, addr net.Addr, try bool) (int, error) {
	if l.err != nil {
		return 0, l.err
	}
	p, name := l.owner, nameAt(addr)
	for pr := p.recentSlot(name).Load(); !l.in.closed.Load(); pr = nil {
		if pr == nil || pr.name != name || pr.retired.Load() {
			if l.writeDeadline.Passed() {
				return 0, os.ErrDeadlineExceeded
			}
			var err error
			if pr, err = p.reach(name, p.listener.cfg.Lanes[l.index].Kind.reliable()); err != nil {
				return 0, err
			} else if pr == nil {
				return len(b), nil
			}
		}
		switch err := pr.conn.send(call{deadline: &l.writeDeadline, try: try}, l.index, b, nil); {
		case err == nil && pr.watch.wrote(l.index, b):
			return len(b), nil
		case err != nil && pr.conn.Err() == nil && !l.in.closed.Load():
			return 0, err
		}
		p.part(pr.conn)
	}
	return 0, net.ErrClosed
}

// nameAt returns the name of the peer at addr. No IP address, or a wildcard, is this machine, as in package net.
func nameAt(addr net.Addr) netip.AddrPort {
	if udp, ok := addr.(*net.UDPAddr); ok && udp != nil {
		return reachable(unmap(udp.AddrPort()))
	}
	if name := socket.AddrPort(addr); name.IsValid() {
		return reachable(name)
	}
	return netip.AddrPort{}
}

// Close ends the calls on this view. The PacketConn and its other lanes live on.
func (l *PacketLane) Close() error {
	if l.err != nil {
		return l.err
	}
	l.in.close()
	l.writeDeadline.Set(time.Unix(1, 0))
	return nil
}

// LocalAddr returns the address that the socket is bound to.
func (l *PacketLane) LocalAddr() net.Addr { return l.owner.LocalAddr() }
