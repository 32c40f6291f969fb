package lanes

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/lanes/lanes/internal/pool"
)

const (
	counterSize = 8
	nonceSize   = 12
	// sealOverhead is what encryption adds to a message: its counter and the AEAD's tag.
	sealOverhead = counterSize + 16
)

var errBadCompression = errors.New("a compressed message is corrupt, or inflates past the size limit")

// SetCompression compresses each message sent from now on that has at least threshold bytes, if that makes
// it smaller. A negative threshold turns compression off. The peer needs no call to read such messages.
// It starts a new epoch; see [Conn.NextPhase].
//
// The size of a compressed message tells of its contents: do not mix secrets and a stranger's input in one.
func (c *Conn) SetCompression(threshold int) error {
	return c.nextEpoch(func(t *transform) error {
		t.compress, t.threshold = threshold >= 0, threshold
		return nil
	})
}

// SetEncryption adds a layer of AES-256-GCM, inside the transport's own, to each message sent from now on.
// Both ends call it, with the same keys in the same order; a message that is due to be read waits up to
// [Config.Timeout] for this end to set its key. key is a secret of at least 16 random bytes. If the keys
// differ, or the wait runs out, the read fails with [ErrWrongKey] and the connection ends. It starts a new
// epoch; see [Conn.NextPhase].
func (c *Conn) SetEncryption(key []byte) error {
	if len(key) < minSharedKey {
		return fmt.Errorf("lanes: the encryption key has %s: it needs at least %d random ones", describeSize(key), minSharedKey)
	}
	return c.nextEpoch(func(t *transform) error {
		generation := c.stage.key + 1
		sealer, err := c.deriveAEAD(key, generation, c.dialer)
		if err != nil {
			return err
		}
		opener, err := c.deriveAEAD(key, generation, !c.dialer)
		if err != nil {
			return err
		}
		t.sealer, t.key, t.counter = sealer, generation, new(atomic.Uint64)
		c.stage.key, c.openers = generation, append(c.openers, opener)
		c.events.Read = c.allLanes
		c.stopKeyWait()
		return nil
	})
}

func (c *Conn) startKeyWait() {
	if c.keyWait == nil && c.ended == nil {
		c.keyWait = time.AfterFunc(c.cfg.handshakeTimeout(), func() {
			_ = c.reject(ErrWrongKey, "one end set an encryption key, and the other did not") // readers get it
		})
	}
}

func (c *Conn) stopKeyWait() {
	if c.keyWait != nil {
		c.keyWait.Stop()
		c.keyWait = nil
	}
}

// deriveAEAD gives each connection, generation and direction a key of its own, so that a counter is a safe nonce.
func (c *Conn) deriveAEAD(secret []byte, generation uint32, fromDialer bool) (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, secret, c.terms.salt[:], fmt.Sprint("lanes message key ", generation, fromDialer), 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

// A transform is what is done to each message before it is queued. It never changes once in use.
type transform struct {
	compress  bool
	threshold int

	sealer  cipher.AEAD
	key     uint32
	counter *atomic.Uint64
}

func (t *transform) active() bool { return t.compress || t.sealer != nil }

// wrap compresses and encrypts m. It returns the buffer that m.data now lies in, if any, to be recycled.
func (t *transform) wrap(m *outgoing) (buf []byte) {
	if t.compress && len(m.data) >= t.threshold {
		buf = pool.Get(s2.MaxEncodedLen(len(m.data)))
		if packed := s2.Encode(buf, m.data); len(packed) < len(m.data) {
			m.data, m.compressed = packed, true
		}
	}
	if t.sealer == nil {
		return buf
	}
	// The nonce lies in front of the message, so that it need not be allocated. Its zeros are not sent.
	sealed := pool.Get(nonceSize + len(m.data) + t.sealer.Overhead())[:nonceSize]
	clear(sealed)
	binary.BigEndian.PutUint64(sealed[nonceSize-counterSize:], t.counter.Add(1))
	m.data, m.key = t.sealer.Seal(sealed, sealed, m.data, nil)[nonceSize-counterSize:], t.key
	pool.Put(buf)
	return sealed
}

// A wrapping is a message as it arrived, in a recycled buffer with room for the nonce's zeros in front.
type wrapping struct {
	buf        []byte
	opener     cipher.AEAD
	compressed bool
}

func newWrapping(size int) (w wrapping, message []byte) {
	w.buf = pool.Get(nonceSize - counterSize + size)
	return w, w.buf[nonceSize-counterSize:]
}

// unwrap returns the message, of at most limit bytes. It lies in w.buf, which the caller recycles.
func (w *wrapping) unwrap(limit int) (message []byte, err error) {
	message = w.buf[nonceSize-counterSize:]
	if w.opener != nil {
		if len(message) < sealOverhead {
			return nil, ErrWrongKey
		}
		clear(w.buf[:nonceSize-counterSize])
		sealed := w.buf[nonceSize:]
		if message, err = w.opener.Open(sealed[:0], w.buf[:nonceSize], sealed, nil); err != nil {
			return nil, ErrWrongKey
		}
	}
	if !w.compressed {
		return message, nil
	}
	size, err := s2.DecodedLen(message)
	if err != nil || size > limit {
		return nil, errBadCompression
	}
	packed := w.buf
	defer pool.Put(packed)
	w.buf = pool.Get(size)
	if message, err = s2.Decode(w.buf, message); err != nil {
		return nil, errBadCompression
	}
	return message, nil
}
