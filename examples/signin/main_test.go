package main

import (
	"go/build"
	"slices"
	"strings"
	"testing"
)

func TestSignInAndPlay(t *testing.T) {
	const want = `with a new token:
  state: sending connection request
  state: sending challenge response
  state: connected
  state: disconnected
  server: "welcome, guest: you are player 42"
with the same token again:
  state: sending connection request
  state: sending challenge response
  state: connection denied
  error: lanes: connection denied by the peer: token used: a token admits once: get a new one
`
	for _, scheme := range []string{"udp", "quic"} {
		var out strings.Builder
		if err := run(t.Context(), &out, scheme, demoPassword); err != nil || out.String() != want {
			t.Errorf("%s: error %v after:\n%s", scheme, err, &out)
		}
	}
}

func TestWrongPasswordGetsNoToken(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, "udp", "wrong"); err == nil || !strings.Contains(err.Error(), "Unauthorized") || out.Len() > 0 {
		t.Errorf("error %v after:\n%s", err, &out)
	}
}

func TestServiceImportsTokenAlone(t *testing.T) {
	service, err := build.ImportDir("service", 0)
	if err != nil {
		t.Fatal(err)
	}
	foreign := slices.DeleteFunc(service.Imports, func(path string) bool { return !strings.Contains(path, ".") })
	if !slices.Equal(foreign, []string{"github.com/lanes/lanes/token"}) {
		t.Errorf("besides the standard library, it imports %v", foreign)
	}
}
