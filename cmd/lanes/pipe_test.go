//go:build unix

package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lanes/lanes"
)

func TestPipeCarriesBothWays(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p path) {
		down, up := noise(1, 300_000), noise(2, 500_000)
		listener := command(t, "listen", p.anyPort()).reading(down).start()
		if got := command(t, "dial", p.to(t, listener.url())).reading(up).exits(exitOK); got != down {
			t.Errorf("the dialer got %d bytes, which are not the %d sent", len(got), len(down))
		}
		if got := listener.exits(exitOK); got != up {
			t.Errorf("the listener got %d bytes, which are not the %d sent", len(got), len(up))
		}
	})
}

func TestPipePassesAHalfClose(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p path) {
		r, w, _ := os.Pipe()
		defer r.Close()
		listener := command(t, "listen", p.anyPort())
		answer := listener.typing()
		listener.Stdout = w
		url := p.to(t, listener.start().url())
		w.Close()
		dialer := command(t, "dial", url).reading("question").start()
		if got := must(io.ReadAll(r)); string(got) != "question" {
			t.Errorf("got %q", got)
		}
		must(io.WriteString(answer, "answer"))
		answer.Close()
		if got := dialer.exits(exitOK); got != "answer" {
			t.Errorf("got %q", got)
		}
		listener.exits(exitOK)
	})
}

// converse returns two ends that are connected, and whose input stays open.
func converse(t *testing.T, p path, flags string) (listener, dialer *process) {
	listener = command(t, "listen "+flags, p.anyPort())
	listener.typing()
	dialer = command(t, "dial", p.to(t, listener.start().url()))
	must(io.WriteString(dialer.typing(), "hello"))
	dialer.start()
	listener.stdout.await(t, "hello")
	return listener, dialer
}

func TestCtrlCTellsThePeer(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p path) {
		listener, dialer := converse(t, p, "")
		dialer.interrupt().exits(exitInterrupted)
		listener.exits(exitFailure, "interrupted")

		listener, dialer = converse(t, p, "-n")
		listener.interrupt().exits(exitInterrupted)
		dialer.exits(exitFailure, "interrupted")
	})
}

func TestAPeerThatVanishesIsAFailure(t *testing.T) {
	onBothBackends(t, func(t *testing.T, p path) {
		listener, dialer := converse(t, p, "--timeout 1s")
		command(t, "dial", listener.url()).exits(exitFailure, "server full")
		dialer.kill()
		listener.exits(exitFailure, "timed out")
	})
}

func TestAFailedOutputReachesTheSender(t *testing.T) {
	onBothBackends(t, func(t *testing.T, p path) {
		r, w, _ := os.Pipe()
		r.Close()
		defer w.Close()
		listener := command(t, "listen", p.anyPort())
		listener.Stdout = w
		dialer := command(t, "dial", listener.start().url())
		must(io.WriteString(dialer.typing(), "hello"))
		dialer.exits(exitFailure, "output failed")
		listener.exits(exitFailure, "broken pipe")
	})
}

func TestInputThatWasNotSentIsAFailure(t *testing.T) {
	onBothBackends(t, func(t *testing.T, p path) {
		listener := must(lanes.Listen(p.anyPort(), nil))
		defer listener.Close()
		dialer := command(t, "dial", listener.URL()).reading(strings.Repeat("x", 32<<20)).start()
		must(listener.Accept()).Close()
		dialer.exits(exitFailure, "not all of the input was sent")
	})
}

func TestAPeersReasonIsEscaped(t *testing.T) {
	onBothBackends(t, func(t *testing.T, p path) {
		listener := must(lanes.Listen(p.anyPort(), nil))
		defer listener.Close()
		dialer := command(t, "dial", listener.URL()).reading("x").start()
		conn := must(listener.AcceptConn(t.Context()))
		must(conn.Receive(t.Context(), nil))
		conn.Abort(1, "\x1b[2J")
		dialer.exits(exitFailure, `"\x1b[2J"`)
	})
}

func TestPinSurvivesARestart(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p path) {
		identity, addr := filepath.Join(t.TempDir(), "id.pem"), p.scheme+"://"+steadyAddr(t)
		first := command(t, "listen --identity", identity, addr).start()
		url := p.to(t, first.url())
		first.interrupt().exits(exitInterrupted)
		if mode := must(os.Stat(identity)).Mode(); mode != 0o600 {
			t.Errorf("the identity's mode is %v", mode)
		}

		second := command(t, "listen --identity", identity, addr).reading("again").start()
		second.url()
		if got := command(t, "dial", url).exits(exitOK); got != "again" {
			t.Errorf("got %q", got)
		}
		second.exits(exitOK)

		command(t, "listen", addr).start().url()
		command(t, "dial", url).exits(exitFailure, "the peer's pin is", "--identity")
	})
}

func TestListenKeepAdmitsByKey(t *testing.T) {
	onBothBackends(t, func(t *testing.T, p path) {
		key := newKey(t)
		listener := command(t, "listen -k --key-file", key, p.anyPort()).start()
		url := listener.url()
		command(t, "dial", url).reading("none ").exits(exitFailure, "--key-file")
		command(t, "dial --key-file", newKey(t), url).reading("wrong ").exits(exitFailure, "keys differ")
		command(t, "dial --key-file", key, url).reading("file ").exits(exitOK)
		command(t, "dial", url).with("LANES_KEY=" + string(must(os.ReadFile(key)))).reading("environment").exits(exitOK)
		listener.stdout.await(t, "^file environment$")
		listener.interrupt().exits(exitOK)
	})
}

func TestATokenAdmitsOneDial(t *testing.T) {
	onBothBackends(t, func(t *testing.T, p path) {
		key := newKey(t)
		listener := command(t, "listen -k --protocol-id 0x1f --token-key-file", key, p.anyPort()).start()
		token := newToken(t, key, listener.url(), "--protocol-id", "31")
		command(t, "dial --token-file", token, p.scheme+"://").reading("once").exits(exitOK)
		command(t, "dial --token-file", token, p.scheme+"://").exits(exitFailure, "token used")
		command(t, "dial", listener.url()).exits(exitFailure, "--protocol-id")
		command(t, "dial --protocol-id 31", listener.url()).exits(exitFailure, "--token-file")
		listener.stdout.await(t, "^once$")
	})
}

func TestPing(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p path) {
		listener := command(t, "listen -k", p.anyPort()).start()
		url := p.to(t, listener.url())
		if out := command(t, "ping -c 3 -i 100ms", url).exits(exitOK); !strings.Contains(out, "\n3: ") || strings.Contains(out, "\n4: ") {
			t.Errorf("want three reports in:\n%s", out)
		}
		ping := command(t, "ping -i 20ms", url).start()
		ping.stdout.await(t, ": round trip")
		if out := ping.interrupt().exits(exitOK); !strings.Contains(out, "packets sent") {
			t.Errorf("no summary in:\n%s", out)
		}
		ping = command(t, "ping -i 20ms -w 1s", url).start()
		ping.stdout.await(t, ": round trip")
		listener.kill()
		if out := ping.exits(exitFailure, "timed out"); !strings.Contains(out, "no answer") {
			t.Errorf("no silence in:\n%s", out)
		}
	})
}

func TestNetsimAppliesItsLink(t *testing.T) {
	onBothBackends(t, func(t *testing.T, p path) {
		listener := command(t, "listen", p.anyPort()).start()
		relay := command(t, "netsim 0 --loss 100%", loopbackAddr.FindString(listener.url())).start()
		url := p.scheme + "://" + relay.stderr.await(t, `Relaying (\S+) `)
		command(t, "dial -w 300ms", url).exits(exitFailure, "timed out", "firewall")
		relay.interrupt().exits(exitOK)
		relay.stdout.await(t, `^[1-9]\d* packets offered, 0 delivered, \d+ lost\n$`)
	})
}
