package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/lanes/lanes/bench/internal/contestant"
	"github.com/lanes/lanes/bench/internal/trial"
	"github.com/lanes/lanes/bench/internal/workload"
)

type options struct {
	workloads           []workload.Workload // cut down and adjusted as the flags say
	rounds              int
	serial, json        bool
	profileDir, plotDir string
}

func parseOptions(args []string, usage io.Writer) (options, error) {
	var (
		o                          options
		workloadNames, contestants []string
		duration, warmup           time.Duration
		clients                    int
	)
	for _, w := range workload.All {
		workloadNames = append(workloadNames, w.Name)
	}
	for _, c := range contestant.All {
		contestants = append(contestants, c.Name)
	}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	chooseFlag(flags, "workloads", &workloadNames)
	chooseFlag(flags, "contestants", &contestants)
	flags.IntVar(&o.rounds, "rounds", 5, "how many times each contestant runs each workload")
	flags.DurationVar(&duration, "duration", 0, "what is measured of each round (default: the workload's own)")
	flags.DurationVar(&warmup, "warmup", 0, "what runs before that (default: the workload's own)")
	flags.IntVar(&clients, "clients", 0, "connections in crowd and idle (default: the workload's own)")
	flags.BoolVar(&o.serial, "serial", false, "take turns on impaired links too, where contestants otherwise run at once")
	flags.BoolVar(&o.json, "json", false, "print JSON")
	flags.StringVar(&o.profileDir, "cpuprofile", "", "write a CPU profile of each server and client process to this `directory`")
	flags.StringVar(&o.plotDir, "svg", "", "draw latency.svg and ratios.svg in this `directory`")
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: choose with -workloads and -contestants", flags.Arg(0))
	case o.rounds < 1:
		return o, errors.New("-rounds must be at least 1")
	case duration < 0 || warmup < 0 || clients < 0:
		return o, errors.New("-duration, -warmup and -clients must not be negative")
	}

	for _, name := range workloadNames {
		w, _ := workload.ByName(name)
		w.Duration, w.Warmup = cmp.Or(duration, w.Duration), cmp.Or(warmup, w.Warmup)
		if w.Clients > 1 {
			w.Clients = cmp.Or(clients, w.Clients)
		}
		w.Entries = slices.DeleteFunc(slices.Clone(w.Entries), func(entry string) bool {
			return slices.ContainsFunc(trial.Contestants(entry), func(c string) bool { return !slices.Contains(contestants, c) })
		})
		if len(w.Entries) > 0 {
			o.workloads = append(o.workloads, w)
		}
	}
	if len(o.workloads) == 0 {
		return o, errors.New("none of these contestants takes part in these workloads")
	}
	return o, nil
}

// chooseFlag defines a flag that picks some of *names, which holds them all until then.
func chooseFlag(flags *flag.FlagSet, name string, names *[]string) {
	all := *names
	flags.Func(name, "a comma-separated `list` out of "+strings.Join(all, ", ")+" (default: all)", func(list string) error {
		*names = strings.Split(list, ",")
		for _, chosen := range *names {
			if !slices.Contains(all, chosen) {
				return fmt.Errorf("%q is not one of %s", chosen, strings.Join(all, ", "))
			}
		}
		return nil
	})
}
