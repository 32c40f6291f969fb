//go:build unix

package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

func TestCurlThroughATunnel(t *testing.T) {
	curl, file := need(t, "curl"), noise(1, 2<<20)
	onEveryPath(t, func(t *testing.T, p path) {
		web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, file) }))
		t.Cleanup(web.Close)
		tun := newTunnel(t, p, "--key-file", web.Listener.Addr().String())
		fetched := program(t, curl, "-q", "-sSf", "--noproxy", "*", "http://"+tun.ports[0]+"/file").exits(0)
		if got, want := sha256.Sum256([]byte(fetched)), sha256.Sum256([]byte(file)); got != want {
			t.Errorf("SHA-256 %x, want %x", got, want)
		}
	})
}

const streamModule = "/usr/lib/nginx/modules/ngx_stream_module.so"

// startNginx proxies UDP to upstream with the configuration in the manual, and returns where it listens.
func startNginx(t *testing.T, nginx, upstream string) string {
	dir, addr := t.TempDir(), steadyAddr(t)
	documented := regexp.MustCompile("(?s)```nginx\n(.*?)```").FindSubmatch(must(os.ReadFile("../../docs/deploying.md")))[1]
	stream := strings.NewReplacer("192.0.2.1:4000", addr, "127.0.0.1:4001", upstream).Replace(string(documented))
	config := fmt.Sprintf("load_module %s; daemon off; pid nginx.pid; error_log stderr notice; events {}\n%s", streamModule, stream)
	if strings.Count(config, addr)+strings.Count(config, upstream) != 2 {
		t.Fatalf("the manual's addresses have changed:\n%s", documented)
	}
	if err := os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	p := program(t, nginx, "-p", dir, "-c", "nginx.conf", "-e", "stderr").start()
	t.Cleanup(func() { // a kill would leave its worker behind
		_ = p.Process.Signal(syscall.SIGTERM)
		p.exits(0)
	})
	p.stderr.await(t, `start worker process \d+`)
	return addr
}

func TestThroughNginx(t *testing.T) {
	nginx := need(t, "nginx", "/usr/sbin/nginx")
	if _, err := os.Stat(streamModule); err != nil {
		lacking(t, err)
	}
	onEveryPath(t, func(t *testing.T, p path) {
		key, inner := newKey(t), steadyAddr(t)
		public := startNginx(t, nginx, inner)
		down, up := noise(1, 300_000), noise(2, 300_000)
		listener := command(t, "listen --token-key-file", key, "--public-addr", public, p.scheme+"://"+inner).reading(down).start()
		token := newToken(t, key, public)
		got := command(t, "dial --token-file", token, p.to(t, listener.url())).reading(up).exits(exitOK)
		if got != down || listener.exits(exitOK) != up {
			t.Error("what arrived is not what was sent")
		}
	})
}
