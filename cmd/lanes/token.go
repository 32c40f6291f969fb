package main

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanes/lanes/cmd/lanes/internal/keyfile"
	"github.com/lanes/lanes/token"
)

const never = "never"

func newTokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Mint and inspect connect tokens",
		Example: `  lanes keygen token.key
  lanes token new player.token --token-key-file token.key --client-id 42 --server 192.0.2.1:4000
  lanes token inspect player.token`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newTokenNewCommand(), newTokenInspectCommand())
	return cmd
}

func newTokenNewCommand() *cobra.Command {
	var claims token.Claims
	var expires, userData string
	cmd := &cobra.Command{
		Use:   "new [FILE] --client-id ID --server IP:PORT...",
		Short: "Mint a connect token",
		Long: `Mint a connect token, in base64. It admits once, and is as secret as a password.

It goes to a new FILE that only you can read, or else to standard output.`,
		Example: `  lanes token new player.token --token-key-file token.key --client-id 42 --server 192.0.2.1:4000
  LANES_TOKEN_KEY=$(cat token.key) lanes token new --client-id 7 --server 192.0.2.1:4000 --expires 720h`,
		Args: cobra.MaximumNArgs(1),
	}
	flags := cmd.Flags()
	tokenKeySecret.addFlag(cmd, "seal it with the key in this `file`")
	addProtocolIDFlag(cmd, &claims.ProtocolID)
	flags.Uint64Var(&claims.ClientID, "client-id", 0, "the `number` that names the holder")
	flags.Func("server", "an `IP:PORT` at which it is good; may be repeated", appender(&claims.Servers, parseAddrPort))
	flags.StringVar(&expires, "expires", "1h", "stop admitting after this `duration`, or never")
	flags.DurationVar(&claims.Timeout, "timeout", token.DefaultTimeout, "end a connection that is silent for this `duration`; negative is never")
	flags.StringVar(&userData, "user-data", "", "`text` of up to 256 bytes that only the server can read")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		key, err := tokenKeySecret.load(cmd)
		life, _ := time.ParseDuration(expires)
		switch {
		case err != nil:
			return err
		case key == nil:
			return usagef(`give the server's key with --token-key-file or LANES_TOKEN_KEY; "lanes keygen" makes one`)
		case !flags.Changed("client-id"):
			return usagef("name the holder, such as --client-id 42")
		case len(claims.Servers) == 0:
			return usagef("name the server, such as --server 192.0.2.1:4000")
		case expires == never:
			claims.NeverExpires = true
		case life < time.Second:
			return usagef("--expires is %q; it must be a duration of 1s or more, such as 90s or 720h, or never", expires)
		default:
			claims.Expires = time.Now().Add(life)
		}
		claims.UserData = []byte(userData)
		minted, err := token.Mint(key, claims)
		if err != nil {
			return usageError{err}
		}
		return emitSecret(cmd, args, minted)
	}
	return cmd
}

func newTokenInspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect [FILE]",
		Short: "Show what a connect token says",
		Long: `Show what the token in FILE, or on standard input, says. Its session keys are never shown.

With the server's key, the seal is checked, and the client ID and user data are shown too.`,
		Example: `  lanes token inspect player.token
  lanes token inspect --token-key-file token.key < player.token`,
		Args: cobra.MaximumNArgs(1),
	}
	tokenKeySecret.addFlag(cmd, "open it with the key in this `file`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		key, err := tokenKeySecret.load(cmd)
		if err != nil {
			return err
		}
		raw, err := readToken(cmd, args)
		if err != nil {
			return err
		}
		public, err := token.Parse(raw)
		if err != nil {
			return err
		}
		var private *token.Private
		if key != nil {
			if private, err = token.Open(key, public.ProtocolID, public.Request()); err != nil {
				return fmt.Errorf("%w; without a key, its public part is shown", err)
			}
			public.Servers, public.Timeout = private.Servers, private.Timeout // the copies that the seal vouches for
		}
		return printToken(cmd.OutOrStdout(), public, private)
	}
	return cmd
}

func readToken(cmd *cobra.Command, args []string) ([]byte, error) {
	if len(args) == 0 || args[0] == "-" {
		raw, err := keyfile.Decode(cmd.InOrStdin())
		return tokenSecret.vet("standard input", raw, err)
	}
	raw, err := keyfile.Read(args[0])
	return tokenSecret.vet(strconv.Quote(args[0]), raw, err)
}

func printToken(out io.Writer, public *token.Public, private *token.Private) error {
	expires, timeout := never, "none"
	if !public.Expires.IsZero() {
		if expires = public.Expires.UTC().Format(time.RFC3339); !public.Expires.After(time.Now()) {
			expires += " (expired)"
		}
	}
	if public.Timeout >= 0 {
		timeout = public.Timeout.String()
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "Protocol ID\t%#x\nCreated\t%s\nExpires\t%s\nTimeout\t%s\n",
		public.ProtocolID, public.Created.UTC().Format(time.RFC3339), expires, timeout)
	for _, server := range public.Servers {
		fmt.Fprintf(w, "Server\t%v\n", server)
	}
	if private == nil {
		fmt.Fprintln(w, "Seal\tnot checked: that takes --token-key-file")
	} else {
		fmt.Fprintf(w, "Seal\tgood\nClient ID\t%d\nUser data\t%q\n", private.ClientID, bytes.TrimRight(private.UserData, "\x00"))
	}
	return w.Flush()
}
