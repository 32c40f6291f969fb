package udpbackend

import (
	"net/netip"
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	// mtuLosses is how many losses in a row speak against a size (RFC 8899 §5.1.2).
	mtuLosses = 3
	// mtuRest is the wait before a search that fell short of the largest size starts again.
	mtuRest = time.Minute
)

// mtuSizes are the UDP payloads worth trying: Ethernet under IPv4 and under IPv6, common tunnels, and what
// IPv4 leaves of the least IPv6 link.
var mtuSizes = [...]int{1472, 1452, 1392, 1252}

// An mtuSearch finds the size of a full packet, and notices when the path no longer carries it.
type mtuSearch struct {
	size        int
	largest     int // index into mtuSizes of the first size to try
	candidate   int
	probing     bool
	probesLost  int
	resumeAt    mono.Time
	largeLost   int    // packets above baseMTU lost since largePassed
	largePassed uint64 // the number of the newest such packet to arrive
}

func newMTUSearch(remote netip.Addr, dontFragment bool) mtuSearch {
	m := mtuSearch{size: baseMTU}
	if remote.Is6() {
		m.largest, m.candidate = 1, 1
	}
	if !dontFragment {
		m.resumeAt = mono.Never
	}
	return m
}

// nextProbe returns the size of a probe that the caller must send now, or zero.
func (m *mtuSearch) nextProbe(now mono.Time) int {
	if m.probing || now < m.resumeAt || m.size >= mtuSizes[m.candidate] {
		return 0
	}
	m.probing = true
	return mtuSizes[m.candidate]
}

func (m *mtuSearch) acked(now mono.Time, p *sentPacket) {
	if p.Size > baseMTU && p.number > m.largePassed {
		m.largePassed, m.largeLost = p.number, 0
	}
	if p.mtuProbe {
		m.size = int(p.Size)
		m.rest(now)
	}
}

func (m *mtuSearch) rest(now mono.Time) {
	m.candidate, m.probing, m.probesLost, m.resumeAt = m.largest, false, 0, now.Add(mtuRest)
}

func (m *mtuSearch) lost(now mono.Time, p *sentPacket) {
	if !p.mtuProbe {
		if p.Size > baseMTU && p.number > m.largePassed {
			m.largeLost++
		}
		return
	}
	m.probing = false
	if m.probesLost++; m.probesLost < mtuLosses {
		return
	}
	m.probesLost = 0
	if m.candidate++; m.candidate == len(mtuSizes) || mtuSizes[m.candidate] <= m.size {
		m.rest(now)
	}
}

// judge is called when an ack has shown that the path works. If large packets vanish all the same, it falls
// back to baseMTU and searches again. next is the number of the next packet.
func (m *mtuSearch) judge(next uint64) {
	if m.largeLost >= mtuLosses && m.size > baseMTU {
		m.size, m.largeLost, m.largePassed, m.resumeAt = baseMTU, 0, next, 0
	}
}
