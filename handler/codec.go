package handler

import (
	"encoding"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/lanes/lanes"
)

// A Codec turns packets into messages and back. It must be safe for concurrent use.
type Codec interface {
	// Append appends the packet's encoding to buf. name is that of its type, and labels the message.
	Append(buf []byte, packet any) (data []byte, name string, err error)
	// Decode returns the packet in data, which it must not keep. last is the packet that it last returned for
	// the connection, or nil, in case it can be reused. The peer is told the text of an error.
	Decode(data []byte, last any) (packet any, err error)
}

// A PacketType ties a Go type to its ID, for [NewCodec].
type PacketType struct {
	id      uint32
	typ     reflect.Type
	name    string
	new     func() any
	is      func(packet any) bool
	reused  bool
	appends bool
}

// Packet gives the type T an ID. A T or a *T may be sent, and a *T is received.
func Packet[T any](id uint32) PacketType {
	typ := reflect.TypeFor[T]()
	_, appends := any(new(T)).(encoding.BinaryAppender)
	return PacketType{
		id: id, typ: typ, name: typ.Name(), appends: appends,
		new: func() any { return new(T) },
		is:  func(packet any) bool { _, ok := packet.(*T); return ok },
	}
}

// Reused spares an allocation for each of a run of packets of this type, by decoding into the last one.
// A handler must then not keep the packet. An UnmarshalBinary method must set all of it.
func (p PacketType) Reused() PacketType {
	p.reused = true
	return p
}

// NewCodec returns a codec whose messages are a type's ID, as a uvarint, and then the packet: in its own form
// if it has the methods of [encoding.BinaryAppender] and [encoding.BinaryUnmarshaler], and otherwise as JSON.
// It panics if an ID or a type is given twice, or a type is a pointer or has only one of those methods.
func NewCodec(types ...PacketType) Codec {
	c := &typeCodec{byID: make(map[uint64]*PacketType), byType: make(map[uintptr]*PacketType)}
	for _, p := range types {
		_, unmarshals := p.new().(encoding.BinaryUnmarshaler)
		switch other := c.byID[uint64(p.id)]; {
		case other != nil:
			panic(fmt.Sprintf("handler: %v and %v both have the ID %d", other.typ, p.typ, p.id))
		case c.byType[keyOf(p.typ)] != nil:
			panic(fmt.Sprintf("handler: %v has two IDs", p.typ))
		case p.typ.Kind() == reflect.Pointer:
			panic(fmt.Sprintf("handler: %v is a pointer: give Packet the type %v", p.typ, p.typ.Elem()))
		case p.appends != unmarshals:
			panic(fmt.Sprintf("handler: %v needs both of AppendBinary and UnmarshalBinary, or neither", p.typ))
		}
		c.byID[uint64(p.id)], c.byType[keyOf(p.typ)], c.byType[keyOf(reflect.PointerTo(p.typ))] = &p, &p, &p
	}
	return c
}

type typeCodec struct {
	byID   map[uint64]*PacketType
	byType map[uintptr]*PacketType
}

// keyOf returns a type's address, which hashes much faster than the interface.
func keyOf(t reflect.Type) uintptr { return reflect.ValueOf(t).Pointer() }

func (c *typeCodec) Append(buf []byte, packet any) (_ []byte, name string, err error) {
	if packet == nil {
		return nil, "", errors.New("the packet is nil")
	}
	p := c.byType[keyOf(reflect.TypeOf(packet))]
	if p == nil {
		return nil, "", fmt.Errorf("the type %T was not given to NewCodec", packet)
	}
	buf = binary.AppendUvarint(buf, uint64(p.id))
	if !p.is(packet) { // its methods may need a pointer
		pointer := reflect.New(p.typ)
		pointer.Elem().Set(reflect.ValueOf(packet))
		packet = pointer.Interface()
	}
	if p.appends {
		buf, err = packet.(encoding.BinaryAppender).AppendBinary(buf)
		return buf, p.name, err
	}
	body, err := json.Marshal(packet)
	return append(buf, body...), p.name, err
}

func (c *typeCodec) Decode(data []byte, last any) (packet any, err error) {
	id, n := binary.Uvarint(data)
	if n <= 0 {
		return nil, errors.New("it does not start with a type ID")
	}
	p := c.byID[id]
	if p == nil {
		return nil, fmt.Errorf("no type has the ID %d", id)
	}
	if packet = last; !p.reused || !p.is(last) {
		packet = p.new()
	}
	if p.appends {
		err = packet.(encoding.BinaryUnmarshaler).UnmarshalBinary(data[n:])
	} else {
		reflect.ValueOf(packet).Elem().SetZero()
		err = json.Unmarshal(data[n:], packet)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.name, err)
	}
	return packet, nil
}

// maxKept is the largest buffer that is kept for the next message.
const maxKept = 64 << 10

// An encoder holds the memory that encoding a packet needs.
type encoder struct {
	buf   []byte
	opts  []lanes.SendOption
	label string // of the first of those
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// encode returns the message, and its options with its label in front. Both last until the next call.
func (e *encoder) encode(codec Codec, packet any, opts []lanes.SendOption) ([]byte, []lanes.SendOption, error) {
	if codec == nil {
		return nil, nil, fmt.Errorf("handler: there is no Codec to encode %T: set one, or send raw data", packet)
	}
	data, name, err := codec.Append(e.buf[:0], packet)
	if err != nil {
		return nil, nil, fmt.Errorf("handler: encoding %T: %w", packet, err)
	}
	if cap(data) <= maxKept {
		e.buf = data
	}
	if e.opts == nil || name != e.label {
		e.opts, e.label = append(e.opts[:0], lanes.WithLabel(name)), name
	}
	e.opts = append(e.opts[:1], opts...)
	return data, e.opts, nil
}

// Send sends a packet on a plain connection, as [Transitions.Send] does.
func Send(c *lanes.Conn, codec Codec, lane int, packet any, opts ...lanes.SendOption) error {
	return withEncoded(codec, packet, opts, func(data []byte, opts []lanes.SendOption) error {
		return c.Send(lane, data, opts...)
	})
}

// Broadcast encodes a packet once, and sends it as [lanes.Group.Broadcast] does.
func Broadcast(g *lanes.Group, codec Codec, lane int, packet any, opts ...lanes.SendOption) error {
	return withEncoded(codec, packet, opts, func(data []byte, opts []lanes.SendOption) error {
		return g.Broadcast(lane, data, opts...)
	})
}

func withEncoded(codec Codec, packet any, opts []lanes.SendOption, send func([]byte, []lanes.SendOption) error) error {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	data, opts, err := e.encode(codec, packet, opts)
	if err != nil {
		return err
	}
	return send(data, opts)
}
