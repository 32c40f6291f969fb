package handler_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/lanes/lanes/handler"
)

type point struct{ X, Y byte }

func (p *point) AppendBinary(b []byte) ([]byte, error) { return append(b, p.X, p.Y), nil }

func (p *point) UnmarshalBinary(b []byte) error {
	if len(b) != 2 {
		return errors.New("a point has two bytes")
	}
	p.X, p.Y = b[0], b[1]
	return nil
}

type writeOnly struct{}

func (writeOnly) AppendBinary(b []byte) ([]byte, error) { return b, nil }

var reusing = handler.NewCodec(handler.Packet[note](1).Reused(), handler.Packet[point](2).Reused(), handler.Packet[login](300))

func TestCodecWireForm(t *testing.T) {
	for want, packet := range map[string]any{
		"\x02\x03\x04":                &point{3, 4},
		"\x01{\"N\":5,\"Text\":\"\"}": &note{N: 5},
		"\xac\x02{\"Key\":null}":      &login{},
	} {
		value := reflect.ValueOf(packet).Elem()
		for _, sent := range []any{packet, value.Interface()} {
			if data, name, err := reusing.Append(nil, sent); err != nil || string(data) != want || name != value.Type().Name() {
				t.Errorf("%#v became %q, %q, %v", sent, data, name, err)
			}
		}
		if got, err := reusing.Decode([]byte(want), nil); err != nil || !reflect.DeepEqual(got, packet) {
			t.Errorf("%q became %#v, %v", want, got, err)
		}
	}
}

func TestOnlyAReusedTypeIsReused(t *testing.T) {
	for c, reused := range map[handler.Codec]bool{codec: false, reusing: true} {
		last := &note{1, "old"}
		got, err := c.Decode([]byte("\x01{\"N\":2}"), last)
		if must(t, err); *got.(*note) != (note{N: 2}) || (got == any(last)) != reused {
			t.Errorf("with reuse %v, got %+v and the last is %+v", reused, got, last)
		}
	}
	buf, last := []byte{2, 3, 4}, any(new(point))
	if n := testing.AllocsPerRun(100, func() {
		last, _ = reusing.Decode(buf, last)
		buf, _, _ = reusing.Append(buf[:0], last)
	}); n != 0 {
		t.Errorf("a round trip makes %v allocations", n)
	}
}

func TestNewCodecNamesMistakes(t *testing.T) {
	for want, types := range map[string][]handler.PacketType{
		"both have the ID 1": {handler.Packet[note](1), handler.Packet[login](1)},
		"has two IDs":        {handler.Packet[note](1), handler.Packet[note](2)},
		"is a pointer":       {handler.Packet[*note](1)},
		"or neither":         {handler.Packet[writeOnly](1)},
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got the panic %q, want %q", got, want)
				}
			}()
			handler.NewCodec(types...)
		}()
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{"", "\x80", "\x01{}", "\x01null", "\x02\x03\x04", "\x02\x03", strings.Repeat("\xff", 11)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if packet, err := reusing.Decode(data, nil); err == nil {
			_, _, err = reusing.Append(nil, packet)
			must(t, err)
		}
	})
}
