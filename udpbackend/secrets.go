package udpbackend

import (
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"hash"
	"net/netip"
	"sync"
	"time"

	"github.com/lanes/lanes/internal/mono"
)

const (
	cookieLife = 30 * time.Second
	stampSize  = 4
)

// secrets let a listener answer without keeping state. The readers of all its sockets share them.
type secrets struct {
	mu                   sync.Mutex
	ids, cookies, resets hash.Hash
	epoch                mono.Time
	buf                  []byte
}

func newSecrets(config *tls.Config, port uint16) *secrets {
	return &secrets{
		ids:     hmac.New(sha256.New, randomKey()),
		cookies: hmac.New(sha256.New, randomKey()),
		resets:  hmac.New(sha256.New, resetKey(config, port)),
		epoch:   mono.Now(),
		buf:     make([]byte, 0, 64),
	}
}

func randomKey() []byte {
	key := make([]byte, sha256.Size)
	rand.Read(key)
	return key
}

// resetKey follows from the listener's identity, so that it survives a restart. It is random if the private
// key is out of reach, as in a hardware module or behind GetCertificate.
func resetKey(config *tls.Config, port uint16) []byte {
	if len(config.Certificates) == 0 {
		return randomKey()
	}
	identity, err := x509.MarshalPKCS8PrivateKey(config.Certificates[0].PrivateKey)
	if err != nil {
		return randomKey()
	}
	key, err := hkdf.Key(sha256.New, identity, nil, fmt.Sprint("lanes udp reset ", port), sha256.Size)
	if err != nil {
		return randomKey()
	}
	return key
}

// sum returns the MAC of message, valid while the lock is held.
func (s *secrets) sum(mac hash.Hash, message []byte) []byte {
	mac.Reset()
	mac.Write(message)
	return mac.Sum(s.buf)
}

// connID returns the listener's ID for a dialer's, which is the same however often it knocks.
func (s *secrets) connID(dialer connID) connID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return readID(s.sum(s.ids, dialer.append(s.buf)))
}

func (s *secrets) resetToken(id connID) resetToken {
	s.mu.Lock()
	defer s.mu.Unlock()
	return resetToken(s.sum(s.resets, id.append(s.buf)))
}

func (s *secrets) stamp(now mono.Time) uint32 { return uint32(max(now.Sub(s.epoch), 0) / time.Second) }

func (s *secrets) cookie(now mono.Time, dialer connID, addr netip.AddrPort) cookie {
	return s.stampedCookie(s.stamp(now), dialer, addr)
}

func (s *secrets) stampedCookie(stamp uint32, dialer connID, addr netip.AddrPort) (c cookie) {
	s.mu.Lock()
	defer s.mu.Unlock()
	binary.BigEndian.PutUint32(c[:], stamp)
	ip := addr.Addr().As16()
	message := append(append(dialer.append(s.buf), c[:stampSize]...), ip[:]...)
	copy(c[stampSize:], s.sum(s.cookies, binary.BigEndian.AppendUint16(message, addr.Port())))
	return c
}

func (s *secrets) validCookie(now mono.Time, dialer connID, addr netip.AddrPort, c cookie) bool {
	stamp := binary.BigEndian.Uint32(c[:])
	want := s.stampedCookie(stamp, dialer, addr)
	return hmac.Equal(c[:], want[:]) && s.stamp(now)-stamp <= uint32(cookieLife/time.Second)
}
