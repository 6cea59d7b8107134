package hooks

import (
	"bufio"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

//go:embed relay.bash
var relayScript string

const (
	// partialLineDelay is how long progress dots wait for a newline before they are shown.
	partialLineDelay = time.Second
	// daemonDelay is how long the last output is awaited when a daemon keeps the pipe open.
	daemonDelay = 200 * time.Millisecond
	// flushLimit bounds that wait when nothing does, in case the log's disk has stalled.
	flushLimit = 5 * time.Second
)

// A relay copies a hook's output to the log file and to the agent. It is a process of its own, which
// outlives the agent: a daemon would die writing to the agent's pipe, and with the file as its
// output, a hook's `>/dev/stderr` would truncate the log and nothing would bound it.
type relay struct {
	// input is the end that hooks write to.
	input *os.File
	// fromHook is never read here. It tells whether anyone still has the input.
	fromHook, fromRelay *os.File
	path                string
	shown               chan struct{}
}

func startRelay(path string, log *zap.SugaredLogger) (*relay, error) {
	fromHook, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	fromRelay, toAgent, err := os.Pipe()
	if err != nil {
		closeAll(fromHook, input)
		return nil, err
	}
	defer toAgent.Close()
	cmd := exec.Command("bash", "--norc", "-c", relayScript, "nodeagent-log") //nolint:noctx // it ends with its input
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	cmd.Env, cmd.Stdin, cmd.ExtraFiles = []string{"PATH=" + os.Getenv("PATH"), "LOG=" + path}, fromHook, []*os.File{toAgent}
	if err := cmd.Start(); err != nil {
		closeAll(fromHook, input, fromRelay)
		return nil, fmt.Errorf("start bash: %w", err)
	}
	r := &relay{input, fromHook, fromRelay, path, make(chan struct{})}
	go func() {
		defer close(r.shown)
		_ = cmd.Wait() // it only starts the copying
		show(fromRelay, log)
	}()
	return r, nil
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		file.Close()
	}
}

func show(output *os.File, log *zap.SugaredLogger) {
	for lines := bufio.NewReaderSize(output, 64<<10); ; {
		_ = output.SetReadDeadline(time.Now().Add(partialLineDelay)) // pipes take deadlines
		line, err := lines.ReadSlice('\n')
		if len(line) > 0 {
			log.Info(strings.TrimRight(string(line), "\r\n"))
		}
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}

// mark heads a step's output in the log. A log that cannot be written stops no hook.
func (r *relay) mark(step string, log *zap.SugaredLogger) {
	heading := fmt.Sprintf("--- %s %s\n", time.Now().UTC().Format(time.RFC3339), step)
	if err := unlessFrozen(func() error { return appendToLog(r.path, heading) }); err != nil {
		log.Warnf("the output of %s is not being kept: %v", step, err)
	}
}

func appendToLog(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}

// close waits for the last output. What a daemon writes after that goes to the log file alone.
func (r *relay) close() {
	r.input.Close()
	select {
	case <-r.shown:
	case <-time.After(daemonDelay):
	}
	if !hasWriter(r.fromHook) {
		select {
		case <-r.shown:
		case <-time.After(flushLimit):
		}
	}
	closeAll(r.fromHook, r.fromRelay)
}

func hasWriter(pipe *os.File) bool {
	events := []unix.PollFd{{Fd: int32(pipe.Fd())}}
	_, err := unix.Poll(events, 0)
	return err != nil || events[0].Revents&unix.POLLHUP == 0
}
