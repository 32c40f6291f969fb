package netsim

import "time"

// NewSmallRelay is NewRelay on loopback, with limits that a test can reach.
func NewSmallRelay(target string, clients int, idle time.Duration) (*Relay, error) {
	return newRelay("127.0.0.1:0", target, 1, Link{}, relayLimits{clients, idle})
}
