package socket

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"
)

// plain moves one packet per call, on any net.PacketConn.
type plain struct {
	pc      net.PacketConn
	receive func(p []byte) (int, Path, error)
	send    func(p []byte, path Path) error

	buf   []byte // made by the first read
	batch [1]Datagrams
}

// addrPortConn is the part of *net.UDPConn that moves packets without allocating.
type addrPortConn interface {
	ReadFromUDPAddrPort(p []byte) (int, netip.AddrPort, error)
	WriteToUDPAddrPort(p []byte, addr netip.AddrPort) (int, error)
}

func newPlain(pc net.PacketConn) *plain {
	p := &plain{pc: pc}
	if conn, ok := pc.(addrPortConn); ok {
		p.useAddrPorts(conn)
	} else {
		p.useAddrs()
	}
	if conn, ok := pc.(*net.UDPConn); ok && conn.RemoteAddr() != nil {
		// A connected socket refuses to be given an address.
		p.send = func(b []byte, _ Path) error {
			_, err := conn.Write(b)
			return err
		}
	}
	return p
}

func (p *plain) useAddrPorts(conn addrPortConn) {
	p.receive = func(b []byte) (int, Path, error) {
		n, from, err := conn.ReadFromUDPAddrPort(b)
		return n, Path{Remote: unmap(from)}, err
	}
	p.send = func(b []byte, path Path) error {
		_, err := conn.WriteToUDPAddrPort(b, path.Remote)
		return err
	}
}

func (p *plain) useAddrs() {
	p.receive = func(b []byte) (int, Path, error) {
		n, from, err := p.pc.ReadFrom(b)
		if err != nil {
			return 0, Path{}, err
		}
		return n, Path{Remote: AddrPort(from)}, nil
	}
	var last *net.UDPAddr
	p.send = func(b []byte, path Path) error {
		if last == nil || last.AddrPort() != path.Remote {
			last = net.UDPAddrFromAddrPort(path.Remote)
		}
		_, err := p.pc.WriteTo(b, last)
		return err
	}
}

func (p *plain) read(handle func([]Datagrams)) error {
	if p.buf == nil {
		p.buf = make([]byte, readSize)
	}
	n, path, err := p.receive(p.buf)
	if err == nil && n > 0 && path.Remote.IsValid() {
		p.batch[0] = Datagrams{Path: path, Data: p.buf[:n:n], Segment: n}
		handle(p.batch[:])
	}
	return err
}

func (p *plain) write(batch []Datagrams) {
	p.allowWait()
	defer p.pc.SetWriteDeadline(time.Time{}) //nolint:errcheck // A socket without deadlines has none to clear.

	// The first timeout may only mean that this goroutine was kept from running, so it earns another try.
	extended := false
	for i := range batch {
		d := &batch[i]
		for packet := range slices.Chunk(d.Data, d.segment()) {
			for errors.Is(p.send(packet, d.Path), os.ErrDeadlineExceeded) {
				if extended {
					return
				}
				extended = true
				p.allowWait()
			}
		}
	}
}

func (p *plain) allowWait() { _ = p.pc.SetWriteDeadline(time.Now().Add(writePatience)) }
