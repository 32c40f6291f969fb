package lanes

import (
	"fmt"
	"net"
	"time"

	"github.com/lanes/lanes/internal/monitor"
)

// streamPiece is the size of the messages into which Write splits what is too long for one.
const streamPiece = 256 << 10

// Lane is a view of one lane, as a [net.Conn] and a [net.PacketConn] with deadlines of its own.
// Each message goes to one reader, whichever view or method it uses. It is safe for concurrent use.
type Lane struct {
	deadlines
	conn   *Conn
	index  int
	err    error // why there is no such lane
	closed bool  // guarded by the connection's lock
}

// Lane returns the view of lane i. If there is no such lane, each of its calls returns an error.
func (c *Conn) Lane(i int) *Lane {
	if err := checkLane(i, len(c.lanes)); err != nil {
		return &Lane{conn: c, index: i, err: err}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.views == nil {
		c.views = make([]*Lane, len(c.lanes))
	}
	if c.views[i] == nil || c.views[i].closed {
		c.views[i] = &Lane{conn: c, index: i}
	}
	return c.views[i]
}

// LaneByName is like [Conn.Lane], for the lane with a [LaneConfig.Name].
func (c *Conn) LaneByName(name string) *Lane {
	i, err := findLane(c.lanes, name)
	if err != nil {
		return &Lane{conn: c, index: i, err: err}
	}
	return c.Lane(i)
}

func findLane(lanes []LaneConfig, name string) (int, error) {
	if i := laneIndex(lanes, name); i >= 0 && name != "" {
		return i, nil
	}
	var names []string
	for _, l := range lanes {
		if l.Name != "" {
			names = append(names, l.Name)
		}
	}
	return -1, fmt.Errorf("lanes: no lane is named %q: the names are %q", name, names)
}

// Index returns the lane's number, for [Conn.Send] and [Conn.Receive].
func (l *Lane) Index() int { return l.index }

// Read reads bytes of one message at most, and passes over empty messages. If p is too short, a
// [ReliableOrdered] lane keeps the rest for the next Read, so it is a byte stream. The other reliable
// kinds return what fit and [io.ErrShortBuffer], and the unreliable ones cut the message as UDP does.
func (l *Lane) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, l.err
	}
	return l.read(p, fitStream)
}

// ReadFrom reads one message, which may be empty, and never splits it across calls. If p is too short, a
// reliable lane returns what fit and [io.ErrShortBuffer], and an unreliable one cuts it as UDP does.
// The address is the peer's, and must not be changed.
func (l *Lane) ReadFrom(p []byte) (int, net.Addr, error) {
	n, err := l.read(p, fitCut)
	if n == 0 && err != nil {
		return 0, nil, err
	}
	return n, l.conn.name, err
}

func (l *Lane) read(p []byte, fit fit) (int, error) {
	if l.err != nil {
		return 0, l.err
	}
	var how read
	how.deadline, how.closed, how.lanes, how.fit = &l.readDeadline, &l.closed, 1<<l.index, fit
	data, err := l.conn.receive(&how, p)
	return len(data), err
}

// Write sends p as one message, as [Conn.Send] does. A [ReliableOrdered] lane takes any size, and splits
// what is longer than [Conn.MaxMessageSize].
func (l *Lane) Write(p []byte) (n int, err error) {
	limit := l.conn.sizeLimit(true)
	if len(p) <= limit || l.err != nil || l.conn.lanes[l.index].Kind != ReliableOrdered {
		return l.WriteTo(p, nil)
	}
	for n < len(p) && err == nil {
		var sent int
		sent, err = l.WriteTo(p[n:n+min(len(p)-n, limit, streamPiece)], nil)
		n += sent
	}
	return n, err
}

// WriteTo sends p as one message, as [Conn.Send] does. It goes to the peer, whatever the address.
func (l *Lane) WriteTo(p []byte, _ net.Addr) (int, error) {
	if l.err != nil {
		return 0, l.err
	}
	if err := l.conn.send(call{deadline: &l.writeDeadline, closed: &l.closed}, l.index, p, nil); err != nil {
		return 0, err
	}
	return len(p), nil
}

// CloseWrite ends this end's sending on the lane. The peer reads what was sent on it, and then [io.EOF].
func (l *Lane) CloseWrite() error {
	if l.err != nil {
		return l.err
	}
	return l.conn.closeLanes(1 << l.index)
}

// Close is like [Lane.CloseWrite], and also ends the calls on this view. It does not wait: the connection
// goes on delivering. [Conn.Receive], or a new view from [Conn.Lane], can still read the lane.
func (l *Lane) Close() error {
	if err := l.CloseWrite(); err != nil {
		return err
	}
	c := l.conn
	c.mu.Lock()
	defer c.unlock()
	if l.closed {
		return net.ErrClosed
	}
	l.closed = true
	c.events.Read |= 1 << l.index
	return nil
}

// LocalAddr returns the connection's local address.
func (l *Lane) LocalAddr() net.Addr { return l.conn.LocalAddr() }

// RemoteAddr returns the peer's present address.
func (l *Lane) RemoteAddr() net.Addr { return l.conn.RemoteAddr() }

// deadlines gives a view its deadline methods.
type deadlines struct {
	readDeadline, writeDeadline monitor.Deadline
}

// SetDeadline sets both deadlines.
func (d *deadlines) SetDeadline(t time.Time) error {
	d.readDeadline.Set(t)
	d.writeDeadline.Set(t)
	return nil
}

// SetReadDeadline sets the deadline of reads, for calls that are waiting too.
func (d *deadlines) SetReadDeadline(t time.Time) error {
	d.readDeadline.Set(t)
	return nil
}

// SetWriteDeadline sets the deadline of writes, for calls that are waiting too.
func (d *deadlines) SetWriteDeadline(t time.Time) error {
	d.writeDeadline.Set(t)
	return nil
}
