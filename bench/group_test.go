//go:build linux || darwin

package main

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/bench/internal/message"
)

// BenchmarkGroupBroadcast gives 1,000 members a reliable message of 64 bytes, by one Broadcast and by 1,000
// Sends in turn. Each metric broadcast/sends is a ratio whose target is below 1. "cpu" is this process's CPU
// time until all have read and acknowledged the message, so it includes the packets and the receivers, which
// cost the same both ways. "call" is the CPU time of the calls alone. A burst is that many messages in a row.
func BenchmarkGroupBroadcast(b *testing.B) {
	for _, scheme := range []string{"udp", "quic"} {
		for _, burst := range []int{1, 16} {
			b.Run(fmt.Sprintf("%s/burst=%d", scheme, burst), func(b *testing.B) { compareBroadcast(b, scheme, burst) })
		}
	}
}

func compareBroadcast(b *testing.B, scheme string, burst int) {
	const members, ackTime = 1000, 50 * time.Millisecond
	// The keep-alives of 2,000 ends would drown what is measured.
	quiet, payload := &lanes.Config{KeepAlive: time.Minute, Timeout: time.Hour}, message.Random(64)
	l, err := lanes.Listen(scheme+"://127.0.0.1:0", quiet)
	must(b, err)
	defer l.Close()
	var group lanes.Group
	clients := make([]*lanes.Conn, members)
	for i := range clients {
		clients[i], err = lanes.Dial(b.Context(), l.URL(), quiet)
		must(b, err)
		c, err := l.AcceptConn(b.Context())
		must(b, err)
		b.Cleanup(func() { c.Abort(0, ""); clients[i].Abort(0, "") })
		group.Add(c)
	}
	conns, buf := group.Members(), make([]byte, len(payload))

	type cost struct{ cpu, call time.Duration }
	measure := func(total *cost, send func()) {
		runtime.LockOSThread()
		cpu, call := cpuClock(b, unix.CLOCK_PROCESS_CPUTIME_ID), cpuClock(b, unix.CLOCK_THREAD_CPUTIME_ID)
		for range burst {
			send()
		}
		total.call += cpuClock(b, unix.CLOCK_THREAD_CPUTIME_ID) - call
		runtime.UnlockOSThread()
		for _, c := range clients {
			for range burst {
				m, err := c.Receive(b.Context(), buf)
				must(b, errorUnless(m.Data, payload, err))
			}
		}
		time.Sleep(ackTime)
		total.cpu += cpuClock(b, unix.CLOCK_PROCESS_CPUTIME_ID) - cpu
	}
	var broadcast, sends cost
	cast := func() { must(b, group.Broadcast(0, payload)) }
	for range 10 { // until the handshakes' aftermath is over
		measure(new(cost), cast)
	}
	for b.Loop() {
		measure(&broadcast, cast)
		measure(&sends, func() {
			for _, c := range conns {
				must(b, c.Send(0, payload))
			}
		})
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(broadcast.cpu.Microseconds())/float64(b.N), "broadcast-cpu-µs")
	b.ReportMetric(float64(sends.cpu.Microseconds())/float64(b.N), "sends-cpu-µs")
	b.ReportMetric(broadcast.cpu.Seconds()/sends.cpu.Seconds(), "cpu-broadcast/sends")
	b.ReportMetric(broadcast.call.Seconds()/sends.call.Seconds(), "call-broadcast/sends")
}

func cpuClock(b *testing.B, clock int32) time.Duration {
	var t unix.Timespec
	must(b, unix.ClockGettime(clock, &t))
	return time.Duration(t.Nano())
}
