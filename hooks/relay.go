package hooks

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"
)

const (
	// partialLineDelay is how long progress dots wait for a newline before they are shown.
	partialLineDelay = time.Second
	// drainDelay is spent only when a daemon keeps the output open.
	drainDelay = 200 * time.Millisecond
)

// A relay copies the hook's output to the log file and to the agent. It is a tee of its own, which
// outlives the agent: a daemon would die writing to the agent's pipe, and with the file as its
// output, a hook's `>/dev/stderr` would truncate the log.
type relay struct {
	input   *os.File
	file    *os.File
	drained chan struct{}
}

func startRelay(path string, log *zap.SugaredLogger) (*relay, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	fromHook, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer fromHook.Close()
	fromTee, toAgent, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer toAgent.Close()
	tee := exec.Command("bash", "--norc", "-c", `trap '' PIPE TERM; exec tee -a "$0"`, path) //nolint:noctx // it ends with its input
	tee.Dir, tee.Env, tee.Stdin, tee.Stdout = "/", inheritedEnvironment(), fromHook, toAgent
	tee.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := tee.Start(); err != nil {
		return nil, err
	}
	r := &relay{input, file, make(chan struct{})}
	go func() {
		defer close(r.drained)
		show(fromTee, log)
		_ = tee.Wait() // tee fails only when the log's disk does, and the output was still shown
	}()
	return r, nil
}

func show(output *os.File, log *zap.SugaredLogger) {
	defer output.Close()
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

func (r *relay) mark(step string) {
	fmt.Fprintf(r.file, "--- %s %s\n", time.Now().UTC().Format(time.RFC3339), step)
}

func (r *relay) drain() {
	select {
	case <-r.drained:
	case <-time.After(drainDelay):
	}
	r.file.Close()
}
