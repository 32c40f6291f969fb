// Package protect seals and opens packets in place, as RFC 9001 §5 does.
//
// A header ends with a packet number of [NumberSize] bytes, and the lowest bit of its first byte is the key
// phase. Those are the bits that header protection hides.
package protect

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"hash"

	"golang.org/x/crypto/chacha20"
	"golang.org/x/crypto/chacha20poly1305"
)

const (
	// NumberSize is the length of a truncated packet number.
	NumberSize = 4
	// TagSize is what sealing adds to a packet.
	TagSize = 16

	sampleSize = 16
	phaseBit   = 1
)

// initialSalt is from RFC 9001 §5.2.
const initialSalt = "\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a"

type suite struct {
	hash    func() hash.Hash
	keySize int
	aead    func(key []byte) (cipher.AEAD, error)
	masker  func(key []byte) (masker, error)
}

var suites = map[uint16]*suite{
	tls.TLS_AES_128_GCM_SHA256:       {sha256.New, 16, newGCM, newAESMasker},
	tls.TLS_AES_256_GCM_SHA384:       {sha512.New384, 32, newGCM, newAESMasker},
	tls.TLS_CHACHA20_POLY1305_SHA256: {sha256.New, 32, chacha20poly1305.New, newChaChaMasker},
}

func newGCM(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

// A masker turns a sample of ciphertext into a header mask (RFC 9001 §5.4).
type masker interface{ Encrypt(mask, sample []byte) }

func newAESMasker(key []byte) (masker, error) { return aes.NewCipher(key) }

type chaChaMasker [chacha20.KeySize]byte

func newChaChaMasker(key []byte) (masker, error) { return (*chaChaMasker)(key), nil }

func (m *chaChaMasker) Encrypt(mask, sample []byte) {
	stream, _ := chacha20.NewUnauthenticatedCipher(m[:], sample[4:]) // both sizes are fixed
	stream.SetCounter(binary.LittleEndian.Uint32(sample))
	clear(mask)
	stream.XORKeyStream(mask, mask)
}

// expand is HKDF-Expand-Label (RFC 8446 §7.1) with no context.
func (s *suite) expand(secret []byte, label string, size int) []byte {
	label = "tls13 " + label
	info := append([]byte{0, byte(size), byte(len(label))}, label...)
	return must(hkdf.Expand(s.hash, secret, string(append(info, 0)), size))
}

// must is for calls that fail only on a size, and all sizes here are fixed by the suite.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A Key protects one direction. It is not safe for concurrent use, but its successors are independent of it.
type Key struct {
	aead   cipher.AEAD
	masker masker
	suite  *suite
	update []byte // the next generation's secret
	iv     [12]byte
	phase  byte

	// Scratch space, since what is passed through an interface would otherwise be allocated.
	nonce [12]byte
	mask  [sampleSize]byte
}

// NewKey derives a key from a TLS traffic secret, which it does not keep.
func NewKey(cipherSuite uint16, secret []byte) (*Key, error) {
	s, ok := suites[cipherSuite]
	if !ok {
		return nil, fmt.Errorf("cipher suite %s is not one of TLS 1.3", tls.CipherSuiteName(cipherSuite))
	}
	return s.firstKey(secret), nil
}

// InitialKeys returns the keys that anyone can derive from a dialer's connection ID.
func InitialKeys(id []byte) (client, server *Key) {
	s := suites[tls.TLS_AES_128_GCM_SHA256]
	secret := must(hkdf.Extract(s.hash, id, []byte(initialSalt)))
	return s.firstKey(s.expand(secret, "client in", len(secret))), s.firstKey(s.expand(secret, "server in", len(secret)))
}

func (s *suite) firstKey(secret []byte) *Key {
	return s.key(secret, must(s.masker(s.expand(secret, "quic hp", s.keySize))), 0)
}

func (s *suite) key(secret []byte, m masker, phase byte) *Key {
	return &Key{
		aead:   must(s.aead(s.expand(secret, "quic key", s.keySize))),
		masker: m,
		suite:  s,
		update: s.expand(secret, "quic ku", len(secret)),
		iv:     [12]byte(s.expand(secret, "quic iv", 12)),
		phase:  phase,
	}
}

// Next returns the key of the next generation, which has the other phase (RFC 9001 §6.1).
func (k *Key) Next() *Key { return k.suite.key(k.update, k.masker, k.phase^phaseBit) }

// Seal fills in the number and the phase of a packet whose header is its first headerSize bytes, protects
// it, and returns it with its tag appended.
func (k *Key) Seal(packet []byte, headerSize int, number uint64) []byte {
	packet[0] = packet[0]&^phaseBit | k.phase
	binary.BigEndian.PutUint32(packet[headerSize-NumberSize:], uint32(number))
	header := packet[:headerSize]
	packet = k.aead.Seal(header, k.nonceFor(number), packet[headerSize:], header)
	k.toggleMask(packet, headerSize)
	return packet
}

// Unmask removes header protection, and returns the packet number that is nearest to expected. Any
// generation can do it. It reports false if the packet is too short.
func (k *Key) Unmask(packet []byte, headerSize int, expected uint64) (number uint64, ok bool) {
	if len(packet) < headerSize+TagSize {
		return 0, false
	}
	k.toggleMask(packet, headerSize)
	return widen(binary.BigEndian.Uint32(packet[headerSize-NumberSize:]), expected), true
}

// InPhase reports whether an unmasked packet has k's phase.
func (k *Key) InPhase(packet []byte) bool { return packet[0]&phaseBit == k.phase }

// Open authenticates an unmasked packet and returns its payload. Failure may destroy the packet.
func (k *Key) Open(packet []byte, headerSize int, number uint64) (payload []byte, ok bool) {
	sealed := packet[headerSize:]
	payload, err := k.aead.Open(sealed[:0], k.nonceFor(number), sealed, packet[:headerSize])
	return payload, err == nil
}

func (k *Key) nonceFor(number uint64) []byte {
	k.nonce = k.iv
	binary.BigEndian.PutUint64(k.nonce[4:], binary.BigEndian.Uint64(k.iv[4:])^number)
	return k.nonce[:]
}

func (k *Key) toggleMask(packet []byte, headerSize int) {
	k.masker.Encrypt(k.mask[:], packet[headerSize:][:sampleSize])
	packet[0] ^= k.mask[0] & phaseBit
	number := packet[headerSize-NumberSize:]
	binary.BigEndian.PutUint32(number, binary.BigEndian.Uint32(number)^binary.BigEndian.Uint32(k.mask[1:]))
}

// widen returns the number with the given low bits that is nearest to expected (RFC 9000 §A.3).
func widen(low uint32, expected uint64) uint64 {
	number := int64(expected) + int64(int32(low-uint32(expected)))
	if number < 0 {
		return uint64(low)
	}
	return uint64(number)
}
