package lanes

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/lanes/lanes/internal/mono"
)

// Each message is logged at most logBurst times in a logPeriod.
const (
	logBurst  = 5
	logPeriod = 10 * time.Second
)

// A logger is a rate-limited log.
type logger struct {
	to *slog.Logger // nil is the default logger of the moment

	mu     sync.Mutex
	recent map[string]logCount // by message, of which there are few
}

type logCount struct {
	since mono.Time
	n     int
}

func (l *logger) log(level slog.Level, msg string, attrs ...slog.Attr) {
	to := cmp.Or(l.to, slog.Default())
	if !to.Enabled(context.Background(), level) {
		return
	}
	ok, suppressed := l.allow(msg)
	if !ok {
		return
	}
	if suppressed > 0 {
		attrs = append(attrs, slog.Int("suppressed", suppressed))
	}
	to.LogAttrs(context.Background(), level, "lanes: "+msg, attrs...)
}

func (l *logger) allow(msg string) (ok bool, suppressed int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	count := l.recent[msg]
	if now := mono.Now(); now.Sub(count.since) >= logPeriod {
		suppressed = count.n - logBurst
		count = logCount{since: now}
	}
	count.n++
	if l.recent == nil {
		l.recent = make(map[string]logCount)
	}
	l.recent[msg] = count
	return count.n <= logBurst, suppressed
}
