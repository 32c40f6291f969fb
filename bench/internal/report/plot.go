package report

import (
	"fmt"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/lanes/lanes/bench/internal/contestant"
	"github.com/lanes/lanes/bench/internal/workload"
)

const panelWidth = 16 * vg.Centimeter

// familyColors can be told apart with any common kind of colour blindness.
var familyColors = map[string]color.Color{
	"udp":     color.RGBA{0x00, 0x72, 0xb2, 0xff},
	"quic":    color.RGBA{0x56, 0xb4, 0xe9, 0xff},
	"quic-go": color.RGBA{0xd5, 0x5e, 0x00, 0xff},
	"kcp-go":  color.RGBA{0x00, 0x9e, 0x73, 0xff},
	"tcp":     color.RGBA{0x77, 0x77, 0x77, 0xff},
}

// WritePlots draws latency.svg and ratios.svg in dir, each if the report has something for it.
func (r *Report) WritePlots(dir string) error {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	var panels []*plot.Plot
	for _, t := range r.Workloads {
		if slices.ContainsFunc(t.Rows, func(row *Row) bool { return len(row.latencies) > 0 }) {
			p, err := t.latencyPlot()
			if err != nil {
				return err
			}
			panels = append(panels, p)
		}
	}
	if len(panels) > 0 {
		if err := writePanels(filepath.Join(dir, "latency.svg"), 8*vg.Centimeter, panels...); err != nil {
			return err
		}
	}
	ratios := slices.DeleteFunc(slices.Clone(r.Targets), func(v Verdict) bool { return v.Against == "" || v.Value <= 0 })
	if len(ratios) == 0 {
		return nil
	}
	p, err := ratioPlot(ratios)
	if err != nil {
		return err
	}
	return writePanels(filepath.Join(dir, "ratios.svg"), vg.Length(len(ratios)+2)*1.2*vg.Centimeter, p)
}

// latencyPlot draws latency against percentile, on a scale that gives each further nine the same room.
func (t *Table) latencyPlot() (*plot.Plot, error) {
	const nines, steps = 3, 120
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = t.Name, "percentile", "one way, ms"
	unit := time.Millisecond
	if t.metrics[0].Name == workload.MedianRTT {
		unit, p.Y.Label.Text = time.Microsecond, "round trip, µs"
	}
	p.X.Tick.Marker = plot.ConstantTicks{
		{Value: math.Log10(2), Label: "50"}, {Value: 1, Label: "90"}, {Value: 2, Label: "99"}, {Value: 3, Label: "99.9"},
	}
	p.Y.Scale, p.Y.Tick.Marker = plot.LogScale{}, plot.TickerFunc(logTicks)
	p.Legend.Top, p.Legend.Left, p.Legend.XOffs = true, true, panelWidth*0.64
	p.Add(lightGrid())

	drawn := map[string]int{} // by family
	for _, row := range t.Rows {
		if len(row.latencies) == 0 {
			continue
		}
		slices.Sort(row.latencies)
		points := make(plotter.XYs, steps+1)
		for i := range points {
			x := float64(i) * nines / steps
			latency := max(workload.Quantile(row.latencies, 1-math.Pow(10, -x)), time.Microsecond)
			points[i] = plotter.XY{X: x, Y: float64(latency) / float64(unit)}
		}
		line, err := plotter.NewLine(points)
		if err != nil {
			return nil, err
		}
		c, _ := contestant.ByName(row.Entry)
		line.Color, line.Width, line.Dashes = familyColors[c.Family], 1.5, plotutil.Dashes(drawn[c.Family])
		drawn[c.Family]++
		p.Add(line)
		p.Legend.Add(row.Entry, line)
	}
	p.X.Max = nines * 1.45 // room for the legend
	p.Y.Min, p.Y.Max = p.Y.Min/1.25, p.Y.Max*1.25
	return p, nil
}

// logTicks marks 1, 2, 3 and 5 in each decade.
func logTicks(least, most float64) (ticks []plot.Tick) {
	for decade := math.Pow(10, math.Floor(math.Log10(least))); decade <= most; decade *= 10 {
		for _, value := range []float64{decade, 2 * decade, 3 * decade, 5 * decade} {
			ticks = append(ticks, plot.Tick{Value: value, Label: number(value)})
		}
	}
	return ticks
}

func lightGrid() *plotter.Grid {
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 0xe4}, color.Gray{Y: 0xe4}
	return grid
}

// ratioPlot draws how many times better than its peer each entry is, with a mark at the target.
func ratioPlot(ratios []Verdict) (*plot.Plot, error) {
	p := plot.New()
	p.X.Label.Text = "times better than the peer"
	var (
		goals    plotter.XYs
		captions plotter.XYLabels
	)
	slices.Reverse(ratios) // the axis counts upwards
	for i, v := range ratios {
		value, goal := v.Value, v.Bound
		if !v.AtLeast {
			value, goal = 1/value, 1/goal
		}
		bar, err := plotter.NewBarChart(plotter.Values{value}, 4*vg.Millimeter)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.Color, bar.LineStyle.Width = true, float64(i), familyColors[v.Entry], 0
		p.Add(bar)
		goals = append(goals, plotter.XY{X: goal, Y: float64(i)})
		captions.XYs = append(captions.XYs, plotter.XY{Y: float64(i)})
		captions.Labels = append(captions.Labels,
			fmt.Sprintf("%s (%s): %s:// against %s, %s ×", v.Workload, v.Metric, v.Entry, v.Against, number(value)))
	}
	marks, err := plotter.NewScatter(goals)
	if err != nil {
		return nil, err
	}
	marks.Shape, marks.Radius = draw.PyramidGlyph{}, 4
	labels, err := plotter.NewLabels(captions)
	if err != nil {
		return nil, err
	}
	labels.Offset = vg.Point{Y: 9}
	p.Add(marks, labels)
	p.Legend.Add("target", marks)
	p.HideY()
	p.X.Max, p.Y.Min, p.Y.Max = p.X.Max*1.05, -0.9, float64(len(ratios))-0.5
	return p, nil
}

// writePanels lays the plots out two abreast.
func writePanels(name string, panelHeight vg.Length, panels ...*plot.Plot) error {
	columns := min(len(panels), 2)
	tiles := draw.Tiles{Cols: columns, Rows: (len(panels) + 1) / 2, PadX: 12, PadY: 12, PadLeft: 6, PadRight: 6, PadTop: 6, PadBottom: 6}
	svg := vgsvg.New(vg.Length(tiles.Cols)*panelWidth, vg.Length(tiles.Rows)*panelHeight)
	canvas := draw.New(svg)
	canvas.SetColor(color.White)
	canvas.Fill(canvas.Path())
	for i, p := range panels {
		p.Draw(tiles.At(canvas, i%columns, i/columns))
	}
	var text strings.Builder
	if _, err := svg.WriteTo(&text); err != nil {
		return err
	}
	// Few readers have Liberation Sans, and these have the same widths.
	portable := strings.ReplaceAll(text.String(), "Liberation Sans", "Liberation Sans,Arial,Helvetica,sans-serif")
	return os.WriteFile(name, []byte(portable), 0o666)
}
