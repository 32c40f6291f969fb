package udpbackend

import (
	"net"
	"runtime"

	"github.com/lanes/lanes/internal/socket"
)

// maxShards bounds the sockets of a listener.
const maxShards = 64

// A shard is one more socket on a listener's port, with a reader and a sender of its own, so that the
// listener can use one more core.
//
// The kernel picks a socket by the peer's address. A connection stays with the sender of the socket that its
// handshake came to, but any reader can find it, so its address may change.
type shard struct {
	conn   net.PacketConn
	socket *socket.Socket
}

// addShards gives the endpoint a socket for each core, where the system allows.
func (e *endpoint) addShards() {
	for _, conn := range e.socket.Share(min(runtime.GOMAXPROCS(0), maxShards) - 1) {
		s := shard{conn, socket.New(conn, true)}
		e.shards = append(e.shards, s)
		e.serve(s.socket)
	}
}

// serve starts a socket's reader and sender.
func (e *endpoint) serve(s *socket.Socket) *sender {
	out := newSender(s, &e.meter.Sent)
	e.workers.Go(func() { out.serve(e.ctx.Done()) })
	go func() { // Close waits for this one through Socket.Stop
		if err := s.Serve((&reader{endpoint: e, sender: out}).handle); err != nil {
			e.fail(err)
		}
	}()
	return out
}
