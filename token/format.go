package token

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/crypto/chacha20poly1305"
)

// A token and its sealed part are little-endian and padded with zeros:
//
//	token   = version protocolID created expires nonce sealed session
//	sealed  = Seal(clientID session userData), bound to version protocolID expires
//	session = timeout count address... clientToServerKey serverToClientKey
//	request = version protocolID expires nonce sealed
const (
	version    = "NETCODE 1.02\x00"
	nonceSize  = chacha20poly1305.NonceSizeX
	tagSize    = chacha20poly1305.Overhead
	plainSize  = 1008
	sealedSize = plainSize + tagSize

	createdOffset = len(version) + 8
	boundSize     = len(version) + 8 + 8 // the start of a request, which the seal covers

	typeIPv4 = 1
	typeIPv6 = 2

	never = math.MaxUint64
	// lastSecond ends the year 9999. Later times overflow time.Time or its
	// text forms, and mean never for any purpose.
	lastSecond = 253402300799
)

var le = binary.LittleEndian

// session is the part that a token holds twice: sealed, and for the client.
type session struct {
	timeout time.Duration // whole seconds; negative is none
	servers []netip.AddrPort
	keys    Keys
}

func (s *session) append(b []byte) []byte {
	b = le.AppendUint32(b, uint32(s.timeout/time.Second))
	b = le.AppendUint32(b, uint32(len(s.servers)))
	for _, server := range s.servers {
		if ip := server.Addr().Unmap(); ip.Is4() {
			b = append(append(b, typeIPv4), ip.AsSlice()...)
		} else {
			b = append(append(b, typeIPv6), swapGroups(ip.AsSlice())...)
		}
		b = le.AppendUint16(b, server.Port())
	}
	b = append(b, s.keys.ClientToServer[:]...)
	return append(b, s.keys.ServerToClient[:]...)
}

// swapGroups turns an IPv6 address into eight little-endian groups, or back.
func swapGroups(ip []byte) []byte {
	ip = slices.Clone(ip)
	for group := range slices.Chunk(ip, 2) {
		slices.Reverse(group)
	}
	return ip
}

// A reader consumes a token or its opened part. Both have a fixed size with
// room for the longest session, so it cannot run out.
type reader []byte

func (r *reader) take(n int) []byte {
	b := (*r)[:n:n]
	*r = (*r)[n:]
	return b
}

func (r *reader) uint64() uint64 { return le.Uint64(r.take(8)) }

func (r *reader) version() error {
	if v := r.take(len(version)); string(v) != version {
		return fmt.Errorf("%w: it starts with %+q", ErrVersion, v)
	}
	return nil
}

func (r *reader) session() (session, error) {
	var s session
	seconds := int32(le.Uint32(r.take(4)))
	if seconds <= 0 { // netcode's own code reads zero as none too
		seconds = -1
	}
	s.timeout = time.Duration(seconds) * time.Second

	count := le.Uint32(r.take(4))
	if count < 1 || count > MaxServers {
		return s, fmt.Errorf("%w: it lists %d servers, not 1 to %d", ErrMalformed, count, MaxServers)
	}
	for range count {
		var ip netip.Addr
		switch t := r.take(1)[0]; t {
		case typeIPv4:
			ip = netip.AddrFrom4([4]byte(r.take(4)))
		case typeIPv6:
			ip = netip.AddrFrom16([16]byte(swapGroups(r.take(16)))).Unmap()
		default:
			return s, fmt.Errorf("%w: an address has type %d, not %d (IPv4) or %d (IPv6)", ErrMalformed, t, typeIPv4, typeIPv6)
		}
		s.servers = append(s.servers, netip.AddrPortFrom(ip, le.Uint16(r.take(2))))
	}
	s.keys.ClientToServer = [32]byte(r.take(32))
	s.keys.ServerToClient = [32]byte(r.take(32))
	return s, nil
}

// unixTime returns the zero time for never.
func unixTime(seconds uint64) time.Time {
	if seconds > lastSecond {
		return time.Time{}
	}
	return time.Unix(int64(seconds), 0)
}
