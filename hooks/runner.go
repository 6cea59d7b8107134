package hooks

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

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

// withWorkingTempDir keeps here-documents and mktemp working when the root disk is full or read-only.
func (r Runner) withWorkingTempDir(env []string) []string {
	if canWriteIn(cmp.Or(os.Getenv("TMPDIR"), "/tmp")) {
		return env
	}
	return slices.Concat([]string{"TMPDIR=" + r.memoryTempDir()}, env)
}

func canWriteIn(dir string) bool {
	file, err := os.CreateTemp(dir, "nodeagent-")
	if err != nil {
		return false
	}
	_ = os.Remove(file.Name()) // at worst, an empty file stays
	_, err = file.Write(make([]byte, 128<<10))
	return errors.Join(err, file.Close()) == nil
}
