package hooks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"
)

// Command is bash text from the config.
type Command struct {
	// Name is such as "prepare". Commands of different names may run side by side.
	Name, Text string
	// Env goes on top of the agent's own environment.
	Env []string
	// Quiet returns the end of the output instead of logging it, and ends what the command leaves running.
	Quiet bool
}

// Run returns nil only if the command exited 0 before ctx ended. Otherwise it ends whatever the command started.
func (r Runner) Run(ctx context.Context, c Command) (output string, err error) {
	r.command = c.Name
	if err := errors.Join(os.MkdirAll(r.RunDir, 0o755), r.EndRunning()); err != nil {
		return "", err
	}
	s := &Shell{runner: r, bash: exec.CommandContext(ctx, "bash", "--norc", "-Eeuo", "pipefail", "-c", c.Text, c.Name)}
	s.bash.Dir, s.bash.SysProcAttr, s.bash.WaitDelay = "/", &syscall.SysProcAttr{Setsid: true}, drainDelay
	s.bash.Env = slices.Concat(inheritedEnvironment(), []string{"HOME=/root"}, c.Env)
	var last tail
	s.bash.Stdout, s.bash.Stderr = &last, &last
	if !c.Quiet {
		if s.output, err = startRelay(r.LogPath, r.Log); err != nil {
			return "", err
		}
		defer s.output.drain()
		defer s.output.input.Close()
		s.output.mark(c.Name)
		s.bash.Stdout, s.bash.Stderr = s.output.input, s.output.input
	}
	if err := s.bash.Start(); err != nil {
		return "", fmt.Errorf("start bash: %w", err)
	}
	s.session = newSession(s.bash.Process.Pid)
	defer r.forget(s.session)
	err = s.record()
	_ = s.bash.Wait() // ProcessState holds the outcome
	if c.Quiet || !s.bash.ProcessState.Success() {
		s.session.end()
	}
	switch {
	case s.bash.ProcessState.Success():
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = s.failure(c.Name, "timed out and was ended")
	case ctx.Err() != nil:
		err = fmt.Errorf("%w during %s", context.Cause(ctx), c.Name)
	default:
		err = s.failure(c.Name, "ended with "+s.bash.ProcessState.String())
	}
	return string(last), err
}

// EndCommand ends the command of this name that another agent, living or killed, is running.
func (r Runner) EndCommand(name string) error {
	r.command = name
	return r.EndRunning()
}

// Record appends the output of a Quiet command to the hook log.
func (r Runner) Record(name, output string) {
	relay, err := startRelay(r.LogPath, r.Log)
	if err != nil {
		r.Log.Warnf("cannot log the output of %s: %v", name, err)
		return
	}
	relay.mark(name)
	_ = relay.input.SetWriteDeadline(time.Now().Add(time.Second)) // pipes take deadlines
	fmt.Fprint(relay.input, output)
	relay.input.Close()
	relay.drain()
}

const tailSize = 4 << 10

// A tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = slices.Delete(*t, 0, max(0, len(*t)-tailSize))
	return len(p), nil
}
