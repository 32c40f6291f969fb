package profiler

import (
	"cmp"
	"embed"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
)

//go:embed page
var page embed.FS

// contentPolicy lets the page run its own files and nothing else, whatever a peer's text holds.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'"

// contentTypes stands in for package mime, whose answers depend on the machine's settings.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8",
	".svg": "image/svg+xml", "": "text/plain; charset=utf-8",
}

// ServeHTTP serves the page. It ignores the request's path, so it may be mounted anywhere.
//
// With ?format=json it serves a [Snapshot], whose connections these parameters select:
//
//	sort=rtt     by id, sent, received, rtt, jitter, loss, queue, oldest or drops; the default is id
//	order=desc   or asc
//	match=TEXT   only those with TEXT in their address, client ID or reason for ending
//	offset=0     skips so many
//	limit=100    and gives so many; the member Matched says how many there are
//	conn=ID      adds the member Detail
func (p *Profiler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header, params := w.Header(), r.URL.Query()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	switch format := params.Get("format"); {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the profiler takes only GET and HEAD", http.StatusMethodNotAllowed)
	case format == "json":
		p.serveJSON(w, params)
	case format != "":
		http.Error(w, fmt.Sprintf("there is no format %q: use json, or none for the page", format), http.StatusBadRequest)
	default:
		serveFile(w, r, cmp.Or(params.Get("file"), "index.html"))
	}
}

func serveFile(w http.ResponseWriter, r *http.Request, name string) {
	content, err := page.ReadFile("page/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	_, _ = w.Write(content) // the client has gone
}

func (p *Profiler) serveJSON(w http.ResponseWriter, params url.Values) {
	q, err := parseQuery(params)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var answer struct {
		*Snapshot
		Matched int
		Detail  *Detail `json:",omitempty"`
	}
	answer.Snapshot = p.Snapshot()
	answer.Conns, answer.Matched = q.apply(answer.Conns)
	if q.conn != 0 {
		answer.Detail = p.Detail(q.conn)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer) // the client has gone
}

var sortKeys = map[string]func(*Conn) float64{
	"id":       func(c *Conn) float64 { return float64(c.ID) },
	"sent":     func(c *Conn) float64 { return c.SendRate },
	"received": func(c *Conn) float64 { return c.ReceiveRate },
	"rtt":      func(c *Conn) float64 { return float64(c.RTT) },
	"jitter":   func(c *Conn) float64 { return float64(c.Jitter) },
	"loss":     func(c *Conn) float64 { return c.Loss() },
	"queue":    func(c *Conn) float64 { return float64(c.SendQueue) },
	"oldest":   func(c *Conn) float64 { return float64(c.Oldest) },
	"drops":    func(c *Conn) float64 { return float64(c.SendDrops.Total() + c.ReceiveDrops.Total()) },
}

// A query selects connections, so that a page need not load thousands.
type query struct {
	key                 func(*Conn) float64
	sign                int
	match               string
	offset, limit, conn uint64
}

func parseQuery(params url.Values) (*query, error) {
	sort, order := cmp.Or(params.Get("sort"), "id"), cmp.Or(params.Get("order"), "desc")
	q := &query{key: sortKeys[sort], sign: map[string]int{"asc": 1, "desc": -1}[order], match: params.Get("match"), limit: 100}
	if q.key == nil {
		return nil, fmt.Errorf("cannot sort by %q: use one of %s", sort, strings.Join(slices.Sorted(maps.Keys(sortKeys)), ", "))
	}
	if q.sign == 0 {
		return nil, fmt.Errorf("there is no order %q: use asc or desc", order)
	}
	for name, number := range map[string]*uint64{"offset": &q.offset, "limit": &q.limit, "conn": &q.conn} {
		if text := params.Get(name); text != "" {
			var err error
			if *number, err = strconv.ParseUint(text, 10, 64); err != nil {
				return nil, fmt.Errorf("%s is %q: it must be a whole number from 0 up", name, text)
			}
		}
	}
	return q, nil
}

func (q *query) apply(conns []Conn) (selected []Conn, matched int) {
	var found []*Conn
	for i := range conns {
		if q.matches(&conns[i]) {
			found = append(found, &conns[i])
		}
	}
	slices.SortFunc(found, func(a, b *Conn) int {
		return cmp.Or(q.sign*cmp.Compare(q.key(a), q.key(b)), cmp.Compare(a.ID, b.ID))
	})
	rest := found[min(q.offset, uint64(len(found))):]
	selected = make([]Conn, min(q.limit, uint64(len(rest))))
	for i := range selected {
		selected[i] = *rest[i]
	}
	return selected, len(found)
}

func (q *query) matches(c *Conn) bool {
	return q.match == "" || strings.Contains(c.Remote.String(), q.match) || strings.Contains(c.Reason, q.match) ||
		c.ClientID != 0 && strings.Contains(strconv.FormatUint(c.ClientID, 10), q.match)
}
