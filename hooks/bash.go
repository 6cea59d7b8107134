package hooks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"nodeagent/internal/problem"
)

// A bash is a running bash, in a session of its own that is on record.
type bash struct {
	cmd     *exec.Cmd
	exited  chan struct{}
	session session
	record  record
	logPath string
	// stuck means that a process has outlived SIGKILL.
	stuck bool
}

// bashSpec describes a bash that starts nothing until it is told to.
type bashSpec struct {
	record    string
	args, env []string
	// input may be nil.
	input, output *os.File
	quiet         bool
}

func (r Runner) startBash(spec bashSpec) (*bash, error) {
	if err := errors.Join(os.MkdirAll(r.RunDir, 0o755), os.MkdirAll(r.memoryTempDir(), 0o700)); err != nil {
		return nil, err
	}
	cmd := exec.Command("bash", append([]string{"--norc", "-c"}, spec.args...)...) //nolint:noctx // end stops the whole session
	cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", environment(spec.env), &syscall.SysProcAttr{Setsid: true}
	cmd.Stdout, cmd.Stderr = spec.output, spec.output
	if spec.input != nil {
		cmd.Stdin = spec.input
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start bash: %w", err)
	}
	b := &bash{
		cmd: cmd, exited: make(chan struct{}), session: newSession(cmd.Process.Pid, spec.quiet),
		record: record{r.RunDir, spec.record}, logPath: r.LogPath,
	}
	go func() {
		_ = cmd.Wait() // ProcessState holds the outcome
		close(b.exited)
	}()
	if err := b.record.locked(func() error { return b.record.write(b.session) }); err != nil {
		b.end()
		return nil, err
	}
	return b, nil
}

func (b *bash) end() { b.stuck = !b.session.end() }

// release lets what is left live on, unless it was meant to end.
func (b *bash) release() {
	if !b.stuck {
		b.record.forget(b.session)
	}
}

// confirm turns a step's status of 0 into a success, by way of do, or into an error.
func (b *bash) confirm(step string, do func() error) error {
	err := b.record.ifUndisturbed(b.session, do)
	if errors.Is(err, errEndedByOther) {
		return b.fail(step, err.Error())
	}
	return err
}

// fail ends all that the step started.
func (b *bash) fail(step, how string) error {
	if err := b.record.ifUndisturbed(b.session, func() error { return nil }); errors.Is(err, errEndedByOther) {
		how = err.Error()
	}
	b.end()
	return problem.New("%w: %s %s", ErrFailed, step, how).WithRemedy("its output is in %s", b.logPath)
}

// interrupt is fail for a step whose context has ended.
func (b *bash) interrupt(ctx context.Context, step string) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return b.fail(step, "timed out and was ended")
	}
	b.end()
	return fmt.Errorf("%w during %s", context.Cause(ctx), step)
}
