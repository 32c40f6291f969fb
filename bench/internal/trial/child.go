package trial

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"runtime"
	"runtime/pprof"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanes/lanes/bench/internal/contestant"
	"github.com/lanes/lanes/bench/internal/workload"
)

// childVariable is set in the environment of a server or client process.
const childVariable = "LANES_BENCH_CHILD"

const (
	parallelDials = 16
	pollPeriod    = 10 * time.Millisecond
)

// job is the first thing that a child is told. It and its parent then take turns, in JSON:
//
//	server only:              the URL to dial
//	                          true, once all connections are up
//	a workload.Window         a workload.Side, at the window's end
//	what the peer has sent    the Side again, once that has arrived
//
// The parent then kills the child, which also exits if its input ends.
type job struct {
	Workload   string
	Contestant string
	Clients    int
	Dial       string // empty for a server
	Profile    string // a file for the window's CPU profile
}

// RunIfChild does a server's or a client's job, if this process was started for one, and then never returns.
func RunIfChild() {
	if os.Getenv(childVariable) == "" {
		return
	}
	c := &child{in: json.NewDecoder(os.Stdin), out: json.NewEncoder(os.Stdout)}
	ctx, fail := context.WithCancelCause(context.Background())
	c.process.Fail = fail
	go func() { fail(c.run(ctx)) }()
	<-ctx.Done()
	fmt.Fprintln(os.Stderr, context.Cause(ctx))
	os.Exit(1)
}

type child struct {
	job
	in  *json.Decoder
	out *json.Encoder

	workload  workload.Workload
	transport contestant.Transport
	process   workload.Process
	baseline  int64 // memory in use before the first connection
}

func (c *child) run(ctx context.Context) error {
	if err := c.in.Decode(&c.job); err != nil {
		return err
	}
	c.workload, _ = workload.ByName(c.Workload)
	c.transport, _ = contestant.ByName(c.Contestant)
	role, connect := c.workload.Server, c.listen
	if c.Dial != "" {
		role, connect = c.workload.Client, c.dial
	}
	if err := connect(ctx); err != nil {
		return err
	}
	for len(c.process.Conns()) < c.Clients {
		time.Sleep(pollPeriod)
	}

	var window workload.Window
	if err := c.exchange(true, &window); err != nil {
		return err
	}
	c.process.Open(window)
	c.process.Start(ctx, role)
	side, err := c.measure(window)
	if err != nil {
		return err
	}

	var expected int64
	if err := c.exchange(side, &expected); err != nil {
		return err
	}
	for end := time.Now().Add(c.workload.Patience); c.process.Arrived() < expected && time.Now().Before(end); {
		time.Sleep(pollPeriod)
	}
	side.Arrived, side.Latencies = c.process.Arrived(), c.process.Latencies()
	side.Memory = memoryInUse() - c.baseline
	return c.exchange(side, new(any)) // keeps the connections up for the peer
}

func (c *child) exchange(say, hear any) error {
	if err := c.out.Encode(say); err != nil {
		return err
	}
	return c.in.Decode(hear)
}

func (c *child) listen(context.Context) error {
	attend := func(conn contestant.Conn) { c.process.Attend(c.workload.Server, conn) }
	u, err := c.transport.Listen(c.workload.Plan, attend, c.process.Fail)
	if err != nil {
		return err
	}
	c.baseline = memoryInUse()
	return c.out.Encode(u.String())
}

func (c *child) dial(ctx context.Context) error {
	u, err := url.Parse(c.Dial)
	if err != nil {
		return err
	}
	c.baseline = memoryInUse()
	var dials errgroup.Group
	dials.SetLimit(parallelDials)
	for range c.Clients {
		dials.Go(func() error {
			conn, err := c.transport.Dial(ctx, c.workload.Plan, u)
			if err != nil {
				c.process.Fail(err)
				return err
			}
			go c.process.Attend(c.workload.Client, conn)
			return nil
		})
	}
	return dials.Wait()
}

// measure sleeps through the window and returns what changed in it.
func (c *child) measure(window workload.Window) (workload.Side, error) {
	time.Sleep(time.Until(window.Start))
	if c.Profile != "" {
		f, err := os.Create(c.Profile)
		if err != nil {
			return workload.Side{}, err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return workload.Side{}, err
		}
		defer pprof.StopCPUProfile()
	}
	start, bytes := time.Now(), c.process.Bytes()
	before, errBefore := cpuTime()
	time.Sleep(time.Until(window.End))
	after, errAfter := cpuTime()
	return workload.Side{
		Elapsed: time.Since(start),
		CPU:     after - before,
		Bytes:   c.process.Bytes() - bytes,
		Sent:    c.process.Sent(),
	}, errors.Join(errBefore, errAfter)
}

func memoryInUse() int64 {
	runtime.GC()
	runtime.GC() // a sync.Pool lets go on the second
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapInuse + stats.StackInuse)
}
