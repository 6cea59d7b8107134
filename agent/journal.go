package agent

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"nodeagent/agent/internal/state"
)

// journalDelay gathers progress into few writes, and keeps them out of the boot's way.
const journalDelay = 100 * time.Millisecond

// A journal keeps a command's progress in the state file, for status. A nil journal keeps nothing.
type journal struct {
	command string

	mu      sync.Mutex
	run     state.Run
	pending *time.Timer
	// writing keeps an older snapshot from landing after a newer one.
	writing sync.Mutex
}

// recorded runs a command that changes the machine: as root, with a journal, and ending in a summary.
func (a *Agent) recorded(command string, work func() error) error {
	if os.Geteuid() != 0 {
		return fmt.Errorf("`nodeagent %s` needs root; run it with sudo", command)
	}
	if _, err := store.Read(); errors.Is(err, state.ErrDamaged) {
		a.log.Warnf("%v; starting afresh, which may repeat the hooks but endangers no volume", err)
	}
	j := &journal{command: command, run: state.Run{PID: os.Getpid(), Started: time.Now()}}
	a.journal, a.wait.Notify = j, j.waiting
	err := work()
	j.change(func(run *state.Run) {
		run.Finished, run.ExitCode, run.WaitingFor, run.WaitingSince = time.Now(), ExitCode(err), "", time.Time{}
		if err != nil {
			run.Error = err.Error()
		}
	})
	run := j.write()
	var phases []string
	for _, phase := range timings(run, run.Finished) {
		phases = append(phases, phase.Name+" "+phase.Duration().String())
	}
	outcome := "done in"
	if err != nil {
		a.log.Error(err)
		outcome, err = fmt.Sprintf("failed with exit %d after", run.ExitCode), Logged{err}
	}
	a.log.Infof("%s %s %s: %s", command, outcome, run.Finished.Sub(run.Started).Round(time.Millisecond), strings.Join(phases, ", "))
	return err
}

// Logged wraps an error that is already in the log.
type Logged struct{ error }

func (l Logged) Unwrap() error { return l.error }

func (j *journal) enter(phase string) {
	j.change(func(run *state.Run) { run.Phases = append(run.Phases, state.Phase{Name: phase, Started: time.Now()}) })
}

func (j *journal) waiting(what string, since time.Time) {
	j.change(func(run *state.Run) {
		if run.WaitingFor, run.WaitingSince = what, since; what == "" {
			run.WaitingSince = time.Time{}
		}
	})
}

func (j *journal) change(apply func(*state.Run)) {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	apply(&j.run)
	if j.pending == nil {
		j.pending = time.AfterFunc(journalDelay, func() { j.write() })
	}
}

func (j *journal) write() state.Run {
	j.writing.Lock()
	defer j.writing.Unlock()
	j.mu.Lock()
	run := j.run
	run.Phases = slices.Clone(run.Phases)
	if j.pending != nil {
		j.pending.Stop()
		j.pending = nil
	}
	j.mu.Unlock()
	// Progress is no reason to fail a boot, and remember warns of a state file that cannot be written.
	_ = store.Update(func(st *state.State) {
		if st.Runs == nil {
			st.Runs = map[string]state.Run{}
		}
		st.Runs[j.command] = run
	})
	return run
}

// Timing is how long one phase of a run took.
type Timing struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

// Duration is Seconds, to the millisecond.
func (t Timing) Duration() time.Duration {
	return time.Duration(t.Seconds * float64(time.Second)).Round(time.Millisecond)
}

func timings(run state.Run, end time.Time) []Timing {
	all := make([]Timing, len(run.Phases))
	for i, phase := range slices.Backward(run.Phases) {
		all[i], end = Timing{phase.Name, end.Sub(phase.Started).Seconds()}, phase.Started
	}
	return all
}
