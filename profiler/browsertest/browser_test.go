package browsertest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/profiler"
)

// A tab shows a profiler's page. The test fails if the page logs an error, or asks for anything elsewhere.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func findChromium(t *testing.T) string {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("LANES_CI") != "1" {
		t.Skip(err)
	}
	lanetest.Must(t, err)
	return path
}

func open(t *testing.T, chromium string, p *profiler.Profiler) *tab {
	t.Helper()
	mux := http.NewServeMux()
	mux.Handle("/debug/lanes", p)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(chromium), chromedp.WindowSize(1440, 1100), chromedp.StartTimeout(time.Minute),
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-domain-reliability", true), chromedp.Flag("no-pings", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	var mu sync.Mutex
	var faults []string
	err := chromedp.Listen(ctx, func(event any) {
		if fault := faultIn(event, server.URL); fault != "" {
			mu.Lock()
			defer mu.Unlock()
			faults = append(faults, fault)
		}
	})
	lanetest.Must(t, err)
	t.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		for _, fault := range faults {
			t.Error("the page:", fault)
		}
	})
	b := &tab{t, ctx}
	b.run(chromedp.Navigate(server.URL + "/debug/lanes"))
	return b
}

func faultIn(event any, origin string) string {
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		return (&chromedp.ExceptionError{ExceptionDetails: e.ExceptionDetails}).Error()
	case *runtime.EventConsoleAPICalled:
		return fmt.Sprint("called console.", e.Type)
	case *log.EventEntryAdded:
		if e.Entry.Level == log.EntryLevelError {
			return e.Entry.Text
		}
	case *network.EventRequestWillBeSent:
		if !strings.HasPrefix(e.Request.URL, origin+"/") {
			return "asked for " + e.Request.URL
		}
	}
	return ""
}

func (b *tab) run(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	lanetest.Must(b.t, chromedp.Do(b.ctx, actions...))
}

func (b *tab) click(selector string) {
	b.t.Helper()
	b.run(chromedp.Click(chromedp.CSS(selector)))
}

// texts returns the text of each element that a selector finds.
func (b *tab) texts(selector string) []string {
	b.t.Helper()
	script := fmt.Sprintf("[...document.querySelectorAll(%q)].map(e => e.innerText)", selector)
	texts, err := chromedp.Run(b.ctx, chromedp.Evaluate[[]string](script))
	lanetest.Must(b.t, err)
	return texts
}

// await waits for an element that has all the given pieces of text.
func (b *tab) await(selector string, pieces ...string) {
	b.t.Helper()
	hasAll := func(text string) bool {
		return !slices.ContainsFunc(pieces, func(piece string) bool { return !strings.Contains(text, piece) })
	}
	for deadline := time.Now().Add(time.Minute); !slices.ContainsFunc(b.texts(selector), hasAll); {
		if time.Now().After(deadline) {
			b.t.Fatalf("no %s has %q: there are %q", selector, pieces, b.texts(selector))
		}
		time.Sleep(50 * time.Millisecond)
	}
}
