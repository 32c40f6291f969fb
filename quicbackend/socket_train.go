package quicbackend

import (
	"bytes"
	"encoding/binary"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/socket"
)

const (
	// Packets this long, that follow each other this closely, are taken for a flood.
	shortestWagon = 512
	floodGap      = 20 * time.Microsecond
)

// A train joins a flood of datagrams into one write with segmentation offload. quic-go does that only for
// full packets, and a datagram never quite fills one.
//
// It serves one connection at a time, and leaves as soon as that stops adding to it.
type train struct {
	mu sync.Mutex
	// The last packet that could have joined.
	addr   net.Addr
	length int
	at     mono.Time

	buf       *buffer // nil unless a train waits
	data, oob []byte
}

// write sends p now or with the train, and keeps each connection's packets in order.
func (t *train) write(s *nativeSocket, p, oob []byte, addr net.Addr) {
	eligible := len(p) >= shortestWagon && len(p) < segmentSize(oob)

	t.mu.Lock()
	if t.buf != nil && t.addr == addr {
		joins := len(p) <= t.length && bytes.Equal(oob, t.oob)
		if joins {
			t.data = append(t.data, p...)
		}
		if !joins || len(p) < t.length || t.full() {
			t.depart(s)
		}
		if joins {
			t.mu.Unlock()
			return
		}
	}
	if t.buf != nil || !eligible {
		t.mu.Unlock()
		s.send(p, oob, addr)
		return
	}
	defer t.mu.Unlock()
	flood := t.addr == addr && mono.Now().Sub(t.at) < floodGap
	t.addr, t.length = addr, len(p)
	if !flood {
		s.send(p, oob, addr)
		t.at = mono.Now()
		return
	}
	t.buf = buffers.Get().(*buffer)
	t.data, t.oob = t.buf[:copy(t.buf[:], p)], append(t.oob[:0], oob...)
	s.endpoint.group.Go(func() { t.conduct(s) })
}

func (t *train) full() bool {
	return len(t.data)+t.length > min(socket.MaxBytes, socket.MaxSegments*t.length)
}

// conduct sends the train off once the other goroutines have had a turn and it has not grown.
func (t *train) conduct(s *nativeSocket) {
	for seen := 0; ; runtime.Gosched() {
		t.mu.Lock()
		grown := len(t.data) > seen
		if seen = len(t.data); !grown && t.buf != nil {
			t.depart(s)
		}
		t.mu.Unlock()
		if !grown {
			return
		}
	}
}

// depart needs the lock.
func (t *train) depart(s *nativeSocket) {
	binary.NativeEndian.PutUint16(offloadField(t.oob), uint16(t.length))
	s.send(t.data, t.oob, t.addr)
	buffers.Put(t.buf)
	t.buf, t.data, t.at = nil, nil, mono.Now()
}
