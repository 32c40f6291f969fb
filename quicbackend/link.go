package quicbackend

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/backend"
	"github.com/lanes/lanes/internal/mono"
	"github.com/lanes/lanes/internal/socket"
)

// The urgencies of our streams. quic-go serves the lowest first.
const (
	controlUrgency = 0
	parcelUrgency  = 3 // quic-go's default
	gaugeUrgency   = 7
)

// datagramOverhead is what quic-go takes off the packet size to limit a datagram.
const datagramOverhead = 37

// A link is one QUIC connection. Its goroutines read; the pump, which writes, has one only while it works.
type link struct {
	endpoint *endpoint
	conn     *quic.Conn
	// Each end opens a control stream and writes only on its own.
	control, peerControl *quic.Stream

	pump       pump
	inbox      inbox
	readers    sync.WaitGroup // of pipes
	hangUpOnce sync.Once

	mu      sync.Mutex // held across calls to the session, and never while waiting for quic-go
	session backend.Session
	over    bool             // the session gets no more calls
	verdict *backend.Goodbye // why this end broke off
	answer  []byte           // the listener's, until the dialer shows that it has it

	wanted, pumping bool          // the session may have more; someone runs the pump
	reprobe         bool          // a probe overtook what the pump has yet to send
	flushed         chan struct{} // made by Close, and closed by the pump when quic-go has sent all
	ledger          ledger
	receipts        receipts

	timer    *time.Timer
	timerAt  mono.Time
	rtt      time.Duration // as the session knows it
	patience time.Duration // how long a confirmation may take
	vitals   vitals
	stall    stall
	doubt    doubt
}

func newLink(e *endpoint, conn *quic.Conn) *link {
	l := &link{endpoint: e, conn: conn, timerAt: mono.Never, stall: stall{nudgeAt: mono.Never}, doubt: doubt{at: mono.Never}}
	l.pump.link, l.inbox.link = l, l
	return l
}

// openControl opens our control stream, with a greeting or a request.
func (l *link) openControl(message []byte) (err error) {
	if l.control, err = l.conn.OpenStream(); err != nil {
		return err
	}
	l.control.SetPriority(controlUrgency, false)
	return l.control.TryWriteAll(encodeMessage(message))
}

// acceptControl waits for the end of TLS and the peer's control stream, and reads its first message.
func (l *link) acceptControl() (message []byte, err error) {
	select {
	case <-l.conn.HandshakeComplete():
	case <-l.conn.Context().Done():
		return nil, context.Cause(l.conn.Context())
	}
	if l.peerControl, err = l.conn.AcceptStream(context.Background()); err != nil {
		return nil, err
	}
	l.peerControl.SetPriority(gaugeUrgency, false)
	return readMessage(l.peerControl)
}

func (l *link) sendAnswer(answer []byte) {
	l.mu.Lock()
	l.answer = append([]byte{}, answer...)
	l.mu.Unlock()
	// This fails only if the connection has ended, or the dialer gave the stream no room. It then
	// gets the answer with our goodbye.
	_ = l.control.TryWriteAll(encodeMessage(answer))
}

func (l *link) Start(s backend.Session, live backend.Liveness) {
	l.mu.Lock()
	if !l.over {
		now := mono.Now()
		l.session = s
		l.vitals.Pulse = backend.NewPulse(now, live)
		l.timer = time.AfterFunc(forever, l.tick)
		l.measurePath(l.conn.ConnectionStats())
		l.schedule(now)
		l.pump.credit = l.pump.quantum()

		l.readers.Go(func() { l.readPipe(l.peerControl) })
		l.readers.Go(l.acceptPipes)
		l.readers.Go(l.inbox.accept)
		l.endpoint.group.Go(func() {
			err := l.readDatagrams()
			l.readers.Wait()
			l.end(err)
		})
	}
	l.mu.Unlock()
	l.Wake(false)
}

// enter locks the link and reports true, unless it is not started or is over.
func (l *link) enter() bool {
	l.mu.Lock()
	if l.session == nil || l.over {
		l.mu.Unlock()
		return false
	}
	return true
}

func (l *link) Addrs() (local, remote netip.AddrPort) {
	return socket.AddrPort(l.conn.LocalAddr()), socket.AddrPort(l.conn.RemoteAddr())
}

func (l *link) Stats() backend.LinkStats {
	s := l.conn.ConnectionStats()
	wire := l.endpoint.meter.Read()
	if l.endpoint.listens.Load() {
		wire = backend.Wire{
			PacketsSent: s.PacketsSent, PacketsReceived: s.PacketsReceived,
			BytesSent: s.BytesSent, BytesReceived: s.BytesReceived,
		}
	}
	return backend.LinkStats{
		RTT:         s.SmoothedRTT,
		MinRTT:      s.MinRTT,
		Jitter:      s.MeanDeviation,
		MTU:         l.packetSize(),
		Bandwidth:   int64(bandwidth(s)),
		PacketsLost: s.PacketsLost,
		Wire:        wire,
	}
}

// bandwidth returns the bytes per second that congestion control allows.
func bandwidth(s quic.ConnectionStats) float64 {
	return float64(s.CongestionWindow) / max(s.SmoothedRTT, time.Microsecond).Seconds()
}

// blank is never written to. It is longer than any packet.
var blank [maxPacketSize + 1]byte

// packetSize asks in the only way that quic-go has: it refuses a datagram that is too long, with its limit.
func (l *link) packetSize() int {
	if l.endpoint.cfg.LargePackets {
		if refusal, ok := errors.AsType[*quic.DatagramTooLargeError](l.conn.SendDatagram(blank[:])); ok {
			return int(refusal.MaxDatagramPayloadSize) + datagramOverhead
		}
	}
	return basePacketSize
}
