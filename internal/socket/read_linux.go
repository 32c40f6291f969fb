package socket

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// inboxSizes are the numbers of buffers that a read may offer. The least is two, so that a lone packet is a
// short batch.
var inboxSizes = [...]int{2, 8, 32}

// inboxes has a pool for each size. A socket borrows only while it reads, so an idle one holds no buffer.
var inboxes [len(inboxSizes)]sync.Pool

// shrinkAfter is how many batches in a row must fit a smaller inbox before a reader goes back to it.
const shrinkAfter = 64

// inbox is the memory for one recvmmsg.
type inbox struct {
	headers  []unix.Mmsghdr
	messages []message
	buffers  []byte
	batch    []Datagrams
}

func newInbox(size int) *inbox {
	in := &inbox{
		headers:  make([]unix.Mmsghdr, size),
		messages: make([]message, size),
		buffers:  make([]byte, size*readSize),
		batch:    make([]Datagrams, size),
	}
	for i := range size {
		in.messages[i].attach(&in.headers[i].Hdr)
		in.messages[i].setData(in.buffers[i*readSize:][:readSize])
		in.reset(i)
	}
	return in
}

// reset restores the lengths that the kernel overwrites.
func (in *inbox) reset(i int) {
	header := &in.headers[i].Hdr
	header.Namelen = unix.SizeofSockaddrInet6
	header.SetControllen(len(in.messages[i].control.buf))
}

// take returns the first n messages and makes their headers ready for the next read.
func (in *inbox) take(n int, z *zones) []Datagrams {
	batch := in.batch[:0]
	for i := range n {
		m, size := &in.messages[i], int(in.headers[i].Len)
		d := Datagrams{Path: Path{Remote: m.addr.get(z)}, Data: in.buffers[i*readSize:][:size:size], Segment: size}
		for header, data := range m.control.messages(int(in.headers[i].Hdr.Controllen)) {
			if header.Level == unix.IPPROTO_UDP && header.Type == unix.UDP_GRO && len(data) >= 4 {
				d.Segment = min(int(binary.NativeEndian.Uint32(data)), size)
			} else {
				readLocalAddr(&d.Path.Local, header, data, z)
			}
		}
		in.reset(i)
		if d.Segment > 0 {
			batch = append(batch, d)
		}
	}
	return batch
}

// batchReader reads with recvmmsg.
type batchReader struct {
	raw   syscall.RawConn
	zones zones

	class int // index into inboxSizes
	roomy int // batches in a row that a smaller inbox would have held

	// These carry a call into and out of raw.Read, as a closure made each time would allocate.
	onReadable func(fd uintptr) bool
	handle     func([]Datagrams)
	errno      unix.Errno
}

func newBatchReader(u udpSocket) *batchReader {
	r := &batchReader{raw: u.raw}
	r.onReadable = r.receive
	return r
}

func (r *batchReader) read(handle func([]Datagrams)) error {
	r.handle = handle
	if err := r.raw.Read(r.onReadable); err != nil {
		return err
	}
	switch r.errno {
	case 0:
		return nil
	case unix.EBADF, unix.ENOTSOCK, unix.ENOSYS, unix.EFAULT, unix.EINVAL:
		return fmt.Errorf("%w: %w", errBroken, os.NewSyscallError("recvmmsg", r.errno))
	default:
		return r.errno
	}
}

// receive handles one batch, and reports whether more may be waiting.
//
// A short batch has emptied the socket, so false goes straight back to the poller with no call just to see
// EAGAIN. No wake-up is lost: a later packet raises a new edge, and the poller forgets edges only when
// raw.Read begins, which then calls receive before it waits. After a full batch, true ends raw.Read, and the
// next one notices a close or a deadline however long a flood lasts.
func (r *batchReader) receive(fd uintptr) (more bool) {
	pool := &inboxes[r.class]
	in, ok := pool.Get().(*inbox)
	if !ok {
		in = newInbox(inboxSizes[r.class])
	}
	defer pool.Put(in)

	var n int
	if n, r.errno = mmsg(unix.SYS_RECVMMSG, fd, in.headers); r.errno != 0 {
		return r.errno != unix.EAGAIN
	}
	if batch := in.take(n, &r.zones); len(batch) > 0 {
		r.handle(batch)
	}
	r.resize(n)
	return n == len(in.headers)
}

// resize picks the next inbox, given that the last one received n messages.
func (r *batchReader) resize(n int) {
	switch {
	case n == inboxSizes[r.class]:
		r.class, r.roomy = min(r.class+1, len(inboxSizes)-1), 0
	case r.class == 0 || n >= inboxSizes[r.class-1]:
		r.roomy = 0
	case r.roomy < shrinkAfter:
		r.roomy++
	default:
		r.class, r.roomy = r.class-1, 0
	}
}
