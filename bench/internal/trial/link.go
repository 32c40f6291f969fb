package trial

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/lanes/lanes/bench/internal/workload"
	"github.com/lanes/lanes/netsim"
)

// link is the relay between clients and servers, which runs in the parent process.
type link struct {
	relay    *netsim.Relay
	junction *junction // only if several servers share the link
}

func newLink(impairments netsim.Link, seed uint64, server string, shared bool) (*link, error) {
	var (
		l   link
		err error
	)
	if shared {
		if l.junction, err = newJunction(); err != nil {
			return nil, err
		}
		server = l.junction.conn.LocalAddr().String()
	}
	if l.relay, err = netsim.NewRelay("127.0.0.1:0", server, seed, impairments); err != nil {
		l.close()
		return nil, err
	}
	return &l, nil
}

// offered waits out the window, and returns the bytes per second that the link was offered in it.
func (l *link) offered(ctx context.Context, w workload.Window) float64 {
	read := func(at time.Time) (int64, time.Time) {
		select {
		case <-time.After(time.Until(at)):
		case <-ctx.Done():
		}
		return l.relay.Stats().Offered.Bytes, time.Now()
	}
	before, start := read(w.Start)
	after, end := read(w.End)
	return float64(after-before) / end.Sub(start).Seconds()
}

func (l *link) close() {
	if l.relay != nil {
		_ = l.relay.Close()
	}
	if l.junction != nil {
		_ = l.junction.conn.Close()
	}
}

// junction puts several servers, of one client each, behind the single target that a relay has.
type junction struct {
	conn *net.UDPConn
	next atomic.Pointer[netip.AddrPort]
}

func newJunction() (*junction, error) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	_ = conn.SetReadBuffer(4 << 20) // so that only the link drops packets
	j := &junction{conn: conn}
	go j.forward()
	return j, nil
}

// expect pairs the next client that shows up with a server.
func (j *junction) expect(server string) error {
	addr, err := netip.ParseAddrPort(server)
	j.next.Store(&addr)
	return err
}

func (j *junction) forward() {
	partners := map[netip.AddrPort]netip.AddrPort{}
	buf := make([]byte, 64<<10)
	for {
		n, from, err := j.conn.ReadFromUDPAddrPort(buf)
		if err != nil {
			return
		}
		if _, known := partners[from]; !known {
			if server := j.next.Swap(nil); server != nil {
				partners[from], partners[*server] = *server, from
			}
		}
		_, _ = j.conn.WriteToUDPAddrPort(buf[:n], partners[from])
	}
}
