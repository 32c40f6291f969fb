// Package keyfile reads and writes the files that hold keys, tokens and identities.
//
// These are stored formats, which every later release must read. A key or a token is its bytes in standard base64,
// in which white space means nothing. An identity is a private key and a certificate in PEM.
package keyfile

import (
	"bytes"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lanes/lanes"
)

// maxSize is far more than any of the formats needs. It stops the read of a file that was named by mistake.
const maxSize = 1 << 20

// Encode returns a key or a token as a line of text.
func Encode(secret []byte) []byte { return append(base64.StdEncoding.AppendEncode(nil, secret), '\n') }

// Decode reads a key or a token. Its errors never quote the text.
func Decode(r io.Reader) ([]byte, error) {
	text, err := readText(r)
	if err != nil {
		return nil, err
	}
	secret, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(string(text)), ""))
	switch {
	case err != nil:
		return nil, errors.New("it is not base64, or is cut short")
	case len(secret) == 0:
		return nil, errors.New("it is empty")
	}
	return secret, nil
}

// Read is [Decode] for a file.
func Read(path string) ([]byte, error) { return fromFile(path, Decode) }

// Identity returns the identity in a file, which it first makes if there is none.
func Identity(path string) (tls.Certificate, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		identity, err := lanes.NewIdentity()
		if err == nil {
			err = Create(path, identity)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) { // if another process was first, its identity serves
			return tls.Certificate{}, err
		}
	}
	text, err := fromFile(path, readText)
	if err != nil {
		return tls.Certificate{}, err
	}
	var trimmed []byte // PEM allows no white space before a boundary
	for line := range bytes.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		trimmed = append(append(trimmed, bytes.TrimSpace(line)...), '\n')
	}
	cert, err := tls.X509KeyPair(trimmed, trimmed)
	if err != nil {
		err = fmt.Errorf("%w; restore the file, or remove it to get a new identity with a new pin", err)
	}
	return cert, err
}

// Create makes a file that only its owner can read. The file appears whole or not at all, and never replaces one.
func Create(path string, content []byte) error {
	temp, err := os.CreateTemp(filepath.Dir(path), ".lanes-*")
	if err != nil {
		return withoutPath(err)
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(content)
	if err = errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return withoutPath(os.Link(temp.Name(), path)) // unlike a rename, it fails if the file exists
}

func fromFile(path string, read func(io.Reader) ([]byte, error)) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer file.Close()
	return read(file)
}

// readText reads UTF-8, or what a byte order mark announces.
func readText(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxSize))
	if len(text) == maxSize {
		return nil, errors.New("it is far too long")
	}
	return text, withoutPath(err)
}

// withoutPath leaves it to the caller to name the file.
func withoutPath(err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		return cause
	}
	return err
}
