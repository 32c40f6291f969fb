package udpbackend

import "time"

const (
	granularity = time.Millisecond
	// maxProbeWait caps the backoff of probes, so that traffic is back soon after an outage.
	maxProbeWait = 400 * time.Millisecond
)

// roundTrip estimates the round-trip time as RFC 9002 §5 does.
type roundTrip struct {
	smoothed, deviation, least, latest time.Duration
	measured                           bool
}

// roughRoundTrip returns an estimate that the first sample replaces.
func roughRoundTrip(rtt time.Duration) roundTrip {
	rtt = max(rtt, time.Microsecond)
	return roundTrip{smoothed: rtt, deviation: rtt / 2, least: rtt, latest: rtt}
}

// sample takes the time from a packet to its ack, and returns it less the peer's delay if that is credible.
func (r *roundTrip) sample(elapsed, ackDelay time.Duration) time.Duration {
	elapsed = max(elapsed, time.Microsecond)
	if !r.measured {
		*r = roughRoundTrip(elapsed)
		r.measured = true
		return elapsed
	}
	r.least = min(r.least, elapsed)
	r.latest = max(elapsed-ackDelay, r.least)
	r.deviation += ((r.smoothed - r.latest).Abs() - r.deviation) / 4
	r.smoothed += (r.latest - r.smoothed) / 8
	return r.latest
}

// probeWait returns how long to wait for an ack after the given number of unanswered probes (RFC 9002 §6.2).
func (r *roundTrip) probeWait(probes int) time.Duration {
	wait := r.smoothed + max(4*r.deviation, granularity) + maxAckDelay
	return max(wait, min(wait<<min(probes, 4), maxProbeWait))
}
