//go:build unix

package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// The tests run commands as processes: this binary again, which asLanes turns into the program.
const asLanes = "LANES_TEST_MAIN"

// patience turns a hang into a failure.
const patience = 30 * time.Second

func TestMain(m *testing.M) {
	if os.Getenv(asLanes) != "" {
		main()
	}
	for _, s := range []secret{sharedKeySecret, tokenKeySecret, tokenSecret} {
		os.Unsetenv(s.env)
	}
	_ = flag.Set("test.parallel", "8") // they mostly wait for processes
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An output collects what a process writes.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr output
	exited         chan struct{}
}

// command prepares lanes with the arguments, of which the first is split at spaces.
func command(t *testing.T, words string, more ...string) *process {
	p := program(t, must(os.Executable()), slices.Concat(strings.Fields(words), more)...)
	p.Env = append(os.Environ(), asLanes+"=1", "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	return p
}

func program(t *testing.T, path string, args ...string) *process {
	p := &process{Cmd: exec.Command(path, args...), t: t, exited: make(chan struct{})}
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	return p
}

func (p *process) reading(input string) *process {
	p.Stdin = strings.NewReader(input)
	return p
}

func (p *process) with(env ...string) *process {
	p.Env = append(p.Env, env...)
	return p
}

// typing returns the process's standard input, which stays open until it is closed.
func (p *process) typing() io.WriteCloser { return must(p.StdinPipe()) }

func (p *process) start() *process {
	p.t.Helper()
	if err := p.Start(); err != nil {
		p.t.Fatal(err)
	}
	go func() {
		_ = p.Wait()
		close(p.exited)
	}()
	p.t.Cleanup(func() {
		p.kill()
		if p.t.Failed() || strings.Contains(p.stderr.String(), "DATA RACE") {
			p.t.Errorf("%v wrote:\n%s", p.Args[1:], p.stderr.String())
		}
	})
	return p
}

func (p *process) kill() {
	_ = p.Process.Kill()
	<-p.exited
}

func (p *process) interrupt() *process {
	_ = p.Process.Signal(os.Interrupt)
	return p
}

// exits waits for an exit code, checks that standard error has each of the texts, and returns standard output.
func (p *process) exits(code int, texts ...string) string {
	p.t.Helper()
	if p.Process == nil {
		p.start()
	}
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%v does not exit", p.Args[1:])
	}
	if got := p.ProcessState.ExitCode(); got != code {
		p.t.Fatalf("%v: exit code %d, want %d", p.Args[1:], got, code)
	}
	for _, text := range texts {
		if !strings.Contains(p.stderr.String(), text) {
			p.t.Fatalf("%v does not say %q", p.Args[1:], text)
		}
	}
	return p.stdout.String()
}

// await waits until the output matches, and returns the pattern's last group.
func (o *output) await(t *testing.T, pattern string) string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	for start := time.Now(); time.Since(start) < patience; time.Sleep(2 * time.Millisecond) {
		if m := re.FindStringSubmatch(o.String()); m != nil {
			return m[len(m)-1]
		}
	}
	t.Fatalf("no %q in %q", pattern, o.String())
	return ""
}

// url returns what a listener says to dial.
func (p *process) url() string {
	p.t.Helper()
	return p.stderr.await(p.t, `Listening on (\S+)\n`)
}

// A path is a backend, and the loss on the way to its listener.
type path struct{ scheme, loss string }

func (p path) anyPort() string { return p.scheme + "://127.0.0.1:0" }

var loopbackAddr = regexp.MustCompile(`127\.0\.0\.1:\d+`)

// to returns the URL that leads over the path to a listener's.
func (p path) to(t *testing.T, url string) string {
	t.Helper()
	if p.loss == "" {
		return url
	}
	relay := command(t, "netsim 0 --loss", p.loss, loopbackAddr.FindString(url)).start()
	return loopbackAddr.ReplaceAllString(url, relay.stderr.await(t, `Relaying (\S+) `))
}

func onPaths(t *testing.T, test func(*testing.T, path), paths ...path) {
	t.Parallel()
	for _, p := range paths {
		t.Run(strings.TrimSpace(p.scheme+" "+p.loss), func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

func onBothBackends(t *testing.T, test func(*testing.T, path)) {
	onPaths(t, test, path{"udp", ""}, path{"quic", ""})
}

func onEveryPath(t *testing.T, test func(*testing.T, path)) {
	onPaths(t, test, path{"udp", ""}, path{"quic", ""}, path{"udp", "5%"}, path{"quic", "5%"})
}

var portsTaken atomic.Int32

// steadyAddr returns a free UDP address below the range from which systems assign ports, so that it is still free
// after a restart.
func steadyAddr(t *testing.T) string {
	for range 100 {
		addr := fmt.Sprint("127.0.0.1:", 20000+(os.Getpid()*100+int(portsTaken.Add(1)))%10000)
		if socket, err := net.ListenPacket("udp", addr); err == nil {
			socket.Close()
			return addr
		}
	}
	t.Fatal("no free port")
	return ""
}

func newKey(t *testing.T) string {
	file := filepath.Join(t.TempDir(), "key")
	command(t, "keygen", file).exits(exitOK)
	return file
}

func newToken(t *testing.T, key, url string, flags ...string) string {
	file := filepath.Join(t.TempDir(), "token")
	args := append([]string{file, "--token-key-file", key, "--server", loopbackAddr.FindString(url)}, flags...)
	command(t, "token new --client-id 42", args...).exits(exitOK)
	return file
}

func noise(seed byte, size int) string {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return string(b)
}

// need returns the first of the paths or program names that is installed.
func need(t *testing.T, names ...string) string {
	var missing error
	for _, name := range names {
		found, err := exec.LookPath(name)
		if err == nil {
			return found
		}
		missing = errors.Join(missing, err)
	}
	lacking(t, missing)
	return ""
}

func lacking(t *testing.T, err error) {
	if os.Getenv("LANES_CI") == "1" {
		t.Fatal(err)
	}
	t.Skip(err)
}
