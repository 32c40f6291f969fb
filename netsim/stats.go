package netsim

// A Count is a number of packets and their bytes on the wire, which include
// IP and UDP headers: 28 bytes a packet over IPv4, 48 over IPv6.
type Count struct {
	Packets, Bytes int64
}

// Stats counts packets in all directions together. Once none is on its way,
// Offered + Duplicated = Delivered + Dropped().
type Stats struct {
	Offered   Count // handed to the link
	Delivered Count // handed to the receiver's socket

	// Dropped, by cause.
	Filtered    Count // by Link.Drop
	TooLarge    Count // over Link.MTU
	QueueFull   Count // would have waited longer than Link.Queue
	Outage      Count // by Link.BurstLoss
	Lost        Count // by Link.Loss
	Unreachable Count // nobody at the address, a socket error, or a full relay
	Overflow    Count // the receive buffer was full, or 256 MiB were on their way

	// Meddled with, but not dropped for it.
	Duplicated, Reordered, Corrupted Count
}

// Dropped sums the drops of every cause.
func (s Stats) Dropped() Count {
	var sum Count
	for _, c := range []Count{s.Filtered, s.TooLarge, s.QueueFull, s.Outage, s.Lost, s.Unreachable, s.Overflow} {
		sum.Packets += c.Packets
		sum.Bytes += c.Bytes
	}
	return sum
}

func (c *Count) add(wireSize int) {
	c.Packets++
	c.Bytes += int64(wireSize)
}

func (c *Count) remove(wireSize int) {
	c.Packets--
	c.Bytes -= int64(wireSize)
}
