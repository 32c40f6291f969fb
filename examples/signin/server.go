package main

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"

	"github.com/lanes/lanes"
)

// serveGame greets each player until the listener is closed. It never asks the sign-in service:
// all that it knows of a player is in the token.
func serveGame(l *lanes.Listener) {
	for {
		c, err := l.AcceptConn(context.Background())
		if err != nil {
			return
		}
		go greet(c)
	}
}

func greet(c *lanes.Conn) {
	defer c.Close()
	name := bytes.TrimRight(c.UserData(), "\x00") // a token pads it with zeros
	if _, err := fmt.Fprintf(c, "welcome, %s: you are player %d", name, c.ClientID()); err != nil {
		slog.Info("a player left before the greeting", "error", err)
	}
}
