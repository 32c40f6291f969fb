package quicbackend_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/netsim"
)

func refuse(a backend.Applicant) { a.Refuse([]byte("no")) }

func TestHandshakeTakesThreeRoundTrips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		connect(t, netsim.New(1, wan))
		if took := time.Since(start); took > 6*wan.Delay+5*time.Millisecond {
			t.Errorf("took %v", took)
		}
	})
}

func TestCrowdGetsThroughTheGate(t *testing.T) {
	const dialers = 300 // from one host, which may have 256 handshakes
	synctest.Test(t, func(t *testing.T) {
		network := netsim.New(1, netsim.Link{Delay: wan.Delay, Loss: 0.1})
		opening := time.Now().Add(4 * time.Second)
		server := listen(t, must(network.Listen(serverAddr)), func(a backend.Applicant) {
			time.Sleep(time.Until(opening)) // long enough for the gate to fill through the loss
			refuse(a)
		})
		client := newEndpoint(t, must(network.Listen(clientAddr)))
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		var group sync.WaitGroup
		for range dialers {
			group.Go(func() {
				link, answer, err := dial(ctx, client, dialing())
				if err != nil || string(answer) != "no" {
					t.Errorf("got %q, %v", answer, err)
					return
				}
				link.Close(backend.Goodbye{})
			})
		}
		group.Wait()
		if server.Stats().Deferred == 0 {
			t.Error("no handshake was put off")
		}
	})
}

func TestDialSoonFindsALateListener(t *testing.T) {
	for late := time.Second; late < time.Minute; late += late / 4 {
		synctest.Test(t, func(t *testing.T) {
			network := netsim.New(1, wan)
			time.AfterFunc(late, func() { listen(t, must(network.Listen(serverAddr)), refuse) })
			ctx, cancel := context.WithTimeout(t.Context(), late+260*time.Millisecond+6*wan.Delay)
			defer cancel()
			link, _, err := dial(ctx, newEndpoint(t, must(network.Listen(clientAddr))), dialing())
			if err != nil {
				t.Fatalf("listener %v late: %v", late, err)
			}
			link.Close(backend.Goodbye{})
		})
	}
}

func TestAnswerSurvivesAnInstantClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := netsim.New(1, wan)
		want := backend.Goodbye{Cause: backend.Aborted, Code: 7, Reason: "go away"}
		listen(t, must(network.Listen(serverAddr)), func(a backend.Applicant) {
			a.Answer([]byte("yes"))
			a.Close(want)
		})
		link, answer, err := dial(t.Context(), newEndpoint(t, must(network.Listen(clientAddr))), dialing())
		check(t, err)
		client := start(t, link)
		within(t, time.Second, "the goodbye", client.ended)
		if string(answer) != "yes" || *client.goodbye != want {
			t.Errorf("got %q and %+v", answer, client.goodbye)
		}
	})
}

func TestDialErrors(t *testing.T) {
	errOurs := errors.New("ours")
	for name, c := range map[string]struct {
		change     func(*backend.Dialing)
		want       error
		badVersion uint64
	}{
		"certificate": {func(d *backend.Dialing) {
			d.TLS.VerifyConnection = func(tls.ConnectionState) error { return fmt.Errorf("pin: %w", errOurs) }
		}, errOurs, 0},
		"request": {func(d *backend.Dialing) {
			d.Request = func(tls.ConnectionState, []byte) ([]byte, error) { return nil, errOurs }
		}, errOurs, 0},
		"protocol": {func(d *backend.Dialing) { d.TLS.NextProtos = []string{"other"} }, backend.ErrVersion, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := netsim.New(1, wan)
				server := listen(t, must(network.Listen(serverAddr)), refuse)
				d := dialing()
				c.change(&d)
				if _, _, err := dial(t.Context(), newEndpoint(t, must(network.Listen(clientAddr))), d); !errors.Is(err, c.want) {
					t.Errorf("got %v, want %v", err, c.want)
				}
				synctest.Wait()
				if got := server.Stats().BadVersion; got != c.badVersion {
					t.Errorf("counted %d handshakes in another version, want %d", got, c.badVersion)
				}
			})
		})
	}
}

func TestStopListeningEndsOnlyHandshakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := netsim.New(1, wan)
		admitted := make(chan *session, 1)
		var applicants atomic.Int32
		server := listen(t, must(network.Listen(serverAddr)), func(a backend.Applicant) {
			if applicants.Add(1) == 1 {
				admitTo(t, admitted)(a)
				return
			}
			time.Sleep(2 * time.Second)
			refuse(a)
		})
		endpoint := newEndpoint(t, must(network.Listen(clientAddr)))
		link, _, err := dial(t.Context(), endpoint, dialing())
		check(t, err)
		client := start(t, link)

		time.AfterFunc(time.Second, server.StopListening)
		if _, answer, err := dial(t.Context(), endpoint, dialing()); err == nil {
			t.Errorf("the unfinished handshake got %q", answer)
		}
		client.send(backend.Ordered, 100, 1)
		within(t, time.Second, "the confirmation", client.settled)
	})
}
