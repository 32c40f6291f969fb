package interop

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/quic-go/quic-go"
	"github.com/xtaci/kcp-go/v5"

	"github.com/lanes/lanes"
)

// TestDocsCompile checks that each example in these pages is in this file, where it is compiled but not run.
func TestDocsCompile(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile(name)
		must(t, err)
		return strings.Join(strings.Fields(string(text)), " ")
	}
	compiled := read("docs_test.go")
	for _, page := range []string{"../docs/packetconn.md", "../docs/migrating.md"} {
		examples := regexp.MustCompile("```go (.*?) ```").FindAllStringSubmatch(read(page), -1)
		if len(examples) == 0 {
			t.Errorf("%s has no examples", page)
		}
		for _, example := range examples {
			if !strings.Contains(compiled, example[1]) {
				t.Errorf("%s has an example that is not compiled: %s", page, example[1])
			}
		}
	}
}

func _(key []byte) error {
	pc, err := lanes.ListenPacket("udp://:4000", &lanes.Config{SharedKey: key})
	if err != nil {
		return err
	}
	defer pc.Close()
	buf := make([]byte, 64<<10)
	for {
		n, addr, err := pc.ReadFrom(buf)
		if err != nil {
			return err
		}
		if _, err := pc.WriteTo(buf[:n], addr); err != nil {
			return err
		}
	}
}

func _(pc *lanes.PacketConn, peerURL string) error {
	addr, err := pc.AddPeer(peerURL)
	if err != nil {
		return err
	}
	_, err = pc.WriteTo([]byte("hello"), addr)
	return err
}

func _(key []byte) *http.Client {
	dialer := &lanes.Dialer{URL: "udp://", Config: &lanes.Config{SharedKey: key}}
	client := &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}}
	return client
}

func _(handler http.Handler) error {
	l, err := net.Listen("tcp", ":4000")
	if err != nil {
		return err
	}
	return http.Serve(l, handler)
}

func _(handler http.Handler, key []byte) error {
	l, err := lanes.Listen("udp://:4000", &lanes.Config{SharedKey: key})
	if err != nil {
		return err
	}
	return http.Serve(l, handler)
}

func _(ctx context.Context, tlsConfig *tls.Config, line, position []byte) error {
	conn, err := quic.DialAddr(ctx, "example.com:4000", tlsConfig, &quic.Config{EnableDatagrams: true})
	if err != nil {
		return err
	}
	chat, err := conn.OpenStreamSync(ctx)
	if err != nil {
		return err
	}
	if _, err := chat.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(line))), line...)); err != nil {
		return err
	}
	return conn.SendDatagram(position)
}

func _(ctx context.Context, tlsConfig *tls.Config, line, position []byte) error {
	const chat, positions = 0, 1
	conn, err := lanes.Dial(ctx, "quic://example.com:4000", &lanes.Config{
		TLS: tlsConfig,
		Lanes: []lanes.LaneConfig{
			chat:      {Kind: lanes.ReliableOrdered},
			positions: {Kind: lanes.UnreliableSequenced},
		},
	})
	if err != nil {
		return err
	}
	if err := conn.Send(chat, line); err != nil {
		return err
	}
	return conn.Send(positions, position)
}

func _(key []byte) (net.Conn, error) {
	block, err := kcp.NewAESBlockCrypt(key)
	if err != nil {
		return nil, err
	}
	conn, err := kcp.DialWithOptions("example.com:4000", block, 10, 3)
	if err != nil {
		return nil, err
	}
	conn.SetNoDelay(1, 10, 2, 1)
	conn.SetWindowSize(1024, 1024)
	return conn, nil
}

func _(ctx context.Context, key []byte) (net.Conn, error) {
	dialer := lanes.Dialer{Config: &lanes.Config{SharedKey: key}}
	return dialer.DialContext(ctx, "tcp", "example.com:4000")
}
