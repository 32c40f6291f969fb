package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestLinkFlags(t *testing.T) {
	for args, want := range map[string]string{
		"":                                     "perfect",
		"--loss 5% --delay 25ms":               "25ms delay, 5% loss",
		"--loss 0.5% --link lossy":             "25ms delay, 0.5% loss, MTU 1472",
		"--link lossy --loss 0 --mtu 0":        "25ms delay",
		"--rate 1.5Mbit --queue 1s":            "1.5 Mbit/s with 1s of queue",
		"--burst-loss 8% --burst-length 1s":    "8% of the time in outages of 1s",
		"--jitter 2ms --corrupt 1%":            "2ms jitter, 1% corrupted",
		"--duplicate 2% --reorder 3% --rate 0": "2% duplicated, 3% reordered",
		"--loss 1":                             "error: such as 5%",
		"--loss 101%":                          "error: 0% to 100%",
		"--loss NaN%":                          "error: 0% to 100%",
		"--rate 20":                            "error: such as 20mbit",
		"--rate 20mb":                          "error: such as 20mbit",
		"--rate=-1mbit":                        "error: such as 20mbit",
		"--delay=-1ms":                         "error: from 0 to 24h",
		"--link carrier-pigeon":                "error: choose from",
	} {
		cmd := new(cobra.Command)
		flags := addLinkFlags(cmd)
		err := cmd.ParseFlags(strings.Fields(args))
		link, linkErr := flags.link()
		if err == nil {
			err = linkErr
		}
		if wantErr, ok := strings.CutPrefix(want, "error: "); ok {
			if err == nil || !strings.Contains(err.Error(), wantErr) {
				t.Errorf("%q: got error %v, want one with %q", args, err, wantErr)
			}
		} else if err != nil || link.String() != want || flags.given() != (args != "") {
			t.Errorf("%q: got %q (given: %v) and error %v, want %q", args, link, flags.given(), err, want)
		}
	}
}
