package interop

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/lanes/lanes"
)

// A site is an HTTP server and a client of it.
type site struct {
	t        *testing.T
	listener *lanes.Listener
	server   *http.Server
	served   func() error
	client   *http.Client
	url      string
	version  int
}

// newSite serves HTTP/1.1 in the plain, or HTTP/2 over TLS.
func newSite(n *network, version int, handler http.HandlerFunc) *site {
	l, dial := n.listen()
	serverTLS, clientTLS := tlsConfigs(n.t)
	transport := &http.Transport{DialContext: dial, TLSClientConfig: clientTLS, ForceAttemptHTTP2: true}
	s := &site{t: n.t, listener: l, server: &http.Server{Handler: handler}, client: &http.Client{Transport: transport}, version: version}
	if version == 1 {
		s.url, s.served = "http://"+serverName, background(func() error { return s.server.Serve(l) })
	} else {
		s.server.TLSConfig = serverTLS
		s.url, s.served = "https://"+serverName, background(func() error { return s.server.ServeTLS(l, "", "") })
	}
	n.t.Cleanup(func() {
		transport.CloseIdleConnections()
		n.idle() // Close would wait for open connections with a mutex held, which stops simulated time
		_ = s.server.Close()
	})
	return s
}

func overBothVersions(t *testing.T, f func(t *testing.T, n *network, version int)) {
	for i, name := range []string{"HTTP1", "HTTP2"} {
		t.Run(name, func(t *testing.T) { everywhere(t, func(t *testing.T, n *network) { f(t, n, i+1) }) })
	}
}

// post returns the body of the response, which is closed when the test ends.
func (s *site) post(ctx context.Context, body []byte) io.Reader {
	s.t.Helper()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	must(s.t, err)
	response, err := s.client.Do(request)
	must(s.t, err)
	s.t.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != http.StatusOK || response.ProtoMajor != s.version {
		s.t.Fatalf("the response is %s %s", response.Proto, response.Status)
	}
	return response.Body
}

func wantBody(t *testing.T, body io.Reader, want []byte) {
	t.Helper()
	if got, err := io.ReadAll(body); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the body differs, and has %d of %d bytes: %v", len(got), len(want), err)
	}
}

func TestHTTPKeepAlive(t *testing.T) {
	overBothVersions(t, func(t *testing.T, n *network, version int) {
		s := newSite(n, version, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body) // the client checks it
			_, _ = w.Write(body)
		})
		for i := range 20 {
			wantBody(t, s.post(t.Context(), sample[:i*1000]), sample[:i*1000])
			n.idle()
		}
		if admitted := s.listener.Stats().Admitted; admitted != 1 {
			t.Errorf("the requests took %d connections", admitted)
		}
	})
}

func TestHTTPLongBody(t *testing.T) {
	const size = 100 << 20
	noise := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
	want := crc32.NewIEEE()
	_, err := io.Copy(want, noise())
	must(t, err)
	everywhere(t, func(t *testing.T, n *network) {
		s := newSite(n, 1, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, noise()) })
		got := crc32.NewIEEE()
		if copied, err := io.Copy(got, s.post(t.Context(), nil)); err != nil || copied != size || got.Sum32() != want.Sum32() {
			t.Errorf("the body differs, and has %d bytes: %v", copied, err)
		}
	})
}

func TestHTTPCancellation(t *testing.T) {
	overBothVersions(t, func(t *testing.T, n *network, version int) {
		noticed := make(chan struct{})
		s := newSite(n, version, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(sample)
			if string(body) == "stall" {
				w.(http.Flusher).Flush()
				<-r.Context().Done()
				close(noticed)
			}
		})
		ctx, cancel := context.WithCancel(t.Context())
		body := s.post(ctx, []byte("stall"))
		_, err := io.CopyN(io.Discard, body, int64(len(sample)/2))
		must(t, err)
		cancel()
		if _, err := io.ReadAll(body); !errors.Is(err, context.Canceled) {
			t.Errorf("the rest of the body gave %v", err)
		}
		<-noticed
		wantBody(t, s.post(t.Context(), nil), sample)
	})
}

func TestHTTPShutdown(t *testing.T) {
	overBothVersions(t, func(t *testing.T, n *network, version int) {
		resume := make(chan struct{})
		s := newSite(n, version, func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			<-resume
			_, _ = w.Write(sample)
		})
		body := s.post(t.Context(), nil)
		shut := background(func() error { return s.server.Shutdown(t.Context()) })
		if err := s.served(); !errors.Is(err, http.ErrServerClosed) {
			t.Errorf("Serve returned %v", err)
		}
		close(resume) // the listener is closed, and the request must still finish
		wantBody(t, body, sample)
		must(t, shut())
	})
}
