package report

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// WriteText prints a table for each workload, and then the targets.
func (r *Report) WriteText(w io.Writer) error {
	tw := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintf(tw, "%s. Each figure is the median of the rounds (least–most).\n", r.Machine)
	for _, t := range r.Workloads {
		t.writeText(tw)
	}
	if len(r.Targets) > 0 {
		fmt.Fprintln(tw, "\nTargets")
	}
	for _, v := range r.Targets {
		relation, result := "≤", "MISSED"
		if v.AtLeast {
			relation = "≥"
		}
		if v.Met {
			result = "met"
		}
		fmt.Fprintf(tw, "  %s\t%s\t%s\t%s\t%s %s\t%s\n",
			v.Workload, v.Entry, v.Metric, v.quantity(v.Value), relation, number(v.Bound), result)
	}
	return tw.Flush()
}

func (t *Table) writeText(w io.Writer) {
	fmt.Fprintf(w, "\n%s: %s\n  \trounds of %gs", t.Name, t.About, t.Seconds)
	for _, m := range t.metrics {
		fmt.Fprintf(w, "\t%s", m.Name)
	}
	fmt.Fprintln(w)
	for _, row := range t.Rows {
		cells, rounds := make([]string, len(t.metrics)), 0
		for i, m := range t.metrics {
			cells[i] = "-"
			if f := row.Figures[m.Name]; f != nil {
				rounds = len(f.Rounds)
				cells[i] = fmt.Sprintf("%s (%s–%s)", number(f.Median), number(slices.Min(f.Rounds)), number(slices.Max(f.Rounds)))
			}
		}
		failed := ""
		if len(row.Failures) > 0 {
			failed = fmt.Sprintf(", and %d FAILED", len(row.Failures))
		}
		fmt.Fprintf(w, "  %s\t%d%s\t%s\n", row.Entry, rounds, failed, strings.Join(cells, "\t"))
	}
}

// Latest describes the row's last round.
func (t *Table) Latest(row *Row) string {
	var parts []string
	for _, m := range t.metrics {
		rounds := row.Figures[m.Name].Rounds
		parts = append(parts, number(rounds[len(rounds)-1])+" "+m.Name)
	}
	return strings.Join(parts, ", ")
}

// number keeps three digits, without an exponent.
func number(x float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}
