package contestant

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"net/url"
	"time"
)

const tlsName = "bench"

// serverTLS makes a certificate, and the query of a URL from which clientTLS learns to trust it.
func serverTLS() (cfg *tls.Config, query string, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, "", err
	}
	template := &x509.Certificate{DNSNames: []string{tlsName}, NotAfter: time.Now().AddDate(0, 0, 1)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, "", err
	}
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		NextProtos:   []string{tlsName},
		MinVersion:   tls.VersionTLS13,
	}, hex.EncodeToString(der), nil
}

// TLSPair returns the configs of a server and of a client that trusts it.
func TLSPair() (server, client *tls.Config, err error) {
	server, query, err := serverTLS()
	if err != nil {
		return nil, nil, err
	}
	client, err = clientTLS(&url.URL{RawQuery: query})
	return server, client, err
}

func clientTLS(u *url.URL) (*tls.Config, error) {
	der, err := hex.DecodeString(u.RawQuery)
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(cert)
	return &tls.Config{RootCAs: roots, ServerName: tlsName, NextProtos: []string{tlsName}}, nil
}
