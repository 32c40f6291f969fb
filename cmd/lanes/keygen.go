package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/lanes/lanes/cmd/lanes/internal/keyfile"
	"github.com/lanes/lanes/token"
)

func newKeygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen [FILE]",
		Short: "Make a shared key or a token key",
		Long: `Make a key of 32 random bytes, in base64, for --key-file or --token-key-file.

It goes to a new FILE that only you can read, or else to standard output.`,
		Example: `  lanes keygen tunnel.key
  export LANES_KEY=$(lanes keygen)`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key := make([]byte, token.KeySize)
			rand.Read(key)
			return emitSecret(cmd, args, key)
		},
	}
}

// emitSecret writes to the new file that args names, if any, or to standard output.
func emitSecret(cmd *cobra.Command, args []string, secret []byte) error {
	if len(args) == 0 || args[0] == "-" {
		_, err := cmd.OutOrStdout().Write(keyfile.Encode(secret))
		return err
	}
	switch err := keyfile.Create(args[0], keyfile.Encode(secret)); {
	case errors.Is(err, fs.ErrExist):
		return fmt.Errorf("%q exists, and is left as it is: remove it first, or choose another name", args[0])
	case err != nil:
		return fmt.Errorf("cannot write %q: %w", args[0], err)
	}
	return nil
}
