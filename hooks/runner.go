package hooks

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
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
