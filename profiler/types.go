package profiler

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/lanes/lanes"
)

// The names of traffic that has no type of its own. No label can pass for them.
const (
	// Unlabelled is the type of messages with no label.
	Unlabelled = "(unlabelled)"
	// Other stands for all types past [Config.MaxTypes], and all lanes past the 128th.
	Other = "(other)"
)

type direction int

const (
	sent direction = iota
	received
)

// A tally counts messages in each direction, and a sum is a reading of some.
type (
	tally [2]struct{ messages, bytes atomic.Uint64 }
	sum   [2]struct{ messages, bytes uint64 }
)

func (t *tally) read() (s sum) {
	for way := range t {
		s[way].messages, s[way].bytes = t[way].messages.Load(), t[way].bytes.Load()
	}
	return s
}

func (t *tally) add(s sum) {
	for way := range t {
		t[way].messages.Add(s[way].messages)
		t[way].bytes.Add(s[way].bytes)
	}
}

func (s *sum) add(other sum) {
	for way := range s {
		s[way].messages += other[way].messages
		s[way].bytes += other[way].bytes
	}
}

// A kind is one payload type.
type kind struct {
	label, name string
	shared      tally // what is in no live connection's slot
	drops       [2][len(lanes.Drops{})]atomic.Uint64

	// Profiler.gathering guards these.
	total sum
	rates rates
}

// A typeTable holds a bounded number of kinds. Only adding one takes a lock.
type typeTable struct {
	byLabel           sync.Map
	size              atomic.Int64
	limits            [2]int64
	unlabelled, other kind

	mu    sync.Mutex
	kinds []*kind // only grows
}

func (t *typeTable) init(limit int) {
	t.limits[sent], t.limits[received] = int64(limit), int64(limit-limit/4)
	t.unlabelled.name, t.other.name = Unlabelled, Other
	t.byLabel.Store("", &t.unlabelled)
	t.kinds = []*kind{&t.unlabelled, &t.other}
}

// find returns the kind with a label, which it adds if there is room.
func (t *typeTable) find(label string, way direction) *kind {
	if known, ok := t.byLabel.Load(label); ok {
		return known.(*kind)
	}
	if t.size.Load() >= t.limits[way] {
		return &t.other
	}
	return t.add(strings.Clone(label), way) // a classifier's label may be a slice of something large
}

func (t *typeTable) add(label string, way direction) *kind {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.size.Load() >= t.limits[way] {
		return t.find(label, way)
	}
	k, known := t.byLabel.LoadOrStore(label, &kind{label: label, name: displayName(label)})
	if !known {
		t.kinds = append(t.kinds, k.(*kind))
		t.size.Add(1)
	}
	return k.(*kind)
}

func (t *typeTable) all() []*kind {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.kinds
}

// rewind starts the totals afresh, for the live connections' slots to be added.
func (t *typeTable) rewind() {
	for _, k := range t.all() {
		k.total = k.shared.read()
	}
}

// displayName quotes a peer's text unless it is plain. The result is printable UTF-8, and differs for
// different texts.
func displayName(text string) string {
	if quoted := strconv.Quote(text); quoted[1:len(quoted)-1] != text || text == Unlabelled || text == Other {
		return quoted
	}
	return text
}
