// Package report sums up the rounds, holds them against the targets, and prints and draws the result.
package report

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/lanes/lanes/bench/internal/workload"
)

// Report is the result of one run. Its JSON form is what the -json flag prints.
type Report struct {
	Machine   string    `json:"machine"`
	Workloads []*Table  `json:"workloads"`
	Targets   []Verdict `json:"targets"`
}

// A Table is one workload's result.
type Table struct {
	Name    string  `json:"name"`
	About   string  `json:"about"`
	Seconds float64 `json:"seconds"` // of each round
	Clients int     `json:"clients"`
	Rows    []*Row  `json:"rows"`

	metrics []workload.Metric
}

// A Row is one entry's result in one workload.
type Row struct {
	Entry    string             `json:"entry"`
	Figures  map[string]*Figure `json:"figures"` // by metric
	Failures []string           `json:"failures,omitempty"`

	latencies []time.Duration // of all rounds
}

// A Figure is one metric over the rounds.
type Figure struct {
	Median float64   `json:"median"`
	Rounds []float64 `json:"rounds"`
}

// New returns an empty report.
func New() *Report {
	return &Report{Machine: fmt.Sprintf("%s %s/%s, %d cores", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())}
}

// Add adds a table for w, with a row for each of its entries.
func (r *Report) Add(w workload.Workload) *Table {
	t := &Table{Name: w.Name, About: w.About, Seconds: w.Duration.Seconds(), Clients: w.Clients, metrics: w.Metrics}
	for _, entry := range w.Entries {
		t.Rows = append(t.Rows, &Row{Entry: entry, Figures: map[string]*Figure{}})
	}
	r.Workloads = append(r.Workloads, t)
	return t
}

// Record adds a round to the row, or its failure. Different rows may be recorded concurrently.
func (t *Table) Record(row *Row, o workload.Outcome, err error) error {
	var values []float64
	for i := 0; err == nil && i < len(t.metrics); i++ {
		values = append(values, t.metrics[i].Of(o))
		if math.IsNaN(values[i]) || math.IsInf(values[i], 0) {
			err = errors.New("messages did not arrive, so there is no figure for " + t.metrics[i].Name)
		}
	}
	if err != nil {
		row.Failures = append(row.Failures, err.Error())
		return err
	}
	for i, m := range t.metrics {
		if row.Figures[m.Name] == nil {
			row.Figures[m.Name] = new(Figure)
		}
		row.Figures[m.Name].add(values[i])
	}
	row.latencies = append(row.latencies, o.Latencies()...)
	return nil
}

func (f *Figure) add(value float64) {
	f.Rounds = append(f.Rounds, value)
	sorted := slices.Sorted(slices.Values(f.Rounds))
	f.Median = (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
