package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// openTerminal returns a terminal for a process, and what appears on it.
func openTerminal(t *testing.T) (*os.File, *output) {
	master := must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
	if err := unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	name := fmt.Sprint("/dev/pts/", must(unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)))
	terminal, screen := must(os.OpenFile(name, os.O_RDWR|unix.O_NOCTTY, 0)), new(output)
	t.Cleanup(func() {
		terminal.Close()
		master.Close()
	})
	go func() { _, _ = io.Copy(screen, master) }()
	return terminal, screen
}

func TestATerminalGetsOnlyText(t *testing.T) {
	t.Parallel()
	terminal, screen := openTerminal(t)
	listener := command(t, "listen udp://127.0.0.1:0")
	listener.Stdin, listener.Stdout = terminal, terminal
	dialer := command(t, "dial", listener.start().url())
	keys := dialer.typing()
	dialer.start()
	must(io.WriteString(keys, "\x1b]0;title\a\r\u009b\x9b\u202e\t\xc3"))
	screen.await(t, "\t")
	must(io.WriteString(keys, "\xa9\n"+strings.Repeat("\x00", 5000)+"end"))
	keys.Close()
	dialer.exits(exitOK)
	listener.exits(exitOK) // though nobody pressed Ctrl-D
	screen.await(t, "end")
	if want := "␛]0;title␇\uFFFD\uFFFD\uFFFD\té\r\n" + strings.Repeat("␀", 5000) + "end"; screen.String() != want {
		t.Errorf("got %.60q, want %.60q", screen, want)
	}
}

func TestProgressShowsOnATerminal(t *testing.T) {
	t.Parallel()
	terminal, screen := openTerminal(t)
	listener := command(t, "listen udp://127.0.0.1:0").start()
	dialer := command(t, "dial", listener.url())
	dialer.Stderr = terminal
	keys := dialer.typing()
	dialer.start()
	must(keys.Write(make([]byte, 20_000)))
	screen.await(t, `sent 20\.0 kB, received 0 B, .*B/s`)
	keys.Close()
	dialer.exits(exitOK)
	if listener.exits(exitOK); strings.Contains(listener.stderr.String(), "received") {
		t.Error("progress went to what is no terminal")
	}
}
