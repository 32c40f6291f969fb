package netsim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	ms          = time.Millisecond
	mbit        = 1_000_000
	ethernetMTU = 1472
)

var presets = map[string]Link{
	"perfect": {},

	// Sketches of everyday links. The figures are plausible, not measured.
	"lan":       {Rate: 1000 * mbit, Queue: 5 * ms, Delay: ms / 4, MTU: ethernetMTU},
	"broadband": {Rate: 100 * mbit, Queue: 50 * ms, Delay: 10 * ms, MTU: ethernetMTU},
	"wifi":      {Rate: 50 * mbit, Queue: 50 * ms, Delay: 10 * ms, Jitter: 8 * ms, KeepOrder: true, Loss: 0.005, MTU: ethernetMTU},
	"mobile":    {Rate: 10 * mbit, Queue: 200 * ms, Delay: 35 * ms, Jitter: 20 * ms, KeepOrder: true, Loss: 0.005, BurstLoss: 0.01, BurstLength: 50 * ms, MTU: 1372},
	"satellite": {Rate: 20 * mbit, Queue: 300 * ms, Delay: 300 * ms, Loss: 0.005, MTU: ethernetMTU},
	"hostile":   {Delay: 25 * ms, Jitter: 10 * ms, Loss: 0.2, Duplicate: 0.05, Reorder: 0.05, Corrupt: 0.01, MTU: 1232},

	// The links of the benchmarks that bear these names.
	"lossy":     {Delay: 25 * ms, Loss: 0.05, MTU: ethernetMTU},
	"fading":    {Delay: 60 * ms, BurstLoss: 0.08, BurstLength: 20 * ms, MTU: ethernetMTU},
	"lossybulk": {Rate: 50 * mbit, Queue: 50 * ms, Delay: 25 * ms, Loss: 0.02, MTU: ethernetMTU},
	"mixed":     {Rate: 20 * mbit, Queue: 250 * ms, Delay: 25 * ms, MTU: ethernetMTU},
}

// Preset returns the link with one of the names in [PresetNames].
func Preset(name string) (Link, error) {
	link, ok := presets[name]
	if !ok {
		return Link{}, fmt.Errorf("netsim: no link is named %q; choose from %s", name, strings.Join(PresetNames(), ", "))
	}
	return link, nil
}

// PresetNames returns the names that [Preset] knows, sorted.
func PresetNames() []string { return slices.Sorted(maps.Keys(presets)) }
