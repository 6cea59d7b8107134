package hooks

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/problem"
)

// commandDriver takes the text from standard input, once the agent has recorded the process. As an
// argument, the text would show in ps, and a check's `pgrep -f` would always find itself. It is one
// line, so that bash's line numbers are the text's. $1 is a place for here-documents, or empty.
const commandDriver = `set -Eeuo pipefail; [[ -z $1 ]] || : "${TMPDIR:=$1}"; set --; ` +
	`IFS= TMOUT= read -r -d '' __nodeagent_text; exec </dev/null; eval "$__nodeagent_text"`

const tailSize = 4 << 10

// Command is bash text from the config.
type Command struct {
	// Name is such as "prepare". Commands of different names may run side by side.
	Name, Text string
	// Env goes on top of the agent's own environment.
	Env []string
	// Quiet is for a command that runs again and again. The end of its output is returned and not
	// logged, nothing is written to the root disk, and whatever it leaves running is ended.
	Quiet bool
}

// Check looks for a syntax error, and runs nothing. Such an error wraps ErrScript.
func (c Command) Check(ctx context.Context) error {
	fault, err := syntaxError(ctx, []byte(c.Text))
	if err != nil || fault == "" {
		return err
	}
	return fmt.Errorf("%w: the command %s: %s", ErrScript, c.Name, fault)
}

// Run returns nil only if the command exited 0 before ctx ended, and no other agent had begun to end
// it. Otherwise it ends whatever the command started, which may take 5 s. It first ends an earlier
// command of the same name.
func (r Runner) Run(ctx context.Context, c Command) (output string, err error) {
	gone, err := r.endRecorded(c.Name)
	switch {
	case err != nil:
		return "", err
	case c.Quiet && !gone: // or else one more would get stuck in every round
		return "", problem.New("%w: an earlier %s is stuck in the kernel", ErrFailed, c.Name).WithRemedy("look in dmesg for a stalled disk")
	case c.Quiet:
		return r.runQuietly(ctx, c)
	}
	relay, err := startRelay(r.LogPath, r.Log)
	if err != nil {
		return "", err
	}
	defer relay.close()
	relay.mark(c.Name, r.Log)
	c.Env = r.withWorkingTempDir(c.Env)
	return "", r.execute(ctx, c, "", relay.input)
}

func (r Runner) runQuietly(ctx context.Context, c Command) (string, error) {
	output, err := newPipe()
	if err != nil {
		return "", err
	}
	defer output.read.Close()
	ending := make(chan string)
	go func() { ending <- readTail(output.read) }()
	err = r.execute(ctx, c, r.memoryTempDir(), output.write)
	output.write.Close()
	// Only a process that could not be ended still has the pipe.
	_ = output.read.SetReadDeadline(time.Now().Add(killGrace)) // pipes take deadlines
	return <-ending, err
}

func readTail(source io.Reader) string {
	var tail []byte
	for chunk := make([]byte, tailSize); ; {
		n, err := source.Read(chunk)
		tail = append(tail, chunk[:n]...)
		tail = slices.Delete(tail, 0, max(0, len(tail)-tailSize))
		if err != nil {
			return string(tail)
		}
	}
}

func (r Runner) execute(ctx context.Context, c Command, tempDir string, output *os.File) error {
	input, err := newPipe()
	if err != nil {
		return err
	}
	defer input.close()
	bash, err := r.startBash(bashSpec{
		record: c.Name, args: []string{commandDriver, c.Name, tempDir}, env: c.Env, input: input.read, output: output, quiet: c.Quiet,
	})
	if err != nil {
		return err
	}
	defer bash.release()
	if ctx.Err() == nil {
		go fmt.Fprint(input.write, c.Text, "\x00") // if bash is gone, exited says how
	}
	select {
	case <-ctx.Done():
		return bash.interrupt(ctx, c.Name)
	case <-bash.exited:
	}
	if !bash.cmd.ProcessState.Success() {
		return bash.fail(c.Name, "ended with "+bash.cmd.ProcessState.String())
	}
	if c.Quiet {
		bash.end()
		return bash.confirm(c.Name, func() error { return nil })
	}
	// Once the record is gone, nobody ends what the command has left on purpose.
	return bash.confirm(c.Name, func() error { return os.Remove(bash.record.path()) })
}

// Record logs the output of a Quiet command, as Run does for the others.
func (r Runner) Record(name, output string) {
	relay, err := startRelay(r.LogPath, r.Log)
	if err != nil {
		r.Log.Warnf("cannot log the output of %s: %v", name, err)
		return
	}
	defer relay.close()
	relay.mark(name, r.Log)
	if output != "" {
		_ = relay.input.SetWriteDeadline(time.Now().Add(flushLimit)) // pipes take deadlines
		fmt.Fprintln(relay.input, strings.TrimSuffix(output, "\n"))
	}
}
