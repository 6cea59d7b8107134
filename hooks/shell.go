package hooks

import (
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

//go:embed driver.bash
var driver string

// exitGrace is the time that a script's EXIT trap gets.
const exitGrace = 5 * time.Second

// Runner starts shells, one at a time.
type Runner struct {
	// RunDir is a directory that is empty after a reboot.
	RunDir string
	// CopyPath is where a script that is not on disk is put to be sourced.
	CopyPath string
	LogPath  string
	Log      *zap.SugaredLogger

	command string
}

// Shell is one bash that has sourced the script.
type Shell struct {
	runner    Runner
	bash      *exec.Cmd
	control   *os.File
	replies   chan string
	exited    chan struct{}
	output    *relay
	session   session
	functions []string
}

// Start sources the script; call EndRunning first. Its functions get nodeID and nodeIP as
// arguments, and env on top of the agent's own environment.
func (r Runner) Start(ctx context.Context, script *Script, nodeID, nodeIP string, env []string) (*Shell, error) {
	path, err := r.place(script)
	if err != nil {
		return nil, err
	}
	s := &Shell{runner: r, replies: make(chan string, 1), exited: make(chan struct{})}
	s.bash = exec.Command("bash", "--norc", "-c", driver, "nodeagent-hooks", path, nodeID, nodeIP) //nolint:noctx // end stops the whole session
	s.bash.Dir, s.bash.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	s.bash.Env = slices.Concat(inheritedEnvironment(), []string{"HOME=/root"}, env)
	if err := s.launch(); err != nil {
		return nil, fmt.Errorf("start bash: %w", err)
	}
	var defined string
	if err = s.record(); err == nil {
		defined, err = s.ask(ctx, "the top level of "+script.location)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.functions = strings.Fields(defined)
	return s, nil
}

// place returns a path that holds the checked text. That is the script's own where possible, so
// that it can find its neighbours through BASH_SOURCE.
func (r Runner) place(script *Script) (string, error) {
	if now, err := os.ReadFile(script.location); err == nil && bytes.Equal(now, script.text) {
		return filepath.Abs(script.location)
	}
	dir := filepath.Dir(r.CopyPath)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	return r.CopyPath, renameio.WriteFile(r.CopyPath, script.text, 0o600, renameio.WithTempDir(dir))
}

// inheritedEnvironment keeps proxies and endpoints, but nothing that changes how bash runs.
func inheritedEnvironment() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains([]string{"BASH_ENV", "SHELLOPTS", "BASHOPTS", "POSIXLY_CORRECT"}, name) || strings.HasPrefix(name, "BASH_FUNC_")
	})
}

func (s *Shell) launch() error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	theirs := os.NewFile(uintptr(ends[1]), "hook control")
	defer theirs.Close()
	s.control = os.NewFile(uintptr(ends[0]), "hook control")
	if s.output, err = startRelay(s.runner.LogPath, s.runner.Log); err != nil {
		return errors.Join(err, s.control.Close())
	}
	defer s.output.input.Close()
	s.bash.Stdout, s.bash.Stderr, s.bash.ExtraFiles = s.output.input, s.output.input, []*os.File{theirs}
	if err := s.bash.Start(); err != nil {
		return errors.Join(err, s.control.Close())
	}
	s.session = newSession(s.bash.Process.Pid)
	go func() {
		_ = s.bash.Wait() // ask reads the outcome from ProcessState
		close(s.exited)
	}()
	go func() {
		for lines := bufio.NewScanner(s.control); lines.Scan(); {
			s.replies <- lines.Text()
		}
	}()
	return nil
}

// Defines reports whether the script defines a function.
func (s *Shell) Defines(function string) bool { return slices.Contains(s.functions, function) }

// Call returns nil only if the function returned 0 before ctx ended. Otherwise it ends whatever the
// function started.
func (s *Shell) Call(ctx context.Context, function string) error {
	status, err := s.ask(ctx, function)
	if err != nil {
		return err
	}
	if status != "0" {
		s.session.end()
		return s.failure(function, "returned "+status)
	}
	s.session.spareAll()
	return s.record()
}

func (s *Shell) ask(ctx context.Context, step string) (string, error) {
	if ctx.Err() == nil {
		s.output.mark(step)
		fmt.Fprintln(s.control, strings.ReplaceAll(step, "\n", " ")) // if bash is gone, exited says how
	}
	select {
	case reply := <-s.replies:
		return reply, nil
	case <-s.exited:
		s.session.end()
		if s.bash.ProcessState.Success() {
			return "", s.failure(step, "ended the shell instead of returning; use `return 0`, not `exit 0` or `exec`")
		}
		return "", s.failure(step, "ended with "+s.bash.ProcessState.String())
	case <-ctx.Done():
		s.session.end()
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return "", s.failure(step, "timed out and was ended")
		}
		return "", fmt.Errorf("%w during %s", context.Cause(ctx), step)
	}
}

func (s *Shell) failure(step, how string) error {
	return fmt.Errorf("%w: %s %s; its output is in %s", ErrFailed, step, how, s.runner.LogPath)
}

// Close lets bash exit. Daemons left by functions that succeeded live on.
func (s *Shell) Close() {
	// Unlike a close, this also wakes our own reader.
	_ = unix.Shutdown(int(s.control.Fd()), unix.SHUT_RDWR)
	select {
	case <-s.exited:
	case <-time.After(exitGrace):
		s.session.end()
	}
	s.control.Close()
	s.output.drain()
	s.runner.forget(s.session)
}
