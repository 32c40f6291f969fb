package netsim

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

const (
	defaultQueue       = 50 * time.Millisecond
	defaultBurstLength = 20 * time.Millisecond
	maxDuration        = 24 * time.Hour // keeps sums of durations far from overflow
	maxPayload         = 65507          // of UDP over IPv4
)

// A Link says what happens to packets in each direction. The zero Link is
// perfect and instant. Shares run from 0 to 1.
type Link struct {
	// Delay is the one-way delay.
	Delay time.Duration
	// Jitter adds to each packet's delay a uniformly random time up to this
	// long, so packets can overtake each other unless KeepOrder is set.
	Jitter time.Duration
	// KeepOrder makes a packet wait for the one ahead of it, as on a radio
	// link that retries. Only Reorder then changes the order.
	KeepOrder bool

	// Loss is the share of packets lost at random. A lost packet has still
	// used its part of Rate.
	Loss float64
	// BurstLoss is the share of time spent in outages, which lose every packet.
	BurstLoss float64
	// BurstLength is the mean length of an outage; zero is 20 ms. Outages and
	// the gaps between them are exponentially distributed.
	BurstLength time.Duration

	// Duplicate is the share of packets that arrive twice.
	Duplicate float64
	// Reorder is the share of packets held back for another Delay, and at
	// least a millisecond, while later ones pass.
	Reorder float64
	// Corrupt is the share of packets that arrive with one bit flipped.
	Corrupt float64

	// Rate is in bit/s, IP and UDP headers included; zero is unlimited.
	Rate int64
	// Queue is the longest a packet waits for its turn at Rate. One that
	// would wait longer is dropped. Zero is 50 ms.
	Queue time.Duration
	// MTU is the largest UDP payload that passes, headers not included: 1472
	// for IPv4 on Ethernet. Larger packets vanish. Zero is unlimited.
	MTU int

	// Drop, if set, sees every packet first, and drops it by returning true.
	// Calls never overlap. It may call SetLink or Stats, but must not block,
	// send on the link, or keep the packet's Data.
	Drop func(Packet) bool
}

// A Packet is a datagram as [Link.Drop] sees it. Under [Wrap], an address that
// is not a *net.UDPAddr is given as the zero value.
type Packet struct {
	From, To netip.AddrPort
	Data     []byte
}

// Validate reports every field that is out of range.
func (l Link) Validate() error {
	var errs []error
	check := func(ok bool, field string, value any, allowed string) {
		if !ok {
			errs = append(errs, fmt.Errorf("netsim: %s is %v; it must be %s", field, value, allowed))
		}
	}
	duration := func(field string, d time.Duration) { check(d >= 0 && d <= maxDuration, field, d, "from 0 to 24h") }
	share := func(field string, s float64) {
		check(s >= 0 && s <= 1, field, s, "a share from 0 to 1 (0.05 is 5%)")
	}
	duration("Delay", l.Delay)
	duration("Jitter", l.Jitter)
	share("Loss", l.Loss)
	share("BurstLoss", l.BurstLoss)
	duration("BurstLength", l.BurstLength)
	share("Duplicate", l.Duplicate)
	share("Reorder", l.Reorder)
	share("Corrupt", l.Corrupt)
	check(l.Rate >= 0, "Rate", l.Rate, "a positive number of bit/s, or 0 for no limit")
	duration("Queue", l.Queue)
	check(l.MTU >= 0, "MTU", l.MTU, "a positive number of bytes, or 0 for no limit")
	return errors.Join(errs...)
}

// String lists the impairments, as in "25ms delay, 5% loss".
func (l Link) String() string {
	var parts []string
	add := func(set bool, format string, args ...any) {
		if set {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	add(l.Rate != 0, "%g Mbit/s with %v of queue", float64(l.Rate)/1e6, l.queue())
	add(l.Delay != 0, "%v delay", l.Delay)
	add(l.Jitter != 0, "%v jitter", l.Jitter)
	add(l.Loss != 0, "%.4g%% loss", 100*l.Loss)
	add(l.BurstLoss != 0, "%.4g%% of the time in outages of %v", 100*l.BurstLoss, l.burstLength())
	add(l.Duplicate != 0, "%.4g%% duplicated", 100*l.Duplicate)
	add(l.Reorder != 0, "%.4g%% reordered", 100*l.Reorder)
	add(l.Corrupt != 0, "%.4g%% corrupted", 100*l.Corrupt)
	add(l.MTU != 0, "MTU %d", l.MTU)
	add(l.Drop != nil, "a drop filter")
	return cmp.Or(strings.Join(parts, ", "), "perfect")
}

func (l *Link) queue() time.Duration       { return cmp.Or(l.Queue, defaultQueue) }
func (l *Link) burstLength() time.Duration { return cmp.Or(l.BurstLength, defaultBurstLength) }
