package netsim_test

import (
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes/netsim"
)

func wrap(t *testing.T, pc net.PacketConn, link netsim.Link) *netsim.Wrapper {
	t.Helper()
	w, err := netsim.Wrap(pc, 1, link)
	must(t, err)
	t.Cleanup(func() { w.Close() })
	return w
}

func TestWrapImpairsBothWays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, a, b := pair(t, 1, netsim.Link{})
		must(t, a.SetDeadline(time.Now()))
		w := wrap(t, a, netsim.Link{Delay: 10 * ms, Loss: 0.25})
		for _, got := range [][]arrival{stream(t, w, b, 2000, 4, ms), stream(t, b, w, 2000, 4, ms)} {
			wantNear(t, "arrivals", float64(len(got)), 1500, 80)
			wantNear(t, "delay", got[0].delay.Seconds(), 0.01, 0)
		}
		wantBalanced(t, w.Stats())
	})
}

func TestWrapCloseGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, a, b := pair(t, 1, netsim.Link{})
		w := wrap(t, a, netsim.Link{Delay: time.Hour})
		send(t, w, b.LocalAddr(), "never")
		start := time.Now()
		must(t, w.Close())
		wantNear(t, "wait", time.Since(start).Seconds(), 2, 0)
		wantNear(t, "Unreachable", float64(w.Stats().Unreachable.Packets), 1, 0)
		wantIs(t, a.Close(), net.ErrClosed)
	})
}

// faulty fails every write, and each read with the next of its errors.
type faulty struct {
	net.PacketConn
	readErrs chan error
}

func (f faulty) ReadFrom([]byte) (int, net.Addr, error) { return 0, nil, <-f.readErrs }
func (f faulty) WriteTo([]byte, net.Addr) (int, error)  { return 0, syscall.ENETUNREACH }

func TestWrapSocketErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, a, b := pair(t, 1, netsim.Link{})
		f := faulty{a, make(chan error, 2)}
		f.readErrs <- os.NewSyscallError("recvfrom", syscall.ECONNREFUSED)
		f.readErrs <- io.ErrUnexpectedEOF
		w := wrap(t, f, netsim.Link{})
		_, _, err := w.ReadFrom(nil)
		wantIs(t, err, io.ErrUnexpectedEOF)

		send(t, w, b.LocalAddr(), "refused")
		synctest.Wait()
		wantNear(t, "Unreachable", float64(w.Stats().Unreachable.Packets), 1, 0)
		wantBalanced(t, w.Stats())

		_, err = netsim.Wrap(nil, 1, netsim.Link{})
		wantError(t, err, "nil")
	})
}

func TestWrapRealSocket(t *testing.T) {
	w, peer := wrap(t, loopback(t), netsim.Link{Delay: ms}), loopback(t)
	send(t, peer, w.LocalAddr(), "ping")
	send(t, w, expect(t, w, "ping"), "pong")
	must(t, w.Close())
	expect(t, peer, "pong")
}
