package node

import (
	"context"
	"errors"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/iam"
	"nodeagent/agent/internal/journal"
	"nodeagent/agent/internal/state"
	"nodeagent/hooks"
	"nodeagent/volumes"
)

// ErrNotWaiting comes from Feature.Ready when no other instance is in the way.
var ErrNotWaiting = errors.New("no other instance holds a volume")

// Feature is one thing that a node does, with its part in each command. A part may be nil, and does
// nothing unless the config asks for the feature.
type Feature struct {
	// Prepare is the work of `run` that needs no volume. It happens in a warm pool too.
	Prepare func(context.Context, Boot) error
	// Preflight follows the warm pool, and stops a run before it touches a volume.
	Preflight func(context.Context, Boot) error
	// Ready says what would fail once the volumes came, in a few words of the agent's own.
	Ready func(context.Context, Node) (obstacle string, err error)
	// Attach is the work of `attach`, which `run` does too.
	Attach func(context.Context, Boot) error
	// Launch is the work of `run` that needs the volumes.
	Launch func(context.Context, Launch) error
	// TakeBack, if set, takes the place of Launch when Due.TakeBack is true.
	TakeBack func(context.Context, Launch) error
	// Watch is a worker of `watch`. Its context ends when the node starts to leave, and nothing waits long for it then.
	Watch func(context.Context, Node)

	// Plan is the dry run of Prepare and Launch, and PlanAttach that of Attach.
	Plan       func(context.Context, Node, Due) ([]volumes.Step, error)
	PlanAttach func(context.Context, Node, Request) ([]volumes.Plan, error)
	// Check is for `doctor`, and changes nothing.
	Check func(context.Context, Node) []Check
	// Tools maps each program that the feature runs to its package.
	Tools func(*config.Config) map[string]string
	// Commands are the bash texts that it takes from the config. Any may be empty.
	Commands func(*config.Config) []hooks.Command
	// Policy allows its calls.
	Policy func(iam.Scope) []iam.Statement
	// Variables are for hooks and commands, as NAME=value.
	Variables func(Node) ([]string, error)
}

// Request is what a command line asks of a boot.
type Request struct {
	RerunHooks bool
	// Only names the volumes to attach. Without it, all are.
	Only []string
	// Relaunch is for the dry run of an instance in a warm pool, whose next launch starts afresh.
	Relaunch bool
}

// Boot is one `run` or `attach`.
type Boot struct {
	Node
	Request
	Journal *journal.Journal
}

// Launch is a Boot that has its volumes and the hooks lock.
type Launch struct {
	Boot
	// Due is settled once, so that a verdict never becomes due after the health function was passed over.
	Due Due
}

// Due says what a run has to do.
type Due struct {
	// Launch is false at an ordinary reboot, which must work without AWS.
	Launch                     bool
	Configure, Health, Verdict bool
	// TakeBack means that the script and the files are those kept at a handover, and nothing is fetched.
	TakeBack bool
}

// Due reads the state afresh.
func (n Node) Due(r Request) Due {
	stored, hasScript := n.Records.Read(), n.Config.Hooks.Script != ""
	takeBack := stored.Handover.Step == state.TakingBack && !r.RerunHooks
	verdict := n.Config.Lifecycle.LaunchHook != "" && (r.Relaunch || !stored.Saved.Continued)
	configure := hasScript && (r.RerunHooks || takeBack || !stored.Saved.Configured)
	health := configure || hasScript && (r.Relaunch || verdict || !stored.Saved.Healthy)
	launch := r.Relaunch || verdict || health || !stored.Launched()
	return Due{Launch: launch, Configure: configure, Health: health, Verdict: verdict, TakeBack: takeBack}
}
