package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/problem"
)

// Runner runs the script's functions, one shell at a time, and commands.
type Runner struct {
	// RunDir is a directory in memory, which is empty after a reboot.
	RunDir string
	// CopyPath is where a script that is not on disk is kept, and sourced from.
	CopyPath string
	LogPath  string
	Log      *zap.SugaredLogger
}

// environment keeps the agent's proxies and endpoints, but nothing that changes how bash runs.
func environment(more []string) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains([]string{"BASH_ENV", "SHELLOPTS", "BASHOPTS", "POSIXLY_CORRECT"}, name) || strings.HasPrefix(name, "BASH_FUNC_")
	})
	// After a hook's apt-get, needrestart would restart the unit that is running the hook.
	return slices.Concat(inherited, []string{"HOME=/root", "USER=root", "LOGNAME=root", "SHELL=/bin/bash", "NEEDRESTART_SUSPEND=1"}, more)
}

// memoryTempDir is for temporary files that cannot or must not go to the root disk.
func (r Runner) memoryTempDir() string { return filepath.Join(r.RunDir, "tmp") }

// withWorkingTempDir keeps here-documents and mktemp working when the root disk is full, read-only or frozen.
func (r Runner) withWorkingTempDir(env []string) []string {
	if unlessFrozen(func() error { return tryWriteIn(cmp.Or(os.Getenv("TMPDIR"), "/tmp")) }) == nil {
		return env
	}
	return slices.Concat([]string{"TMPDIR=" + r.memoryTempDir()}, env)
}

// unlessFrozen stops waiting for a write that blocks, since the next command may be the one that thaws its filesystem.
func unlessFrozen(write func() error) error {
	result := make(chan error, 1)
	go func() { result <- write() }()
	select {
	case err := <-result:
		return err
	case <-time.After(time.Second):
		return errors.New("its filesystem is frozen or stalled")
	}
}

func tryWriteIn(dir string) error {
	file, err := os.CreateTemp(dir, "nodeagent-")
	if err != nil {
		return err
	}
	_ = os.Remove(file.Name()) // at worst, an empty file stays
	_, err = file.Write(make([]byte, 128<<10))
	return errors.Join(err, file.Close())
}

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
	err := b.record.unlessEnding(b.session, do)
	if errors.Is(err, errEndedByOther) {
		return b.fail(step, err.Error())
	}
	return err
}

// fail ends all that the step started.
func (b *bash) fail(step, how string) error {
	if err := b.record.unlessEnding(b.session, func() error { return nil }); errors.Is(err, errEndedByOther) {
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
