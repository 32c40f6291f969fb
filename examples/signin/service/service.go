// Package service is a web backend that signs players in and hands out connect tokens.
// It imports package token alone, and so links none of the transport.
package service

import (
	"log/slog"
	"net/http"
	"net/netip"

	"github.com/lanes/lanes/token"
)

// Service answers a request that has a player's name and password, by basic authentication, with a token.
// Beyond loopback, serve it over HTTPS: a token is as secret as the password.
type Service struct {
	// Key and ProtocolID are shared with the game servers.
	Key        []byte
	ProtocolID uint64
	// Servers are the game servers, in the order in which to try them.
	Servers []netip.AddrPort
	// Authenticate returns the player's ID if the password is right.
	Authenticate func(name, password string) (id uint64, ok bool)
}

func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, password, _ := r.BasicAuth()
	id, ok := s.Authenticate(name, password)
	if !ok {
		w.Header().Set("WWW-Authenticate", `Basic realm="game"`)
		http.Error(w, "wrong name or password", http.StatusUnauthorized)
		return
	}
	tok, err := token.Mint(s.Key, token.Claims{
		ProtocolID: s.ProtocolID, ClientID: id, Servers: s.Servers, UserData: []byte(name),
	})
	if err != nil {
		slog.Error("minting a token", "error", err)
		http.Error(w, "no token could be made", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = w.Write(tok) // if the player has left, the token expires unused
}
