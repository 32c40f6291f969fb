package trial

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// process is the parent's handle on a child.
type process struct {
	name   string
	ctx    context.Context
	cmd    *exec.Cmd
	in     *json.Encoder
	out    *json.Decoder
	stderr strings.Builder
}

// start runs this program again for j. The end of ctx kills it.
func start(ctx context.Context, name string, j job) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p := &process{name: name, ctx: ctx, cmd: exec.CommandContext(ctx, self)}
	p.cmd.Env = append(os.Environ(), childVariable+"=1")
	p.cmd.Stderr = &p.stderr
	stdin, err := p.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.in, p.out = json.NewEncoder(stdin), json.NewDecoder(stdout)
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	p.tell(j)
	return p, nil
}

// tell leaves a failure for hear to find, which knows the reason.
func (p *process) tell(v any) { _ = p.in.Encode(v) }

func (p *process) hear(v any) error {
	if err := p.out.Decode(v); err != nil {
		p.stop()
		if p.ctx.Err() != nil {
			return context.Cause(p.ctx)
		}
		return fmt.Errorf("%s: %s (%v)", p.name, strings.TrimSpace(p.stderr.String()), p.cmd.ProcessState)
	}
	return nil
}

// stop ends the child, which by then has nothing more to say or to save.
func (p *process) stop() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}
