package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lanes/lanes/bench/internal/report"
	"github.com/lanes/lanes/bench/internal/trial"
	"github.com/lanes/lanes/bench/internal/workload"
)

func TestMain(m *testing.M) {
	trial.RunIfChild()
	os.Exit(m.Run())
}

func runBriefly(t *testing.T, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	args = append([]string{"-rounds=1", "-clients=8", "-warmup=100ms", "-duration=200ms"}, args...)
	if err := run(t.Context(), args, &stdout, &stderr); err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	return stdout.String()
}

func TestEveryWorkloadRunsForEveryContestant(t *testing.T) {
	for _, w := range workload.All {
		t.Run(w.Name, func(t *testing.T) {
			t.Parallel()
			args := []string{"-json", "-workloads", w.Name}
			if w.Link != nil {
				args = append(args, "-duration=1s") // long enough for the slowest to deliver something
			}
			var rep report.Report
			if err := json.Unmarshal([]byte(runBriefly(t, args...)), &rep); err != nil {
				t.Fatal(err)
			}
			rows := rep.Workloads[0].Rows
			if len(rows) != len(w.Entries) || len(rep.Targets) == 0 {
				t.Errorf("%d rows for %d entries, and %d targets", len(rows), len(w.Entries), len(rep.Targets))
			}
			for _, row := range rows {
				if f := row.Figures[w.Metrics[0].Name]; f == nil || f.Median <= 0 {
					t.Errorf("%s has %+v for %s", row.Entry, f, w.Metrics[0].Name)
				}
			}
		})
	}
}

func TestTableProfilesAndPlots(t *testing.T) {
	dir := t.TempDir()
	table := runBriefly(t, "-workloads=pingpong", "-contestants=udp,quic-go", "-cpuprofile", dir, "-svg", dir)
	if !strings.Contains(table, "× quic-go") || strings.Contains(table, "kcp-go") {
		t.Errorf("want a ratio to quic-go, and no other peer, in:\n%s", table)
	}
	for _, name := range []string{"latency.svg", "ratios.svg", "pingpong.udp.server.1.pprof", "pingpong.quic-go.client.1.pprof"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Size() == 0 {
			t.Errorf("%s is missing or empty: %v", name, err)
		}
	}
}

func TestBadFlags(t *testing.T) {
	for args, want := range map[string]string{
		"-workloads bulk,nope":              `"nope" is not one of bulk, small`,
		"-contestants enet":                 `"enet" is not one of udp, quic`,
		"-rounds 0":                         "at least 1",
		"-duration -1s":                     "negative",
		"bulk":                              "-workloads",
		"-workloads lossy -contestants tcp": "none of these",
	} {
		if err := run(t.Context(), strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", args, err, want)
		}
	}
}
