package interop

import (
	"bytes"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/lanes/lanes/internal/lanetest"
)

// sample is long enough to meet loss. It fits a lane's window: these libraries hold a mutex while they write,
// and a goroutine that waits for one would stop simulated time.
var sample = lanetest.Payload(1, 512<<10)

// checkEcho writes the sample, calls closeWrite, and expects to read the sample and then the end.
func checkEcho(t *testing.T, rw io.ReadWriter, closeWrite func() error) {
	t.Helper()
	written := background(func() error {
		_, err := rw.Write(sample)
		return errors.Join(err, closeWrite())
	})
	got, err := io.ReadAll(rw)
	must(t, errors.Join(err, written()))
	if !bytes.Equal(got, sample) {
		t.Fatalf("the echo differs, and has %d of %d bytes", len(got), len(sample))
	}
}

func TestTLS(t *testing.T) {
	everywhere(t, func(t *testing.T, n *network) {
		l, c := n.connect()
		serverTLS, clientTLS := tlsConfigs(t)
		served := background(func() error {
			c, err := tls.NewListener(l, serverTLS).Accept()
			if err != nil {
				return err
			}
			_, err = io.Copy(c, c)
			return errors.Join(err, c.Close())
		})
		client := tls.Client(c, clientTLS)
		must(t, client.HandshakeContext(t.Context()))
		checkEcho(t, client, client.CloseWrite)
		must(t, served())
	})
}

type Shouter struct{}

func (Shouter) Shout(text string, reply *string) error {
	if text == "" {
		return errors.New("nothing to shout")
	}
	*reply = strings.ToUpper(text)
	return nil
}

func TestRPC(t *testing.T) {
	everywhere(t, func(t *testing.T, n *network) {
		l, c := n.connect()
		server := rpc.NewServer()
		must(t, server.Register(Shouter{}))
		served := background(func() error {
			c, err := l.Accept()
			if err == nil {
				server.ServeConn(c)
			}
			return err
		})
		client := rpc.NewClient(c)
		var calls []*rpc.Call
		for i := range 100 {
			calls = append(calls, client.Go("Shouter.Shout", strings.Repeat(fmt.Sprint("call ", i), 500), new(string), nil))
		}
		for i, call := range calls {
			must(t, (<-call.Done).Error)
			if *call.Reply.(*string) != strings.Repeat(fmt.Sprint("CALL ", i), 500) {
				t.Fatalf("call %d has the wrong reply", i)
			}
		}
		if err := client.Call("Shouter.Shout", "", new(string)); !errors.Is(err, rpc.ServerError("nothing to shout")) {
			t.Errorf("a call that fails gave %v", err)
		}
		must(t, errors.Join(client.Close(), served()))
	})
}

// serveCat serves one SSH session, which copies its input to its output and exits with status 3.
func serveCat(l net.Listener, cfg *ssh.ServerConfig) error {
	c, err := l.Accept()
	if err != nil {
		return err
	}
	conn, channels, global, err := ssh.NewServerConn(c, cfg)
	if err != nil {
		return err
	}
	go ssh.DiscardRequests(global)
	session, requests, err := (<-channels).Accept()
	if err != nil {
		return err
	}
	started := (<-requests).Reply(true, nil)
	_, copied := io.Copy(session, session)
	_, exited := session.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{3}))
	err = errors.Join(started, copied, exited, session.Close())
	if ended := conn.Wait(); !errors.Is(ended, io.EOF) {
		return errors.Join(err, ended)
	}
	return err
}

func TestSSH(t *testing.T) {
	everywhere(t, func(t *testing.T, n *network) {
		l, c := n.connect()
		_, key, err := ed25519.GenerateKey(nil)
		must(t, err)
		signer, err := ssh.NewSignerFromKey(key)
		must(t, err)
		cfg := &ssh.ServerConfig{NoClientAuth: true}
		cfg.AddHostKey(signer)
		served := background(func() error { return serveCat(l, cfg) })

		conn, channels, requests, err := ssh.NewClientConn(c, serverName, &ssh.ClientConfig{HostKeyCallback: ssh.FixedHostKey(signer.PublicKey())})
		must(t, err)
		client := ssh.NewClient(conn, channels, requests)
		session, err := client.NewSession()
		must(t, err)
		session.Stdin = bytes.NewReader(sample)
		got, err := session.Output("cat")
		if exit, ok := errors.AsType[*ssh.ExitError](err); !ok || exit.ExitStatus() != 3 || !bytes.Equal(got, sample) {
			t.Errorf("the command gave %d of %d bytes, and %v", len(got), len(sample), err)
		}
		must(t, errors.Join(client.Close(), served()))
	})
}
