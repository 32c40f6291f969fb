package profiler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Start serves the page at a TCP address until ctx ends, and returns its URL. It is for a program that has
// no HTTP server to mount it on.
//
// An address without a host, such as "6060" or ":6060", is on 127.0.0.1. "0.0.0.0:6060" shows the page to
// anyone who can reach the machine. Port 0 is any free one.
func (p *Profiler) Start(ctx context.Context, addr string) (url string, err error) {
	if !strings.Contains(addr, ":") {
		addr = ":" + addr
	}
	host, port, err := net.SplitHostPort(addr)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return "", errors.New("profiler: the address must be PORT or HOST:PORT, with a port from 0 to 65535")
	}
	l, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	if err != nil {
		return "", fmt.Errorf("profiler: %w", err)
	}
	server := &http.Server{Handler: p, ReadTimeout: time.Minute, WriteTimeout: time.Minute}
	go server.Serve(l) //nolint:errcheck // It retries what can pass, and otherwise ends with ctx.
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return "http://" + l.Addr().String() + "/", nil
}
