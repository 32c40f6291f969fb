// Package udpbackend carries lanes over UDP with a reliability layer of its own.
package udpbackend

import "github.com/lanes/lanes/internal/backend"

// New starts an endpoint on the socket in cfg.
func New(backend.Config) backend.Endpoint { panic("udpbackend: not written yet") }
