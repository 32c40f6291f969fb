package main

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/token"
)

// signIn trades a password for a token.
func signIn(ctx context.Context, url, name, password string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return nil, err
	}
	request.SetBasicAuth(name, password)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("signing in: %s", http.StatusText(response.StatusCode))
	}
	return io.ReadAll(io.LimitReader(response.Body, token.Size))
}

// play connects and prints the greeting. The token says where the server is, and verifies it.
func play(ctx context.Context, out io.Writer, scheme string, tok []byte) error {
	c, err := lanes.Dial(ctx, scheme+"://", &lanes.Config{
		Token:   tok,
		OnState: func(s lanes.State) { fmt.Fprintln(out, "  state:", s) },
	})
	if err != nil {
		return err
	}
	greeting, err := io.ReadAll(c)
	<-c.Done() // OnState has had its last call
	if err == nil {
		fmt.Fprintf(out, "  server: %q\n", greeting)
		err = c.Close()
	}
	return err
}
