// Package journal keeps a command's progress and outcome in the state file, for status.
package journal

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"nodeagent/agent/internal/exitcode"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

// writeDelay gathers progress into few writes, and keeps them out of the boot's way.
const writeDelay = 100 * time.Millisecond

// Journal follows one command.
type Journal struct {
	store   state.Store
	command string
	log     *zap.SugaredLogger

	mu      sync.Mutex
	run     state.Run
	pending *time.Timer
	// writing keeps an older snapshot from landing after a newer one.
	writing sync.Mutex
}

// Start begins a command's journal. Finish must follow.
func Start(store state.Store, command string, log *zap.SugaredLogger) *Journal {
	if _, err := store.Read(); errors.Is(err, state.ErrDamaged) {
		log.Warnf("%v; starting afresh, which may repeat the hooks but endangers no volume", err)
	}
	return &Journal{store: store, command: command, log: log, run: state.Run{PID: os.Getpid(), Started: time.Now()}}
}

// Waiter notes its waits in the journal, and its log has the phase as a field.
func (j *Journal) Waiter() poll.Waiter {
	log := j.log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return withPhase{core, j} }))
	return poll.Waiter{Log: log, Notify: func(what string, since time.Time) {
		if what == "" {
			since = time.Time{}
		}
		j.change(func(run *state.Run) { run.WaitingFor, run.WaitingSince = what, since })
	}}
}

// Enter starts a phase, unless that is the present one.
func (j *Journal) Enter(phase string) {
	j.change(func(run *state.Run) {
		if run.Phase() != phase {
			run.Phases = append(run.Phases, state.RunPhase{Name: phase, Started: time.Now()})
		}
	})
}

// Finish records and logs the outcome.
func (j *Journal) Finish(outcome error) {
	j.change(func(run *state.Run) {
		run.Finished, run.ExitCode, run.WaitingFor, run.WaitingSince = time.Now(), exitcode.Of(outcome), "", time.Time{}
		run.Error = problem.Text(outcome)
	})
	run := j.write()
	var phases []string
	for i, took := range run.Durations(run.Finished) {
		phases = append(phases, run.Phases[i].Name+" "+took.Round(time.Millisecond).String())
	}
	summary := "done in"
	if outcome != nil {
		j.Waiter().Log.Error(outcome)
		summary = fmt.Sprintf("failed with exit %d after", run.ExitCode)
	}
	j.log.Infof("%s %s %s: %s", j.command, summary, run.Finished.Sub(run.Started).Round(time.Millisecond), strings.Join(phases, ", "))
}

// Interrupt takes the place of Finish for a command that did not fail, but was stopped with its instance.
func (j *Journal) Interrupt(cause error) {
	j.write()
	j.log.Infof("%s stops here, and starts again at the next boot: %v", j.command, cause)
}

func (j *Journal) Phase() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.run.Phase()
}

func (j *Journal) change(apply func(*state.Run)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	// Work in the background may report a wait after the end.
	if !j.run.Finished.IsZero() {
		return
	}
	apply(&j.run)
	if j.pending == nil {
		j.pending = time.AfterFunc(writeDelay, func() { j.write() })
	}
}

func (j *Journal) write() state.Run {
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
	// Progress is no reason to fail a boot, and other writes warn of a root disk that takes none.
	_ = j.store.Update(func(st *state.State) {
		if st.Runs == nil {
			st.Runs = map[string]state.Run{}
		}
		st.Runs[j.command] = run
	})
	return run
}

// withPhase adds the phase of the moment to each entry.
type withPhase struct {
	zapcore.Core
	journal *Journal
}

func (c withPhase) With(fields []zapcore.Field) zapcore.Core {
	return withPhase{c.Core.With(fields), c.journal}
}

func (c withPhase) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return c.Core.With([]zapcore.Field{zap.String("phase", c.journal.Phase())}).Check(entry, checked)
}
