package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"
	"unicode"

	"golang.org/x/term"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/lanes/lanes"
)

const progressInterval = 500 * time.Millisecond

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	raw, err := file.SyscallConn() // unlike Fd, it is safe beside a Close
	terminal := false
	return err == nil && raw.Control(func(fd uintptr) { terminal = term.IsTerminal(int(fd)) }) == nil && terminal
}

// escapeControls keeps a peer's bytes from steering a terminal. Control characters show as their pictures, such as
// ␛, and what is not UTF-8 as U+FFFD. Carriage returns, which could overwrite a line, are left out.
func escapeControls(terminal io.Writer) io.WriteCloser {
	const pictures = '\u2400'
	return transform.NewWriter(terminal, transform.Chain(
		runes.Remove(runes.Predicate(func(r rune) bool { return r == '\r' })),
		runes.Map(func(r rune) rune {
			switch {
			case r == '\n' || r == '\t':
				return r
			case r < ' ':
				return pictures + r
			case unicode.In(r, unicode.Cc, unicode.Bidi_Control):
				return unicode.ReplacementChar
			}
			return r
		})))
}

// showProgress keeps a line on a terminal up to date, until the function that it returns is called. A transfer
// that is over before the first update shows nothing.
func showProgress(terminal io.Writer, conn *lanes.Conn) (stop func()) {
	start, stopped := time.Now(), make(chan struct{})
	var shown int64
	show := func() {
		stats := conn.Stats()
		sent, received := max(int64(stats.PayloadSent)-stats.SendQueue, 0), int64(stats.PayloadReceived)
		if sent+received != shown {
			shown = sent + received
			fmt.Fprintf(terminal, "%-60s\r", fmt.Sprintf("sent %s, received %s, %s/s",
				byteCount(float64(sent)), byteCount(float64(received)), byteCount(float64(shown)/time.Since(start).Seconds())))
		}
	}
	var updates sync.WaitGroup
	updates.Go(func() {
		for tick := time.Tick(progressInterval); ; {
			select {
			case <-tick:
				show()
			case <-stopped:
				return
			}
		}
	})
	return func() {
		close(stopped)
		if updates.Wait(); shown > 0 {
			show()
			fmt.Fprintln(terminal)
		}
	}
}

func byteCount(n float64) string {
	if n < 1000 {
		return fmt.Sprintf("%.0f B", n)
	}
	return scaled(n/1000, "kB", "MB", "GB", "TB")
}
