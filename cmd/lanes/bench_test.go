package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"strings"
	"testing"
)

func runBench(t *testing.T, args string) (stdout, stderr string, code int) {
	t.Helper()
	var out, errOut strings.Builder
	code = run(t.Context(), strings.Fields("bench "+args), nil, &out, &errOut)
	return out.String(), errOut.String(), code
}

func runBenchJSON(t *testing.T, args string) benchReport {
	t.Helper()
	stdout, stderr, code := runBench(t, "--json "+args)
	var report benchReport
	if err := json.Unmarshal([]byte(stdout), &report); code != 0 || err != nil {
		t.Fatalf("exit code %d, JSON error %v, stderr:\n%s", code, err, stderr)
	}
	return report
}

func TestBenchPrintsEveryKindOnBothBackends(t *testing.T) {
	stdout, stderr, code := runBench(t, "--duration 20ms")
	if code != 0 {
		t.Fatalf("exit code %d, stderr:\n%s", code, stderr)
	}
	for want, times := range map[string]int{"udp://": 5, "quic://": 5, "reliable-": 5, "% of": 10} {
		if got := strings.Count(stdout, want); got != times {
			t.Errorf("%q appears %d times, want %d, in:\n%s", want, got, times, stdout)
		}
	}
	if !strings.Contains(stderr, "[10/10] unreliable-unordered on quic://") {
		t.Errorf("no progress in:\n%s", stderr)
	}
}

func TestBenchAppliesTheLink(t *testing.T) {
	report := runBenchJSON(t, "--kind reliable-ordered --backend udp --size 100 --duration 100ms --delay 10ms")
	if len(report.Results) != 1 || report.Size != 100 || report.ThroughputSize != 100 {
		t.Fatalf("got %+v", report)
	}
	if r := report.Results[0]; r.Delivered != r.Sent || r.RoundTrip["p50"] < 0.020 && r.Echoed > 1 {
		t.Errorf("got %+v, want everything delivered, and no sooner than the link allows", r)
	}
}

func TestBenchAgainstAServer(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	r, w := io.Pipe()
	served := make(chan int)
	go func() {
		code := run(ctx, []string{"bench", "--serve", "quic://127.0.0.1:0"}, nil, w, io.Discard)
		w.Close()
		served <- code
	}()
	line, _ := bufio.NewReader(r).ReadString('\n')
	url := strings.Trim(strings.TrimPrefix(line, "lanes bench "), "\"\n")

	report := runBenchJSON(t, "--kind reliable-unordered --duration 20ms "+url)
	if r := report.Results; len(r) != 1 || r[0].Backend != "quic" || r[0].Delivered == 0 || r[0].Delivered != r[0].Sent {
		t.Errorf("got %+v", r)
	}
	stop()
	if code := <-served; code != 0 {
		t.Errorf("the server's exit code is %d", code)
	}
}

func TestBenchRefusesBadInput(t *testing.T) {
	for args, want := range map[string]string{
		"--size 15":                           "from 16 to 1048576",
		"--size 1048577":                      "from 16 to 1048576",
		"--duration 0":                        "above zero",
		"--hz NaN":                            "from 1 to",
		"--backend tcp":                       "udp, quic or both",
		"--backend=":                          "udp, quic or both",
		"--kind fast":                         "reliable-ordered",
		"--kind=":                             "reliable-ordered",
		"--link nope":                         "choose from",
		"127.0.0.1:9":                         "udp:// or quic://",
		"--backend udp udp://127.0.0.1:9":     "scheme is the backend",
		"--serve udp://127.0.0.1:0 --loss 1%": "the end that measures",
		"--serve tcp://127.0.0.1:0":           "quic",
	} {
		if stdout, stderr, code := runBench(t, args); code == 0 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%s: exit code %d, stdout %q, stderr %q; want a failure that says %q", args, code, stdout, stderr, want)
		}
	}
}

func TestScaled(t *testing.T) {
	for x, want := range map[float64]string{
		0: "0 µs", 7: "7.00 µs", 42.42: "42.4 µs", 99.96: "100 µs", 999.6: "1.00 ms", 52_300: "52.3 ms", 1.5e9: "1500 s",
	} {
		if got := scaled(x, "µs", "ms", "s"); got != want {
			t.Errorf("%v: got %q, want %q", x, got, want)
		}
	}
}
