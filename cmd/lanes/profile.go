package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/profiler"
)

func addProfileFlag(cmd *cobra.Command) {
	cmd.Flags().String("profile", "", "show live traffic on a web page at `[HOST:]PORT`; HOST is 127.0.0.1 unless given")
}

// startProfiler serves the page if --profile asks for it, and returns the [lanes.Config.Trace], or else nil.
func startProfiler(cmd *cobra.Command) (func(*lanes.Conn) *lanes.Trace, error) {
	flag := cmd.Flags().Lookup("profile")
	if !flag.Changed {
		return nil, nil
	}
	p := profiler.New(nil)
	url, err := p.Start(cmd.Context(), flag.Value.String())
	if err != nil {
		return nil, fmt.Errorf("--profile %q: %w", flag.Value, err)
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "The profiler is at", url)
	return p.Trace, nil
}
