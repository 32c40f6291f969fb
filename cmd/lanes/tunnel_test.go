//go:build unix

package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"
)

// tcpTarget serves each connection with handle, and returns its address.
func tcpTarget(t *testing.T, handle func(*net.TCPConn)) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn.(*net.TCPConn))
			}()
		}
	}()
	return listener.Addr().String()
}

// echoAtEOF answers only once it has seen a half-close.
func echoAtEOF(conn *net.TCPConn) {
	if all, err := io.ReadAll(conn); err == nil {
		_, _ = conn.Write(all)
	}
}

// udpTarget answers each datagram with the sender's port and the datagram.
func udpTarget(t *testing.T) string {
	socket := must(net.ListenPacket("udp", "127.0.0.1:0"))
	t.Cleanup(func() { socket.Close() })
	go func() {
		for buf := make([]byte, 1<<16); ; {
			n, from, err := socket.ReadFrom(buf)
			if err != nil {
				return
			}
			_, _ = socket.WriteTo(fmt.Appendf(nil, "%05d%s", from.(*net.UDPAddr).Port, buf[:n]), from)
		}
	}()
	return socket.LocalAddr().String() + "/udp"
}

// A testTunnel is a server and a client that forwards a port to each target.
type testTunnel struct {
	server, client *process
	url            string   // that the client dials
	ports          []string // local addresses, by target
}

// newTunnel admits by the flag "--key-file" or "--token-key-file".
func newTunnel(t *testing.T, p path, admission string, targets ...string) *testTunnel {
	key := newKey(t)
	serverArgs, clientArgs := []string{p.scheme + "://" + steadyAddr(t), admission, key}, []string{admission, key}
	tun := new(testTunnel)
	for _, target := range targets {
		serverArgs = append(serverArgs, "--allow", target)
	}
	tun.server = command(t, "tunnel serve", serverArgs...).start()
	tun.url = p.to(t, tun.server.url())
	if admission == "--token-key-file" {
		clientArgs = []string{"--token-file", newToken(t, key, tun.server.url(), "--timeout", "2m")}
	}
	for _, target := range targets {
		clientArgs = append(clientArgs, "-L", "0:"+target)
	}
	// The timeouts are past our patience, so that they cannot stand in for a goodbye.
	tun.client = command(t, "tunnel --timeout 2m "+tun.url, clientArgs...).start()
	for _, target := range targets {
		tun.ports = append(tun.ports, tun.client.stderr.await(t, `Forwarding (\S+) to `+regexp.QuoteMeta(target)+`\b`))
	}
	return tun
}

func (tun *testTunnel) startServerAgain(t *testing.T) {
	tun.server = command(t, "", tun.server.Args[1:]...).start()
	tun.server.url()
}

func connect(t *testing.T, network, addr string) net.Conn {
	conn := must(net.Dial(network, addr))
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return conn
}

func checkEcho(t *testing.T, addr, text string) {
	conn := connect(t, "tcp", addr).(*net.TCPConn)
	_, err := io.WriteString(conn, text)
	err = errors.Join(err, conn.CloseWrite())
	if got, readErr := io.ReadAll(conn); string(got) != text || err != nil || readErr != nil {
		t.Errorf("%d bytes came back of %d: %v", len(got), len(text), errors.Join(err, readErr))
	}
}

// checkReset connects, and expects a reset. It may come so soon that the dial is what reports it.
func checkReset(t *testing.T, addr string) {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(patience))
		_, err = io.ReadAll(conn)
	}
	wantReset(t, err)
}

func wantReset(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v, want a reset", err)
	}
}

// ask sends a datagram until it is answered, and returns the port from which the target got it.
func ask(t *testing.T, conn net.Conn, text string) string {
	t.Helper()
	buf := make([]byte, 1<<16)
	for start := time.Now(); time.Since(start) < patience; {
		must(io.WriteString(conn, text))
		_ = conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
		for n, err := conn.Read(buf); err == nil; n, err = conn.Read(buf) {
			if string(buf[5:n]) == text {
				return string(buf[:5])
			}
		}
	}
	t.Fatalf("no answer to %.20q", text)
	return ""
}

func onEveryTunnel(t *testing.T, test func(t *testing.T, p path, admission string)) {
	onEveryPath(t, func(t *testing.T, p path) {
		t.Run("key", func(t *testing.T) { test(t, p, "--key-file") })
		t.Run("token", func(t *testing.T) { test(t, p, "--token-key-file") })
	})
}

func TestTunnelCarriesManyStreamsAtOnce(t *testing.T) {
	onEveryTunnel(t, func(t *testing.T, p path, admission string) {
		const streams = 20
		var arrived, echoes sync.WaitGroup
		arrived.Add(streams)
		tun := newTunnel(t, p, admission, tcpTarget(t, func(conn *net.TCPConn) {
			arrived.Done()
			arrived.Wait()
			echoAtEOF(conn)
		}))
		for i := range streams {
			echoes.Go(func() { checkEcho(t, tun.ports[0], noise(byte(i), i*1000)) })
		}
		echoes.Wait()
		tun.client.interrupt().exits(exitOK)
		tun.server.interrupt().exits(exitOK)
	})
}

func TestTunnelOutlivesItsServer(t *testing.T) {
	onEveryTunnel(t, func(t *testing.T, p path, admission string) {
		greet := func(conn *net.TCPConn) {
			_, _ = io.WriteString(conn, "!")
			echoAtEOF(conn)
		}
		tun := newTunnel(t, p, admission, tcpTarget(t, echoAtEOF), tcpTarget(t, greet), udpTarget(t))
		open, flow := connect(t, "tcp", tun.ports[1]), connect(t, "udp", tun.ports[2])
		must(open.Read(make([]byte, 1)))
		ask(t, flow, "before")

		tun.server.interrupt().exits(exitOK)
		_, err := io.ReadAll(open)
		wantReset(t, err)
		tun.startServerAgain(t)
		checkEcho(t, tun.ports[0], "after Ctrl-C")
		ask(t, flow, "after Ctrl-C")

		tun.server.kill()
		var waiting sync.WaitGroup
		waiting.Go(func() { checkEcho(t, tun.ports[0], "during a crash") })
		tun.startServerAgain(t)
		waiting.Wait()
	})
}

func TestTunnelPassesResetsAndHalfCloses(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p path) {
		accepted := make(chan *net.TCPConn)
		tun := newTunnel(t, p, "--key-file", tcpTarget(t, func(conn *net.TCPConn) {
			_ = conn.SetDeadline(time.Now().Add(patience))
			accepted <- conn
			<-t.Context().Done()
		}))
		for _, swap := range []bool{false, true} {
			pair := func() (a, b *net.TCPConn) {
				if a, b = connect(t, "tcp", tun.ports[0]).(*net.TCPConn), <-accepted; swap {
					return b, a
				}
				return a, b
			}
			a, b := pair()
			_ = a.SetLinger(0)
			a.Close()
			_, err := io.ReadAll(b)
			wantReset(t, err)

			a, b = pair()
			_ = a.CloseWrite()
			must(io.ReadAll(b))
			must(io.WriteString(b, "still open"))
			b.Close()
			if got, err := io.ReadAll(a); string(got) != "still open" || err != nil {
				t.Errorf("after a half-close: %q, %v", got, err)
			}

			a, b = pair() // a writer learns that its reader has gone
			a.Close()
			for err = nil; err == nil; {
				_, err = b.Write(make([]byte, 1000))
			}
			if !errors.Is(err, syscall.EPIPE) {
				wantReset(t, err)
			}
		}
	})
}

func TestTunnelKeepsFlowsApart(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p path) {
		tun := newTunnel(t, p, "--key-file", udpTarget(t))
		a, b := connect(t, "udp", tun.ports[0]), connect(t, "udp", tun.ports[0])
		portA, portB := ask(t, a, "a"), ask(t, b, "b")
		if portA == portB || ask(t, a, "") != portA || ask(t, b, noise(1, 5000)) != portB {
			t.Errorf("the flows from ports %s and %s were mixed or moved", portA, portB)
		}
	})
}

func TestTunnelIsNoOpenRelay(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p path) {
		allowed := tcpTarget(t, echoAtEOF)
		other := tcpTarget(t, func(*net.TCPConn) { t.Error("a target that is not allowed was dialed") })
		tun := newTunnel(t, p, "--key-file", allowed, other)
		key, url := tun.server.Args[5], tun.server.url()
		tun.server.kill()
		command(t, "tunnel serve --key-file", key, url, "--allow", allowed).start().url()

		checkReset(t, tun.ports[1]) // the server does not rely on the client's check at its start
		tun.client.stderr.await(t, "no --allow "+other)
		command(t, "tunnel --key-file", key, tun.url, "-L", "0:"+other).exits(exitFailure, "no --allow "+other)
		command(t, "tunnel --key-file", key, tun.url, "-L", "0:"+allowed+"/udp").exits(exitFailure, "no --allow")
		command(t, "tunnel", tun.url, "-L", "0:"+allowed).exits(exitFailure, "requires a shared key")
		command(t, "dial --key-file", key, tun.url).reading("GET /").exits(exitFailure, "lanes tunnel")
		checkEcho(t, tun.ports[0], "allowed")
	})
}

func TestTunnelResetsAStreamWhoseTargetIsDown(t *testing.T) {
	onBothBackends(t, func(t *testing.T, p path) {
		// A socket that is bound and does not listen refuses connections, and keeps the port ours.
		fd := must(syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0))
		defer syscall.Close(fd)
		if err := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
			t.Fatal(err)
		}
		down := fmt.Sprint("127.0.0.1:", must(syscall.Getsockname(fd)).(*syscall.SockaddrInet4).Port)
		tun := newTunnel(t, p, "--key-file", down)
		checkReset(t, tun.ports[0])
		tun.client.stderr.await(t, "cannot reach the target")
	})
}
