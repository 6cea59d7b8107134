package sim

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const searchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Command is a program to run as root inside a machine.
type Command struct {
	// Args may start with NAME=value words, as for env(1).
	Args []string
	// Without Stdout and Stderr, the Process keeps the output.
	Stdin, Stdout, Stderr *os.File
}

// Process is a started Command.
type Process struct {
	*os.Process
	// Done is closed when it has ended.
	Done chan struct{}

	cmd *exec.Cmd
	// These are files, not pipes, so that a daemon left behind holds nothing up.
	stdout, stderr *os.File
}

// Start runs a command with nothing of this process's environment.
func (m *Machine) Start(c Command) (*Process, error) {
	p := &Process{Done: make(chan struct{})}
	for _, file := range []**os.File{&p.stdout, &p.stderr} {
		fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
		if err != nil {
			return nil, err
		}
		*file = os.NewFile(uintptr(fd), "output")
	}
	p.cmd = exec.CommandContext(context.Background(), "/usr/bin/env", c.Args...)
	p.cmd.Env = []string{"PATH=" + searchPath, "HOME=/root", "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + Endpoint, "AWS_ENDPOINT_URL=" + Endpoint}
	p.cmd.Stdout, p.cmd.Stderr = cmp.Or(c.Stdout, p.stdout), cmp.Or(c.Stderr, p.stderr)
	if c.Stdin != nil {
		p.cmd.Stdin = c.Stdin
	} else {
		p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	}
	if err := m.Do(p.cmd.Start); err != nil {
		return nil, err
	}
	p.Process = p.cmd.Process
	go func() {
		_ = p.cmd.Wait() // ExitCode has the outcome
		close(p.Done)
	}()
	return p, nil
}

// ExitCode waits for the process. It is -1 after a signal.
func (p *Process) ExitCode() int {
	<-p.Done
	return p.cmd.ProcessState.ExitCode()
}

// String is the command line.
func (p *Process) String() string { return strings.Join(p.cmd.Args[1:], " ") }

// Stdout returns the output so far.
func (p *Process) Stdout() string { return contents(p.stdout) }

// Stderr returns the error output so far.
func (p *Process) Stderr() string { return contents(p.stderr) }

func contents(file *os.File) string {
	text, _ := io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64)) // memory does not fail to read
	return string(text)
}

// Shell runs a bash script to its end, and returns its output.
func (m *Machine) Shell(script string) (string, error) {
	p, err := m.Start(Command{Args: []string{"bash", "-euo", "pipefail", "-c", script}})
	if err != nil {
		return "", err
	}
	if code := p.ExitCode(); code != 0 {
		return p.Stdout(), fmt.Errorf("`%s` exited with %d: %s", script, code, strings.TrimSpace(p.Stderr()))
	}
	return p.Stdout(), nil
}
