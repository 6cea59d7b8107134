package sim

import (
	"context"
	"fmt"
	"os/exec"
)

// pause stops every process of the machine, if it has any.
func (m *Machine) pause() error { return m.signalAll("kill -STOP -1 || true") }

// resume undoes pause. runuser and its like stop themselves on seeing their child stopped, which may
// be after the signal to go on. So they get it again until they sleep.
func (m *Machine) resume() error {
	return m.signalAll("kill -CONT -1; while pkill -CONT --runstates R,T --exact 'runuser|su|sudo'; do sleep 0.01; done")
}

// signalAll holds the machine throughout. A child that was stopped before its exec would block this whole process.
func (m *Machine) signalAll(script string) error {
	return m.Do(func() error {
		// A parent of 0 proves that this is the machine's own PID namespace, which is all that -1 reaches.
		if output, err := exec.CommandContext(context.Background(), "bash", "-c", "((PPID == 0)) || exit; "+script).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", script, err, output)
		}
		return nil
	})
}
