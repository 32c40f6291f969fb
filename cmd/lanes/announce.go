package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// announce prints the URL to dial, for a listener that was asked for at another.
func announce(cmd *cobra.Command, asked, url string) {
	fmt.Fprintln(cmd.ErrOrStderr(), "Listening on", url)
	if strings.Contains(url, "//127.0.0.1:") && !strings.Contains(asked, "127.0.0.1") {
		fmt.Fprintln(cmd.ErrOrStderr(), "From another machine, put this one's address in place of 127.0.0.1.")
	}
}
