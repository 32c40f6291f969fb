package main

import (
	"bufio"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"testing"
)

// BenchmarkTunnel times a TCP stream through both ends of "lanes tunnel". They are processes of their own, so
// their allocations do not show.
func BenchmarkTunnel(b *testing.B) {
	dir := b.TempDir()
	program, key := filepath.Join(dir, "lanes.exe"), filepath.Join(dir, "key") // Windows needs the suffix
	for _, args := range [][]string{{"go", "build", "-C", "..", "-o", program, "./cmd/lanes"}, {program, "keygen", key}} {
		if output, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			b.Fatalf("%v: %v\n%s", args, err, output)
		}
	}

	onEach(b, func(b *testing.B, scheme string, payload []byte) {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		must(b, err)
		defer l.Close()
		target := l.Addr().String()
		url := startCommand(b, "Listening on %s", program, "tunnel", "serve", scheme+"://127.0.0.1:0", "--key-file", key, "--allow", target)
		entrance := startCommand(b, "Forwarding %s", program, "tunnel", url, "--key-file", key, "-L", "0:"+target)

		client, err := net.Dial("tcp", entrance)
		must(b, err)
		defer client.Close()
		server, err := l.Accept()
		must(b, err)
		defer server.Close()
		pumpStream(b, payload, client, bufio.NewReaderSize(server, 64<<10))
	})
}

// startCommand runs a program until the benchmark ends, and returns the word that format finds in its first line.
func startCommand(b *testing.B, format, program string, args ...string) (word string) {
	cmd := exec.CommandContext(b.Context(), program, args...)
	stderr, err := cmd.StderrPipe()
	must(b, err)
	must(b, cmd.Start())
	b.Cleanup(func() { _ = cmd.Wait() })
	line, _ := bufio.NewReader(stderr).ReadString('\n')
	if _, err := fmt.Sscanf(line, format, &word); err != nil {
		b.Fatalf("%v said %q", args, line)
	}
	return word
}
