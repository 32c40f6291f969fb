package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/cmd/lanes/internal/measure"
)

var benchBackends = []string{"udp", "quic"}

// The time of each phase. A slow or distant link needs longer to show what it can do.
const (
	benchLoopbackDuration = 600 * time.Millisecond
	benchLinkDuration     = 2 * time.Second
)

type benchCommand struct {
	serve    string
	backends []string
	kinds    []string
	size     int
	duration time.Duration
	hz       float64
	json     bool
	link     *linkFlags
}

func newBenchCommand() *cobra.Command {
	var b benchCommand
	cmd := &cobra.Command{
		Use:   "bench [URL]",
		Short: "Measure throughput, latency and delivery on each backend and kind of lane",
		Long: `Measure throughput, latency and delivery on each backend and kind of lane.

Without a URL both ends run in this process, on loopback. To measure a real path, run
"lanes bench --serve URL" on one machine and the command that it prints on the other.

Throughput and message rate are what the receiver counts while the sender goes flat out.
Round trips and the share delivered are of messages sent at a steady rate, with nothing
queued ahead of them. Every message is checked on arrival.`,
		Example: `  lanes bench
  lanes bench --loss 5% --delay 25ms --kind reliable-ordered
  lanes bench --link mobile --backend udp --size 1000 --json
  lanes bench --serve udp://192.0.2.1:9000`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("serve") {
				return b.runServer(cmd, args)
			}
			return b.runClient(cmd, args)
		},
	}
	var kinds []string
	for _, kind := range measure.Kinds {
		kinds = append(kinds, kind.String())
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&b.backends, "backend", benchBackends, "`backends` to measure")
	flags.StringSliceVar(&b.kinds, "kind", kinds, "`kinds` of lane to measure")
	flags.IntVar(&b.size, "size", 0, "`bytes` in each message (default 32768 for throughput, 64 for the rest)")
	flags.DurationVar(&b.duration, "duration", 0, fmt.Sprintf(
		"length of each measurement (default %v, or %v with a URL or a link)", benchLoopbackDuration, benchLinkDuration))
	flags.Float64Var(&b.hz, "hz", 500, "most `messages` a second while latency is measured")
	flags.BoolVar(&b.json, "json", false, "print JSON")
	flags.StringVar(&b.serve, "serve", "", "be the far end for another machine, listening on this `URL`")
	addProfileFlag(cmd)
	b.link = addLinkFlags(cmd)
	return cmd
}

func (b *benchCommand) runServer(cmd *cobra.Command, args []string) error {
	allowed := 1
	if cmd.Flags().Changed("profile") {
		allowed++
	}
	if len(args) > 0 || cmd.Flags().NFlag() > allowed {
		return usagef("--serve takes nothing but its URL and --profile: give other flags to the end that measures")
	}
	trace, err := startProfiler(cmd)
	if err != nil {
		return err
	}
	server, err := measure.Listen(b.serve, trace)
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "lanes bench \"%s\"\n", server.URL())
	fmt.Fprintln(cmd.ErrOrStderr(), "Run that on the other machine, with an address that reaches this one. Ctrl-C stops serving.")
	return server.Serve(cmd.Context())
}

func (b *benchCommand) runClient(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		u, err := url.Parse(args[0])
		if err != nil || !slices.Contains(benchBackends, u.Scheme) {
			return usagef("%q is not a udp:// or quic:// URL, as \"lanes bench --serve\" prints", args[0])
		}
		if cmd.Flags().Changed("backend") {
			return usagef("--backend cannot go with a URL, whose scheme is the backend")
		}
		b.backends = []string{u.Scheme}
	}
	plan, err := b.plan(cmd, len(args) > 0)
	if err != nil {
		return usageError{err}
	}
	kinds, err := b.parseKinds()
	if err != nil {
		return usagef("--kind: %s", explain(err))
	}
	if plan.Trace, err = startProfiler(cmd); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	urls := args
	if len(urls) == 0 {
		if urls, err = serveOnLoopback(ctx, b.backends); err != nil {
			return err
		}
	}
	report := newBenchReport(plan, args)
	err = b.measureAll(ctx, plan, kinds, urls, report, cmd.ErrOrStderr())
	if len(report.Results) == 0 {
		return err
	}
	if b.json {
		return errors.Join(err, report.writeJSON(cmd.OutOrStdout()))
	}
	return errors.Join(err, report.writeTable(cmd.OutOrStdout()))
}

// plan checks the flags, and returns what all measurements have in common.
func (b *benchCommand) plan(cmd *cobra.Command, remote bool) (measure.Plan, error) {
	plan := measure.Plan{Large: 32 << 10, Small: 64, Duration: benchLoopbackDuration, Hz: b.hz, Seed: b.link.seed}
	if remote || b.link.given() {
		plan.Duration = benchLinkDuration
	}
	if cmd.Flags().Changed("duration") {
		plan.Duration = b.duration
	}
	if cmd.Flags().Changed("size") {
		plan.Large, plan.Small = b.size, b.size
	}
	link, err := b.link.link()
	if b.link.given() {
		plan.Link = &link
	}
	switch {
	case plan.Small < measure.MinSize || plan.Small > measure.MaxSize:
		err = fmt.Errorf("--size is %d; it must be from %d to %d bytes", b.size, measure.MinSize, measure.MaxSize)
	case plan.Duration <= 0:
		err = fmt.Errorf("--duration is %v; it must be above zero", b.duration)
	case !(b.hz >= 1 && b.hz <= 1e6):
		err = fmt.Errorf("--hz is %v; it must be from 1 to 1000000", b.hz)
	case len(b.backends) == 0 || slices.ContainsFunc(b.backends, func(s string) bool { return !slices.Contains(benchBackends, s) }):
		err = fmt.Errorf("--backend is %q; it must be udp, quic or both", b.backends)
	}
	return plan, err
}

func (b *benchCommand) parseKinds() ([]lanes.Kind, error) {
	if len(b.kinds) == 0 {
		return nil, errors.New("name a kind, such as reliable-ordered")
	}
	kinds := make([]lanes.Kind, len(b.kinds))
	for i, name := range b.kinds {
		var err error
		if kinds[i], err = lanes.ParseKind(name); err != nil {
			return nil, err
		}
	}
	return kinds, nil
}

// serveOnLoopback runs a server for each backend until ctx ends, and returns their URLs.
func serveOnLoopback(ctx context.Context, backends []string) ([]string, error) {
	var urls []string
	for _, backend := range backends {
		server, err := measure.Listen(backend+"://127.0.0.1:0", nil)
		if err != nil {
			return nil, err
		}
		urls = append(urls, server.URL())
		go server.Serve(ctx) //nolint:errcheck // The next dial reports a server that has failed.
	}
	return urls, nil
}

// measureAll fills the report until something fails. Backends take turns, so that a change in the machine's
// load falls on both.
func (b *benchCommand) measureAll(ctx context.Context, plan measure.Plan, kinds []lanes.Kind, urls []string,
	report *benchReport, stderr io.Writer,
) error {
	progress := newBenchProgress(stderr, len(kinds)*len(urls))
	defer progress.clear()
	plan.OnPhase = progress.phase
	for _, plan.Kind = range kinds {
		for i, backend := range b.backends {
			name := fmt.Sprintf("%v on %s://", plan.Kind, backend)
			progress.begin(name)
			plan.URL = urls[i]
			result, err := plan.Run(ctx)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			report.add(backend, plan.Kind, result)
		}
	}
	return nil
}
