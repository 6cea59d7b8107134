package backup

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
)

// upkeep copies and prunes. It runs beside the schedule, so that neither can delay a backup, and does the two in
// turn, so that no set is deleted as its copy starts.
type upkeep struct {
	node.Node
	copier copier
	// failedSets has the ids of the failed sets that the schedule has reported. Another failed set is not deleted yet.
	failedSets chan []string
	// notified belongs to the schedule. It names the sets that failedSets was last told of.
	notified []string
}

// notify starts a pass if a set has completed or failed, and there is something to do.
func (u *upkeep) notify(sets []backupset.Set, clock backupset.Clock) {
	var failed []string
	for _, set := range sets {
		if set.State() == backupset.Failed {
			failed = append(failed, set.ID)
		}
	}
	newest, _ := backupset.Find(sets, isCopyable)
	finished := append([]string{newest.ID}, failed...)
	if slices.Equal(finished, u.notified) {
		return
	}
	u.notified = finished
	if u.Config.Backup.Copy.Region != "" || len(homeRegion(u.Node).with(u.Node, sets, clock).expired()) > 0 {
		select {
		case <-u.failedSets:
		default:
		}
		u.failedSets <- failed
	}
}

func (u *upkeep) run(ctx context.Context) {
	var reported []string
	var again <-chan time.Time
	for failures := 0; ; {
		select {
		case reported = <-u.failedSets:
		case <-again:
		case <-ctx.Done():
			return
		}
		if !isServing(u.Node) {
			again = time.After(recordPace)
			continue
		}
		wait, copyErr, pruneErr := u.pass(ctx, reported)
		if ctx.Err() != nil {
			return
		}
		switch {
		case errors.Is(pruneErr, errMoreToDelete):
			wait, pruneErr = time.Millisecond, nil
		// A snapshot that EC2 refuses to delete is tried again with the next set.
		case copyErr != nil || awserr.Transient(pruneErr):
			wait, failures = backoff(failures), failures+1
		default:
			failures = 0
		}
		if again = nil; wait > 0 {
			again = time.After(wait)
		}
		copyErr = cmp.Or(copyErr, u.copier.failure)
		if shown := u.Records.Live().Backup; shown.CopyError != problem.Text(copyErr) || shown.PruneError != problem.Text(pruneErr) {
			saveStatus(u.Node, func(b *state.Backup) { b.CopyError, b.PruneError = problem.Text(copyErr), problem.Text(pruneErr) })
			if err := errors.Join(copyErr, pruneErr); err != nil {
				u.Log.Warnf("backup: %v", err)
			}
		}
	}
}

// pass returns how long to wait for the next one, or 0 if nothing is under way.
func (u *upkeep) pass(ctx context.Context, reported []string) (wait time.Duration, copyErr, pruneErr error) {
	copies := u.Config.Backup.Copy.Region != ""
	var other region
	// The other region may be slow to answer, so it is asked first, and the list of the sets at home is fresh.
	if copies {
		other, copyErr = listCopies(ctx, u.Node)
	}
	home, err := homeRegion(u.Node).list(ctx, u.Node)
	if err != nil && copies {
		return 0, err, nil
	} else if err != nil {
		return 0, nil, err
	}
	if copies && copyErr == nil {
		wait, copyErr = u.copier.copy(ctx, home, other)
	}
	if copies {
		u.copier.saveLag(home)
	}
	for _, set := range home.sets {
		if set.State() == backupset.Failed && !slices.Contains(reported, set.ID) {
			home.rule.Busy[set.ID] = "its failure has not been reported yet"
		}
	}
	for _, id := range u.copier.inProgress {
		home.rule.Busy[id] = beingCopied
	}
	return wait, copyErr, cmp.Or(home.prune(ctx, u.Node), other.prune(ctx, u.Node))
}
