package congestion

import (
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	// burstTime is the depth of the bucket. It exceeds pause plus the millisecond by which Go's timers
	// fire late, so a late wake-up costs no rate.
	burstTime = 2 * time.Millisecond
	// pause is added to each wait, so that a fast sender wakes for a batch and not for every packet.
	pause = 250 * time.Microsecond
)

// pacer is a token bucket that may go into debt. A packet thus waits only for those before it, never for
// its own size, and small ones leave at once.
type pacer struct {
	rate     float64 // bytes per second
	depth    float64
	tokens   float64
	filledAt mono.Time
}

func (p *pacer) setRate(now mono.Time, rate, leastDepth float64) {
	p.fill(now)
	p.rate = rate
	p.depth = max(rate*burstTime.Seconds(), leastDepth)
}

func (p *pacer) fill(now mono.Time) {
	if now > p.filledAt {
		p.tokens = min(p.tokens+p.rate*seconds(now.Sub(p.filledAt)), p.depth)
		p.filledAt = now
	}
}

func (p *pacer) allowance(now mono.Time) (bytes int, next mono.Time) {
	p.fill(now)
	if p.tokens >= 1 {
		return int(min(p.tokens, maxWindow)), now
	}
	return 0, now.Add(time.Duration((1-p.tokens)/p.rate*float64(time.Second)) + pause)
}

func (p *pacer) spend(now mono.Time, size int) {
	p.fill(now)
	p.tokens -= float64(size)
}

// seconds is d.Seconds without its divisions.
func seconds(d time.Duration) float64 { return float64(d) * 1e-9 }
