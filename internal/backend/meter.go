package backend

import "sync/atomic"

// A Meter counts every packet that crosses a socket, and its bytes of UDP payload. A link's own counters
// cannot: they miss cookies, resets, failed attempts and what is said after its end.
type Meter struct{ Sent, Received Flow }

// A Flow is one direction of a [Meter]. It is safe for concurrent use.
type Flow struct{ packets, bytes atomic.Uint64 }

// Add counts size bytes in packets of segment bytes, the last maybe shorter. A segment of zero is one packet.
func (f *Flow) Add(size, segment int) {
	packets := 1
	if 0 < segment && segment < size {
		packets = (size + segment - 1) / segment
	}
	f.packets.Add(uint64(packets))
	f.bytes.Add(uint64(size))
}

// Read returns the counts so far.
func (m *Meter) Read() Wire {
	return Wire{
		PacketsSent: m.Sent.packets.Load(), PacketsReceived: m.Received.packets.Load(),
		BytesSent: m.Sent.bytes.Load(), BytesReceived: m.Received.bytes.Load(),
	}
}

// Wire counts packets, and their bytes of UDP payload.
type Wire struct {
	PacketsSent, PacketsReceived uint64
	BytesSent, BytesReceived     uint64
}
