// Package hooks runs the user's bash functions and commands, and knows for certain whether each one returned 0.
package hooks

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/renameio/v2"

	"nodeagent/internal/problem"
)

// The functions that a script defines.
const (
	Configure = "configure_cluster_node"
	Health    = "wait_for_healthy_cluster"
	Drain     = "drain_cluster_node"
)

const maxScriptSize = 1 << 20

var (
	// ErrScript marks a script that cannot be used as it is.
	ErrScript = errors.New("bad hook script")
	// ErrFailed marks a function or command that failed or ran out of time.
	ErrFailed = errors.New("hook failed")
)

// Script is a hook script that has passed its checks.
type Script struct {
	location string
	text     []byte
}

// Read reads the script from location and checks it, running none of it. pin is a SHA-256 in hex, or "".
func Read(ctx context.Context, location string, source io.Reader, pin string) (*Script, error) {
	text, err := io.ReadAll(io.LimitReader(source, maxScriptSize+1))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", location, err)
	}
	bad := func(format string, args ...any) *problem.Error {
		return problem.New("%w: %s: %s", ErrScript, location, fmt.Sprintf(format, args...))
	}
	switch sum := fmt.Sprintf("%x", sha256.Sum256(text)); {
	case len(text) > maxScriptSize:
		return nil, bad("it is over 1 MiB").WithRemedy("deliver large content through `files`")
	case pin != "" && !strings.EqualFold(pin, sum):
		return nil, bad("its sha256 is %s, but hooks.sha256 is %s", sum, pin).WithRemedy("update the pin if the change is yours")
	case bytes.Contains(text, []byte("\r\n")):
		return nil, bad("it has Windows (CRLF) line ends, which bash takes as part of each command").WithRemedy("convert it with `sed -i 's/\\r$//'`")
	case bytes.HasPrefix(text, []byte("\uFEFF")):
		return nil, bad("it starts with a byte order mark (BOM), which bash takes as a command").WithRemedy("save it as UTF-8 without one")
	}
	fault, err := syntaxError(ctx, text)
	if err != nil {
		return nil, err
	}
	if fault != "" {
		return nil, bad("%s", fault)
	}
	return &Script{location, text}, nil
}

var (
	// comment leaves alone a # that a quote follows, since it may be inside a string.
	comment = regexp.MustCompile(`(?m)^\s*#.*|\s#[^'"\n]*$`)
	// takesInCode matches source, . and eval where a command can start.
	takesInCode = regexp.MustCompile(`(?m)(^|[;&|(){!]|\b(if|then|elif|else|while|until|do|builtin|command|time)\s|\w=\S*\s)\s*(source|\.|eval)\s`)
)

// MayDefine is false only if sourcing the script cannot define a function. It runs none of it, so it is
// true of any script that sources another.
func (s *Script) MayDefine(function string) bool {
	code, name := comment.ReplaceAll(s.text, nil), regexp.QuoteMeta(function)
	definition := regexp.MustCompile(`(?m)(^|[\s;&|(){])(function\s+` + name + `[\s({]|` + name + `\s*\(\s*\))`)
	return definition.Match(code) || takesInCode.Match(code)
}

// SaveAs syncs a copy that only root can read.
func (s *Script) SaveAs(path string) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(path, s.text, 0o600, renameio.WithTempDir(dir))
}

func syntaxError(ctx context.Context, text []byte) (string, error) {
	// -n does not run the script's own `shopt -s extglob`.
	cmd := exec.CommandContext(ctx, "bash", "--norc", "-O", "extglob", "-n")
	cmd.Stdin, cmd.Env = bytes.NewReader(text), []string{}
	output, err := cmd.CombinedOutput()
	if err == nil {
		return "", nil
	}
	if cmd.ProcessState.ExitCode() <= 0 {
		return "", fmt.Errorf("bash -n: %w", err)
	}
	// Later lines quote the script, which may hold secrets.
	first, _, _ := strings.Cut(string(output), "\n")
	return strings.TrimPrefix(first, "bash: "), nil
}
