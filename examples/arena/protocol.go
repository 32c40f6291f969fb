package main

import (
	"encoding"
	"encoding/binary"
	"errors"
	"strings"
	"time"
	"unicode"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/handler"
)

const (
	talkLane  = iota // logins, the roster and chat: all of it, in order
	scoreLane        // points add up in any order, so none need wait for another
	steerLane        // only the last direction matters, but that one must arrive
	frameLane        // the next frame is here sooner than a lost one could be resent
	pingLane         // a resent ping would measure nothing
)

// transport returns the settings of every connection, at both ends.
func transport() *lanes.Config {
	return &lanes.Config{
		ProtocolID: 0x6172656e61_01, // "arena", version 1
		MaxClients: 500, MaxMessageSize: 256 << 10,
		Lanes: []lanes.LaneConfig{
			talkLane:  {Name: "talk", Kind: lanes.ReliableOrdered},
			scoreLane: {Name: "score", Kind: lanes.ReliableUnordered},
			steerLane: {Name: "steer", Kind: lanes.ReliableSequenced, Priority: 1},
			frameLane: {Name: "frame", Kind: lanes.UnreliableSequenced, Priority: 1},
			pingLane:  {Name: "ping", Kind: lanes.UnreliableUnordered, Priority: 1},
		},
	}
}

const (
	width, height = 56, 14
	tick          = 100 * time.Millisecond
	maxName       = 14  // runes
	maxText       = 120 // runes
	keptLines     = 1000
	compressFrom  = 256 // bytes

	codeRefused = 1
)

// The packets.
type (
	hello  struct{ Status bool }
	status struct{ Online, OnField int }

	login struct {
		Name      string
		PublicKey []byte
	}
	welcome struct {
		ID        int
		PublicKey []byte
	}

	// A board opens each stay in the lobby or on the field. The packets that follow it are changes to it.
	board struct {
		Players []standing
		Chat    []line
	}
	standing struct {
		ID    int
		Name  string
		Score int
	}
	arrived struct {
		ID   int
		Name string
	}
	departed struct{ ID int }
	scored   struct{ IDs []int } // a point each
	say      struct{ Text string }
	line     struct {
		Number     int
		Name, Text string
	}
	notice struct{ Text string }
	cross  struct{} // from the lobby to the field, or back
	steer  struct{ DX, DY int }
	ping   struct{ Sent time.Duration }

	frame struct{ Pieces []piece }
)

var codec = handler.NewCodec(
	handler.Packet[hello](1), handler.Packet[status](2), handler.Packet[login](3), handler.Packet[welcome](4),
	handler.Packet[board](5), handler.Packet[arrived](6), handler.Packet[departed](7), handler.Packet[scored](8),
	handler.Packet[say](9), handler.Packet[line](10), handler.Packet[notice](11), handler.Packet[cross](12),
	handler.Packet[steer](13), handler.Packet[ping](14), handler.Packet[frame](15),
)

type cell struct{ X, Y int }

// A piece is a player, or a coin if its ID is zero.
type piece struct {
	cell
	ID int
}

var _ encoding.BinaryAppender = (*frame)(nil)

// AppendBinary keeps a frame of 200 players within one packet, which JSON would not.
func (f *frame) AppendBinary(b []byte) ([]byte, error) {
	for _, p := range f.Pieces {
		b = binary.AppendUvarint(append(b, byte(p.X), byte(p.Y)), uint64(p.ID))
	}
	return b, nil
}

func (f *frame) UnmarshalBinary(b []byte) error {
	f.Pieces = make([]piece, 0, len(b)/3)
	for len(b) > 0 {
		id, n := binary.Uvarint(b[min(2, len(b)):])
		if n <= 0 || b[0] >= width || b[1] >= height {
			return errors.New("a piece is cut short or off the field")
		}
		f.Pieces, b = append(f.Pieces, piece{cell{int(b[0]), int(b[1])}, int(id)}), b[2+n:]
	}
	return nil
}

// plain cuts text to a number of runes, and replaces those that a terminal would act on.
func plain(text string, most int) string {
	return strings.Map(func(r rune) rune {
		switch most--; {
		case most < 0:
			return -1
		case !unicode.IsPrint(r):
			return '?'
		}
		return r
	}, text)
}

func remember(chat []line, l line) []line {
	return append(last(chat, keptLines-1), l)
}

func last[T any](s []T, n int) []T { return s[max(0, len(s)-n):] }
