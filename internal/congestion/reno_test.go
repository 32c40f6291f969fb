package congestion

import (
	"time"

	"github.com/lanes/lanes/internal/mono"
)

// reno is a rival that behaves as quic-go does: paced Reno with a first window of 32 packets and a
// back-off of 0.7.
type reno struct {
	pacer
	window, threshold float64
	inFlight          int
	srtt              time.Duration
	cutAt             mono.Time
}

// reno starts a bulk flow under Reno. If leaveAt is not zero, slow start ends at that many packets, as it
// does when a sender leaves it on rising delay.
func (s *sim) reno(leaveAt int) *flow {
	r := &reno{window: initialPackets * fullPacket, threshold: maxWindow, srtt: s.rtt}
	if leaveAt > 0 {
		r.threshold = float64(leaveAt * fullPacket)
	}
	r.Update(s.now, 0)
	f := s.newFlow(r)
	f.ackEvery = 2
	return f.flood()
}

func (r *reno) Allowance(now mono.Time) (int, mono.Time) {
	room := int(r.window) - r.inFlight
	if room <= 0 {
		return 0, mono.Never
	}
	bytes, next := r.allowance(now)
	return min(bytes, room), next
}

func (r *reno) Sent(now mono.Time, size int) Packet {
	r.inFlight += size
	r.spend(now, size)
	return Packet{SentAt: now, Size: int32(size)}
}

func (r *reno) Acked(_ mono.Time, p *Packet) {
	r.Discard(p)
	switch {
	case p.SentAt <= r.cutAt:
	case r.window < r.threshold:
		r.window += float64(p.Size)
	default:
		r.window += fullPacket * float64(p.Size) / r.window
	}
}

func (r *reno) Lost(now mono.Time, p *Packet) {
	r.Discard(p)
	if p.SentAt > r.cutAt {
		r.window = max(0.7*r.window, 2*fullPacket)
		r.threshold, r.cutAt = r.window, now
	}
}

func (r *reno) Update(now mono.Time, rtt time.Duration) {
	if rtt > 0 {
		r.srtt += (rtt - r.srtt) / 8
	}
	r.setRate(now, 1.25*r.window/r.srtt.Seconds(), fullPacket)
}

func (r *reno) Discard(p *Packet) { r.inFlight -= int(p.Size) }
func (r *reno) InFlight() int     { return r.inFlight }
func (r *reno) Idle()             {}
func (*reno) Passed(*Packet)      {}
func (r *reno) Spurious()         {}
