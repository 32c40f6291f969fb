// Package trial runs one round of one workload, with its server and its client in processes of their own.
package trial

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/lanes/lanes/bench/internal/workload"
)

// slack is the time that a trial may take to connect and to report.
const slack = 2 * time.Minute

// A Trial is one entry's turn at a workload.
type Trial struct {
	Workload workload.Workload
	Entry    string
	// Round seeds the link, so that all entries of a round meet the same outages.
	Round int
	// ProfileDir, if set, gets a CPU profile of each process.
	ProfileDir string
}

// Contestants returns the contestants of an entry.
func Contestants(entry string) []string { return strings.Split(entry, "+") }

// Run runs the trial. The program's main function must call [RunIfChild] first.
func (t Trial) Run(ctx context.Context) (workload.Outcome, error) {
	w := t.Workload
	ctx, cancel := context.WithTimeoutCause(ctx, w.Warmup+w.Duration+w.Patience+slack, errors.New("it took too long"))
	defer cancel()
	r := &running{Trial: t}
	defer r.stop()
	if err := r.connect(ctx); err != nil {
		return workload.Outcome{}, err
	}
	return r.measure(ctx)
}

type running struct {
	Trial
	link      *link
	processes []*process // each server, followed by its client
}

func (r *running) connect(ctx context.Context) error {
	contestants := Contestants(r.Entry)
	for i, contestant := range contestants {
		flow := ""
		if len(contestants) > 1 {
			flow = fmt.Sprint(i + 1)
		}
		server, err := r.start(ctx, "server"+flow, contestant, "")
		if err != nil {
			return err
		}
		var address string
		if err := server.hear(&address); err != nil {
			return err
		}
		if address, err = r.route(address, len(contestants) > 1); err != nil {
			return err
		}
		client, err := r.start(ctx, "client"+flow, contestant, address)
		if err != nil {
			return err
		}
		for _, p := range []*process{client, server} {
			if err := p.hear(new(bool)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *running) start(ctx context.Context, role, contestant, dial string) (*process, error) {
	j := job{Workload: r.Workload.Name, Contestant: contestant, Clients: r.Workload.Clients, Dial: dial}
	if r.ProfileDir != "" {
		j.Profile = filepath.Join(r.ProfileDir, fmt.Sprintf("%s.%s.%s.%d.pprof", j.Workload, r.Entry, role, r.Round))
	}
	p, err := start(ctx, role, j)
	if err == nil {
		r.processes = append(r.processes, p)
	}
	return p, err
}

// route returns the URL at which the next client reaches a server.
func (r *running) route(address string, shared bool) (string, error) {
	if r.Workload.Link == nil {
		return address, nil
	}
	u, err := url.Parse(address)
	if err != nil {
		return "", err
	}
	if r.link == nil {
		if r.link, err = newLink(*r.Workload.Link, uint64(r.Round), u.Host, shared); err != nil {
			return "", err
		}
	}
	if shared {
		if err := r.link.junction.expect(u.Host); err != nil {
			return "", err
		}
	}
	u.Host = r.link.relay.Addr().String()
	return u.String(), nil
}

func (r *running) measure(ctx context.Context) (workload.Outcome, error) {
	o := workload.Outcome{Clients: r.Workload.Clients}
	start := time.Now().Add(r.Workload.Warmup)
	window := workload.Window{Start: start, End: start.Add(r.Workload.Duration)}
	for _, p := range r.processes {
		p.tell(window)
	}
	if r.link != nil {
		o.WireRate = r.link.offered(ctx, window)
	}

	sides := make([]workload.Side, len(r.processes))
	hearAll := func() (err error) {
		for i, p := range r.processes {
			err = errors.Join(err, p.hear(&sides[i]))
		}
		return err
	}
	if err := hearAll(); err != nil {
		return o, err
	}
	for i, p := range r.processes {
		p.tell(sides[i^1].Sent) // its peer's
	}
	if err := hearAll(); err != nil {
		return o, err
	}
	for i := 0; i < len(sides); i += 2 {
		o.Flows = append(o.Flows, workload.Flow{Server: sides[i], Client: sides[i+1]})
	}
	o.Flow = o.Flows[0]
	return o, nil
}

func (r *running) stop() {
	for _, p := range r.processes {
		p.stop()
	}
	if r.link != nil {
		r.link.close()
	}
}
