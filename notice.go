package lanes

import (
	"errors"
	"math"
	"math/bits"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/ring"
)

// maxVerdicts bounds the verdicts that wait to be sent, far above what a peer that takes them can cause.
const maxVerdicts = 1 << 17

var errManyVerdicts = errors.New("too many receipts asked for and not taken")

// notices is what a connection has yet to tell its peer, besides messages.
type notices struct {
	due      [noticeSkip]uint64 // for each kind that restates a lane's state, the lanes
	verdicts ring.Ring[notice]
}

func (n *notices) raise(kind noticeKind, lanes uint64) { n.due[kind] |= lanes }

func (n *notices) pending() bool {
	return n.due != [noticeSkip]uint64{} || n.verdicts.Len() > 0
}

// pullNotices fills pk with the notices that are due, and reports whether all fit.
func (c *Conn) pullNotices(pk *packer) bool {
	n := &c.notices
	for kind := range n.due {
		for ; n.due[kind] != 0; n.due[kind] &= n.due[kind] - 1 {
			if pk.note(c.restate(noticeKind(kind), uint8(bits.TrailingZeros64(n.due[kind])))) == nil {
				return false
			}
		}
	}
	for ; n.verdicts.Len() > 0; n.verdicts.Pop() {
		if pk.note(n.verdicts.At(0)) == nil {
			return false
		}
	}
	return true
}

// restate returns a notice of a lane's present state.
func (c *Conn) restate(kind noticeKind, lane uint8) notice {
	n, s := notice{kind: kind, lane: lane}, &c.senders[lane]
	switch kind {
	case noticeCredit:
		n.a = c.receivers[lane].limit
	case noticeEpoch:
		n.a, n.b = s.epochStart, uint64(c.stage.epoch)
	case noticeTally:
		n.a = s.tally
	case noticeEnd:
		n.a, n.b = s.end, s.tally
	}
	return n
}

// recall returns the notice that a chunk carried, or a newer one to the same effect.
func (c *Conn) recall(chunk *backend.Chunk) notice {
	if kind := noticeKind(chunk.Type &^ flagNotice); kind != noticeVerdict {
		return c.restate(kind, chunk.Lane)
	}
	return notice{kind: noticeVerdict, lane: chunk.Lane, a: chunk.Parcel, b: uint64(chunk.Offset)}
}

// renew queues a notice that was lost.
func (n *notices) renew(lost notice) {
	if lost.kind == noticeVerdict {
		n.verdicts.Push(lost)
	} else {
		n.raise(lost.kind, 1<<lost.lane)
	}
}

// heed acts on a notice from the peer.
func (c *Conn) heed(n *notice) error {
	s, r := &c.senders[n.lane], &c.receivers[n.lane]
	switch n.kind {
	case noticeCredit:
		s.limit = max(s.limit, n.a)
		c.sendable |= s.bit()
		c.events.Write |= s.bit()
	case noticeEpoch:
		if epoch := uint32(min(n.b, math.MaxUint32)); epoch > r.boundary.epoch {
			r.boundary = boundary{epoch, n.a}
			c.epochs.see(stage{epoch: epoch})
		}
		return r.advance()
	case noticeTally:
		r.tally = max(r.tally, n.a)
	case noticeEnd:
		r.ending, r.end, r.tally = true, n.a, max(r.tally, n.b)
		return r.advance()
	case noticeSkip:
		return r.skip(n)
	case noticeVerdict:
		if n.b < uint64(Delivered) || n.b > uint64(Superseded) {
			return errMalformedChunk
		}
		c.receipts.settle(n.lane, n.a, Fate(n.b))
		c.events.Write |= s.bit()
	}
	return nil
}
