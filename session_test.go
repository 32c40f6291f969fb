package lanes

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"math"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
)

// These tests play an admitted peer by hand, chunk by chunk, to do what no Conn would.

// A stubLink goes nowhere.
type stubLink struct{}

func (stubLink) Start(backend.Session, backend.Liveness) {}
func (stubLink) Wake(bool)                               {}
func (stubLink) Probe()                                  {}
func (stubLink) Close(backend.Goodbye)                   {}
func (stubLink) Addrs() (local, remote netip.AddrPort)   { return }
func (stubLink) Stats() (s backend.LinkStats)            { return }

// A puppet is a listener's connection with one lane of each kind, whose link is worked by the test.
type puppet struct {
	session
	t      *testing.T
	budget budget
}

func withPuppet(t *testing.T, cfg *Config, f func(p *puppet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cfg, err := cfg.resolve(target{})
		if err != nil {
			t.Fatal(err)
		}
		p := &puppet{t: t, budget: budget{limit: cfg.MemoryBudget}}
		p.Conn = newConn(cfg, &logger{to: slog.New(slog.DiscardHandler)}, defaultLanes, &p.budget)
		p.attach(stubLink{}, terms{maxSize: cfg.MaxMessageSize}, false, func(*Conn) {})
		f(p)
		p.Abort(0, "")
		<-p.Done()
		if left := p.budget.used.Load(); left != 0 {
			t.Errorf("%d bytes are charged after the close", left)
		}
	})
}

func (p *puppet) feed(chunks []byte) error {
	defer p.Settle()
	return p.Deliver(mono.Now(), chunks)
}

func (p *puppet) mustFeed(chunks []byte) {
	p.t.Helper()
	if err := p.feed(chunks); err != nil {
		p.t.Fatal(err)
	}
}

// pullPacket returns what the connection sends next.
func (p *puppet) pullPacket() ([]byte, []backend.Chunk) {
	packet, chunks, _ := p.Pull(mono.Now(), make([]byte, 0, p.path.Room), nil)
	return packet, chunks
}

// wireParcel returns a chunk that holds the bytes of a parcel from offset on. All of it, unless h has a size.
func wireParcel(kind Kind, h header, offset int, data []byte) []byte {
	h.reliable = h.reliable || kind.reliable()
	h.order = max(h.order, h.id)
	b := h.appendTo(nil, &laneInfo{LaneConfig: &defaultLanes[kind], index: uint8(kind)})
	if h.size != 0 {
		b[0] |= flagFragment
		b = appendUvarints(b, uint64(h.size), uint64(offset))
		if h.size <= maxBatch {
			b = append(b, 1)
		}
	}
	return appendBytes(b, data)
}

// wireEmpty returns a parcel of one empty message, whose cost is emptyCost.
func wireEmpty(kind Kind, h header) []byte { return wireParcel(kind, h, 0, []byte{0}) }

const emptyCost = 1 + parcelOverhead

func wireNotice(kind noticeKind, lane Kind, a, b, c uint64) []byte {
	return notice{kind, uint8(lane), a, b, c}.appendTo(nil)
}

func inEpoch(n uint64) form { return form{stage: stage{epoch: uint32(n)}} }

func TestMisbehavingPeer(t *testing.T) {
	const rounds = 200_000
	fragment := make([]byte, minFragment)
	for _, tc := range []struct {
		name    string
		reading bool
		chunk   func(i uint64) []byte
		verdict string // why it is closed, if it is
		memory  int64  // the most that it may make us hold
	}{
		{"huge reliable size", false, func(uint64) []byte {
			return wireParcel(ReliableOrdered, header{size: math.MaxInt32}, 0, fragment)
		}, "past the limit", 0},
		{"huge unreliable size", false, func(uint64) []byte {
			return wireParcel(UnreliableUnordered, header{size: 2 << 20}, 0, fragment)
		}, "past the limit", 0},
		{"offset past the size", false, func(uint64) []byte {
			return wireParcel(ReliableOrdered, header{size: 5000}, math.MaxInt32, fragment)
		}, "malformed", 0},
		{"crumbs", false, func(i uint64) []byte {
			return wireParcel(ReliableOrdered, header{size: 1 << 20}, 2*int(i), []byte{0})
		}, "malformed", 0},
		{"size that changes", false, func(i uint64) []byte {
			return wireParcel(ReliableOrdered, header{size: 5000 + int(i)}, 0, fragment)
		}, "malformed", 16 << 10},
		{"largest message, barely begun", false, func(uint64) []byte {
			return wireParcel(ReliableOrdered, header{size: 16 << 20}, 0, fragment)
		}, "", 16 << 10},
		{"reliable fragments that never finish", true, func(i uint64) []byte {
			return wireParcel(ReliableUnordered, header{id: i * 8064, size: 8000}, 0, fragment)
		}, "flow control", 2 << 20},
		{"unreliable fragments that never finish", true, func(i uint64) []byte {
			return wireParcel(UnreliableUnordered, header{id: i, size: 1 << 20}, 0, fragment)
		}, "", maxLoose},
		{"flow control ignored", false, func(i uint64) []byte {
			return wireEmpty(ReliableOrdered, header{id: i * emptyCost})
		}, "flow control", 1 << 20},
		{"gaps", true, func(i uint64) []byte {
			return wireEmpty(ReliableUnordered, header{id: i * (emptyCost + 1)})
		}, "gaps", 1 << 20},
		{"tiny parcels behind a gap", true, func(i uint64) []byte {
			return wireEmpty(ReliableOrdered, header{id: (i + min(i/20_000, 1)) * emptyCost})
		}, "incomplete or early", 14 << 20},
		{"overlapping parcels", true, func(i uint64) []byte {
			return wireParcel(ReliableOrdered, header{id: 1 + i, size: 1 << 20}, 0, fragment)
		}, "flow control", 1 << 20},
		{"parcel over an earlier one", true, func(i uint64) []byte {
			return wireEmpty(ReliableOrdered, header{id: 1 - i%2})
		}, "overlap", 1 << 20},
		{"huge skip", true, func(uint64) []byte {
			return wireNotice(noticeSkip, ReliableOrdered, 0, maxPosition, uint64(DropExpired))
		}, "flow control", 0},
		{"empty unreliable messages", false, func(i uint64) []byte {
			return wireEmpty(UnreliableUnordered, header{id: i})
		}, "", 2 << 20},
		{"a label for each message", false, func(i uint64) []byte {
			return wireEmpty(UnreliableUnordered, header{id: i, form: form{label: string(binary.AppendUvarint(nil, i))}})
		}, "", 2 << 20},
		{"an epoch for each message", false, func(i uint64) []byte {
			if i < 40 {
				return wireParcel(ReliableOrdered, header{id: i * 1064}, 0, make([]byte, 1000))
			}
			return wireEmpty(ReliableOrdered, header{id: 40*1064 + (i-40)*emptyCost, form: inEpoch(i)})
		}, "flow control", 7 << 20},
		{"verdicts never taken", true, func(i uint64) []byte {
			return wireEmpty(UnreliableUnordered, header{id: i, verdict: true})
		}, "receipts", 1 << 20},
		{"key past 31 bits", true, func(uint64) []byte {
			return wireEmpty(ReliableOrdered, header{form: form{stage: stage{epoch: 1, key: math.MaxUint32}}})
		}, "malformed", 0},
		{"phase past 31 bits", true, func(uint64) []byte {
			return wireEmpty(ReliableOrdered, header{form: form{stage: stage{epoch: 1, phase: math.MaxUint32}}})
		}, "malformed", 0},
		{"no such lane", false, func(uint64) []byte { return wireNotice(noticeCredit, 200, 0, 0, 0) }, "lane 200", 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			withPuppet(t, nil, func(p *puppet) {
				var err error
				var peak int64
				for i := uint64(0); i < rounds && err == nil; i++ {
					err = p.feed(tc.chunk(i))
					if peak = max(peak, p.budget.used.Load()); tc.reading {
						_, _ = p.TryReceive(nil)
					}
				}
				if (err == nil) != (tc.verdict == "") || err != nil && !strings.Contains(err.Error(), tc.verdict) {
					p.t.Errorf("the verdict is %v, want %q", err, tc.verdict)
				}
				if peak > tc.memory {
					p.t.Errorf("it held %d bytes, want at most %d", peak, tc.memory)
				}
			})
		})
	}
}

// If each new epoch cost a look at every held parcel, this would run for many minutes.
func TestEpochsDoNotRescanHeldParcels(t *testing.T) {
	withPuppet(t, nil, func(p *puppet) {
		for i := range uint64(9000) {
			p.mustFeed(wireParcel(UnreliableUnordered, header{id: i, size: 2}, 1, []byte{0}))
			p.mustFeed(wireParcel(UnreliableUnordered, header{id: i * 66, size: 2, reliable: true}, 1, []byte{0}))
		}
		const epochs = 3_000_000
		var b []byte
		for epoch := range uint64(epochs) {
			b = notice{noticeEpoch, uint8(UnreliableUnordered), 0, epoch + 1, 0}.appendTo(b[:0])
			p.mustFeed(b)
		}
		p.mustFeed(wireEmpty(UnreliableUnordered, header{id: 9000, form: inEpoch(epochs)}))
		if _, err := p.TryReceive(nil, int(UnreliableUnordered)); err != nil {
			p.t.Error(err)
		}
	})
}

func TestUnfinishedFragmentsExpire(t *testing.T) {
	withPuppet(t, nil, func(p *puppet) {
		p.mustFeed(wireParcel(UnreliableSequenced, header{size: 1 << 20}, 0, make([]byte, minFragment)))
		time.Sleep(2 * fragmentLife)
		if held, drops := p.budget.used.Load(), p.Stats().ReceiveDrops; held != 0 || drops[DropFragmentLost] != 1 {
			p.t.Errorf("%d bytes are held, and the drops are %v", held, drops)
		}
	})
}

func TestCompressionBomb(t *testing.T) {
	for name, bomb := range map[string][]byte{
		"past the limit": s2.Encode(nil, make([]byte, 2<<20)),
		"only announced": binary.AppendUvarint(nil, math.MaxUint32),
		"corrupt":        append(binary.AppendUvarint(nil, 1000), 1, 2, 3),
	} {
		t.Run(name, func(t *testing.T) {
			withPuppet(t, &Config{MaxMessageSize: 1 << 20}, func(p *puppet) {
				p.mustFeed(wireParcel(ReliableOrdered, header{form: form{compressed: true}}, 0, appendBytes(nil, bomb)))
				if _, err := p.TryReceive(nil); !errors.Is(err, ErrProtocol) || p.State() == Connected {
					p.t.Errorf("the read returned %v, and the state is %v", err, p.State())
				}
			})
		})
	}
}

func TestSpentBudgetTakesOnlyWhatAReaderNeeds(t *testing.T) {
	withPuppet(t, &Config{MemoryBudget: 256 << 10, MaxMessageSize: 200 << 10}, func(p *puppet) {
		body := appendBytes(nil, make([]byte, 998))
		fill := func(kind Kind, id uint64) (err error) {
			for ; err == nil; id += 1064 {
				err = p.feed(wireParcel(kind, header{id: id}, 0, body))
			}
			return err
		}
		if err := fill(ReliableUnordered, 0); !errors.Is(err, backend.ErrBusy) || p.budget.used.Load() > 300<<10 {
			p.t.Errorf("on a lane that is not read: %v, with %d bytes held", err, p.budget.used.Load())
		}
		if err := fill(ReliableOrdered, 1064); !errors.Is(err, errOverBudget) || p.budget.used.Load() > 520<<10 {
			p.t.Errorf("behind a gap: %v, with %d bytes held", err, p.budget.used.Load())
		}
	})
}

func TestCrowdCannotOutgrowTheBudget(t *testing.T) {
	const limit, largest, crowd = 1 << 20, 1 << 20, 100
	withPuppet(t, &Config{MemoryBudget: limit, MaxMessageSize: largest}, func(p *puppet) {
		closed := 0
		for range crowd {
			c := newConn(p.cfg, p.log, defaultLanes, &p.budget)
			defer c.Abort(0, "")
			var err error
			for at := 0; at < largest && err == nil; at += 8 << 10 { // each fragment earns 8 KiB
				err = session{c}.Deliver(mono.Now(), wireParcel(ReliableOrdered, header{size: largest}, at, make([]byte, minFragment)))
			}
			if errors.Is(err, errOverBudget) {
				c.Abort(0, "")
				closed++
			}
		}
		if used := p.budget.used.Load(); used > 2*limit+4*largest+tightWindow || closed == crowd {
			p.t.Errorf("%d bytes are held, and %d connections were closed", used, closed)
		}
	})
}

// The reader waits for an epoch to end on a lane that the sender will serve only after this one.
func TestSpentBudgetDoesNotDeadlockOnAnEpoch(t *testing.T) {
	withPuppet(t, &Config{MemoryBudget: 256 << 10}, func(p *puppet) {
		body := appendBytes(nil, make([]byte, 998))
		for i := range uint64(300) {
			p.mustFeed(wireParcel(ReliableOrdered, header{id: i * 1064, form: inEpoch(1)}, 0, body))
		}
		for lane := range UnreliableUnordered + 1 {
			if _, err := p.TryReceive(nil); !errors.Is(err, ErrWouldBlock) {
				p.t.Fatalf("with lane %d still in epoch 0, a read returned %v", lane, err)
			}
			p.mustFeed(wireNotice(noticeEpoch, lane, 0, 1, 0))
		}
		if _, err := p.TryReceive(nil); err != nil {
			p.t.Error(err)
		}
	})
}

// A peer may grant all the credit in the world, and then keep what we remember of our messages from being freed.
func TestPeerCannotBloatTheSender(t *testing.T) {
	const rounds = 300_000
	message := make([]byte, 100)
	for _, tc := range []struct {
		name    string
		lane    Kind
		confirm func(c backend.Chunk) bool
		most    int // messages that may be remembered
	}{
		{"confirms nothing", ReliableOrdered, func(backend.Chunk) bool { return false }, maxParcels},
		{"confirms all but the first", ReliableOrdered, func(c backend.Chunk) bool { return c.Parcel > 0 }, maxParcels},
		{"gives no verdicts", UnreliableUnordered, func(backend.Chunk) bool { return true }, maxVerdicts},
	} {
		t.Run(tc.name, func(t *testing.T) {
			withPuppet(t, nil, func(p *puppet) {
				p.mustFeed(wireNotice(noticeCredit, tc.lane, maxPosition, 0, 0))
				receipt := WithReceipt(func(Receipt) {})
				packet, chunks := make([]byte, 0, backend.MinRoom), []backend.Chunk(nil)
				for i := 0; i < rounds && p.TrySend(int(tc.lane), message, receipt) == nil; i++ {
					if _, chunks, _ = p.Pull(mono.Now(), packet, chunks[:0]); len(chunks) > 0 && tc.confirm(chunks[0]) {
						p.Acked(mono.Now(), chunks)
					}
				}
				synctest.Wait()
				if kept := max(p.senders[tc.lane].reliable.Len(), len(p.receipts.byOrder)); kept > tc.most {
					p.t.Errorf("%d messages are remembered, want at most %d", kept, tc.most)
				}
			})
		})
	}
}

// A message behind a gap is dropped if the connection fails, so it is not delivered just by being confirmed.
func TestConfirmedBehindAGapIsNotYetDelivered(t *testing.T) {
	for _, kind := range []Kind{ReliableOrdered, ReliableUnordered} {
		for _, want := range []Fate{Delivered, Lost} {
			withPuppet(t, nil, func(p *puppet) {
				var got Fate
				err := errors.Join(p.Send(int(kind), nil), p.NextPhase(),
					p.Send(int(kind), nil, WithReceipt(func(r Receipt) { got = r.Fate })))
				_, chunks := p.pullPacket()
				if p.Acked(mono.Now(), chunks[len(chunks)-1:]); want == Delivered {
					p.Acked(mono.Now(), chunks[:len(chunks)-1])
				}
				p.Abort(0, "")
				if <-p.Done(); err != nil || got != want {
					p.t.Errorf("%v: the fate is %v, want %v (%v)", kind, got, want, err)
				}
			})
		}
	}
}

func TestNoMessageFollowsEOF(t *testing.T) {
	withPuppet(t, nil, func(p *puppet) {
		for _, chunk := range [][]byte{wireNotice(noticeEnd, UnreliableUnordered, 0, 1, 0), wireEmpty(UnreliableUnordered, header{})} {
			p.mustFeed(chunk)
			if _, err := p.TryReceive(nil, int(UnreliableUnordered)); !errors.Is(err, io.EOF) {
				p.t.Errorf("the read returned %v", err)
			}
		}
	})
}

func TestEachMessageOfABatchIsCounted(t *testing.T) {
	const batch = 100
	for _, tc := range []struct {
		name      string
		kind      Kind
		room      int // after the batch is made for a larger one
		overtaken bool
	}{
		{"overtaken", ReliableSequenced, 1400, true},
		{"split and overtaken", ReliableSequenced, backend.MinRoom, true},
		{"split", UnreliableUnordered, backend.MinRoom, false},
	} {
		withPuppet(t, nil, func(p *puppet) { // it is its own peer
			p.SetPath(backend.Path{Room: 1400})
			for range batch {
				_ = p.Send(int(tc.kind), make([]byte, 12)) // counted below
			}
			p.SetPath(backend.Path{Room: tc.room})
			first, _ := p.pullPacket()
			rest, _ := p.pullPacket()
			_ = p.Send(int(tc.kind), nil)
			last, _ := p.pullPacket()
			if tc.overtaken {
				first, last = last, first
			}
			p.mustFeed(bytes.Join([][]byte{first, rest, last}, nil))
			for err := error(nil); err == nil; {
				_, err = p.TryReceive(nil)
			}
			if s := p.Stats(); s.MessagesReceived+s.ReceiveDrops.Total() != batch+1 || s.MessagesLost != 0 {
				p.t.Errorf("%s: %+v", tc.name, s.Counts)
			}
		})
	}
}

// FuzzSession feeds packets to a connection that is being read, and that has messages of its own under way.
// Each packet of the input follows its length, and a byte that says what else happens.
func FuzzSession(f *testing.F) {
	const maxSize = 10_000
	long := appendBytes(nil, make([]byte, 2200))
	for kind := range UnreliableUnordered + 1 {
		var seed []byte
		for i, packet := range [][]byte{
			wireParcel(kind, header{size: len(long), verdict: true}, 2100, long[2100:]),
			wireParcel(kind, header{id: 2266, form: inEpoch(1)}, 0, []byte{1, 'a', 0, 2, 'b', 'c'}),
			wireParcel(kind, header{size: len(long), verdict: true}, 0, long[:2100]),
			wireNotice(noticeEpoch, kind, 0, 2, 0),
			wireNotice(noticeSkip, kind, 2336, 100, 1<<8|uint64(DropExpired)),
			wireParcel(kind, header{id: 2436, form: form{compressed: true, label: "x"}}, 0, appendBytes(nil, s2.Encode(nil, long))),
			wireParcel(kind, header{id: 3000, form: form{stage: stage{3, 1, 1}}}, 0, appendBytes(nil, long[:40])),
			wireNotice(noticeVerdict, kind, 0, uint64(Delivered), 0),
			wireNotice(noticeEnd, kind, 2436, 9, 0),
		} {
			seed = append(appendBytes(seed, packet), byte(i))
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		withPuppet(t, &Config{MaxMessageSize: maxSize}, func(p *puppet) {
			p.setTrace(&Trace{Classify: func(int, []byte) string { return "type" }, Traffic: func(Traffic) {}})
			for lane := range defaultLanes {
				_ = p.Send(lane, long, WithReceipt(func(Receipt) {})) // there is room
			}
			for r := (reader{rest: input}); len(r.rest) > 0; {
				if err := p.feed(r.bytes(backend.MaxChunk)); err != nil {
					p.Ended(backend.Goodbye{Cause: backend.Violation, Reason: err.Error()}, false)
				}
				p.act(r.uvarint(math.MaxUint64))
			}
			if held := p.budget.used.Load(); held < 0 || held > 1<<20+512*int64(len(input)) {
				p.t.Errorf("%d bytes of input hold %d", len(input), held)
			}
			p.Ended(backend.Goodbye{}, true)
			for err := error(nil); err == nil; {
				var m Message
				if m, err = p.TryReceive(nil); len(m.Data) > maxSize || m.Phase < 0 || errors.Is(err, ErrWouldBlock) {
					p.t.Fatalf("after the end, a read gave %d bytes in phase %d, and %v", len(m.Data), m.Phase, err)
				}
			}
		})
	})
}

// act does one of the things that a user or a link may do. Any of them may fail.
func (p *puppet) act(choice uint64) {
	lane := int(choice / 8 % uint64(len(defaultLanes)))
	switch choice % 8 {
	case 1:
		_, _ = p.TryReceive(nil)
	case 2, 3:
		_, _ = p.receive(&read{call: call{try: true}, lanes: 1 << lane, fit: fit(choice%8 - 1)}, make([]byte, 3))
	case 4:
		_, chunks := p.pullPacket()
		p.Acked(mono.Now(), chunks)
	case 5:
		_, chunks := p.pullPacket()
		p.Lost(mono.Now(), chunks)
	case 6:
		time.Sleep(fragmentLife)
	case 7:
		_ = p.SetEncryption(make([]byte, minSharedKey))
	}
}
