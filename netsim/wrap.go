package netsim

import (
	"errors"
	"net"
	"sync"
	"time"
)

// linger bounds how long Close waits for sent packets to leave.
const linger = 2 * time.Second

// A Wrapper is a net.PacketConn with a link between it and the socket it wraps.
type Wrapper struct {
	socket
	simulator
	pc      net.PacketConn
	out     *path
	outbox  *mailbox
	sent    chan struct{} // closed once the outbox has ended and is empty
	writing sync.RWMutex  // lets Close wait for writes under way
	reader  sync.WaitGroup
}

var _ net.PacketConn = (*Wrapper)(nil)

// Wrap impairs what pc sends and what it receives, so wrap one end only. All
// peers share one bottleneck each way. The Wrapper takes pc over: it clears
// its deadlines, reads from it at once, and closes it on Close.
func Wrap(pc net.PacketConn, seed uint64, link Link) (*Wrapper, error) {
	if pc == nil {
		return nil, errors.New("netsim: the PacketConn to wrap is nil")
	}
	if err := link.Validate(); err != nil {
		return nil, err
	}
	_ = pc.SetDeadline(time.Time{}) // a socket without deadlines has none to clear
	w := &Wrapper{socket: socket{inbox: newMailbox()}, pc: pc, outbox: newMailbox(), sent: make(chan struct{})}
	w.init(seed, link)
	w.out = w.pathTo("out", w.outbox)
	w.reader.Go(w.receive)
	go func() {
		defer close(w.sent)
		w.forward(w.outbox, func(p *packet) error {
			_, err := pc.WriteTo(p.Data, p.peer)
			return err
		})
	}()
	return w, nil
}

func (w *Wrapper) receive() {
	in, local := w.pathTo("in", w.inbox), addrPort(w.pc.LocalAddr())
	buf := make([]byte, readSize)
	for {
		switch n, from, err := w.pc.ReadFrom(buf); {
		case err == nil:
			p := newPacket(addrPort(from), local, buf[:n])
			p.peer = from
			w.send(in, p)
		case w.closed.Load():
			return
		case !transient(err):
			w.inbox.end(err)
			return
		}
	}
}

// ReadFrom waits for a packet that has crossed the link. Once the wrapped
// socket has failed for good, it returns that error.
func (w *Wrapper) ReadFrom(b []byte) (int, net.Addr, error) {
	p, err := w.inbox.take()
	if err != nil {
		return 0, nil, opError("read", err)
	}
	defer p.free()
	return copy(b, p.Data), p.peer, nil
}

// WriteTo offers a copy of b to the link and never waits. If the wrapped socket
// later refuses it, it counts as [Stats.Unreachable].
func (w *Wrapper) WriteTo(b []byte, addr net.Addr) (int, error) {
	w.writing.RLock()
	defer w.writing.RUnlock()
	if err := w.checkWrite(len(b), addr != nil); err != nil {
		return 0, err
	}
	p := newPacket(addrPort(w.pc.LocalAddr()), addrPort(addr), b)
	p.peer = addr
	if p.To.IsValid() {
		p.peer = net.UDPAddrFromAddrPort(p.To) // the caller may reuse its own
	}
	w.send(w.out, p)
	return len(b), nil
}

// LocalAddr returns the wrapped socket's address.
func (w *Wrapper) LocalAddr() net.Addr { return w.pc.LocalAddr() }

// Close closes the wrapped socket. A real link would still deliver what was
// sent, so it first waits up to two seconds for those packets to leave.
func (w *Wrapper) Close() error {
	w.writing.Lock()
	err := w.shut()
	w.writing.Unlock()
	if err != nil {
		return err
	}
	giveUp := time.After(linger)
	time.Sleep(min(w.untilEmpty(w.out), linger))
	w.flush()
	w.outbox.end(net.ErrClosed)
	select {
	case <-w.sent:
	case <-giveUp:
	}
	err = w.pc.Close()
	<-w.sent
	w.reader.Wait()
	w.abandon()
	return err
}
