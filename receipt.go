package lanes

import "github.com/lanes/lanes/internal/ring"

// Fate is what became of a message.
type Fate uint8

// The fates. Only Delivered is certain: a message with any other may have arrived all the same.
const (
	// Delivered means that the message is in the peer's queue, and stays there until it is read.
	Delivered Fate = iota + 1
	// Lost means that the network lost it, a full queue dropped it, or the connection ended.
	Lost
	// Expired means that its time to live ran out.
	Expired
	// Superseded means that a newer message took its place.
	Superseded
)

// String returns the fate's name in lower case.
func (f Fate) String() string {
	return nameOf(f, []string{"unknown", "delivered", "lost", "expired", "superseded"})
}

// A Receipt reports on a message; see [WithReceipt].
type Receipt struct {
	Lane int
	Fate Fate
}

// A receipt is a message whose sender wants news of it.
type receipt struct {
	settled  func(Receipt)
	progress func(confirmed, total int)

	lane             uint8
	id               uint64 // of an unreliable parcel that has left
	reliable         bool
	fate             Fate
	confirmed, total int  // bytes of the message as the user gave it
	acked            int  // bytes of its parcel
	queued           bool // it is among the news
}

type receiptKey struct {
	lane uint8
	n    uint64
}

// receipts tracks a connection's receipts, and reports on a goroutine that runs only while there is news.
// The connection's lock guards it.
type receipts struct {
	conn     *Conn
	byOrder  map[receiptKey]*receipt
	orderOf  map[receiptKey]uint64 // of unreliable parcels that have left, by id
	reliable int                   // how many are for reliable messages
	asked    ring.Ring[receiptKey] // those that need a verdict, from the oldest that has none

	news      ring.Ring[*receipt]
	reporting bool
	then      func() // runs after the last report of an ended connection
}

func (rs *receipts) expect(lane uint8, p *parcel) {
	if rs.byOrder == nil {
		rs.byOrder, rs.orderOf = make(map[receiptKey]*receipt), make(map[receiptKey]uint64)
	}
	p.receipt.lane, p.receipt.reliable = lane, p.reliable
	rs.byOrder[receiptKey{lane, p.order}] = p.receipt
	if p.reliable {
		rs.reliable++
	}
	if p.verdict {
		rs.ask(receiptKey{lane, p.order})
	}
}

// ask notes a receipt that needs a verdict. A peer that gives none must not make them pile up.
func (rs *receipts) ask(key receiptKey) {
	for rs.asked.Len() > 0 && (rs.asked.Len() >= maxVerdicts || rs.byOrder[rs.asked.At(0)] == nil) {
		oldest := rs.asked.Pop()
		rs.settle(oldest.lane, oldest.n, Lost)
	}
	rs.asked.Push(key)
}

// launch notes the id under which an unreliable parcel leaves.
func (rs *receipts) launch(lane uint8, p *parcel) {
	if p.receipt.fate == 0 {
		p.receipt.id = p.id
		rs.orderOf[receiptKey{lane, p.id}] = p.order
	}
}

// crash notes that a chunk of an unreliable parcel was lost.
func (rs *receipts) crash(lane uint8, id uint64) {
	if order, ok := rs.orderOf[receiptKey{lane, id}]; ok {
		rs.settle(lane, order, Lost)
	}
}

// advance notes that the peer has more of a reliable parcel, before p.acked does.
func (rs *receipts) advance(p *parcel, from, to uint64) {
	r := p.receipt
	if r.progress == nil || r.fate != 0 || p.acked.Contains(from, to) {
		return
	}
	r.acked = min(r.acked+int(to-from), p.size-1) // resent fragments may overlap
	r.confirmed = int(int64(r.total) * int64(r.acked) / int64(p.size))
	rs.announce(r)
}

// settle gives a message its fate, unless it has one.
func (rs *receipts) settle(lane uint8, order uint64, fate Fate) {
	key := receiptKey{lane, order}
	r := rs.byOrder[key]
	if r == nil {
		return
	}
	delete(rs.byOrder, key)
	if id := (receiptKey{lane, r.id}); r.reliable {
		rs.reliable--
	} else if rs.orderOf[id] == order {
		delete(rs.orderOf, id)
	}
	if r.fate = fate; fate == Delivered {
		r.confirmed = r.total
	}
	rs.announce(r)
}

func (rs *receipts) announce(r *receipt) {
	if !r.queued {
		r.queued = true
		rs.news.Push(r)
	}
	if !rs.reporting {
		rs.reporting = true
		go rs.report()
	}
}

func (rs *receipts) report() {
	mu := &rs.conn.mu
	mu.Lock()
	for rs.news.Len() > 0 {
		next := rs.news.Pop()
		next.queued = false
		r := *next
		mu.Unlock()
		if r.progress != nil && r.fate <= Delivered {
			r.progress(r.confirmed, r.total)
		}
		if r.settled != nil && r.fate != 0 {
			r.settled(Receipt{int(r.lane), r.fate})
		}
		mu.Lock()
	}
	rs.reporting = false
	then := rs.then
	mu.Unlock()
	if then != nil {
		then()
	}
}

// close settles the messages that are left as lost.
func (rs *receipts) close() {
	for key := range rs.byOrder {
		rs.settle(key.lane, key.n, Lost)
	}
}
