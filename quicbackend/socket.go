package quicbackend

import (
	"bytes"
	"cmp"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/lanes/lanes/internal/socket"
)

// quic-go ends a connection at most write errors, and all of them at most read errors. So it never sees
// the socket itself, but one of two wrappers, to which a passing error is packet loss.

// nowhere is the address of the empty packet that starts a transport. Neither wrapper sends that.
var nowhere = new(net.UDPAddr)

// sockets yields the wrappers to try, best first. quic-go turns the native one down if the system refuses
// an option that it wants.
func (e *endpoint) sockets(yield func(net.PacketConn) bool) {
	native := runtime.GOOS == "linux" || runtime.GOOS == "darwin" || runtime.GOOS == "freebsd"
	if conn, ok := e.cfg.Socket.(*net.UDPConn); ok && e.cfg.Exclusive && native && !yield(newNativeSocket(e, conn)) {
		return
	}
	yield(newPlainSocket(e, e.cfg.Exclusive && !native))
}

// yieldEvery is how many packets in a row the socket's reader passes to one connection before it lets others
// run. quic-go drops datagrams, even acknowledged ones, once 128 wait for a link's reader.
//
// Packets for many connections are no reason to yield. The reader would queue behind all their goroutines,
// and fall ever further behind.
const yieldEvery = 32

// A streak counts the packets in a row that begin alike, after their first byte: with one connection's ID.
type streak struct {
	id     [connIDLen]byte
	length uint
}

func (s *streak) extend(packet []byte) uint {
	if len(packet) <= connIDLen {
		return 1
	}
	if id := [connIDLen]byte(packet[1:]); id != s.id || packet[0]&longHeaderBit != 0 {
		*s = streak{id: id}
	}
	s.length++
	return s.length
}

// inspect sees each packet before quic-go does, on the one goroutine that reads.
func (e *endpoint) inspect(packet []byte) {
	e.meter.Received.Add(len(packet), 0)
	if e.streak.extend(packet)%yieldEvery == 0 {
		runtime.Gosched()
	}
	if e.ids.stray(packet) {
		e.garbage.Add(1)
	}
}

// A plainSocket moves one packet at a time, on any net.PacketConn.
type plainSocket struct {
	net.PacketConn
	endpoint *endpoint
	socket   *socket.Socket
	writing  chan struct{} // a lock, on which a wait is durable in a testing/synctest bubble
	arrived  chan socket.Datagrams
	stopped  chan struct{}
	stopOnce sync.Once
	err      error // why reading ended, once stopped is closed
}

func newPlainSocket(e *endpoint, exclusive bool) *plainSocket {
	s := &plainSocket{
		PacketConn: e.cfg.Socket,
		endpoint:   e,
		socket:     socket.New(e.cfg.Socket, exclusive),
		writing:    make(chan struct{}, 1),
		arrived:    make(chan socket.Datagrams),
		stopped:    make(chan struct{}),
	}
	go func() { s.stop(s.socket.Serve(s.pass)) }() // SetReadDeadline waits for Serve
	return s
}

func (s *plainSocket) pass(batch []socket.Datagrams) {
	for _, d := range batch {
		s.endpoint.inspect(d.Data)
		d.Data = bytes.Clone(d.Data)
		select {
		case s.arrived <- d:
		case <-s.stopped:
		}
	}
}

func (s *plainSocket) stop(err error) {
	s.stopOnce.Do(func() {
		s.err = cmp.Or(err, net.ErrClosed)
		close(s.stopped)
	})
}

func (s *plainSocket) ReadFrom(p []byte) (int, net.Addr, error) {
	select {
	case d := <-s.arrived:
		return copy(p, d.Data), net.UDPAddrFromAddrPort(d.Path.Remote), nil
	case <-s.stopped:
		return 0, nil, s.err
	}
}

func (s *plainSocket) WriteTo(p []byte, addr net.Addr) (int, error) {
	if len(p) > 0 && s.endpoint.taps.pass(packet{s, p, nil, addr}) {
		s.send(p, nil, addr)
	}
	return len(p), nil
}

func (s *plainSocket) send(p, _ []byte, addr net.Addr) {
	s.endpoint.meter.Sent.Add(len(p), 0)
	s.writing <- struct{}{}
	s.socket.Write([]socket.Datagrams{{Path: socket.Path{Remote: socket.AddrPort(addr)}, Data: p}})
	<-s.writing
}

// SetReadDeadline ends reading: quic-go sets a deadline only to close.
func (s *plainSocket) SetReadDeadline(time.Time) error {
	s.stop(nil)
	s.socket.Stop()
	return nil
}

// SetReadBuffer leaves the socket as it is. Without it and SetWriteBuffer, quic-go logs a warning.
func (*plainSocket) SetReadBuffer(int) error  { return nil }
func (*plainSocket) SetWriteBuffer(int) error { return nil }
