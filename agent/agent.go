// Package agent holds the entry points for the commands that run on a node, and for those that read its config.
package agent

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/backup"
	"nodeagent/agent/internal/dns"
	"nodeagent/agent/internal/exitcode"
	"nodeagent/agent/internal/files"
	"nodeagent/agent/internal/handover"
	"nodeagent/agent/internal/health"
	"nodeagent/agent/internal/host"
	"nodeagent/agent/internal/imds"
	"nodeagent/agent/internal/launch"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/prepare"
	"nodeagent/agent/internal/script"
	"nodeagent/agent/internal/storage"
)

// features lists all that a node does, in the order of a boot. run, the dry run, watch, doctor and
// iam-policy each walk this list.
func features() []node.Feature {
	return []node.Feature{
		imds.Feature,
		prepare.Feature,
		storage.Feature,
		dns.Feature,
		files.Feature,
		script.NewFeature(),
		launch.Feature,
		health.Feature,
		handover.Feature,
		backup.Feature,
	}
}

// Agent carries out commands on this instance. It never changes, nor does it change its config.
type Agent struct {
	// config is as written, with its placeholders.
	config *config.Config
	log    *zap.SugaredLogger
	// watched is set for a launch from within `watch`. New clients would leave their connections open for good.
	watched *node.Instance
}

// New makes no call and touches nothing.
func New(cfg *config.Config, log *zap.SugaredLogger) *Agent { return &Agent{config: cfg, log: log} }

// ExitCode maps an error to the process's exit code. Of several errors, a refusal counts most.
func ExitCode(err error) int { return exitcode.Of(err) }

// Logged wraps an error that is already in the log.
type Logged struct{ error }

func (l Logged) Unwrap() error { return l.error }

// StartedBySystemd reports whether this process belongs to a unit.
func StartedBySystemd() bool { return host.StartedBySystemd() }

// Validate checks what can be checked offline beyond the config itself: its commands, and a local hook script.
// It returns the script's path if it checked one.
func Validate(ctx context.Context, cfg *config.Config) (path string, err error) {
	path, err = script.CheckOffline(ctx, cfg)
	return path, errors.Join(err, node.CheckCommands(ctx, cfg, features()))
}
