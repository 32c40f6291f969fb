package lanes

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

const (
	alpn        = "lanes"
	trustAdvice = "verify it by the pin in its URL, a Config.Token, a Config.SharedKey, " +
		"or a Config.TLS whose RootCAs vouch for it"
)

// A pin is the SHA-256 of a certificate's public key, so it survives the certificate's renewal.
type pin [sha256.Size]byte

func pinOf(cert *x509.Certificate) pin { return sha256.Sum256(cert.RawSubjectPublicKeyInfo) }

func (p pin) String() string { return base64.RawURLEncoding.EncodeToString(p[:]) }

// NewIdentity returns a new private key and a certificate for it, in PEM. A listener that keeps them keeps
// its pin across restarts: load them with tls.X509KeyPair(identity, identity) into [Config.TLS].
func NewIdentity() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "lanes"},
		NotBefore: time.Unix(0, 0),
		NotAfter:  time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC), // no expiry: RFC 5280 §4.1.2.5
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return append(
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})...), nil
}

// baseTLS returns a copy of the user's config, which may be nil, as both backends need it.
func baseTLS(user *tls.Config) *tls.Config {
	c := user.Clone()
	if c == nil {
		c = new(tls.Config)
	}
	c.MinVersion, c.NextProtos = tls.VersionTLS13, []string{alpn}
	c.SessionTicketsDisabled, c.ClientSessionCache = true, nil
	return c
}

// listenerTLS returns a listener's config, and its pin if it has exactly one certificate.
func listenerTLS(user *tls.Config) (*tls.Config, *pin, error) {
	c := baseTLS(user)
	if choose := c.GetConfigForClient; choose != nil {
		c.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			if chosen != nil {
				chosen = baseTLS(chosen)
			}
			return chosen, err
		}
	}
	if c.GetCertificate != nil || c.GetConfigForClient != nil || len(c.Certificates) > 1 {
		return c, nil, nil
	}
	if len(c.Certificates) == 0 {
		identity, err := NewIdentity()
		if err != nil {
			return nil, nil, err
		}
		cert, err := tls.X509KeyPair(identity, identity)
		if err != nil {
			return nil, nil, err
		}
		c.Certificates = []tls.Certificate{cert}
	}
	leaf, err := x509.ParseCertificate(c.Certificates[0].Certificate[0])
	if err != nil {
		return nil, nil, fmt.Errorf("Config.TLS: %w", err)
	}
	return c, new(pinOf(leaf)), nil
}

// A trust is what a dialer requires of a listener's certificate.
type trust struct {
	pin  *pin
	tls  *tls.Config // the user's, or nil
	host string
	// chain says that the certificate must be valid for the host, by the config's roots or the system's.
	chain bool
}

// trustFor returns what is required of the listener that t names, at addr.
func trustFor(cfg *Config, t target, addr netip.Addr) trust {
	host, _, _ := strings.Cut(t.host, "%")
	tr := trust{pin: t.pin, tls: cfg.TLS, host: cmp.Or(host, addr.String())}
	if c := cfg.TLS; t.pin != nil || cfg.Token != nil || cfg.SharedKey != nil {
		tr.chain = verifies(c)
	} else {
		// A name other than localhost may resolve to loopback by an attacker's doing.
		local := addr.IsLoopback() && (!t.named() || strings.EqualFold(t.host, "localhost"))
		tr.chain = c != nil || cfg.Socket != nil || !local
	}
	return tr
}

// verifies reports whether a config, which may be nil, says how to check a listener's certificate.
func verifies(c *tls.Config) bool {
	return c != nil && (c.RootCAs != nil || c.ServerName != "" || c.VerifyPeerCertificate != nil || c.VerifyConnection != nil)
}

// config returns the TLS config of a dial.
func (t trust) config() *tls.Config {
	c := baseTLS(t.tls)
	if c.ServerName == "" {
		c.ServerName = t.host
	}
	c.InsecureSkipVerify = c.InsecureSkipVerify || !t.chain
	also := c.VerifyConnection
	c.VerifyConnection = func(state tls.ConnectionState) error {
		if err := t.checkPin(state); err != nil || also == nil {
			return err
		}
		return distrusted(also(state))
	}
	if verify := c.VerifyPeerCertificate; verify != nil {
		c.VerifyPeerCertificate = func(raw [][]byte, chains [][]*x509.Certificate) error {
			return distrusted(verify(raw, chains))
		}
	}
	return c
}

// A distrust is the error of a pin, or of one of the user's checks.
type distrust struct{ error }

func (d distrust) Unwrap() error { return d.error }

func distrusted(err error) error {
	if err == nil {
		return nil
	}
	return distrust{err}
}

func (t trust) checkPin(state tls.ConnectionState) error {
	switch {
	case t.pin == nil:
		return nil
	case len(state.PeerCertificates) == 0:
		return distrust{errors.New("the peer has no certificate to match the pin")}
	}
	if got := pinOf(state.PeerCertificates[0]); got != *t.pin {
		return distrust{fmt.Errorf("the peer's pin is %v, not %v; if it has a new identity, use its new URL", got, t.pin)}
	}
	return nil
}

// metBy reports whether a peer that dialed us has shown a certificate that a dial of ours would accept.
func (t trust) metBy(state tls.ConnectionState) bool {
	c := t.config()
	if c.VerifyPeerCertificate != nil { // it expects what only a real handshake gives
		return false
	}
	if !c.InsecureSkipVerify {
		if len(state.PeerCertificates) == 0 {
			return false
		}
		opts := x509.VerifyOptions{Roots: c.RootCAs, DNSName: c.ServerName, Intermediates: x509.NewCertPool()}
		for _, cert := range state.PeerCertificates[1:] {
			opts.Intermediates.AddCert(cert)
		}
		var err error
		if state.VerifiedChains, err = state.PeerCertificates[0].Verify(opts); err != nil {
			return false
		}
	}
	return c.VerifyConnection(state) == nil
}

// A tlsSummary is the part of a tls.ConnectionState that is worth its memory in every connection.
type tlsSummary struct {
	suite        uint16
	serverName   string
	certificates []*x509.Certificate
	chains       [][]*x509.Certificate
}

func summarize(s tls.ConnectionState) tlsSummary {
	return tlsSummary{s.CipherSuite, s.ServerName, s.PeerCertificates, s.VerifiedChains}
}

func (s tlsSummary) state() tls.ConnectionState {
	return tls.ConnectionState{
		Version: tls.VersionTLS13, HandshakeComplete: true, NegotiatedProtocol: alpn,
		CipherSuite: s.suite, ServerName: s.serverName, PeerCertificates: s.certificates, VerifiedChains: s.chains,
	}
}
