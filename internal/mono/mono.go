// Package mono is a monotonic clock whose instants are plain integers, cheap to store with every packet.
package mono

import (
	"math"
	"time"
)

// Time is an instant on the monotonic clock. The zero Time is long ago, and stands for "not set".
type Time int64

// Never is later than every other Time.
const Never Time = math.MaxInt64

// offset keeps readings positive inside a testing/synctest bubble, whose clock starts in the year 2000.
const offset = 100 * 365 * 24 * time.Hour

var start = time.Now()

// Now reads the clock.
func Now() Time { return Time(time.Since(start) + offset) }

// Add returns t+d, or Never if that would overflow.
func (t Time) Add(d time.Duration) Time {
	if d > 0 && t > Never-Time(d) {
		return Never
	}
	return t + Time(d)
}

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }
