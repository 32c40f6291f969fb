package handler_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/handler"
)

type (
	Player struct{ Name string } // the stash's value

	Hello struct{ Name string }
	Chat  struct{ Text string }

	loggedIn struct{}
)

var packets = handler.NewCodec(handler.Packet[Hello](1), handler.Packet[Chat](2))

type greeter struct{ handler.Base[Player] }

func (greeter) Handle(s *handler.Session[Player], m handler.Message) handler.Transitions[Player] {
	hello, ok := m.Value.(*Hello)
	if !ok {
		return s.Do().Close(1, "say hello first")
	}
	return s.Do().Update(func(p *Player) { p.Name = hello.Name }).SetCompression(256).Next(loggedIn{})
}

func chat(s *handler.Session[Player], m handler.Message) handler.Transitions[Player] {
	if said, ok := m.Value.(*Chat); ok {
		return s.Do().Send(0, &Chat{s.Stash().Value.Name + ": " + said.Text})
	}
	return nil
}

func orchestrate(_ handler.Stash[Player], result any) (next handler.Phase[Player]) {
	switch result.(type) {
	case handler.Start:
		next.Mode, next.Handler = handler.Login, greeter{}
	case loggedIn:
		next.Mode, next.Handler = handler.Play, handler.Func[Player](chat)
	}
	return next
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A server of two phases, and a plain connection that talks to it.
func Example() {
	ctx := context.Background()
	server, err := handler.NewServer(handler.Config[Player]{Orchestrator: orchestrate, Codec: packets})
	check(err)
	l, err := lanes.Listen("udp://127.0.0.1:0", nil)
	check(err)
	go server.Serve(l) //nolint:errcheck // It ends with Shutdown.

	c, err := lanes.Dial(ctx, l.URL(), nil)
	check(err)
	check(handler.Send(c, packets, 0, Hello{"Ada"}))
	check(c.NextPhase())
	check(handler.Send(c, packets, 1, Chat{"hi"})) // on another lane, and still after the Hello

	m, err := c.Receive(ctx, nil)
	check(err)
	answer, err := packets.Decode(m.Data, nil)
	check(err)
	fmt.Println(answer.(*Chat).Text)

	check(c.Close())
	check(server.Shutdown(ctx))
	// Output: Ada: hi
}

func ExampleHarness() {
	h := handler.NewHarness(handler.Config[Player]{Codec: packets}, handler.Stash[Player]{})
	h.Enter(handler.Phase[Player]{Mode: handler.Login, Handler: greeter{}})
	for _, effect := range h.Handle(handler.Message{Value: &Hello{"Ada"}}) {
		fmt.Printf("%#v\n", effect)
	}
	fmt.Println(h.Stash().Value.Name)
	// Output:
	// handler.Compressed{Threshold:256}
	// handler.Finished{Result:handler_test.loggedIn{}}
	// Ada
}
