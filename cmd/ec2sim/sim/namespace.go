package sim

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// The main thread cannot be thrown away, so it must never be the one that enters a namespace.
func init() { runtime.LockOSThread() }

const namespaceKinds = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC

// namespaces are held by an init process that waits on a pipe from this one. However this process
// ends, init does too, and the kernel then kills everything inside and drops every mount.
type namespaces struct {
	init     *exec.Cmd
	lifeline io.Closer
	pidfd    int
}

func newNamespaces() (*namespaces, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the simulator needs root for namespaces and loop devices; run it with sudo, or through make")
	}
	// bash reaps orphans while it reads.
	n := &namespaces{init: exec.Command("bash", "-c", "read -r")} //nolint:noctx // it ends with its pipe
	n.init.Dir, n.init.Env = "/", []string{}
	n.init.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaceKinds, Setsid: true, PidFD: &n.pidfd}
	var err error
	if n.lifeline, err = n.init.StdinPipe(); err != nil {
		return nil, err
	}
	if err := n.init.Start(); err != nil {
		return nil, fmt.Errorf("make namespaces, which in a container needs --privileged: %w", err)
	}
	return n, nil
}

// enter runs work on a thread inside the namespaces. Its paths, sockets and child processes are
// those of the inside, but any goroutine that it starts is outside again.
func (n *namespaces) enter(work func() error) error { return n.enterOnly(namespaceKinds, work) }

func (n *namespaces) enterOnly(kinds int, work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends with this goroutine
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			done <- os.NewSyscallError("unshare", err)
		} else if err := unix.Setns(n.pidfd, kinds); err != nil {
			done <- os.NewSyscallError("setns", err)
		} else {
			done <- work()
		}
	}()
	return <-done
}

func (n *namespaces) close() {
	n.lifeline.Close()
	_ = n.init.Wait() // read fails at the end of its input
	unix.Close(n.pidfd)
}
