package netsim_test

import (
	"fmt"
	"log"
	"net"
	"time"

	"github.com/lanes/lanes/netsim"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	network := netsim.New(1, netsim.Link{Loss: 0.1})
	server, err := network.Listen("192.0.2.1:9000")
	check(err)
	defer server.Close()
	client, err := network.Listen("198.51.100.1:0")
	check(err)
	defer client.Close()

	for range 1000 {
		_, err := client.WriteTo([]byte("hello"), server.LocalAddr())
		check(err)
	}
	stats := network.Stats()
	fmt.Println(stats.Delivered.Packets, "delivered,", stats.Lost.Packets, "lost")
	// Output: 910 delivered, 90 lost
}

func ExampleWrap() {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(err)
	conn, err := netsim.Wrap(socket, 1, netsim.Link{MTU: 5})
	check(err)
	defer conn.Close()

	for _, text := range []string{"too long", "fits"} {
		_, err := conn.WriteTo([]byte(text), conn.LocalAddr())
		check(err)
	}
	buf := make([]byte, 100)
	n, _, err := conn.ReadFrom(buf)
	check(err)
	fmt.Printf("%s\n", buf[:n])
	// Output: fits
}

func ExampleNewRelay() {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(err)
	defer server.Close()
	relay, err := netsim.NewRelay("127.0.0.1:0", server.LocalAddr().String(), 1, netsim.Link{Delay: 25 * time.Millisecond})
	check(err)
	defer relay.Close()

	client, err := net.Dial("udp", relay.Addr().String())
	check(err)
	defer client.Close()
	fmt.Fprint(client, "25 ms later")

	buf := make([]byte, 100)
	n, _, err := server.ReadFrom(buf)
	check(err)
	fmt.Printf("%s\n", buf[:n])
	// Output: 25 ms later
}

func ExamplePreset() {
	link, err := netsim.Preset("satellite")
	check(err)
	link.Loss = 0.02
	fmt.Println(link)
	// Output: 20 Mbit/s with 300ms of queue, 300ms delay, 2% loss, MTU 1472
}
