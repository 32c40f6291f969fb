package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/term"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/cmd/lanes/internal/measure"
)

type benchReport struct {
	Server         string        `json:"server"`
	Link           string        `json:"link,omitempty"`
	ThroughputSize int           `json:"throughput_size"`
	Size           int           `json:"size"`
	Seconds        float64       `json:"seconds"`
	Results        []benchResult `json:"results"`
}

type benchResult struct {
	Backend           string  `json:"backend"`
	Kind              string  `json:"kind"`
	BitsPerSecond     float64 `json:"bits_per_second"`
	MessagesPerSecond float64 `json:"messages_per_second"`
	Hz                float64 `json:"hz"`
	Sent              uint64  `json:"sent"`
	Delivered         uint64  `json:"delivered"`
	Echoed            int     `json:"echoed"`
	// RoundTrip lacks the percentiles that there were too few echoes for.
	RoundTrip map[string]float64 `json:"round_trip_seconds"`
}

var benchPercentiles = []int{50, 90, 99}

func newBenchReport(plan measure.Plan, args []string) *benchReport {
	r := &benchReport{Server: "this process", ThroughputSize: plan.Large, Size: plan.Small, Seconds: plan.Duration.Seconds()}
	if len(args) > 0 {
		r.Server, _, _ = strings.Cut(args[0], "?")
	}
	if plan.Link != nil {
		r.Link = plan.Link.String()
	}
	return r
}

func (r *benchReport) add(backend string, kind lanes.Kind, m measure.Result) {
	roundTrip := map[string]float64{}
	for _, p := range benchPercentiles {
		if d, ok := m.Percentile(p); ok {
			roundTrip[fmt.Sprint("p", p)] = d.Seconds()
		}
	}
	r.Results = append(r.Results, benchResult{
		Backend: backend, Kind: kind.String(),
		BitsPerSecond: m.BitsPerSecond, MessagesPerSecond: m.MessagesPerSecond,
		Hz: m.Hz, Sent: m.Sent, Delivered: m.Delivered, Echoed: len(m.RoundTrips), RoundTrip: roundTrip,
	})
}

func (r *benchReport) writeJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

func (r *benchReport) writeTable(w io.Writer) error {
	tw := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(tw, "Server: %s. ", r.Server)
	if r.Link != "" {
		fmt.Fprintf(tw, "Link, each way: %s. ", r.Link)
	}
	fmt.Fprintf(tw, "Each figure took %v.\n\n", time.Duration(r.Seconds*float64(time.Second)))
	fmt.Fprintln(tw, "KIND\tBACKEND\tTHROUGHPUT\tMESSAGES\tRTT p50\tp90\tp99\tDELIVERED")
	for i, m := range r.Results {
		kind := m.Kind
		if i > 0 && r.Results[i-1].Kind == kind {
			kind = ""
		}
		fmt.Fprintf(tw, "%s\t%s://\t%s\t%s\t", kind, m.Backend,
			scaled(m.BitsPerSecond, "bit/s", "kbit/s", "Mbit/s", "Gbit/s"), scaled(m.MessagesPerSecond, "/s", "k/s", "M/s"))
		for _, p := range benchPercentiles {
			cell := "-"
			if seconds, ok := m.RoundTrip[fmt.Sprint("p", p)]; ok {
				cell = scaled(seconds*1e6, "µs", "ms", "s")
			}
			fmt.Fprint(tw, cell, "\t")
		}
		// Rounded down, so that only all of them are 100%.
		fmt.Fprintf(tw, "%.1f%% of %d\n", float64(1000*m.Delivered/m.Sent)/10, m.Sent)
	}
	fmt.Fprintf(tw, "\nThroughput (%d-byte messages) and messages (%d-byte) are what arrived of a flat-out sender.\n",
		r.ThroughputSize, r.Size)
	fmt.Fprintf(tw, "Round trips and delivery are of %d-byte messages at a steady rate, with no queue ahead of them.\n", r.Size)
	return tw.Flush()
}

// scaled writes x with three digits, in the largest of units that fits. Each is a thousand of the one before.
func scaled(x float64, units ...string) string {
	for ; x >= 999.5 && len(units) > 1; units = units[1:] {
		x /= 1000
	}
	decimals := 0
	for limit := 99.95; x > 0 && x < limit && decimals < 2; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(x, 'f', decimals, 64) + " " + units[0]
}

// benchProgress rewrites one line on a terminal, and elsewhere adds a line for each measurement.
type benchProgress struct {
	w           io.Writer
	terminal    bool
	step, steps int
	line        string
}

const benchProgressWidth = 64

func newBenchProgress(w io.Writer, steps int) *benchProgress {
	f, ok := w.(*os.File)
	return &benchProgress{w: w, steps: steps, terminal: ok && term.IsTerminal(int(f.Fd()))}
}

func (p *benchProgress) begin(name string) {
	p.step++
	p.line = fmt.Sprintf("[%d/%d] %s", p.step, p.steps, name)
	if !p.terminal {
		fmt.Fprintln(p.w, p.line)
	}
}

func (p *benchProgress) phase(name string) { p.show(p.line + ", " + name) }

func (p *benchProgress) clear() { p.show("") }

func (p *benchProgress) show(line string) {
	if p.terminal {
		fmt.Fprintf(p.w, "\r%*s\r%s", benchProgressWidth, "", line)
	}
}
