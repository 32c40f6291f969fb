package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/cmd/lanes/internal/keyfile"
	"github.com/lanes/lanes/token"
)

// minSharedKey is the least that [lanes.Config] takes.
const minSharedKey = 16

// A secret comes from a file or the environment, and never from the command line, which other users can see.
type secret struct {
	flag, env string
	maker     string // the command that makes one
	check     func([]byte) error
}

var (
	sharedKeySecret = secret{"key-file", "LANES_KEY", "lanes keygen", func(key []byte) error {
		if _, err := token.Parse(key); err == nil {
			return errors.New("it is a token, which goes with --token-file, and not a key")
		}
		if len(key) < minSharedKey {
			return fmt.Errorf("it has %d bytes, and a key needs at least %d", len(key), minSharedKey)
		}
		return nil
	}}
	tokenKeySecret = secret{"token-key-file", "LANES_TOKEN_KEY", "lanes keygen", func(key []byte) error {
		if len(key) != token.KeySize {
			return fmt.Errorf("it has %d bytes, and a token key has %d", len(key), token.KeySize)
		}
		return nil
	}}
	tokenSecret = secret{"token-file", "LANES_TOKEN", "lanes token new", func(b []byte) error {
		_, err := token.Parse(b)
		return err
	}}
)

func (s secret) addFlag(cmd *cobra.Command, usage string) {
	cmd.Flags().String(s.flag, "", usage+" (or set "+s.env+")")
}

// load returns nil if the command does not take the secret, or was not given it.
func (s secret) load(cmd *cobra.Command) (value []byte, err error) {
	flag := cmd.Flags().Lookup(s.flag)
	text, inEnv := os.LookupEnv(s.env)
	switch {
	case flag == nil:
		return nil, nil
	case flag.Changed:
		value, err = keyfile.Read(flag.Value.String())
		return s.vet(fmt.Sprintf("--%s %q", s.flag, flag.Value), value, err)
	case inEnv:
		value, err = keyfile.Decode(strings.NewReader(text))
		return s.vet(s.env, value, err)
	}
	return nil, nil
}

// vet checks what was read from source.
func (s secret) vet(source string, value []byte, err error) ([]byte, error) {
	if err == nil {
		err = s.check(value)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; %q makes one", source, err, s.maker)
	}
	return value, nil
}

// configFlags are the flags from which a command makes its [lanes.Config].
type configFlags struct {
	cmd         *cobra.Command
	identity    string
	protocolID  uint64
	publicAddrs []netip.AddrPort
	timeout     time.Duration
	verbose     bool
}

func addDialerFlags(cmd *cobra.Command) *configFlags {
	tokenSecret.addFlag(cmd, "connect with the token in this `file`")
	return addSharedFlags(cmd)
}

func addListenerFlags(cmd *cobra.Command) *configFlags {
	tokenKeySecret.addFlag(cmd, "admit only holders of a token sealed with the key in this `file`")
	f := addSharedFlags(cmd)
	cmd.Flags().StringVar(&f.identity, "identity", "", "keep the identity in this `file`, made on first use, so that the pin survives a restart")
	cmd.Flags().Func("public-addr", "an `IP:PORT` that dialers use, behind a NAT or a proxy; may be repeated",
		appender(&f.publicAddrs, parseAddrPort))
	return f
}

func addSharedFlags(cmd *cobra.Command) *configFlags {
	f, flags := &configFlags{cmd: cmd}, cmd.Flags()
	sharedKeySecret.addFlag(cmd, "prove both ends by the key in this `file`")
	addProtocolIDFlag(cmd, &f.protocolID)
	addProfileFlag(cmd)
	flags.DurationVarP(&f.timeout, "timeout", "w", 10*time.Second, "give up on a dial, or on a peer that is gone, after this `duration`")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "log each connection and refusal")
	return f
}

func addProtocolIDFlag(cmd *cobra.Command, id *uint64) {
	cmd.Flags().Uint64Var(id, "protocol-id", 0, "the `number` that names the application, such as 7 or 0x1f")
}

// config is where every command that connects gets its settings.
func (f *configFlags) config() (cfg lanes.Config, err error) {
	if f.timeout <= 0 {
		return cfg, usagef("--timeout is %v; it must be above zero", f.timeout)
	}
	level := slog.LevelWarn
	if f.verbose {
		level = slog.LevelInfo
	}
	cfg = lanes.Config{
		ProtocolID: f.protocolID, PublicAddrs: f.publicAddrs, Timeout: f.timeout, Linger: f.timeout,
		Logger: slog.New(slog.NewTextHandler(f.cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level})),
	}
	if cfg.SharedKey, err = sharedKeySecret.load(f.cmd); err != nil {
		return cfg, err
	}
	if cfg.Token, err = tokenSecret.load(f.cmd); err != nil {
		return cfg, err
	}
	if cfg.TokenKey, err = tokenKeySecret.load(f.cmd); err != nil {
		return cfg, err
	}
	if f.cmd.Flags().Changed("identity") {
		cert, err := keyfile.Identity(f.identity)
		if err != nil {
			return cfg, fmt.Errorf("--identity %q: %w", f.identity, err)
		}
		cfg.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	}
	cfg.Trace, err = startProfiler(f.cmd)
	return cfg, err
}

// appender returns the setter of a flag that may be repeated.
func appender[T any](list *[]T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		value, err := parse(text)
		*list = append(*list, value)
		return err
	}
}

func parseAddrPort(text string) (netip.AddrPort, error) {
	addr, err := netip.ParseAddrPort(text)
	if err != nil || addr.Port() == 0 {
		return addr, errors.New("want an IP address and a port, such as 192.0.2.1:4000 or [2001:db8::1]:4000")
	}
	return addr, nil
}
