// Package tool runs system programs such as blkid, mkfs and mount.
package tool

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"nodeagent/internal/problem"
)

// killDelay gives a cancelled e2fsck or mkfs time to stop at a clean point.
const killDelay = 3 * time.Second

// Error is a program that did not succeed.
type Error struct {
	Args []string
	// Status is the exit status, or -1 if the program did not start or was killed.
	Status int
	Output string
	cause  error
}

func (e *Error) Error() string {
	text := fmt.Sprintf("%s: %v", strings.Join(e.Args, " "), e.cause)
	if e.Output != "" {
		text += ": " + e.Output
	}
	return text
}

func (e *Error) Unwrap() error { return e.cause }

// Run runs a program without a shell and returns its standard output. Its error is an *Error.
func Run(ctx context.Context, name string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.SysProcAttr = diesWithAgent()
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = killDelay
	err := cmd.Run()
	if err == nil {
		return stdout.String(), nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if errors.Is(err, exec.ErrNotFound) {
		err = problem.New("%w", err).WithRemedy("install it (`nodeagent doctor` names the package)")
	}
	output := strings.Join(strings.Fields(stderr.String()+" "+stdout.String()), " ")
	return "", &Error{Args: cmd.Args, Status: cmd.ProcessState.ExitCode(), Output: output, cause: err}
}

// Exists reports whether a program is on PATH.
func Exists(name string) bool {
	_, err := exec.LookPath(name)
	return err == nil
}

// SystemdRunning reports whether systemd is this machine's init.
func SystemdRunning() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}
