package lanes

import "github.com/lanes/lanes/internal/backend"

// This file hands a lane's parcels to the backend for the first time.

// pending reports whether pull has work.
func (s *sender) pending() bool {
	return s.resend.Len() > 0 || s.unreliable.Len() > 0 || s.nextReliable() != nil
}

// nextReliable returns the first parcel with bytes that were never sent, if the peer has room for it.
func (s *sender) nextReliable() *parcel {
	if p := s.parcel(s.fresh); p != nil && p.id < s.limit && s.fresh-s.first < maxParcels {
		return p
	}
	return nil
}

// pull takes one step: it hands out a chunk of at most limit bytes, or discards what is no longer worth
// sending. It returns false if the next chunk does not fit.
func (s *sender) pull(pk *packer, limit int) bool {
	if s.resend.Len() > 0 {
		return s.pullLost(pk, limit)
	}
	p := s.nextReliable()
	if s.unreliable.Len() > 0 && (p == nil || s.unreliable.At(0).order < p.order) {
		return s.pullUnreliable(pk, limit)
	}
	return s.pullReliable(pk, p, limit)
}

func (s *sender) pullReliable(pk *packer, p *parcel, limit int) bool {
	if p.abandoned == 0 {
		if why := s.outdated(pk.now, p, s.parcel(p.serial+1)); why != 0 {
			s.abandon(p, why)
		}
	}
	if p.abandoned != 0 {
		if !s.skip(pk, p) {
			return false
		}
		s.fresh++
		return true
	}
	c := s.cutFresh(pk, p, limit)
	if c == nil {
		return false
	}
	if p.sent == p.size {
		s.fresh++
		// Spare copies are for a lane with little to say, not for the small pieces of a long stream.
		quiet := s.end-p.id <= uint64(pk.packet)
		c.Urgent = c.Offset == 0 && quiet && !s.NoRedundancy
	}
	return true
}

func (s *sender) pullUnreliable(pk *packer, limit int) bool {
	p := s.unreliable.At(0)
	var next *parcel
	if s.unreliable.Len() > 1 {
		next = s.unreliable.At(1)
	}
	if why := s.outdated(pk.now, p, next); why != 0 {
		s.dropUnreliable(0, why)
		s.noteDrained()
		return true
	}
	begun := p.sent > 0
	if !begun {
		p.id, p.serial = s.tally, s.tally
	}
	c := s.cutFresh(pk, p, limit)
	if c == nil {
		return false
	}
	if !begun {
		s.latest = p.id
		s.tally += uint64(p.messages)
	}
	if p.verdict {
		s.conn.receipts.launch(s.index, p)
		c.Type = flagVerdict
	}
	s.flying++
	if p.sent == p.size {
		s.dequeueUnreliable(0)
		s.noteDrained()
	}
	return true
}

// cutFresh hands out the next bytes of p that were never sent.
func (s *sender) cutFresh(pk *packer, p *parcel, limit int) *backend.Chunk {
	c := pk.cut(&s.laneInfo, p, p.sent, p.size, limit)
	if c != nil {
		p.sent += int(c.Length)
		if p == s.open {
			s.seal()
		}
	}
	return c
}
