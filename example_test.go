package lanes_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/lanes/lanes"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// connect returns both ends of a connection.
func connect(cfg *lanes.Config) (client, server *lanes.Conn) {
	l, err := lanes.Listen("udp://127.0.0.1:0", cfg)
	check(err)
	defer l.Close()
	client, err = lanes.Dial(context.Background(), l.URL(), nil)
	check(err)
	server, err = l.AcceptConn(context.Background())
	check(err)
	return client, server
}

// An echo server and its client, as they would be written for TCP.
func Example() {
	l, err := lanes.Listen("udp://127.0.0.1:0", nil) // or quic://
	check(err)
	defer l.Close()
	go func() {
		c, err := l.Accept()
		check(err)
		defer c.Close()
		_, err = io.Copy(c, c)
		check(err)
	}()

	c, err := lanes.Dial(context.Background(), l.URL(), nil)
	check(err)
	defer c.Close()
	_, err = io.WriteString(c, "hello")
	check(err)
	check(c.CloseWrite())
	echo, err := io.ReadAll(c)
	check(err)
	fmt.Println(string(echo))
	// Output: hello
}

func ExampleConn_Send() {
	const chat, positions = 0, 1
	client, server := connect(&lanes.Config{Lanes: []lanes.LaneConfig{
		chat:      {Name: "chat", Kind: lanes.ReliableOrdered},
		positions: {Name: "positions", Kind: lanes.UnreliableSequenced, Priority: 1},
	}})
	defer server.Close()

	check(client.Send(chat, []byte("good game")))
	check(client.Send(positions, []byte("x=3 y=4"), lanes.WithTTL(time.Second)))
	check(client.Close())

	buf := make([]byte, 1500)
	for {
		m, err := server.Receive(context.Background(), buf)
		if err != nil {
			fmt.Println(err)
			break
		}
		fmt.Printf("%s: %s\n", server.Lanes()[m.Lane].Name, m.Data)
	}
	// Unordered output:
	// chat: good game
	// positions: x=3 y=4
	// EOF
}

func ExampleWithReceipt() {
	client, server := connect(nil)
	defer server.Close()
	defer client.Close()

	fate := make(chan lanes.Fate)
	check(client.Send(0, []byte("snapshot 1"), lanes.WithReceipt(func(r lanes.Receipt) { fate <- r.Fate })))
	fmt.Println(<-fate)
	// Output: delivered
}

func ExampleConn_CloseWithReason() {
	client, server := connect(nil)
	defer client.Close()

	check(server.CloseWithReason(42, "the match is over"))
	_, err := client.Receive(context.Background(), nil)
	fmt.Println(err)
	// Output: lanes: disconnected by the peer: code 42: the match is over
}

func ExampleGroup() {
	client, server := connect(nil)
	defer server.Close()

	var room lanes.Group
	room.Add(server)
	check(client.Send(0, []byte("bye")))
	check(client.Close())
	for room.Len() > 0 {
		e, err := room.Next(context.Background(), nil)
		check(err)
		fmt.Printf("%v %q\n", e.Type, e.Data)
		if e.Type == lanes.Received {
			check(room.BroadcastExcept(e.Conn, e.Lane, e.Data))
		}
	}
	// Output:
	// joined ""
	// received "bye"
	// left ""
}

func ExampleListenPacket() {
	a, err := lanes.ListenPacket("udp://127.0.0.1:0?lane=reliable-ordered", nil)
	check(err)
	defer a.Close()
	b, err := lanes.ListenPacket("udp://127.0.0.1:0?lane=reliable-ordered", nil)
	check(err)
	defer b.Close()

	addr, err := a.AddPeer(b.URL())
	check(err)
	_, err = a.WriteTo(make([]byte, 100_000), addr)
	check(err)
	n, from, err := b.ReadFrom(make([]byte, 1<<20))
	check(err)
	fmt.Println(n, from.(*net.UDPAddr).IP)
	// Output: 100000 127.0.0.1
}

func ExampleDialer() {
	l, err := lanes.Listen("udp://127.0.0.1:0", nil)
	check(err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "over lanes")
	})}
	go func() { _ = server.Serve(l) }()
	defer server.Close()

	dialer := &lanes.Dialer{URL: l.URL()}
	client := &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}}
	defer client.CloseIdleConnections()
	response, err := client.Get("http://game.example/")
	check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(err)
	fmt.Println(string(body))
	// Output: over lanes
}
