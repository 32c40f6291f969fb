package lanes

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lanes/lanes/internal/backend"
)

const (
	// MaxLanes is the most lanes that a connection can have.
	MaxLanes = backend.MaxLanes
	// MaxUnfragmented is the longest message that fits one packet, on every path and both backends.
	// A longer unreliable message follows its [Oversize] policy.
	MaxUnfragmented = 1024
	// MaxUnreliableMessageSize is the longest message that can be sent unreliably.
	MaxUnreliableMessageSize = 1 << 20

	maxLaneName = 64
	maxWeight   = 1 << 16
)

// Kind is a lane's delivery guarantee. On every kind, a message arrives whole or not at all.
type Kind uint8

const (
	// ReliableOrdered delivers every message, once, in order.
	ReliableOrdered Kind = iota
	// ReliableUnordered delivers every message, once. One that is late holds up no other.
	ReliableUnordered
	// ReliableSequenced delivers the last message sent. Older ones may be skipped, and never follow a newer one.
	ReliableSequenced
	// UnreliableSequenced delivers a message at most once, and never after a newer one.
	UnreliableSequenced
	// UnreliableUnordered delivers a message at most once.
	UnreliableUnordered
)

var kindNames = []string{
	"reliable-ordered", "reliable-unordered", "reliable-sequenced", "unreliable-sequenced", "unreliable-unordered",
}

// ParseKind reads a kind's name, such as "reliable-ordered", in any case and with or without "-" and "_".
func ParseKind(name string) (Kind, error) {
	bare := strings.NewReplacer("-", "", "_", "").Replace
	for k, known := range kindNames {
		if strings.EqualFold(bare(name), bare(known)) {
			return Kind(k), nil
		}
	}
	return 0, fmt.Errorf("lanes: unknown lane kind %q: use one of %s", name, strings.Join(kindNames, ", "))
}

// String returns a name that [ParseKind] reads.
func (k Kind) String() string { return nameOf(k, kindNames) }

// Reliability says whether lost messages are sent again.
func (k Kind) Reliability() Reliability {
	if k.reliable() {
		return Reliable
	}
	return Unreliable
}

// Ordering says in what order messages arrive.
func (k Kind) Ordering() Ordering {
	switch k {
	case ReliableOrdered:
		return Ordered
	case ReliableSequenced, UnreliableSequenced:
		return Sequenced
	default:
		return Unordered
	}
}

func (k Kind) reliable() bool  { return k < UnreliableSequenced }
func (k Kind) sequenced() bool { return k.Ordering() == Sequenced }

// Reliability is one half of a [Kind].
type Reliability uint8

// The values of [Kind.Reliability].
const (
	Reliable Reliability = iota
	Unreliable
)

// String returns "reliable" or "unreliable".
func (r Reliability) String() string { return nameOf(r, []string{"reliable", "unreliable"}) }

// Ordering is the other half of a [Kind].
type Ordering uint8

// The values of [Kind.Ordering].
const (
	Ordered   Ordering = iota // in the order sent, with no gaps
	Unordered                 // as they come
	Sequenced                 // in the order sent, with gaps
)

// String returns "ordered", "unordered" or "sequenced".
func (o Ordering) String() string { return nameOf(o, []string{"ordered", "unordered", "sequenced"}) }

// Oversize says what becomes of an unreliable message longer than [MaxUnfragmented].
type Oversize uint8

const (
	// Fragment splits the message and resends nothing, so a lost fragment loses the message.
	Fragment Oversize = iota
	// UpgradeToReliable logs a warning and delivers the message reliably, on the same lane. Send may then
	// wait, and on a sequenced lane only a newer message may take its place.
	UpgradeToReliable
	// Drop logs an error and returns [ErrMessageTooLarge].
	Drop
)

// String returns "fragment", "upgrade-to-reliable" or "drop".
func (o Oversize) String() string {
	return nameOf(o, []string{"fragment", "upgrade-to-reliable", "drop"})
}

func (o Oversize) check() error {
	if o > Drop {
		return fmt.Errorf("unknown oversize policy %d: use Fragment, UpgradeToReliable or Drop", o)
	}
	return nil
}

// LaneConfig describes a lane, for both directions. The zero LaneConfig is a [ReliableOrdered] lane.
type LaneConfig struct {
	// Name is optional, unique, and at most 64 bytes. See [Conn.LaneByName].
	Name string
	Kind Kind
	// Priority orders the lanes that have something to send: higher goes first.
	Priority int
	// Weight is the lane's share among those of equal priority, up to 65536. Zero is 1.
	Weight int
	// Oversize is the policy of an unreliable lane; [WithOversize] overrides it for one message.
	Oversize Oversize
	// NoRedundancy stops udp:// from sending spare copies of small reliable messages on a lossy path.
	NoRedundancy bool
}

// defaultLanes has one lane of each kind.
var defaultLanes = []LaneConfig{
	{Kind: ReliableOrdered}, {Kind: ReliableUnordered}, {Kind: ReliableSequenced},
	{Kind: UnreliableSequenced}, {Kind: UnreliableUnordered},
}

func checkLanes(lanes []LaneConfig) error {
	if len(lanes) == 0 || len(lanes) > MaxLanes {
		return fmt.Errorf("there are %d lanes: 1 to %d are allowed", len(lanes), MaxLanes)
	}
	for i, l := range lanes {
		err := l.check()
		if first := laneIndex(lanes, l.Name); err == nil && l.Name != "" && first < i {
			err = fmt.Errorf("lane %d is named %q too: names must differ", first, l.Name)
		}
		if err != nil {
			return fmt.Errorf("lane %d: %w", i, err)
		}
	}
	return nil
}

func (l LaneConfig) check() error {
	switch {
	case l.Kind > UnreliableUnordered:
		return fmt.Errorf("unknown kind %d: use one of %s", l.Kind, strings.Join(kindNames, ", "))
	case len(l.Name) > maxLaneName:
		return fmt.Errorf("its name has %d bytes: at most %d are allowed", len(l.Name), maxLaneName)
	case l.Weight < 0 || l.Weight > maxWeight:
		return fmt.Errorf("its weight is %d: 0 to %d is allowed", l.Weight, maxWeight)
	}
	return l.Oversize.check()
}

func laneIndex(lanes []LaneConfig, name string) int {
	return slices.IndexFunc(lanes, func(l LaneConfig) bool { return l.Name == name })
}

// compareLanes describes the first way in which a dialer's list breaks the listener's, if it does.
func compareLanes(dialer, listener []LaneConfig) error {
	if len(dialer) != len(listener) {
		return fmt.Errorf("the dialer has %d lanes and the listener has %d", len(dialer), len(listener))
	}
	for i, d := range dialer {
		switch l := listener[i]; {
		case d.Kind != l.Kind:
			return fmt.Errorf("lane %d is %v on the dialer and %v on the listener", i, d.Kind, l.Kind)
		case d.Name != "" && d.Name != l.Name:
			return fmt.Errorf("lane %d is named %q on the dialer and %q on the listener", i, d.Name, l.Name)
		}
	}
	return nil
}

// nameOf returns the name of an enumerated value.
func nameOf[T ~uint8 | ~int](v T, names []string) string {
	if v < 0 || int(v) >= len(names) {
		return fmt.Sprintf("%T(%d)", v, int(v))
	}
	return names[v]
}
