package main

import "github.com/spf13/cobra"

func newBenchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "bench [URL]",
		Short: "Measure throughput, latency and delivery on each backend and kind of lane",
	}
}
