package udpbackend

import (
	"encoding/binary"

	"github.com/lanes/lanes/internal/protect"
)

// The layouts here are those of docs/protocol.md, "Packets".

const version = 1

// A packetType is bits 3 to 1 of a packet's first byte, below the version and above the key phase.
type packetType byte

const (
	typeInitial packetType = iota
	typeHandshake
	typeAdmission
	typeData
	typeKnock
	typeCookie
	typeReset
	typeRefusal
)

const (
	// baseMTU is the UDP payload that every path is taken to carry.
	baseMTU = 1200

	idSize     = 8
	cookieSize = 20
	tokenSize  = 16

	prefixSize = 1 + idSize
	// headerSize is that of Data packets, and of a listener's handshake packets.
	headerSize = prefixSize + protect.NumberSize
	// cookiePacketSize is also where a dialer's handshake packets have their number.
	cookiePacketSize = prefixSize + idSize + cookieSize
	dialerHeaderSize = cookiePacketSize + protect.NumberSize

	minDataSize = headerSize + 1 + protect.TagSize
	knockSize   = 64
	resetSize   = 1 + tokenSize

	// These follow the prefix in every version of the protocol.
	knockMagic   = "lanes/kn"
	refusalMagic = "lanes/no"
)

// A connID names a connection at the end that receives the packet.
type connID uint64

type (
	cookie     [cookieSize]byte
	resetToken [tokenSize]byte
)

func (t packetType) firstByte() byte { return version<<4 | byte(t)<<1 }

func versionOf(packet []byte) byte    { return packet[0] >> 4 }
func typeOf(packet []byte) packetType { return packetType(packet[0] >> 1 & 7) }
func idOf(packet []byte) connID       { return readID(packet[1:]) }
func readID(b []byte) connID          { return connID(binary.BigEndian.Uint64(b)) }

func (id connID) append(b []byte) []byte { return binary.BigEndian.AppendUint64(b, uint64(id)) }

func appendPrefix(b []byte, t packetType, id connID) []byte {
	return id.append(append(b, t.firstByte()))
}

// appendNumber leaves room for the packet number, which sealing fills in.
func appendNumber(b []byte) []byte { return append(b, 0, 0, 0, 0) }

func hasMagic(packet []byte, magic string) bool {
	return len(packet) >= prefixSize+len(magic) && string(packet[prefixSize:][:len(magic)]) == magic
}

func appendKnock(b []byte, dialer connID) []byte {
	b = append(appendPrefix(b, typeKnock, dialer), knockMagic...)
	return append(b, make([]byte, knockSize-prefixSize-len(knockMagic))...)
}

func appendRefusal(b []byte, dialer connID) []byte {
	return append(appendPrefix(b, typeRefusal, dialer), refusalMagic...)
}

func appendReset(b []byte, token resetToken) []byte {
	return append(append(b, typeReset.firstByte()), token[:]...)
}

// appendWithCookie appends a Cookie packet, or the start of a dialer's handshake packet.
func appendWithCookie(b []byte, t packetType, to, from connID, c cookie) []byte {
	return append(from.append(appendPrefix(b, t, to)), c[:]...)
}

// readCookie reads what appendWithCookie wrote, from a packet of at least cookiePacketSize.
func readCookie(packet []byte) (from connID, c cookie) {
	return readID(packet[prefixSize:]), cookie(packet[prefixSize+idSize:])
}
