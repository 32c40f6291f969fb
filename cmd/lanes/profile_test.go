//go:build unix

package main

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/lanes/lanes/profiler"
)

// awaitProfiled waits until a command's profiler, which must be on loopback, has seen a message.
func awaitProfiled(t *testing.T, p *process) {
	t.Helper()
	url := p.stderr.await(t, `The profiler is at (http://127\.0\.0\.1:\d+/)\n`)
	for start := time.Now(); time.Since(start) < patience; time.Sleep(10 * time.Millisecond) {
		var snapshot profiler.Snapshot
		answer, err := http.Get(url + "?format=json")
		if err != nil {
			t.Fatal(err)
		}
		err = json.NewDecoder(answer.Body).Decode(&snapshot)
		if answer.Body.Close(); err != nil {
			t.Fatal(err)
		}
		if len(snapshot.Types) > 0 {
			return
		}
	}
	t.Error("the profiler shows no traffic")
}

func TestProfileShowsTraffic(t *testing.T) {
	onBothBackends(t, func(t *testing.T, p path) {
		listener, _ := converse(t, p, "--profile :0")
		awaitProfiled(t, listener)
	})
	t.Run("bench", func(t *testing.T) {
		server := command(t, "bench --serve udp://127.0.0.1:0 --profile 0").start()
		url := strings.Trim(server.stdout.await(t, `lanes bench (\S+)\n`), `"`)
		awaitProfiled(t, command(t, "bench --profile 0", url).start())
		awaitProfiled(t, server)
	})
	command(t, "listen udp://127.0.0.1:0 --profile nowhere").start().exits(exitFailure, "--profile", "HOST:PORT")
}
