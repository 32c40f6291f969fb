package token_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"log"
	"net/netip"

	"github.com/lanes/lanes/token"
)

func Example() {
	// The backend and its servers share a key.
	key := make([]byte, token.KeySize)
	rand.Read(key)

	// The backend mints a token for a player who has signed in.
	b, err := token.Mint(key, token.Claims{
		ProtocolID: 1,
		ClientID:   4242,
		Servers:    []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:9000")},
		UserData:   []byte("team=red"),
	})
	if err != nil {
		log.Fatal(err)
	}

	// The client learns where to go.
	public, err := token.Parse(b)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("dial", public.Servers[0])

	// The server learns who has come.
	private, err := token.Open(key, 1, public.Request())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("client %d, %s\n", private.ClientID, bytes.TrimRight(private.UserData, "\x00"))
	// Output:
	// dial 192.0.2.1:9000
	// client 4242, team=red
}
