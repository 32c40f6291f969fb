package quicbackend

import (
	"crypto/rand"
	"encoding/binary"
	"hash/maphash"

	"github.com/quic-go/quic-go"
)

const (
	connIDRandom = 6
	connIDLen    = connIDRandom + 2

	longHeaderBit = 0x80
	fixedBit      = 0x40
)

// connIDs makes connection IDs that end in a checksum, so that the socket can count stray packets without
// a table: quic-go does not report those that it answers with a reset. Nothing but that count rests on it.
type connIDs struct{ seed maphash.Seed }

func newConnIDs() connIDs { return connIDs{maphash.MakeSeed()} }

func (connIDs) ConnectionIDLen() int { return connIDLen }

func (c connIDs) GenerateConnectionID() (quic.ConnectionID, error) {
	id := make([]byte, connIDRandom, connIDLen)
	rand.Read(id)
	return quic.ConnectionIDFromBytes(binary.BigEndian.AppendUint16(id, c.checksum(id))), nil
}

func (c connIDs) checksum(id []byte) uint16 { return uint16(maphash.Bytes(c.seed, id[:connIDRandom])) }

// stray reports whether a packet is not QUIC, or has a short header and an ID that we never issued.
// quic-go reports a header that is cut short.
func (c connIDs) stray(packet []byte) bool {
	if len(packet) == 0 || packet[0]&(longHeaderBit|fixedBit) == 0 {
		return true
	}
	if packet[0]&longHeaderBit != 0 || len(packet) <= connIDLen {
		return false
	}
	id := packet[1:]
	return binary.BigEndian.Uint16(id[connIDRandom:]) != c.checksum(id)
}
