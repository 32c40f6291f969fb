package quicbackend_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/netsim"
)

// connectLanes connects two ends through package lanes.
func connectLanes(t *testing.T, network *netsim.Network, cfg lanes.Config) (client, server *lanes.Conn) {
	serverCfg := cfg
	serverCfg.Socket, cfg.Socket = must(network.Listen(serverAddr)), must(network.Listen(clientAddr))
	listener := must(lanes.Listen("quic://"+serverAddr, &serverCfg))
	defer listener.Close()
	client = must(lanes.Dial(t.Context(), listener.URL(), &cfg))
	server = must(listener.AcceptConn(t.Context()))
	t.Cleanup(func() {
		client.Abort(0, "")
		server.Abort(0, "")
	})
	return client, server
}

func TestNoKindSkipsOrReordersOnACleanLink(t *testing.T) {
	for kind := range lanes.UnreliableUnordered + 1 {
		t.Run(kind.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, server := connectLanes(t, netsim.New(1, wan), lanes.Config{Lanes: []lanes.LaneConfig{{Kind: kind}}})
				const count = 300
				go func() {
					for i := range uint16(count) {
						message := make([]byte, 2+int(i)*37%3000)
						binary.BigEndian.PutUint16(message, i)
						if err := client.Send(0, message); err != nil {
							t.Error(err)
						}
						time.Sleep(10 * time.Millisecond)
					}
					client.Close()
				}()
				for want := range uint16(count) {
					m, err := server.Receive(t.Context(), nil)
					check(t, err)
					if got := binary.BigEndian.Uint16(m.Data); got != want {
						t.Fatalf("got message %d, want %d", got, want)
					}
				}
				<-client.Done()
			})
		})
	}
}

func TestTransferOutlastsAMinuteOfOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := netsim.New(1, wan)
		client, server := connectLanes(t, network, lanes.Config{Timeout: 2 * time.Minute})
		want := make([]byte, 512<<10)
		must(rand.NewChaCha8([32]byte{}).Read(want))
		check(t, network.SetLink(cut))
		must(client.Write(want))
		time.Sleep(time.Minute)

		check(t, network.SetLink(wan))
		got := make([]byte, len(want))
		check(t, server.SetReadDeadline(time.Now().Add(2*time.Second)))
		if _, err := io.ReadFull(server, got); err != nil || !bytes.Equal(got, want) {
			t.Errorf("the transfer ended with %v, or differs", err)
		}
	})
}

func TestUrgentMessageOvertakesBulk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := netsim.Link{Delay: wan.Delay, Rate: 10e6, Queue: 20 * time.Millisecond}
		client, server := connectLanes(t, netsim.New(1, link), lanes.Config{Lanes: []lanes.LaneConfig{{}, {Priority: 1}}})
		check(t, client.Send(0, make([]byte, 8<<20)))
		time.Sleep(time.Second)
		var total time.Duration
		const count = 50
		for range count {
			sent := time.Now()
			check(t, client.Send(1, []byte("urgent")))
			must(server.Receive(t.Context(), nil, 1))
			total += time.Since(sent)
		}
		if mean, limit := total/count, link.Delay+link.Queue+10*time.Millisecond; mean > limit {
			t.Errorf("urgent messages took %v on average, want at most %v", mean, limit)
		}
		if _, err := server.TryReceive(nil, 0); err == nil {
			t.Error("the bulk ended before the urgent messages")
		}
	})
}
