// Package simtest is what every test suite shares: the binary under test, and ways to drive a
// simulated machine that fail the test in place of returning an error.
package simtest

import (
	"context"
	"fmt"
	"golang.org/x/sys/unix"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Agent returns the path of a nodeagent binary that is built from the sources as they are now.
// NODEAGENT_BINARY overrides it: make builds one as the user, and then runs the tests as root.
var Agent = sync.OnceValue(func() string {
	if path := os.Getenv("NODEAGENT_BINARY"); path != "" {
		return path
	}
	return build()
})

// build panics if it cannot, since no test could run.
func build() string {
	root := filepath.Dir(goTool("env", "GOMOD"))
	// Test binaries of several packages run at once. The first builds, and the others find it up to date.
	lock, err := os.Open(root)
	if err != nil {
		panic(err)
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		panic(err)
	}
	path := filepath.Join(root, "bin", "test", "nodeagent")
	goTool("build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w -X main.version=0.0.0-test", "-o", path, "nodeagent/cmd/nodeagent")
	dependOnSources(root)
	return path
}

func goTool(args ...string) string {
	var stderr strings.Builder
	cmd := exec.CommandContext(context.Background(), "go", args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), &stderr
	output, err := cmd.Output()
	if err != nil {
		panic(fmt.Sprintf("go %s: %v\n%s", strings.Join(args, " "), err, &stderr))
	}
	return strings.TrimSpace(string(output))
}

// dependOnSources lists every source directory. go test repeats a cached result unless something
// that the test itself opened has changed, and it does not see what the compiler opened.
func dependOnSources(root string) {
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (path == "bin" || path == "dist" || path != "." && entry.Name()[0] == '.') {
			return fs.SkipDir
		}
		return err
	})
	if err != nil {
		panic(err)
	}
}
