package quicbackend

import (
	"cmp"
	"iter"
	"net"
	"sync"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/lanes/lanes/internal/socket"
)

// A batchReader gives quic-go the packets of a [socket.Socket], which has receive offload where quic-go has none.
type batchReader struct {
	conn *net.UDPConn

	once   sync.Once
	socket *socket.Socket
	next   func() ([]socket.Datagrams, bool)
	err    error              // why next has no more
	batch  []socket.Datagrams // what is left of the last
}

// start waits for the first read, since quic-go may yet turn the socket down, and offload cannot be undone.
func (r *batchReader) start() {
	r.socket = socket.New(r.conn, true)
	// quic-go reads until it gets an error, so the iterator always runs to its end.
	r.next, _ = iter.Pull(func(yield func([]socket.Datagrams) bool) {
		r.err = cmp.Or(r.socket.Serve(func(batch []socket.Datagrams) { yield(batch) }), net.ErrClosed)
	})
}

func (r *batchReader) read(messages []ipv4.Message) (n int, err error) {
	r.once.Do(r.start)
	for len(r.batch) == 0 {
		var ok bool
		if r.batch, ok = r.next(); !ok {
			return 0, r.err
		}
	}
	for ; n < len(messages) && len(r.batch) > 0; n++ {
		d, m := &r.batch[0], &messages[n]
		size := min(d.Segment, len(d.Data))
		m.N, m.NN = copy(m.Buffers[0], d.Data[:size]), copy(m.OOB, packetInfo(d.Path))
		m.Addr = net.UDPAddrFromAddrPort(d.Path.Remote) // a new one each time, as the taps need
		if d.Data = d.Data[size:]; len(d.Data) == 0 {
			r.batch = r.batch[1:]
		}
	}
	return n, nil
}

// packetInfo returns the control message from which quic-go learns the address to reply from.
func packetInfo(path socket.Path) []byte {
	switch {
	case path.Local.Is4():
		return unix.PktInfo4(&unix.Inet4Pktinfo{Addr: path.Local.As4()})
	case path.Local.Is6():
		return unix.PktInfo6(&unix.Inet6Pktinfo{Addr: path.Local.As16()})
	}
	return nil
}

func (r *batchReader) interrupt(time.Time) error {
	r.once.Do(r.start)
	r.socket.Stop()
	return nil
}

// offloadField returns the two bytes of a write's control messages that hold its segment size, or nil.
func offloadField(oob []byte) []byte {
	for len(oob) > 0 {
		header, data, next, err := unix.ParseOneSocketControlMessage(oob)
		if err != nil {
			break
		}
		if header.Level == unix.IPPROTO_UDP && header.Type == unix.UDP_SEGMENT {
			return data
		}
		oob = next
	}
	return nil
}
