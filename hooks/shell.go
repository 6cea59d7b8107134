package hooks

import (
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"
)

//go:embed driver.bash
var driver string

// exitGrace is the time that a script's EXIT trap gets.
const exitGrace = 5 * time.Second

// Shell is one bash that has sourced the script.
type Shell struct {
	bash      *bash
	control   *control
	output    *relay
	log       *zap.SugaredLogger
	functions []string
}

// Start sources the script; call EndRunning first. Its functions get nodeID and nodeIP as
// arguments, and env on top of the agent's own environment.
func (r Runner) Start(ctx context.Context, script *Script, nodeID, nodeIP string, env []string) (*Shell, error) {
	path, err := r.place(script)
	if err != nil {
		return nil, err
	}
	control, err := newControl()
	if err != nil {
		return nil, err
	}
	output, err := startRelay(r.LogPath, r.Log)
	if err != nil {
		control.close()
		return nil, err
	}
	args := append([]string{driver, "nodeagent-hooks", path, nodeID, nodeIP}, control.address()...)
	bash, err := r.startBash(bashSpec{record: shellRecord, args: args, env: r.withWorkingTempDir(env), output: output.input})
	if err != nil {
		control.close()
		output.close()
		return nil, err
	}
	s := &Shell{bash: bash, control: control, output: output, log: r.Log}
	defined, err := s.ask(ctx, "the top level of "+script.location)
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
	for _, path := range []string{script.location, r.CopyPath} {
		if now, err := os.ReadFile(path); err == nil && bytes.Equal(now, script.text) {
			return filepath.Abs(path)
		}
	}
	err := script.SaveAs(r.CopyPath)
	if err == nil {
		return r.CopyPath, nil
	}
	r.Log.Warnf("cannot keep a copy of %s on the root disk: %v", script.location, err)
	inMemory := filepath.Join(r.RunDir, "hooks.sh")
	return inMemory, script.SaveAs(inMemory)
}

// Defines reports whether the script defines a function.
func (s *Shell) Defines(function string) bool { return slices.Contains(s.functions, function) }

// Call returns nil only if the function returned 0 before ctx ended, and no other agent had begun to
// end it. Otherwise it ends whatever the function started.
func (s *Shell) Call(ctx context.Context, function string) error {
	status, err := s.ask(ctx, function)
	if err != nil {
		return err
	}
	if status != "0" {
		return s.bash.fail(function, "returned "+status)
	}
	return s.bash.confirm(function, func() error {
		s.bash.session.spareAll()
		return s.bash.record.write(s.bash.session)
	})
}

func (s *Shell) ask(ctx context.Context, step string) (string, error) {
	if ctx.Err() != nil {
		return "", s.bash.interrupt(ctx, step)
	}
	s.output.mark(step, s.log)
	fmt.Fprintln(s.control.requests.write, strings.ReplaceAll(step, "\n", " ")) // if bash is gone, exited says how
	select {
	case reply := <-s.control.received:
		return reply, nil
	case <-s.bash.exited:
		if s.bash.cmd.ProcessState.Success() {
			return "", s.bash.fail(step, "ended the shell instead of returning (use `return 0`, not `exit 0` or `exec`)")
		}
		return "", s.bash.fail(step, "ended with "+s.bash.cmd.ProcessState.String())
	case <-ctx.Done():
		return "", s.bash.interrupt(ctx, step)
	}
}

// Close lets bash exit. Daemons left by functions that succeeded live on.
func (s *Shell) Close() {
	s.control.requests.write.Close()
	select {
	case <-s.bash.exited:
	case <-time.After(exitGrace):
		s.bash.end()
	}
	s.control.close()
	s.output.close()
	s.bash.release()
}

type pipe struct{ read, write *os.File }

func newPipe() (pipe, error) {
	read, write, err := os.Pipe()
	return pipe{read, write}, err
}

func (p pipe) close() { closeAll(p.read, p.write) }

// control is the pair of pipes that driver.bash describes. The agent holds both ends of each.
type control struct {
	requests, replies pipe
	received          chan string
}

func newControl() (*control, error) {
	requests, err := newPipe()
	if err != nil {
		return nil, err
	}
	replies, err := newPipe()
	if err != nil {
		requests.close()
		return nil, err
	}
	// There is one reply to a request, and none is sent after an unanswered one, so this never blocks.
	received := make(chan string, 1)
	go func() {
		for lines := bufio.NewScanner(replies.read); lines.Scan(); {
			if reply, ok := strings.CutPrefix(lines.Text(), "reply "); ok {
				received <- reply
			}
		}
	}()
	return &control{requests, replies, received}, nil
}

// address gives the driver's last three arguments.
func (c *control) address() []string {
	return []string{strconv.Itoa(os.Getpid()), fmt.Sprint(c.requests.read.Fd()), fmt.Sprint(c.replies.write.Fd())}
}

func (c *control) close() {
	c.requests.close()
	c.replies.close()
}
