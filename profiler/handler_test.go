package profiler_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/profiler"
)

func request(p *profiler.Profiler, method, query string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	p.ServeHTTP(answer, httptest.NewRequest(method, "/any/path"+query, nil))
	return answer
}

func TestThePageHasAllItsFiles(t *testing.T) {
	p := profiler.New(nil)
	page := request(p, http.MethodGet, "")
	links := regexp.MustCompile(`(?:src|href)="([^"]*)"`).FindAllStringSubmatch(page.Body.String(), -1)
	if len(links) == 0 || !strings.Contains(page.Header().Get("Content-Security-Policy"), "default-src 'none'") {
		t.Fatalf("the page has %v: %s", page.Header(), page.Body)
	}
	for _, link := range links {
		file := request(p, http.MethodGet, link[1])
		if link[1][0] != '?' || file.Code != http.StatusOK || file.Header().Get("Content-Type") == "" {
			t.Errorf("%s gives %d, with %v", link[1], file.Code, file.Header())
		}
	}
}

func TestJSONSelectsConnections(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		p := profiler.New(nil)
		l := w.Listen(&lanes.Config{Trace: p.Trace})
		for host, size := range []int{20_000, 40_000, 10_000} {
			_, server := w.Connect(l, &lanes.Config{Socket: w.Socket("198.51.100." + "123"[host:host+1] + ":7000")})
			must(t, server.Send(reliable, make([]byte, size)))
		}
		time.Sleep(2 * time.Second)
		for query, want := range map[string]struct {
			ids     []uint64
			matched int
		}{
			"":                             {[]uint64{3, 2, 1}, 3},
			"&sort=sent":                   {[]uint64{2, 1, 3}, 3},
			"&sort=sent&order=asc&limit=2": {[]uint64{3, 1}, 3},
			"&sort=sent&offset=1&limit=1":  {[]uint64{1}, 3},
			"&offset=18446744073709551615": {nil, 3},
			"&match=100.2:":                {[]uint64{2}, 1},
		} {
			var got struct {
				profiler.Snapshot
				Matched int
				Detail  profiler.Detail
			}
			must(t, json.Unmarshal(request(p, http.MethodGet, "?format=json&conn=2"+query).Body.Bytes(), &got))
			var ids []uint64
			for _, c := range got.Conns {
				ids = append(ids, c.ID)
			}
			if !slices.Equal(ids, want.ids) || got.Matched != want.matched || got.PayloadSent != 70_000 || got.Detail.PayloadSent != 40_000 {
				t.Errorf("%q gives %v of %d, with the detail %+v", query, ids, got.Matched, got.Detail)
			}
		}
	})
}

func TestBadRequestsAreExplained(t *testing.T) {
	p := profiler.New(nil)
	for query, want := range map[string]string{
		"?format=xml":             "use json",
		"?format=json&sort=size":  "use one of drops, id,",
		"?format=json&order=up":   "asc or desc",
		"?format=json&limit=-1":   "whole number",
		"?file=../profiler.go":    "not found",
		"?file=uplot":             "not found",
		"?format=json&conn=first": "whole number",
	} {
		if got := request(p, http.MethodGet, query); got.Code/100 != 4 || !strings.Contains(got.Body.String(), want) {
			t.Errorf("%s gives %d: %s", query, got.Code, got.Body)
		}
	}
	if got := request(p, http.MethodPost, ""); got.Code != http.StatusMethodNotAllowed {
		t.Errorf("POST gives %d", got.Code)
	}
}
