package token

import (
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"time"
)

// Mint returns a token of [Size] bytes, with fresh session keys, sealed with
// key. It accepts an expiry in the past, so that refusals can be tested.
func Mint(key []byte, c Claims) ([]byte, error) {
	aead, err := newAEAD(key)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	expires, expiresErr := c.expiry(now)
	timeout, timeoutErr := c.timeout()
	if err := errors.Join(checkServers(c.Servers), checkUserData(c.UserData), expiresErr, timeoutErr); err != nil {
		return nil, err
	}

	s := session{timeout: timeout, servers: c.Servers}
	nonce := make([]byte, nonceSize)
	rand.Read(nonce)
	rand.Read(s.keys.ClientToServer[:])
	rand.Read(s.keys.ServerToClient[:])

	plain := le.AppendUint64(make([]byte, 0, plainSize), c.ClientID)
	plain = append(s.append(plain), c.UserData...)
	bound := le.AppendUint64(le.AppendUint64([]byte(version), c.ProtocolID), expires)

	b := append(make([]byte, 0, Size), bound[:createdOffset]...)
	b = le.AppendUint64(b, min(uint64(now.Unix()), expires))
	b = le.AppendUint64(b, expires)
	b = append(b, nonce...)
	b = aead.Seal(b, nonce, plain[:plainSize], bound)
	return s.append(b)[:Size], nil
}

func (c *Claims) expiry(now time.Time) (uint64, error) {
	switch seconds := c.Expires.Unix(); {
	case c.NeverExpires && !c.Expires.IsZero():
		return 0, errors.New("token: set Expires or NeverExpires, not both")
	case c.NeverExpires:
		return never, nil
	case c.Expires.IsZero():
		return uint64(now.Add(DefaultLifetime).Unix()), nil
	case seconds < 0 || seconds > lastSecond:
		return 0, fmt.Errorf("token: Expires is in the year %d; it must be 1970 to 9999, or set NeverExpires", c.Expires.Year())
	default:
		return uint64(seconds), nil
	}
}

func (c *Claims) timeout() (time.Duration, error) {
	const longest = math.MaxInt32 * time.Second
	switch {
	case c.Timeout < 0:
		return -time.Second, nil
	case c.Timeout == 0:
		return DefaultTimeout, nil
	case c.Timeout > longest:
		return 0, fmt.Errorf("token: Timeout is %v; it must be at most %v, or negative for none", c.Timeout, longest)
	default:
		return (c.Timeout + time.Second - 1).Truncate(time.Second), nil
	}
}

func checkServers(servers []netip.AddrPort) error {
	if len(servers) < 1 || len(servers) > MaxServers {
		return fmt.Errorf("token: Servers has %d addresses; it must have 1 to %d", len(servers), MaxServers)
	}
	for i, s := range servers {
		if !s.IsValid() || s.Addr().Unmap().IsUnspecified() || s.Addr().Zone() != "" || s.Port() == 0 {
			return fmt.Errorf("token: Servers[%d] is %v; it must be an IP address and port that a client can dial, without a zone", i, s)
		}
	}
	return nil
}

func checkUserData(data []byte) error {
	if len(data) > UserDataSize {
		return fmt.Errorf("token: UserData is %d bytes; it must be at most %d", len(data), UserDataSize)
	}
	return nil
}
