package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lanes/lanes"
)

// The exit codes.
const (
	exitOK          = 0
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130 // as a shell reports SIGINT
)

// A usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// oneURL is the [cobra.PositionalArgs] of a command that takes a URL.
func oneURL(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return usagef("want one URL, such as udp://127.0.0.1:4000, and got %d arguments", len(args))
	}
	return nil
}

// inFlags rewords the library's advice, which names the fields of a Config.
var inFlags = strings.NewReplacer(
	"lanes: ", "",
	"a Config.Token, a Config.SharedKey, or a Config.TLS whose RootCAs vouch for it", "--token-file or --key-file",
	"Config.PublicAddrs", "--public-addr",
	"Config.ProtocolID", "--protocol-id",
	"Config.Token", "--token-file",
	"Config.TLS", "--identity",
)

var advice = map[lanes.Cause]string{
	lanes.ErrWrongSharedKey:  "Give both ends the same --key-file or LANES_KEY.",
	lanes.ErrNoToken:         "A listener with --token-key-file goes with a dialer with --token-file.",
	lanes.ErrBadToken:        "Mint the token with the listener's --token-key-file.",
	lanes.ErrTokenExpired:    `"lanes token new" mints another.`,
	lanes.ErrWrongProtocolID: "Give the listener the --protocol-id of the dialer or its token.",
	lanes.ErrLanesDiffer:     `"lanes tunnel" goes with "lanes tunnel serve", and "lanes dial" needs no ?lane= of its own.`,
	lanes.ErrUntrusted:       "Dial the whole URL that the listener printed. Its pin changes at each start unless it has --identity.",
}

// explain returns a failure as the user reads it: what happened, and then what to do, if that is known.
func explain(err error) string {
	text := inFlags.Replace(err.Error())
	if closed, ok := errors.AsType[*lanes.CloseError](err); ok && advice[closed.Cause] != "" {
		text += "\n" + advice[closed.Cause]
	}
	return text
}
