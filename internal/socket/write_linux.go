package socket

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const outboxSize = 64

// outbox is the memory for one sendmmsg.
type outbox struct {
	len      int
	headers  [outboxSize]unix.Mmsghdr
	messages [outboxSize]message
	sources  [outboxSize]Datagrams // what each message was made from
}

var outboxes = sync.Pool{New: func() any {
	out := new(outbox)
	for i := range out.messages {
		out.messages[i].attach(&out.headers[i].Hdr)
	}
	return out
}}

// batchWriter writes with sendmmsg.
type batchWriter struct {
	udpSocket
	gso      bool
	zones    zones
	waiting  bool                                                       // this write has set a deadline
	sendmmsg func(fd uintptr, headers []unix.Mmsghdr) (int, unix.Errno) // tests make it fail

	// These carry a call into and out of raw.Write, as a closure made each time would allocate.
	onWritable func(fd uintptr) bool
	pending    []unix.Mmsghdr
	sent       int
	errno      unix.Errno
}

func newBatchWriter(u udpSocket, gso bool) *batchWriter {
	w := &batchWriter{udpSocket: u, gso: gso}
	w.onWritable = w.transmit
	w.sendmmsg = func(fd uintptr, headers []unix.Mmsghdr) (int, unix.Errno) {
		return mmsg(unix.SYS_SENDMMSG, fd, headers)
	}
	return w
}

func (w *batchWriter) write(batch []Datagrams) {
	w.send(batch, w.gso)
	if w.waiting {
		w.waiting = false
		_ = w.conn.SetWriteDeadline(time.Time{})
	}
}

// send writes batch and reports whether the kernel took all of it.
func (w *batchWriter) send(batch []Datagrams, gso bool) bool {
	out := outboxes.Get().(*outbox)
	defer outboxes.Put(out)

	ok := true
	for i := range batch {
		d := &batch[i]
		segment := d.segment()
		perMessage := segment
		if gso && segment < len(d.Data) {
			perMessage *= max(1, min(MaxSegments, MaxBytes/segment))
		}
		for data := range slices.Chunk(d.Data, perMessage) {
			if out.len == outboxSize {
				ok = w.flush(out) && ok
			}
			w.add(out, Datagrams{Path: d.Path, Data: data, Segment: segment})
		}
	}
	return w.flush(out) && ok
}

func (w *batchWriter) add(out *outbox, d Datagrams) {
	header, m := &out.headers[out.len].Hdr, &out.messages[out.len]
	out.sources[out.len] = d
	out.len++

	m.setData(d.Data)
	m.control.len = 0
	m.control.addLocalAddr(d.Path.Local, &w.zones)
	if len(d.Data) > d.Segment {
		*addControl[uint16](&m.control, unix.IPPROTO_UDP, unix.UDP_SEGMENT) = uint16(d.Segment)
	}
	header.SetControllen(m.control.len)
	header.Namelen = m.addr.set(d.Path.Remote, w.ipv6, &w.zones)
}

// flush empties out and reports whether the kernel took all of it.
func (w *batchWriter) flush(out *outbox) bool {
	ok := true
	for next := 0; next < out.len; {
		w.pending = out.headers[next:out.len]
		if w.raw.Write(w.onWritable) != nil { // closed, or out of patience
			ok = false
			break
		}
		// sendmmsg stops short of a message that fails, and gives its error only when it is the first.
		next += w.sent
		if w.errno != 0 {
			ok = false
			w.salvage(out.sources[next], w.errno)
			next++
		}
	}
	for i := range out.len { // the pool must not keep the caller's data alive
		out.messages[i].iovec.Base, out.sources[i].Data = nil, nil
	}
	out.len, w.pending = 0, nil
	return ok
}

// transmit sends what it can of w.pending, or reports false to wait for room.
func (w *batchWriter) transmit(fd uintptr) bool {
	if w.sent, w.errno = w.sendmmsg(fd, w.pending); w.errno != unix.EAGAIN {
		return true
	}
	if !w.waiting {
		w.waiting = true
		_ = w.conn.SetWriteDeadline(time.Now().Add(writePatience))
	}
	return false
}

// salvage resends a refused message packet by packet, if segmentation may have been the cause.
//
// EINVAL is also the answer to a bad destination, a local address that has gone and, on older kernels, a
// segment above the MTU. So GSO takes the blame only if a full-size packet then leaves without it.
func (w *batchWriter) salvage(d Datagrams, errno unix.Errno) {
	w.zones.forget()
	if len(d.Data) <= d.Segment || errno != unix.EIO && errno != unix.EINVAL && errno != unix.EMSGSIZE {
		return
	}
	first, rest := d, d
	first.Data, rest.Data = d.Data[:d.Segment], d.Data[d.Segment:]
	if w.send([]Datagrams{first}, false) && errno != unix.EMSGSIZE {
		w.gso = false
	}
	w.send([]Datagrams{rest}, false)
}
