package udpbackend

import (
	"slices"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/socket"
)

// A reader routes the packets that arrive, and answers those that need no state.
type reader struct {
	*endpoint
	sender  *sender // of the same socket
	now     mono.Time
	current *conn  // the connection of the last Data packet, until it is settled
	flush   bool   // connections were put on the sender's ready list
	replies *batch // nil until there is one
}

func (r *reader) handle(batch []socket.Datagrams) {
	r.now = mono.Now()
	r.sender.inline.Store(true)
	for i := range batch {
		d := &batch[i]
		r.meter.Received.Add(len(d.Data), d.Segment)
		for packet := range slices.Chunk(d.Data, d.Segment) {
			if !r.dispatch(d.Path, packet) {
				r.garbage.Add(1)
			}
		}
		if len(d.Data) > d.Segment { // enough for the application to start on
			r.settle()
		}
	}
	r.settle()
	if r.flush {
		r.flush = false
		r.sender.flush()
	}
	r.sendReplies()
}

func (r *reader) settle() {
	c := r.current
	if c == nil {
		return
	}
	r.current = nil
	c.settle()
	switch {
	case !c.sender.enqueue(c):
	case c.sender == r.sender:
		r.flush = true
	default: // it has moved, or was dialed from a listener
		c.sender.inline.Store(true)
		c.sender.flush()
	}
}

// dispatch reports false for garbage.
func (r *reader) dispatch(path socket.Path, packet []byte) bool {
	if len(packet) < resetSize {
		return false
	}
	t, ours := typeOf(packet), versionOf(packet) == version
	switch {
	case ours && t == typeData:
		return r.onData(path, packet)
	case hasMagic(packet, knockMagic):
		return r.onKnock(path, packet)
	case hasMagic(packet, refusalMagic), ours && t == typeCookie:
		h := r.route(r.now, idOf(packet)).handshake
		return h != nil && h.dialing && h.post(path, packet)
	case ours && t == typeReset:
		return r.onReset(packet)
	default:
		return ours && t <= typeAdmission && r.onHandshake(path, packet)
	}
}

func (r *reader) onData(path socket.Path, packet []byte) bool {
	id := idOf(packet)
	if r.current == nil || r.current.id != id {
		r.settle()
		r.current = r.conn(id)
	}
	if r.current != nil {
		return r.current.receive(r.now, path, packet)
	}
	to, l := r.route(r.now, id), r.listener.Load()
	if to.tombstone != nil {
		r.reply(path, to.tombstone.answer(r.now, path))
		return true
	}
	if to == (route{}) && l != nil && len(packet) >= minDataSize {
		r.reply(path, appendReset(make([]byte, 0, resetSize), l.secrets.resetToken(id)))
	}
	return false
}

func (r *reader) onReset(packet []byte) bool {
	c := r.connByToken(resetToken(packet[1:]))
	if c != nil {
		r.settle()
		c.fail(backend.Goodbye{Cause: backend.Reset}, true)
	}
	return c != nil
}

func (r *reader) onKnock(path socket.Path, packet []byte) bool {
	l := r.listener.Load()
	if !l.accepting() || len(packet) < knockSize {
		return false
	}
	if versionOf(packet) == version {
		r.offerCookie(l, path, idOf(packet))
	} else {
		r.badVersion.Add(1)
		r.reply(path, appendRefusal(make([]byte, 0, knockSize), idOf(packet)))
	}
	return true
}

func (r *reader) offerCookie(l *listener, path socket.Path, dialer connID) {
	id, c := l.secrets.connID(dialer), l.secrets.cookie(r.now, dialer, path.Remote)
	r.reply(path, appendWithCookie(make([]byte, 0, cookiePacketSize), typeCookie, dialer, id, c))
}

func (r *reader) onHandshake(path socket.Path, packet []byte) bool {
	id := idOf(packet)
	to, l := r.route(r.now, id), r.listener.Load()
	switch {
	case to.handshake != nil && to.handshake.dialing:
		return to.handshake.post(path, packet)
	case to.handshake == nil && to != (route{}): // a straggler
		return true
	case l == nil || len(packet) < dialerHeaderSize:
		return false
	}
	dialer, c := readCookie(packet)
	switch {
	case l.secrets.connID(dialer) != id:
		return false
	case !l.secrets.validCookie(r.now, dialer, path.Remote, c):
		r.offerCookie(l, path, dialer)
		return true
	case to.handshake != nil:
		return to.handshake.post(path, packet)
	case typeOf(packet) == typeInitial && l.accepting():
		return l.begin(r.sender, id, dialer, path, packet)
	default: // a straggler of a handshake that failed
		return true
	}
}

// reply copies a packet, if there is one, to be sent after this batch.
func (r *reader) reply(path socket.Path, packet []byte) {
	if len(packet) == 0 {
		return
	}
	if r.replies == nil {
		r.replies = newBatch()
	}
	r.replies.add(path, append(r.replies.room(len(packet)), packet...))
	if r.replies.full() {
		r.sendReplies()
	}
}

func (r *reader) sendReplies() {
	if r.replies != nil {
		r.sender.send(func(out *batch) { out.runs = append(out.runs, r.replies.runs...) })
		r.replies.free()
		r.replies = nil
	}
}
