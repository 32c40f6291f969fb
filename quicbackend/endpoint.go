// Package quicbackend carries lanes over QUIC.
package quicbackend

import "github.com/lanes/lanes/internal/backend"

// New returns an endpoint that speaks QUIC on the configured socket.
func New(backend.Config) backend.Endpoint { panic("quicbackend: not written yet") }
