// Bench measures lanes beside quic-go, kcp-go and TCP with TLS, and holds the result against the project's
// targets. The method and the flags are in docs/bench.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"

	"github.com/lanes/lanes/bench/internal/report"
	"github.com/lanes/lanes/bench/internal/trial"
	"github.com/lanes/lanes/bench/internal/workload"
)

func main() {
	trial.RunIfChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// run prints what it has measured even if a round fails or ctx ends, and then returns that as an error.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	opts, err := parseOptions(args, stderr)
	if err != nil {
		return err
	}
	for _, dir := range []string{opts.profileDir, opts.plotDir} {
		if dir != "" {
			if err := os.MkdirAll(dir, 0o777); err != nil {
				return err
			}
		}
	}

	r := runner{options: opts, progress: stderr}
	rep := report.New()
	for _, w := range opts.workloads {
		if ctx.Err() == nil {
			r.runWorkload(ctx, w, rep.Add(w))
		}
	}
	rep.Judge()

	if opts.json {
		encoder := json.NewEncoder(stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(rep)
	} else {
		err = rep.WriteText(stdout)
	}
	if opts.plotDir != "" {
		err = errors.Join(err, rep.WritePlots(opts.plotDir))
	}
	if r.failures > 0 {
		err = errors.Join(err, fmt.Errorf("%d of the trials failed", r.failures))
	}
	return errors.Join(err, context.Cause(ctx))
}

type runner struct {
	options

	mu       sync.Mutex
	progress io.Writer
	failures int
}

func (r *runner) runWorkload(ctx context.Context, w workload.Workload, table *report.Table) {
	for round := range r.rounds {
		var trials sync.WaitGroup
		for i := range table.Rows {
			row := table.Rows[(i+round)%len(table.Rows)] // a different entry leads each round
			trials.Go(func() { r.runTrial(ctx, w, round+1, table, row) })
			if w.Link == nil || r.serial {
				trials.Wait()
			}
		}
		trials.Wait()
	}
}

func (r *runner) runTrial(ctx context.Context, w workload.Workload, round int, table *report.Table, row *report.Row) {
	outcome, err := trial.Trial{Workload: w, Entry: row.Entry, Round: round, ProfileDir: r.profileDir}.Run(ctx)
	if ctx.Err() != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintf(r.progress, "%-9s %d/%d  %-16s  ", w.Name, round, r.rounds, row.Entry)
	if err := table.Record(row, outcome, err); err != nil {
		r.failures++
		fmt.Fprintln(r.progress, "FAILED:", err)
		return
	}
	fmt.Fprintln(r.progress, table.Latest(row))
}
