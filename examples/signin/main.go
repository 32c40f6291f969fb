// Signin runs an HTTP sign-in service, a game server and a client on loopback. The client trades a password
// for a connect token and plays, and is then refused when it shows the token again.
//
//	go run ./examples/signin [-scheme quic] [-password wrong]
//
// In a real game these are three programs: service/, server.go and client.go. The first two share a key,
// which the client never sees.
package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/examples/signin/service"
	"github.com/lanes/lanes/token"
)

const (
	protocolID   = 1
	demoName     = "guest"
	demoPassword = "open sesame"
)

func main() {
	scheme := flag.String("scheme", "udp", "udp or quic")
	password := flag.String("password", demoPassword, "the password that the client gives")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *scheme, *password); err != nil {
		log.Fatal(err)
	}
}

// authenticate stands in for a database of accounts, which would keep password hashes.
func authenticate(name, password string) (id uint64, ok bool) {
	return 42, name == demoName && subtle.ConstantTimeCompare([]byte(password), []byte(demoPassword)) == 1
}

func run(ctx context.Context, out io.Writer, scheme, password string) error {
	key := make([]byte, token.KeySize)
	rand.Read(key)

	game, err := lanes.Listen(scheme+"://127.0.0.1:0", &lanes.Config{TokenKey: key, ProtocolID: protocolID})
	if err != nil {
		return err
	}
	defer game.Close()
	go serveGame(game)

	front, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	web := &http.Server{ReadHeaderTimeout: 5 * time.Second, Handler: &service.Service{
		Key: key, ProtocolID: protocolID, Authenticate: authenticate,
		Servers: []netip.AddrPort{game.Addr().(*net.UDPAddr).AddrPort()},
	}}
	defer web.Close()
	go func() { _ = web.Serve(front) }() // if it fails, so does signing in

	tok, err := signIn(ctx, "http://"+front.Addr().String(), demoName, password)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "with a new token:")
	if err := play(ctx, out, scheme, tok); err != nil {
		return err
	}
	fmt.Fprintln(out, "with the same token again:")
	if err = play(ctx, out, scheme, tok); errors.Is(err, lanes.ErrTokenUsed) {
		fmt.Fprintln(out, "  error:", err)
		return nil
	}
	return err
}
