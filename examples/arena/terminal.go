package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	"golang.org/x/term"
)

const (
	openScreen  = "\x1b[?1049h\x1b[?25l\x1b[?7l" // the alternate screen, with no cursor and no wrapping
	closeScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	chatRows    = 5

	keyInterrupt, keyEscape, keyDelete = '\x03', '\x1b', '\x7f'
)

// The arrows, as readKeys gives them.
const (
	keyUp rune = -1 - iota
	keyDown
	keyRight
	keyLeft
)

var steering = map[rune]steer{
	keyUp: {0, -1}, keyDown: {0, 1}, keyLeft: {-1, 0}, keyRight: {1, 0},
	'w': {0, -1}, 's': {0, 1}, 'a': {-1, 0}, 'd': {1, 0}, ' ': {},
}

// playInTerminal shows the game and takes keys, until the player quits or the connection ends.
func playInTerminal(ctx context.Context, c *client) error {
	fd := int(os.Stdin.Fd())
	before, err := term.MakeRaw(fd)
	if err != nil {
		return fmt.Errorf("play needs a terminal: %w", err)
	}
	defer term.Restore(fd, before) //nolint:errcheck // There is nothing else to try.
	fmt.Print(openScreen)
	defer fmt.Print(closeScreen)

	keys := make(chan rune)
	go readKeys(os.Stdin, keys)
	var ui screen
	for ticks := time.Tick(tick / 2); ; {
		select {
		case key, ok := <-keys:
			if !ok || !ui.press(key, c.command) {
				return nil
			}
		case <-ticks:
			var picture string
			c.look(func(v *view) { picture = ui.draw(v) })
			fmt.Print(picture)
		case <-c.done:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

func readKeys(from io.Reader, keys chan<- rune) {
	defer close(keys)
	for in := bufio.NewReader(from); ; {
		key, _, err := in.ReadRune()
		if err != nil {
			return
		}
		if key != keyEscape || in.Buffered() < 2 {
			keys <- key
			continue
		}
		// A sequence is "[" or "O", parameters, and a final byte from '@' up. The arrows end in A to D.
		_, _ = in.Discard(1)
		var final byte
		for final < '@' && in.Buffered() > 0 {
			final, _ = in.ReadByte()
		}
		if final >= 'A' && final <= 'D' {
			keys <- keyUp - rune(final-'A')
		}
	}
}

// A screen is the state of the terminal's user: steering, or typing a line of chat.
type screen struct {
	typing bool
	draft  []rune
}

// press acts on a key, and reports whether to go on.
func (s *screen) press(key rune, command func(any)) bool {
	way, steers := steering[key]
	switch {
	case key == keyInterrupt || key == 'q' && !s.typing:
		return false
	case key == '\t':
		command(cross{})
	case key == '\r' || key == '\n':
		if len(s.draft) > 0 {
			command(say{string(s.draft)})
		}
		*s = screen{typing: !s.typing}
	case key == keyEscape:
		*s = screen{}
	case key == keyDelete || key == '\b':
		s.draft = s.draft[:max(0, len(s.draft)-1)]
	case s.typing && unicode.IsPrint(key):
		s.draft = append(s.draft, key)[:min(len(s.draft)+1, maxText)]
	case steers:
		command(way)
	}
	return true
}

// draw returns a whole picture, of 80 by 24 cells.
func (s *screen) draw(v *view) string {
	standings, border := v.standings(), "+"+strings.Repeat("-", width)+"+"
	rows := []string{
		fmt.Sprintf("ARENA   %d online   your score %d   ping %d ms", len(standings), v.scores[v.id], v.ping.Milliseconds()),
		border,
	}
	for y, cells := range drawField(v) {
		row := "|" + string(cells) + "|"
		if y < len(standings) {
			row += fmt.Sprintf(" %4d %s", standings[y].Score, standings[y].Name)
		}
		rows = append(rows, row)
	}
	rows = append(rows, border)
	chat := last(v.chat, chatRows)
	for _, l := range chat {
		rows = append(rows, l.Name+": "+l.Text)
	}
	rows = append(append(rows, make([]string, chatRows-len(chat))...), v.notice)
	if s.typing {
		rows = append(rows, "say: "+string(last(s.draft, 70))+"_")
	} else {
		rows = append(rows, "arrows or wasd: run   space: stop   tab: lobby/field   enter: chat   q: quit")
	}
	for i, row := range rows {
		rows[i] = plain(row, 80) + "\x1b[K"
	}
	return "\x1b[H" + strings.Join(rows, "\r\n")
}

func drawField(v *view) (field [height][]byte) {
	for y := range field {
		field[y] = bytes.Repeat([]byte{' '}, width)
	}
	if !v.onField {
		copy(field[height/2][4:], "The lobby. Press tab to run (@) for coins ($).")
	}
	for _, p := range v.pieces {
		switch at := &field[p.Y][p.X]; {
		case p.ID == v.id:
			*at = '@'
		case *at == '@':
		case p.ID == 0:
			*at = '$'
		default:
			*at = 'o'
		}
	}
	return field
}
