package agent

import (
	"context"

	"nodeagent/agent/internal/backup"
	"nodeagent/agent/internal/host"
)

// BackupSet describes a set that was made.
type BackupSet = backup.Result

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
