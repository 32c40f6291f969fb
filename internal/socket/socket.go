// Package socket moves UDP packets in batches.
//
// On Linux, a *net.UDPConn uses recvmmsg, and sendmmsg with segmentation offload (GSO). One that is ours
// alone has receive offload (GRO) too. Setting LANES_DISABLE_GSO=1 turns both offloads off. Every other socket
// takes a plain path that moves one packet per call and otherwise behaves the same.
package socket

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// Limits of one [Datagrams] that is written.
const (
	MaxSegments = 64
	MaxBytes    = 65000
)

const (
	// readSize holds the largest UDP packet, and the most that receive offload joins.
	readSize = 64 << 10

	// writePatience is how long a write waits for room in a full send buffer.
	writePatience = 20 * time.Millisecond

	// Once more than freeFailures reads in a row have failed, each further one costs a failurePause.
	freeFailures = 16
	failurePause = 5 * time.Millisecond
)

// Path is the two ends of a packet's journey. Neither address is ever IPv4-mapped.
type Path struct {
	// Remote is the peer, with its IPv6 zone if it has one.
	Remote netip.AddrPort
	// Local is the address that a packet came to, and that replies leave from.
	// It is zero unless the socket is bound to a wildcard and the system tells.
	Local netip.Addr
}

// Datagrams is one or more packets on one path, back to back.
type Datagrams struct {
	Path Path
	// Data is never empty when read: empty packets are dropped.
	Data []byte
	// Segment is the length of each packet but the last, which may be shorter. It is len(Data) for one packet.
	Segment int
}

// segment is d.Segment, or the length of a lone packet if that is not set.
func (d *Datagrams) segment() int {
	if d.Segment > 0 {
		return d.Segment
	}
	return max(len(d.Data), 1)
}

// A reader takes packets from the system.
type reader interface {
	// read passes packets to handle, and returns nil after some or an error after none.
	// It fails once the socket is closed or its read deadline has passed.
	read(handle func([]Datagrams)) error
}

// A writer gives packets to the system, and drops those that it refuses.
type writer interface {
	write(batch []Datagrams)
}

// errBroken marks a read error that trying again cannot cure.
var errBroken = errors.New("socket is unusable")

// Socket reads and writes batches of packets on a [net.PacketConn], which it never closes.
type Socket struct {
	pc           net.PacketConn
	reader       reader
	writer       writer
	exclusive    bool
	dontFragment bool

	mu       sync.Mutex // orders the start of Serve and Stop
	stopped  atomic.Bool
	stopOnce sync.Once
	served   chan struct{} // made when Serve begins, and closed when it returns
}

// New returns a Socket on pc.
//
// If exclusive, pc is a *net.UDPConn that nobody else uses, and New sets whichever of these the system
// allows: large buffers, don't-fragment, the local address of each packet, and offload. Otherwise pc's
// options stay as they are.
func New(pc net.PacketConn, exclusive bool) *Socket {
	p := newPlain(pc)
	s := &Socket{pc: pc, reader: p, writer: p}
	if conn, ok := pc.(*net.UDPConn); ok {
		if u, err := newUDPSocket(conn); err == nil {
			if s.exclusive = exclusive; exclusive {
				u.growBuffers()
				s.tune(u)
			}
			s.batch(u)
		}
	}
	return s
}

// Serve passes each batch that arrives to handle, which may write into the data but must not keep it.
// It returns nil after [Socket.Stop], or the error once the socket is closed or has failed for good.
// Any other error counts as packet loss. Call it once.
//
// Stop and closing the socket both wait for handle to return, so handle must do neither.
func (s *Socket) Serve(handle func([]Datagrams)) error {
	if !s.begin() {
		return nil
	}
	defer close(s.served)
	for failures := 0; ; {
		err := s.reader.read(handle)
		switch {
		case s.stopped.Load():
			return nil
		case err == nil:
			failures = 0
		case errors.Is(err, net.ErrClosed), errors.Is(err, io.EOF), errors.Is(err, errBroken):
			return err
		case failures < freeFailures:
			failures++
		default:
			time.Sleep(failurePause)
		}
	}
}

// begin tells Stop that there is a Serve to wait for, and reports false if Stop came first.
func (s *Socket) begin() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped.Load() {
		return false
	}
	s.served = make(chan struct{})
	_ = s.pc.SetReadDeadline(time.Time{}) // one left by an earlier user would fail every read
	return true
}

// Stop makes Serve return, even if it has not begun yet, and waits for that if it has. The socket stays
// open, with no deadline set, and Write still works.
//
// A net.PacketConn that refuses deadlines cannot be interrupted. Stop does not wait for one, and Serve
// returns after its next read.
func (s *Socket) Stop() { s.stopOnce.Do(s.stop) }

func (s *Socket) stop() {
	s.mu.Lock()
	s.stopped.Store(true)
	served := s.served
	s.mu.Unlock()

	if served != nil {
		if err := s.pc.SetReadDeadline(time.Unix(1, 0)); err == nil || errors.Is(err, net.ErrClosed) {
			<-served
		}
	}
	_ = s.pc.SetReadDeadline(time.Time{})
}

// Write sends batch in order. A packet that cannot be sent is lost, and the others still go; if the send
// buffer stays full for some milliseconds, the rest of the batch is lost. Write takes one caller at a
// time, which may be Serve's handler.
func (s *Socket) Write(batch []Datagrams) {
	if len(batch) > 0 {
		s.writer.write(batch)
	}
}

// DontFragment reports whether a packet too large for its path is dropped rather than fragmented.
// A net.PacketConn can say so with a method of the same name.
func (s *Socket) DontFragment() bool {
	if pc, ok := s.pc.(interface{ DontFragment() bool }); ok {
		return pc.DontFragment()
	}
	return s.dontFragment
}

// LocalAddr returns the address that the socket is bound to.
func (s *Socket) LocalAddr() netip.AddrPort { return AddrPort(s.pc.LocalAddr()) }

// AddrPort returns addr as an IP address and port, never IPv4-mapped, or zero if it is something else.
func AddrPort(addr net.Addr) netip.AddrPort {
	switch addr := addr.(type) {
	case nil:
		return netip.AddrPort{}
	case *net.UDPAddr:
		return unmap(addr.AddrPort())
	default:
		parsed, _ := netip.ParseAddrPort(addr.String())
		return unmap(parsed)
	}
}

func unmap(addr netip.AddrPort) netip.AddrPort {
	if !addr.IsValid() {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
}
