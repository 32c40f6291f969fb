package main

import (
	"crypto/ecdh"
	"crypto/rand"
)

// The two ends agree on a key for SetEncryption by X25519. The transport is encrypted without it: this
// stands in for a key from a game's account service.

func newKey() *ecdh.PrivateKey {
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		panic(err) // rand.Reader never fails
	}
	return key
}

func agree(own *ecdh.PrivateKey, peer []byte) ([]byte, error) {
	public, err := ecdh.X25519().NewPublicKey(peer)
	if err != nil {
		return nil, err
	}
	return own.ECDH(public)
}
