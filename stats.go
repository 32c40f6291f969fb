package lanes

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
)

// DropReason says why messages were dropped.
type DropReason uint8

// The reasons for a drop.
const (
	DropOversize     DropReason = iota + 1 // refused by the Drop policy
	DropQueueFull                          // the oldest of a full unreliable queue
	DropSuperseded                         // a newer message took its place before it got through
	DropExpired                            // its time to live ran out
	DropStale                              // it came after a newer message, or from an epoch that is over
	DropFragmentLost                       // only a part of it arrived
	DropCutShort                           // it was read into too short a buffer
	DropClosed                             // the connection was closed first
)

// String returns the reason in a word or two.
func (r DropReason) String() string {
	return nameOf(r, []string{
		"none", "oversize", "queue full", "superseded", "expired", "stale", "fragment lost", "cut short", "closed",
	})
}

// MarshalText returns the reason's String.
func (r DropReason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads what MarshalText writes.
func (r *DropReason) UnmarshalText(text []byte) error {
	for why := range DropReason(len(Drops{})) {
		if why.String() == string(text) {
			*r = why
			return nil
		}
	}
	return fmt.Errorf("lanes: %q is not a DropReason", text)
}

func (r DropReason) fate() Fate {
	switch r {
	case DropExpired:
		return Expired
	case DropSuperseded, DropStale:
		return Superseded
	default:
		return Lost
	}
}

// Drops counts dropped messages. Index it with a [DropReason].
type Drops [DropClosed + 1]uint64

// Total returns the sum over all reasons.
func (d Drops) Total() (n uint64) {
	for _, count := range d {
		n += count
	}
	return n
}

// MarshalJSON writes an object with a member for each reason that has drops.
func (d Drops) MarshalJSON() ([]byte, error) {
	named := make(map[DropReason]uint64)
	for why, n := range d {
		if n > 0 {
			named[DropReason(why)] = n
		}
	}
	return json.Marshal(named)
}

// UnmarshalJSON reads what MarshalJSON writes.
func (d *Drops) UnmarshalJSON(text []byte) error {
	var named map[DropReason]uint64
	err := json.Unmarshal(text, &named)
	for why := range d {
		d[why] = named[DropReason(why)]
	}
	return err
}

func (d *Drops) add(other Drops) {
	for why, n := range other {
		d[why] += n
	}
}

// Counts counts messages, on one lane or on many. Each message is counted once, by the end that knows its
// fate. So when nothing is in flight or unread, one end's MessagesSent is its SendDrops plus the other's
// MessagesReceived, ReceiveDrops and MessagesLost. Payload is counted after compression and encryption.
type Counts struct {
	MessagesSent, PayloadSent         uint64 // given to Send
	MessagesReceived, PayloadReceived uint64 // read whole
	// PayloadDropped is the part of PayloadSent that SendDrops held.
	PayloadDropped uint64
	// MessagesLost counts the peer's unreliable messages of which nothing arrived.
	MessagesLost            uint64
	SendDrops, ReceiveDrops Drops
	// BytesResent were sent again after a loss, and BytesRedundant before any was known.
	BytesResent, BytesRedundant uint64
	// SendQueue is the bytes that are unsent or unconfirmed, and ReceiveQueue those that are unread.
	SendQueue, ReceiveQueue int64
	// Oldest is the age of the oldest message in the send queue.
	Oldest time.Duration
}

// Add adds other to c. Oldest becomes the older of the two.
func (c *Counts) Add(other *Counts) {
	c.MessagesSent += other.MessagesSent
	c.PayloadSent += other.PayloadSent
	c.MessagesReceived += other.MessagesReceived
	c.PayloadReceived += other.PayloadReceived
	c.PayloadDropped += other.PayloadDropped
	c.MessagesLost += other.MessagesLost
	c.SendDrops.add(other.SendDrops)
	c.ReceiveDrops.add(other.ReceiveDrops)
	c.BytesResent += other.BytesResent
	c.BytesRedundant += other.BytesRedundant
	c.SendQueue += other.SendQueue
	c.ReceiveQueue += other.ReceiveQueue
	c.Oldest = max(c.Oldest, other.Oldest)
}

// Wire counts packets, and their bytes without IP and UDP headers.
//
// A listener, a [PacketConn] and a connection from [Dial] each count all that crosses their socket. A
// connection that shares a socket counts its own packets, which leaves out some of its first and last.
type Wire struct {
	PacketsSent, PacketsReceived, PacketsLost uint64
	BytesSent, BytesReceived                  uint64
}

// Loss returns the share of the packets sent that were lost, from 0 to 1.
func (w Wire) Loss() float64 { return float64(w.PacketsLost) / float64(max(w.PacketsSent, 1)) }

func wireOf(w backend.Wire, lost uint64) Wire {
	return Wire{w.PacketsSent, w.PacketsReceived, lost, w.BytesSent, w.BytesReceived}
}

// Add adds other to w.
func (w *Wire) Add(other *Wire) {
	w.PacketsSent += other.PacketsSent
	w.PacketsReceived += other.PacketsReceived
	w.PacketsLost += other.PacketsLost
	w.BytesSent += other.BytesSent
	w.BytesReceived += other.BytesReceived
}

// Totals counts the messages and packets of one connection or many.
type Totals struct {
	Counts
	Wire
}

// Overhead returns the bytes sent that were not the first copy of a payload: headers, acknowledgements,
// handshakes, and resent and redundant bytes. It reads low while payload waits in a queue.
func (t Totals) Overhead() uint64 {
	return t.BytesSent - min(t.PayloadSent-t.PayloadDropped, t.BytesSent)
}

func (t *Totals) add(other *Totals) {
	t.Counts.Add(&other.Counts)
	t.Wire.Add(&other.Wire)
}

// Stats is a snapshot of a connection.
type Stats struct {
	// RTT is the smoothed round trip, and Jitter its mean deviation.
	RTT, MinRTT, Jitter time.Duration
	// MTU is the largest UDP payload in use.
	MTU int
	// Bandwidth estimates what the path can carry away from this end, in bytes per second.
	Bandwidth int64
	// Totals sums the lanes, and counts the packets.
	Totals
	// Lanes has an entry for each lane.
	Lanes []Counts
}

// Stats returns the connection's figures. It works after Close too.
func (c *Conn) Stats() Stats {
	stats := Stats{Lanes: make([]Counts, len(c.lanes))}
	now := mono.Now()
	c.mu.Lock()
	link := c.link
	for i := range stats.Lanes {
		stats.Lanes[i] = c.laneCounts(i, now)
		stats.Counts.Add(&stats.Lanes[i])
	}
	c.mu.Unlock()
	if link != nil {
		l := link.Stats()
		stats.RTT, stats.MinRTT, stats.Jitter, stats.MTU, stats.Bandwidth = l.RTT, l.MinRTT, l.Jitter, l.MTU, l.Bandwidth
		stats.Wire = wireOf(l.Wire, l.PacketsLost)
	}
	return stats
}

func (c *Conn) laneCounts(lane int, now mono.Time) Counts {
	s, r := &c.senders[lane], &c.receivers[lane]
	return Counts{
		MessagesSent: s.stats.messages, PayloadSent: s.stats.bytes,
		MessagesReceived: r.stats.messages, PayloadReceived: r.stats.bytes,
		PayloadDropped: s.stats.droppedBytes,
		MessagesLost:   r.tally - min(r.seen, r.tally),
		SendDrops:      s.stats.dropped(), ReceiveDrops: r.stats.dropped(),
		BytesResent: s.stats.resent, BytesRedundant: s.stats.redundant,
		SendQueue: int64(s.unconfirmed + s.waiting), ReceiveQueue: int64(r.inbox.bytes),
		Oldest: s.oldest(now),
	}
}

// counters counts one direction of a lane.
type counters struct {
	messages, bytes   uint64
	resent, redundant uint64
	droppedBytes      uint64
	drops             *Drops // made at the first, since most lanes have none
}

func (c *counters) dropped() Drops {
	if c.drops == nil {
		return Drops{}
	}
	return *c.drops
}

// drop counts and traces dropped messages.
func (l *laneInfo) drop(stats *counters, t Traffic) {
	if stats.drops == nil {
		stats.drops = new(Drops)
	}
	stats.drops[t.Drop] += uint64(t.Messages)
	stats.droppedBytes += uint64(t.Bytes)
	l.traffic(t)
}

// finalTotals returns what an ended connection adds to its listener's totals. Messages that it still holds
// count as received, since the listener does not hear of them again.
func (c *Conn) finalTotals() Totals {
	totals := Totals{Wire: c.Stats().Wire}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.receivers {
		counts := c.laneCounts(i, mono.Now())
		for a := c.receivers[i].inbox.head; a != nil; a = a.next {
			counts.MessagesReceived += uint64(a.messages)
			counts.PayloadReceived += uint64(a.unreadPayload())
		}
		counts.ReceiveQueue = 0
		totals.Counts.Add(&counts)
	}
	return totals
}
