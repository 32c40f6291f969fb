// Package tunnel forwards TCP and UDP ports over lanes, with a connection for each TCP stream or UDP flow.
//
// A client's first message on the stream lane is a request, in JSON. If it asks for passes, the server answers
// with one message that holds them. From then on the stream lane carries a TCP stream's bytes, or the datagram
// lane a UDP flow's. Whatever goes wrong is the code and the reason with which the connection is closed.
package tunnel

import (
	"context"
	"errors"

	"github.com/lanes/lanes"
)

const (
	streamLane = iota
	datagramLane
)

// maxMessage bounds a message, and is the size of each copy. It holds any datagram.
const maxMessage = 128 << 10

// The codes with which a connection is closed.
const (
	codeReset = iota + 1
	codeStopping
	codeBadRequest
	codeNotAllowed
	codeUnreachable
)

type request struct {
	Target Target `json:"target"`
	// Check asks only whether the target is allowed.
	Check bool `json:"check,omitempty"`
	// Passes is how many the client wants, and Ticket the sealed part of the token or pass that admitted it.
	Passes int    `json:"passes,omitempty"`
	Ticket []byte `json:"ticket,omitempty"`
}

// configure returns cfg with the tunnel's lanes. Their names keep other programs, and other versions of this
// protocol, from being taken for a tunnel.
func configure(cfg lanes.Config) *lanes.Config {
	cfg.Lanes = []lanes.LaneConfig{
		streamLane:   {Name: "tunnel/1 stream", Kind: lanes.ReliableOrdered},
		datagramLane: {Name: "tunnel/1 datagrams", Kind: lanes.UnreliableUnordered},
	}
	cfg.MaxMessageSize = maxMessage
	return &cfg
}

// attend aborts conn if ctx ends. The function that it returns closes conn, and waits until the peer has been told
// either way, so that the process may exit.
func attend(ctx context.Context, conn *lanes.Conn) (finish func()) {
	stop := context.AfterFunc(ctx, func() { conn.Abort(codeStopping, "the other end of the tunnel is stopping") })
	return func() {
		if ctx.Err() == nil {
			conn.Close()
		}
		<-conn.Done()
		stop()
	}
}

// closedWith reports whether err is a close with that code.
func closedWith(err error, code uint32) bool {
	closed, ok := errors.AsType[*lanes.CloseError](err)
	return ok && closed.Code == code
}
