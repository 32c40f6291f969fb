package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/bench/internal/message"
)

// Benchmarks of each interface that users call, with both ends in this process. One operation is one message,
// sent flat out, unless it says otherwise. The clock stops when the last has arrived and been checked.

// onEach runs f for each backend and size, with a payload of that size.
func onEach(b *testing.B, f func(b *testing.B, scheme string, payload []byte)) {
	for _, scheme := range []string{"udp", "quic"} {
		for _, size := range []struct {
			name  string
			bytes int
		}{{"64B", 64}, {"64KiB", 64 << 10}} {
			b.Run(scheme+"/"+size.name, func(b *testing.B) {
				b.SetBytes(int64(size.bytes))
				b.ReportAllocs()
				f(b, scheme, message.Random(size.bytes))
			})
		}
	}
}

// must fails the benchmark, from its own goroutine.
func must(b *testing.B, err error) {
	if err != nil {
		b.Helper()
		b.Fatal(err)
	}
}

func listen(b *testing.B, scheme string) *lanes.Listener {
	l, err := lanes.Listen(scheme+"://127.0.0.1:0", nil)
	must(b, err)
	b.Cleanup(func() { l.Close() })
	return l
}

func dial(b *testing.B, url string) *lanes.Conn {
	conn, err := lanes.Dial(b.Context(), url, nil)
	must(b, err)
	b.Cleanup(func() { conn.Abort(0, "") })
	return conn
}

func connect(b *testing.B, scheme string) (client, server *lanes.Conn) {
	l := listen(b, scheme)
	client = dial(b, l.URL())
	server, err := l.AcceptConn(b.Context())
	must(b, err)
	b.Cleanup(func() { server.Abort(0, "") })
	return client, server
}

// pump times b.N calls of receive beside as many of send. Each must return the payload.
func pump(b *testing.B, payload []byte, send func(i int) error, receive func(buf []byte) ([]byte, error)) {
	buf, done := make([]byte, len(payload)), make(chan error, 2)
	repeat := func(n int, f func(i int) error) {
		var err error
		for i := 0; i < n && err == nil; i++ {
			err = f(i)
		}
		done <- err
	}
	b.ResetTimer()
	go repeat(b.N, send)
	go repeat(b.N, func(int) error {
		got, err := receive(buf)
		return errorUnless(got, payload, err)
	})
	must(b, <-done)
	must(b, <-done)
	b.StopTimer()
}

func errorUnless(got, want []byte, err error) error {
	if err == nil && !bytes.Equal(got, want) {
		return fmt.Errorf("%d bytes arrived damaged", len(got))
	}
	return err
}

func pumpStream(b *testing.B, payload []byte, w io.Writer, r io.Reader) {
	pump(b, payload, func(int) error {
		_, err := w.Write(payload)
		return err
	}, func(buf []byte) ([]byte, error) {
		_, err := io.ReadFull(r, buf)
		return buf, err
	})
}

func BenchmarkSendReceive(b *testing.B) {
	onEach(b, func(b *testing.B, scheme string, payload []byte) {
		client, server := connect(b, scheme)
		ctx := b.Context()
		pump(b, payload, func(int) error { return client.Send(0, payload) }, func(buf []byte) ([]byte, error) {
			m, err := server.Receive(ctx, buf)
			return m.Data, err
		})
	})
}

func BenchmarkReadWrite(b *testing.B) {
	onEach(b, func(b *testing.B, scheme string, payload []byte) {
		client, server := connect(b, scheme)
		pumpStream(b, payload, client, server)
	})
}

func BenchmarkLane(b *testing.B) {
	onEach(b, func(b *testing.B, scheme string, payload []byte) {
		client, server := connect(b, scheme)
		pumpStream(b, payload, client.Lane(0), server.Lane(0))
	})
}

// BenchmarkCopy has io.Copy at both ends, from a reader that gives a payload at most for each Read.
func BenchmarkCopy(b *testing.B) {
	onEach(b, func(b *testing.B, scheme string, payload []byte) {
		client, server := connect(b, scheme)
		total := int64(b.N) * int64(len(payload))
		b.ResetTimer()
		go func() {
			if _, err := io.Copy(client, io.LimitReader(&cycle{payload: payload}, total)); err != nil {
				client.Abort(1, err.Error())
			}
			_ = client.CloseWrite()
		}()
		n, err := io.Copy(&cycle{payload: payload}, server)
		b.StopTimer()
		if err != nil || n != total {
			b.Fatalf("copied %d bytes of %d: %v", n, total, err)
		}
	})
}

// cycle gives its payload over and over when read, and expects the same when written to.
type cycle struct {
	payload []byte
	at      int
}

func (c *cycle) next(most int) []byte {
	piece := c.payload[c.at:min(c.at+most, len(c.payload))]
	c.at = (c.at + len(piece)) % len(c.payload)
	return piece
}

func (c *cycle) Read(p []byte) (int, error) { return copy(p, c.next(len(p))), nil }

func (c *cycle) Write(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		want := c.next(len(p) - n)
		err = errorUnless(p[n:n+len(want)], want, nil)
		n += len(want)
	}
	return n, err
}

// BenchmarkHTTP times one request after another on a kept connection, each answered with the payload.
func BenchmarkHTTP(b *testing.B) {
	onEach(b, func(b *testing.B, scheme string, payload []byte) {
		l := listen(b, scheme)
		server := http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(payload) })}
		go server.Serve(l) //nolint:errcheck // It always fails, once it is closed.
		defer server.Close()
		client := http.Client{Transport: &http.Transport{
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return lanes.Dial(ctx, l.URL(), nil) },
		}}
		defer client.CloseIdleConnections()

		var body bytes.Buffer
		get := func() {
			response, err := client.Get("http://bench.example/")
			must(b, err)
			defer response.Body.Close()
			body.Reset()
			_, err = body.ReadFrom(response.Body)
			must(b, errorUnless(body.Bytes(), payload, err))
		}
		get()
		for b.Loop() {
			get()
		}
	})
}
