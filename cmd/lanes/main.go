// Lanes is the command line of package lanes. Run "lanes help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)   // a second signal ends the process at once
	signal.Ignore(syscall.SIGPIPE) // a closed pipe is an error like any other, of which the peer is told
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run executes one command line and returns its exit code.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }
	cmd, err := root.ExecuteContextC(ctx)
	_, misused := errors.AsType[usageError](err)
	switch {
	case err == nil:
		return exitOK
	case ctx.Err() != nil:
		return exitInterrupted
	case misused || !parsed:
		fmt.Fprintf(stderr, "lanes: %v\nRun \"%s --help\" for examples.\n", err, cmd.CommandPath())
		return exitUsage
	}
	fmt.Fprintln(stderr, "lanes:", explain(err))
	return exitFailure
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "lanes",
		Short: "Reliable and unreliable lanes on one encrypted connection, over udp:// or quic://",
		Example: `  lanes listen udp://127.0.0.1:4000 > copy.tar
  lanes dial udp://127.0.0.1:4000 < backup.tar
  lanes help tunnel`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		newListenCommand(),
		newDialCommand(),
		newTunnelCommand(),
		newPingCommand(),
		newNetsimCommand(),
		newBenchCommand(),
		newKeygenCommand(),
		newTokenCommand(),
	)
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
