// Package interop holds tests that run software which knows nothing of lanes over it, unchanged.
// It is a module of its own, so that those libraries stay out of the users' go.mod.
package interop
