package udpbackend

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/lanes/lanes/internal/protect"
	"github.com/lanes/lanes/internal/socket"
)

const (
	inboxSize = 32
	// maxPremature bounds the packets that wait for their keys.
	maxPremature = 8
	// lastWords is how often a frame is sent that ends a handshake, since nothing asks for it again.
	lastWords = 3
	pieceSize = baseMTU - dialerHeaderSize - streamFrameSize - protect.TagSize

	alertUserCanceled = 90 // RFC 8446 §6
)

// tlsLevels gives the TLS level of each type of handshake packet.
var tlsLevels = [...]tls.QUICEncryptionLevel{
	typeInitial:   tls.QUICEncryptionLevelInitial,
	typeHandshake: tls.QUICEncryptionLevelHandshake,
	typeAdmission: tls.QUICEncryptionLevelApplication,
}

// errAborted marks the error of a handshake that the peer gave up.
var errAborted = errors.New("the peer ended the handshake")

type arrival struct {
	path   socket.Path
	packet []byte
}

// A level is one stream each way, under its own keys.
type level struct {
	sealer, opener *protect.Key
	number         uint64
	out            []byte
	in             assembler
}

// A handshake is what both ends do alike to exchange their streams. It has no acks: a packet of one level
// shows that its sender has all of the level before. One goroutine owns it; others only post to it.
type handshake struct {
	endpoint *endpoint
	sender   *sender
	id       connID
	dialing  bool
	inbox    chan arrival

	peerID connID
	path   socket.Path
	cookie cookie // of a dialer

	tls       *tls.QUICConn
	tlsDone   bool
	params    []byte // the peer's transport parameters
	admission []byte // the peer's Admission stream so far

	levels    [len(tlsLevels)]level
	reached   packetType // the highest level that the peer has used
	premature []arrival
	progress  bool // the last packet brought something new
	unsent    bool // a stream has grown since the last flight
	flights   int  // sent since a stream last grew
	confirmed bool // the dialer has its answer
}

func newHandshake(e *endpoint, id connID, path socket.Path) *handshake {
	return &handshake{endpoint: e, sender: e.sender, id: id, path: path, inbox: make(chan arrival, inboxSize)}
}

// post hands a copy of a packet to the handshake's goroutine, and reports false if it cannot be valid.
func (h *handshake) post(path socket.Path, packet []byte) bool {
	if len(packet) > baseMTU {
		return false
	}
	select {
	case h.inbox <- arrival{path, bytes.Clone(packet)}:
	default: // as good as lost
	}
	return true
}

func (h *handshake) startTLS(ctx context.Context, conn *tls.QUICConn, params []byte) error {
	initial := &h.levels[typeInitial]
	if h.dialing {
		initial.sealer, initial.opener = protect.InitialKeys(h.id.append(nil))
	} else {
		initial.opener, initial.sealer = protect.InitialKeys(h.peerID.append(nil))
	}
	h.tls = conn
	conn.SetTransportParameters(params)
	if err := conn.Start(ctx); err != nil {
		return err
	}
	return h.drainTLS()
}

func (h *handshake) levelOf(l tls.QUICEncryptionLevel) *level {
	for t := range tlsLevels {
		if tlsLevels[t] == l {
			return &h.levels[t]
		}
	}
	return new(level) // early data, which is never used
}

func (h *handshake) drainTLS() (err error) {
	for err == nil {
		switch e := h.tls.NextEvent(); e.Kind {
		case tls.QUICNoEvent:
			return nil
		case tls.QUICErrorEvent:
			err = e.Err
		case tls.QUICSetReadSecret:
			h.levelOf(e.Level).opener, err = protect.NewKey(e.Suite, e.Data)
		case tls.QUICSetWriteSecret:
			h.levelOf(e.Level).sealer, err = protect.NewKey(e.Suite, e.Data)
		case tls.QUICWriteData:
			err = h.write(h.levelOf(e.Level), e.Data)
		case tls.QUICTransportParameters:
			h.params = bytes.Clone(e.Data)
		case tls.QUICHandshakeDone:
			h.tlsDone = true
		}
	}
	return err
}

func (h *handshake) write(l *level, data []byte) error {
	if len(l.out)+len(data) > maxStream {
		return fmt.Errorf("the certificate chain makes the handshake longer than %d bytes", maxStream)
	}
	l.out, h.unsent, h.flights = append(l.out, data...), true, 0
	return nil
}

// receive takes a handshake packet, and those that waited for the keys that it brings.
func (h *handshake) receive(a arrival) error {
	h.progress = false
	if h.levels[typeOf(a.packet)].opener == nil {
		if h.progress = len(h.premature) < maxPremature; h.progress {
			h.premature = append(h.premature, a)
		}
		return nil
	}
	err := h.open(a)
	for i := 0; i < len(h.premature) && err == nil; i++ {
		if a := h.premature[i]; h.levels[typeOf(a.packet)].opener != nil {
			h.premature = append(h.premature[:i], h.premature[i+1:]...)
			err, i = h.open(a), -1
		}
	}
	return err
}

func (h *handshake) open(a arrival) error {
	t, size := typeOf(a.packet), dialerHeaderSize
	if h.dialing {
		size = headerSize
	}
	l := &h.levels[t]
	var payload []byte
	if number, ok := l.opener.Unmask(a.packet, size, 0); ok {
		payload, _ = l.opener.Open(a.packet, size, number)
	}
	f, ok := parseHandshakeFrame(payload)
	if !ok {
		h.endpoint.garbage.Add(1)
		return nil
	}
	if t == typeInitial && h.reached > t { // anyone can forge these
		return nil
	}
	h.reached = max(h.reached, t)
	if !h.dialing {
		h.path = a.path
	}
	switch f.kind {
	case frameAbort:
		return fmt.Errorf("%w: %w", errAborted, tls.AlertError(f.alert))
	case frameDone:
		h.confirmed = t == typeAdmission
		return nil
	}
	ready, news := l.in.add(f)
	h.progress = h.progress || news
	if t == typeAdmission {
		h.admission = append(h.admission, ready...)
	} else if len(ready) > 0 {
		if err := h.tls.HandleData(tlsLevels[t], ready); err != nil {
			return err
		}
		return h.drainTLS()
	}
	return nil
}

// sendFlight sends all that the peer may lack, and reports whether there was any.
//
// A short queue passes only the head of a burst, so each repeat starts at another packet. The start moves
// by the golden ratio, which comes to every packet soon, even if only every second or third repeat passes.
func (h *handshake) sendFlight() (sent bool) {
	type piece struct {
		level packetType
		frame handshakeFrame
	}
	var flight []piece
	for t := h.reached; t <= typeAdmission; t++ {
		stream := h.levels[t].out
		for offset := 0; offset < len(stream); offset += pieceSize {
			flight = append(flight, piece{t, handshakeFrame{offset: offset, data: stream[offset:min(offset+pieceSize, len(stream))]}})
		}
	}
	_, turn := math.Modf(float64(h.flights) * math.Phi)
	start := int(turn * float64(len(flight)))
	h.unsent = false
	h.flights++
	h.sender.send(func(out *batch) {
		for _, p := range slices.Concat(flight[start:], flight[:start]) {
			h.appendPacket(out, p.level, p.frame)
		}
	})
	return len(flight) > 0
}

// sendFrame sends a frame in n packets, at the highest level that both ends are known to have keys for.
func (h *handshake) sendFrame(f handshakeFrame, n int) {
	h.sender.send(func(out *batch) {
		for range n {
			h.appendPacket(out, h.reached, f)
		}
	})
}

func (h *handshake) appendPacket(out *batch, t packetType, f handshakeFrame) {
	packet := out.room(baseMTU)
	if h.dialing {
		packet = appendWithCookie(packet, t, h.peerID, h.id, h.cookie)
	} else {
		packet = appendPrefix(packet, t, h.peerID)
	}
	packet = appendNumber(packet)
	l := &h.levels[t]
	out.add(h.path, l.sealer.Seal(f.append(packet), len(packet), l.number))
	l.number++
}

// abort tells the peer that the handshake has failed, unless it was the peer who said so.
func (h *handshake) abort(err error) {
	if errors.Is(err, errAborted) || h.levels[h.reached].sealer == nil {
		return
	}
	alert, ok := errors.AsType[tls.AlertError](err)
	if !ok {
		alert = alertUserCanceled
	}
	h.sendFrame(handshakeFrame{kind: frameAbort, alert: byte(alert)}, lastWords)
}
