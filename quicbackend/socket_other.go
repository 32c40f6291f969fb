//go:build !linux

package quicbackend

import (
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/net/ipv4"
)

// readFailurePause keeps a socket that fails every read from taking a core.
const readFailurePause = time.Millisecond

// A batchReader reads as quic-go would, but past errors.
type batchReader struct {
	conn    *net.UDPConn
	batches *ipv4.PacketConn
}

func (r *batchReader) read(messages []ipv4.Message) (int, error) {
	if r.batches == nil {
		r.batches = ipv4.NewPacketConn(r.conn)
	}
	for failed := false; ; failed = true {
		switch n, err := r.batches.ReadBatch(messages, 0); {
		case err == nil:
			return n, nil
		case errors.Is(err, net.ErrClosed), errors.Is(err, os.ErrDeadlineExceeded):
			return 0, net.ErrClosed
		case failed:
			time.Sleep(readFailurePause)
		}
	}
}

func (r *batchReader) interrupt(t time.Time) error { return r.conn.SetReadDeadline(t) }

// offloadField finds nothing: quic-go asks for segmentation only on Linux.
func offloadField([]byte) []byte { return nil }
