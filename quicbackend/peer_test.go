package quicbackend_test

import (
	"bytes"
	"context"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/quicvarint"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/netsim"
)

// dialBare connects with quic-go alone, and writes first on its control stream. It never reads.
func dialBare(t *testing.T, network *netsim.Network, first []byte) (*quic.Conn, *quic.Stream) {
	transport := &quic.Transport{Conn: must(network.Listen(clientAddr))}
	t.Cleanup(func() { transport.Close() })
	config := &quic.Config{EnableDatagrams: true, InitialStreamReceiveWindow: 100}
	conn := must(transport.Dial(t.Context(), must(net.ResolveUDPAddr("udp", serverAddr)), dialing().TLS, config))
	control := must(conn.OpenStream())
	must(control.Write(first))
	return conn, control
}

// admitBare returns a bare dialer that was admitted, and the listener's end.
func admitBare(t *testing.T) (*quic.Conn, *quic.Stream, *session) {
	network := netsim.New(1, wan)
	admitted := make(chan *session, 1)
	listen(t, must(network.Listen(serverAddr)), admitTo(t, admitted))
	conn, control := dialBare(t, network, []byte{1, 0})
	return conn, control, <-admitted
}

func TestMisbehavingPeerIsToldOff(t *testing.T) {
	writes := func(b ...byte) func(*quic.Conn, *quic.Stream) {
		return func(_ *quic.Conn, control *quic.Stream) { must(control.Write(b)) }
	}
	for reason, misbehave := range map[string]func(*quic.Conn, *quic.Stream){
		"unknown kind":   writes(99, 0),
		"frame of":       writes(1, 0xbf, 0xff, 0xff, 0xff),
		"never sent":     writes(2, 2, 0, 0),
		"malformed":      writes(1, 0),
		"must stay open": func(_ *quic.Conn, control *quic.Stream) { control.Close() },
		"canceled":       func(_ *quic.Conn, control *quic.Stream) { control.CancelWrite(0) },
		"parcel of": func(conn *quic.Conn, _ *quic.Stream) {
			stream := must(conn.OpenUniStream())
			must(stream.Write(make([]byte, 2*backend.MaxChunk)))
			stream.Close()
		},
		"does not take its confirmations": func(_ *quic.Conn, control *quic.Stream) {
			var frames []byte
			for number := range uint64(3000) {
				frames = quicvarint.AppendWithLen(append(frames, 1, 4), 2*number, 4)
			}
			_, _ = control.Write(frames) // the listener may hang up first
		},
	} {
		t.Run(reason, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				conn, control, server := admitBare(t)
				misbehave(conn, control)
				within(t, time.Second, "the end", server.ended)
				within(t, time.Second, "the goodbye", func() bool { return conn.Context().Err() != nil })
				if g := server.goodbye; g.Cause != backend.Violation || !strings.Contains(g.Reason, reason) {
					t.Errorf("got %+v", g)
				}
			})
		})
	}
}

func TestBadRequestIsNotAdmitted(t *testing.T) {
	for name, c := range map[string]struct {
		request []byte
		limit   time.Duration
	}{
		"another version": {[]byte{2, 0}, time.Second},
		"too long":        {bytes.Repeat([]byte{1, 0x7f}, 2), time.Second},
		"never finished":  {[]byte{1, 5}, 11 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := netsim.New(1, wan)
				listen(t, must(network.Listen(serverAddr)), func(a backend.Applicant) {
					t.Error("Admit was called")
					refuse(a)
				})
				conn, _ := dialBare(t, network, c.request)
				within(t, c.limit, "the goodbye", func() bool { return context.Cause(conn.Context()) != nil })
			})
		})
	}
}

func TestStreamResetBeforeItsFirstByteIsNoFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, _, server := admitBare(t)
		must(conn.OpenUniStream()).CancelWrite(0)
		time.Sleep(time.Second)
		if server.ended() {
			t.Errorf("got %+v", server.goodbye)
		}
	})
}
