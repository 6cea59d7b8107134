package agent

import (
	"context"
	"time"

	"nodeagent/agent/internal/backup"
	"nodeagent/agent/internal/host"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
)

// BackupSet describes a set that was made.
type BackupSet = backup.Result

// BackupCopyStatus is how the copies in the other region are going.
type BackupCopyStatus struct {
	Region string `json:"region"`
	// Newest is the time of the newest set that has a complete copy, and UncopiedSince that of the next set.
	Newest        time.Time `json:"newest,omitzero"`
	UncopiedSince time.Time `json:"uncopied_since,omitzero"`
	Error         string    `json:"error,omitempty"`
}

func backupCopyStatus(b state.Backup) *BackupCopyStatus {
	if b.CopyRegion == "" {
		return nil
	}
	return &BackupCopyStatus{b.CopyRegion, b.NewestCopy, b.UncopiedSince, b.CopyError}
}

// Backup snapshots the config's volumes at one instant. With wait, it stays until the set is complete.
// It returns a set whenever one was made, even with an error. It keeps no journal, so status goes on showing the run.
func (a *Agent) Backup(ctx context.Context, wait bool) (*BackupSet, error) {
	if err := host.NeedRoot("backup"); err != nil {
		return nil, err
	}
	identifying, cancel := context.WithTimeout(ctx, a.config.Timeout)
	defer cancel()
	n, err := a.lookUp(identifying, "")
	if err != nil {
		return nil, err
	}
	return backup.Run(ctx, n, wait)
}

// PlanBackup is Backup as a dry run.
func (a *Agent) PlanBackup(ctx context.Context) (*Plan, error) {
	return a.dryRun(ctx, "", func(ctx context.Context, n node.Node, p *Plan) (err error) {
		p.Steps, err = backup.Plan(ctx, n)
		return err
	})
}
