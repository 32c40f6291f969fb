package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
)

func TestMistakesAreExplained(t *testing.T) {
	const listen, key = "listen udp://127.0.0.1:0 ", " testdata/token.key "
	const serve, mint = "tunnel serve udp://127.0.0.1:0 ", "token new --token-key-file" + key
	for _, c := range []struct {
		args string
		code int
		want string
	}{
		{"lisen", exitUsage, "listen"},
		{"token mint", exitUsage, "lanes token --help"},
		{"dial", exitUsage, "want one URL"},
		{"dial --nope udp://", exitUsage, "lanes dial --help"},
		{"dial udp://", exitFailure, "or set --token-file"},
		{"listen 127.0.0.1:0", exitFailure, "udp://HOST:PORT"},
		{listen + "-w 0", exitUsage, "above zero"},
		{listen + "--public-addr example.com:1", exitUsage, "want an IP address"},
		{listen + "--key-file=", exitFailure, `--key-file ""`},
		{listen + "--key-file testdata/identity.pem", exitFailure, "not base64"},
		{listen + "--key-file testdata/netcode.token", exitFailure, "it is a token"},
		{listen + "--token-key-file testdata/netcode.token", exitFailure, "a token key has 32"},
		{listen + "--identity testdata/missing/id.pem", exitFailure, `--identity "testdata/missing/id.pem"`},
		{"dial udp:// --token-file" + key, exitFailure, "lanes token new"},
		{"tunnel udp://", exitUsage, "-L 8080:127.0.0.1:80"},
		{"tunnel udp:// -L 8080", exitUsage, "[BIND:]PORT:HOST:HOSTPORT"},
		{serve + "--key-file" + key, exitUsage, "--allow"},
		{serve + "--allow 127.0.0.1:1", exitFailure, "only peers with a key or a token"},
		{serve + "--allow *:1", exitUsage, "want HOST:PORT"},
		{serve + "--allow 127.0.0.1:1 --max-streams 0", exitUsage, "at least 1"},
		{"ping udp:// -i 0", exitUsage, "at least 10ms"},
		{"netsim 0 udp://127.0.0.1:1", exitUsage, "HOST:PORT"},
		{"netsim 0 127.0.0.1:1 --link nope", exitUsage, "mobile"},
		{mint + "--server 192.0.2.1:1", exitUsage, "--client-id"},
		{mint + "--client-id 1", exitUsage, "--server"},
		{mint + "--client-id 1 --server 192.0.2.1:1 --expires 3d", exitUsage, "720h"},
		{mint + "--client-id 1 --server 192.0.2.1:1 --user-data " + strings.Repeat("x", 257), exitUsage, "256"},
	} {
		var stdout, stderr strings.Builder
		ctx, stop := context.WithTimeout(t.Context(), 5*time.Second)
		code := run(ctx, strings.Fields(c.args), strings.NewReader(""), &stdout, &stderr)
		stop()
		if code != c.code || stdout.Len() > 0 || !strings.Contains(stderr.String(), c.want) {
			t.Errorf("%s: exit code %d, stdout %q, stderr %q; want %d and %q", c.args, code, &stdout, &stderr, c.code, c.want)
		}
	}
}

func TestEveryCommandHasExamples(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(newRootCommand())
}

func TestVersion(t *testing.T) {
	var out strings.Builder
	if code := run(t.Context(), []string{"--version"}, nil, &out, &out); code != exitOK || !strings.HasPrefix(out.String(), "lanes version ") {
		t.Errorf("exit code %d, output %q", code, &out)
	}
}
