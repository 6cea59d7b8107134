// Package agent is the boot sequence (run.go), the way out (watch.go), and the operator's reports.
package agent

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/cloud"
	"nodeagent/agent/internal/identity"
	"nodeagent/agent/internal/state"
	"nodeagent/hooks"
	"nodeagent/volumes"
	"nodeagent/volumes/poll"
)

const (
	runDir   = "/run/nodeagent"
	stateDir = "/var/lib/nodeagent"
	// keptScriptPath holds the script from S3 that last ran.
	keptScriptPath = stateDir + "/hooks.sh"
	hookLogPath    = "/var/log/nodeagent/hooks.log"
)

var store = state.Store{Dir: stateDir, RunDir: runDir}

// The exit codes.
const (
	exitDone     = 0
	exitFailed   = 1
	exitBadInput = 2
	exitRefused  = 3
	exitTimedOut = 4
	exitHook     = 5
)

// ExitCode maps an error to the process's exit code. Of several errors, a refusal counts most.
func ExitCode(err error) int {
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, volumes.ErrRefused):
		return exitRefused
	case errors.Is(err, config.ErrInvalid), errors.Is(err, hooks.ErrScript):
		return exitBadInput
	case errors.Is(err, hooks.ErrFailed):
		return exitHook
	case errors.Is(err, poll.ErrTimeout):
		return exitTimedOut
	}
	return exitFailed
}

// Agent carries out one command on this instance.
type Agent struct {
	// config is as written until the node is identified, and expanded from then on.
	config  *config.Config
	log     *zap.SugaredLogger
	wait    poll.Waiter
	journal *journal
	// deadline ends the config's timeout.
	deadline time.Time

	metadata *cloud.Metadata
	aws      *cloud.Clients
	instance identity.Instance
	tags     identity.Tags
	nodeID   string
	// group is empty unless a lifecycle hook needed it.
	group string
	// saved is the state as this agent last read or wrote it.
	saved state.State
	// ready holds the volumes that passed their checks, in this run or an earlier one, by name.
	ready map[string]volumes.Ready
}

// New makes no call and touches nothing.
func New(cfg *config.Config, log *zap.SugaredLogger) *Agent {
	return &Agent{config: cfg, log: log, wait: poll.Waiter{Log: log}, deadline: time.Now().Add(cfg.Timeout)}
}

// bounded ends at the config's timeout.
func (a *Agent) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithDeadline(ctx, a.deadline)
}

// restartTimeout gives the next phase the config's timeout afresh, but no more than most.
func (a *Agent) restartTimeout(most time.Duration) {
	a.deadline = time.Now().Add(min(a.config.Timeout, most))
}

// recall reads the state afresh. Without one, hooks repeat and EC2 is asked again, which is safe.
func (a *Agent) recall() {
	saved, _ := store.Read()
	a.saved = saved.For(a.instance.ID)
}

// remember updates the state. Failing to is only a warning, for the same reason.
func (a *Agent) remember(change func(*state.State)) {
	change(&a.saved)
	if err := a.save(change); err != nil {
		a.log.Warnf("the next run may repeat work: %v", err)
	}
}

func (a *Agent) save(change func(*state.State)) error {
	return store.Update(func(st *state.State) {
		*st = st.For(a.instance.ID)
		change(st)
	})
}

// inOrder stops at the first step that fails.
func inOrder(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}
