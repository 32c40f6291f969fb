package profiler_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/lanes/lanes/profiler"
)

func TestStartKeepsToLoopback(t *testing.T) {
	p := profiler.New(nil)
	for _, addr := range []string{"0", ":0", "127.0.0.1:0"} {
		url, err := p.Start(t.Context(), addr)
		must(t, err)
		if !strings.HasPrefix(url, "http://127.0.0.1:") {
			t.Fatalf("%q is served at %s", addr, url)
		}
		page, err := http.Get(url)
		must(t, err)
		if must(t, page.Body.Close()); page.StatusCode != http.StatusOK {
			t.Errorf("%s gives %s", url, page.Status)
		}
		taken := strings.Trim(strings.TrimPrefix(url, "http:"), "/")
		if _, err := p.Start(t.Context(), taken); err == nil || !strings.Contains(err.Error(), taken) {
			t.Errorf("a port in use gives %v", err)
		}
	}
	for _, addr := range []string{"", ":", "localhost", "65536", "::1", "http://127.0.0.1:6060"} {
		if _, err := p.Start(t.Context(), addr); err == nil || !strings.Contains(err.Error(), "PORT or HOST:PORT") {
			t.Errorf("%q gives %v", addr, err)
		}
	}
}
