package main

import (
	"cmp"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanes/lanes/netsim"
)

// linkFlags are the flags that describe a simulated link.
type linkFlags struct {
	seed    uint64
	preset  string
	changes []func(*netsim.Link) // one for each impairment given, to apply over the preset
}

// addLinkFlags adds the flags to cmd.
func addLinkFlags(cmd *cobra.Command) *linkFlags {
	f, flags := new(linkFlags), cmd.Flags()
	flags.StringVar(&f.preset, "link", "",
		"start from a `preset`: "+strings.Join(netsim.PresetNames(), ", "))
	flags.Func("delay", "one-way delay, a `duration` such as 25ms",
		setter(f, time.ParseDuration, func(l *netsim.Link) *time.Duration { return &l.Delay }))
	flags.Func("jitter", "add a random delay of up to this `duration`",
		setter(f, time.ParseDuration, func(l *netsim.Link) *time.Duration { return &l.Jitter }))
	flags.Func("loss", "lose this `percentage` of packets at random, such as 5%",
		setter(f, parsePercent, func(l *netsim.Link) *float64 { return &l.Loss }))
	flags.Func("burst-loss", "spend this `percentage` of the time in outages",
		setter(f, parsePercent, func(l *netsim.Link) *float64 { return &l.BurstLoss }))
	flags.Func("burst-length", "mean `duration` of an outage (default 20ms)",
		setter(f, time.ParseDuration, func(l *netsim.Link) *time.Duration { return &l.BurstLength }))
	flags.Func("duplicate", "deliver this `percentage` of packets twice",
		setter(f, parsePercent, func(l *netsim.Link) *float64 { return &l.Duplicate }))
	flags.Func("reorder", "hold back this `percentage` of packets while others pass",
		setter(f, parsePercent, func(l *netsim.Link) *float64 { return &l.Reorder }))
	flags.Func("corrupt", "flip a bit in this `percentage` of packets",
		setter(f, parsePercent, func(l *netsim.Link) *float64 { return &l.Corrupt }))
	flags.Func("rate", "limit the link to this `rate`, such as 500kbit, 20mbit or 1gbit",
		setter(f, parseBitRate, func(l *netsim.Link) *int64 { return &l.Rate }))
	flags.Func("queue", "drop a packet that would wait longer than this `duration` for the rate (default 50ms)",
		setter(f, time.ParseDuration, func(l *netsim.Link) *time.Duration { return &l.Queue }))
	flags.Func("mtu", "drop packets with more UDP payload than this many `bytes`",
		setter(f, strconv.Atoi, func(l *netsim.Link) *int { return &l.MTU }))
	flags.Uint64Var(&f.seed, "seed", 1, "seed of the link's randomness")
	_ = cmd.RegisterFlagCompletionFunc("link", cobra.FixedCompletions(netsim.PresetNames(), cobra.ShellCompDirectiveNoFileComp))
	return f
}

func setter[T any](f *linkFlags, parse func(string) (T, error), field func(*netsim.Link) *T) func(string) error {
	return func(text string) error {
		value, err := parse(text)
		f.changes = append(f.changes, func(l *netsim.Link) { *field(l) = value })
		return err
	}
}

// given reports whether any flag asked for a link.
func (f *linkFlags) given() bool { return f.preset != "" || len(f.changes) > 0 }

// link returns the preset, changed by the other flags whatever their order.
func (f *linkFlags) link() (netsim.Link, error) {
	link, err := netsim.Preset(cmp.Or(f.preset, "perfect"))
	if err != nil {
		return link, err
	}
	for _, change := range f.changes {
		change(&link)
	}
	return link, link.Validate()
}

// parsePercent insists on the sign, as a bare 1 could mean one packet in a hundred or all of them.
func parsePercent(text string) (float64, error) {
	number, signed := strings.CutSuffix(text, "%")
	percent, err := strconv.ParseFloat(number, 64)
	if err == nil && (percent == 0 || signed && percent > 0 && percent <= 100) {
		return percent / 100, nil
	}
	return 0, errors.New("want a percentage from 0% to 100%, such as 5%")
}

// parseBitRate reads rates as tc(8) writes them. Zero, for no limit, needs no unit.
func parseBitRate(text string) (int64, error) {
	units := map[string]float64{"bit": 1, "kbit": 1e3, "mbit": 1e6, "gbit": 1e9}
	number := strings.TrimRight(strings.ToLower(text), "kmgbit")
	value, err := strconv.ParseFloat(number, 64)
	if err == nil {
		rate := value * units[strings.ToLower(text)[len(number):]]
		if value == 0 || rate >= 1 && rate < math.MaxInt64 {
			return int64(math.Round(rate)), nil
		}
	}
	return 0, errors.New("want a number of bit, kbit, mbit or gbit a second, such as 20mbit")
}
