// Package backup makes backup sets on a node: one on request, or on a schedule from watch.
package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

const (
	// lockName differs from the name of the record, whose file has a lock of its own.
	lockName = "backup-run"

	// resumeWindow is how long after its call an interrupted backup is finished, rather than made again.
	// Later, its set is too old to pass for the one that is asked for.
	resumeWindow = time.Minute
)

// Result describes a set that was made.
type Result struct {
	Set   string    `json:"set"`
	Group string    `json:"group"`
	Time  time.Time `json:"time"`
	// State is pending or complete.
	State   string   `json:"state"`
	Volumes []Volume `json:"volumes"`
	// Unhealthy says that the node was not healthy, so retention counts the set apart.
	Unhealthy bool `json:"unhealthy,omitempty"`
	// PauseSeconds is from the end of `before` to the start of `after`.
	PauseSeconds float64 `json:"pause_seconds"`
}

// Volume is one member of a set.
type Volume struct {
	Name     string `json:"name"`
	ID       string `json:"id"`
	Snapshot string `json:"snapshot"`
}

func newResult(set backupset.Set, pause time.Duration) *Result {
	result := &Result{Set: set.ID, Group: set.Group, Time: set.Time, State: string(set.State()), Unhealthy: set.Unhealthy, PauseSeconds: pause.Seconds()}
	for _, member := range set.Members {
		result.Volumes = append(result.Volumes, Volume{member.Name, member.Volume, set.Snapshots[member.Volume].ID})
	}
	return result
}

// Run makes a manual set. It returns a result whenever a set was made, even with an error.
func Run(ctx context.Context, n node.Node, wait bool) (*Result, error) {
	set, pause, err := take(ctx, n, backupset.Manual)
	if set.ID == "" {
		return nil, err
	}
	if err == nil && wait {
		set, err = awaitComplete(ctx, n, set)
	}
	return newResult(set, pause), err
}

// take makes one set, and records how that went. The set is empty unless one was made.
func take(ctx context.Context, n node.Node, kind string) (set backupset.Set, pause time.Duration, err error) {
	n, flush := withQueuedLog(n)
	defer flush()
	lockCtx, cancel := context.WithTimeout(ctx, n.Config.Timeout)
	defer cancel()
	unlock, err := Lock(lockCtx, n)
	if err != nil {
		return set, 0, err
	}
	defer unlock()
	if readRecord(n).AfterOwed && mayStartService(n) {
		runOwedAfter(ctx, n)
	}
	var afterErr error
	target, set, err := prepare(ctx, n, kind)
	if err == nil && set.ID == "" {
		set, pause, err = target.snapshotAfterBefore(ctx, kind)
		// A `detach` or a drain may have overtaken it. A backup that the drain has interrupted is still ahead.
		if ctx.Err() == nil && readRecord(n).HasAfter && n.Records.Phase().Away() && checkVolumes(n, target.places) != nil {
			afterErr = problem.New("the volumes have been detached, so %s stays owed until they are back", afterCommand)
		} else {
			afterErr = runAfter(ctx, n)
		}
	}
	if set.ID != "" {
		recordMade(n, set)
	}
	// A scheduled set clears a failure only once it is complete, but no watch may be there to follow a manual one.
	if err != nil && ctx.Err() == nil || err == nil && kind == backupset.Manual {
		recordOutcome(n, err)
	}
	return set, pause, errors.Join(err, afterErr)
}

// Lock keeps backups, an owed `after` and the start of a handover apart.
func Lock(ctx context.Context, n node.Node) (unlock func(), err error) {
	n.Records.Store.FreeIfKilled(lockName)
	return n.Records.Store.Lock(ctx, lockName, n.Wait)
}

// prepare does all that can be done before `before`. It returns a set if an interrupted backup has made one.
func prepare(ctx context.Context, n node.Node, kind string) (t target, resumed backupset.Set, err error) {
	if t, err = inspect(ctx, n); err != nil {
		return t, resumed, err
	}
	r := readRecord(n)
	if last := r.Call; last.Kind == kind && !last.Settled && time.Since(last.At).Abs() < resumeWindow && !slices.Contains(r.Late, last.Set) {
		set, err := t.awaitListed(ctx, last.Set, last.At.Add(listingTime))
		if err != nil {
			return t, resumed, err
		}
		if set.ID != "" && set.State() != backupset.Failed && set.Covers(configuredIDs(n)) {
			n.Log.Warnf("an interrupted backup made %s %s ago, so no second set is made; for newer data, run the backup again", set.ID, time.Since(last.At).Round(time.Second))
			return t, set, nil
		}
	}
	t.label.Unhealthy = !isHealthy(n)
	if n.Config.Backup.Before == "" {
		return t, resumed, nil
	}
	// `before` may stop the service, which is of no use if EC2 will refuse. A person who asks is told soon enough.
	if kind == backupset.Scheduled {
		if err := t.tryPermission(ctx, kind); err != nil {
			return t, resumed, err
		}
	}
	// Whatever is written now need not be written while the service waits.
	return t, resumed, t.sync(ctx)
}

// snapshotAfterBefore leaves `after` owed.
func (t target) snapshotAfterBefore(ctx context.Context, kind string) (set backupset.Set, pause time.Duration, err error) {
	settings := t.Config.Backup
	updateRecord(t.Node, func(r *record) {
		r.AfterOwed, r.HasAfter = r.AfterOwed || settings.Before != "" || settings.After != "", r.HasAfter || settings.After != ""
		if kind == backupset.Scheduled && settings.Before != "" {
			r.Pauses, r.PausedAt = r.Pauses+1, time.Now()
		}
	})
	if err := runCommand(ctx, t.Node, beforeCommand, settings.Before); err != nil {
		return set, 0, err
	}
	paused := time.Now()
	if err := t.sync(ctx); err != nil {
		return set, 0, err
	}
	set, err = t.snapshot(ctx, kind)
	return set, time.Since(paused), err
}

// awaitComplete is bounded by the config's timeout.
func awaitComplete(ctx context.Context, n node.Node, set backupset.Set) (backupset.Set, error) {
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeout)
	defer cancel()
	lastWhole := time.Now()
	err := n.Wait.Until(ctx, poll.API, func() error {
		sets, err := backupset.List(ctx, n.AWS.EC2, set.Group)
		if err != nil {
			return retryTransient(err)
		}
		if listed := find(sets, set.ID); listed.ID != "" && (listed.State() == backupset.Failed || len(listed.Snapshots) == len(listed.Members)) {
			set, lastWhole = listed, time.Now()
		}
		switch {
		case set.State() == backupset.Complete:
			return nil
		case set.State() == backupset.Failed:
			recordOutcome(n, failedInEC2(set))
			return failedInEC2(set)
		case time.Since(lastWhole) > time.Minute:
			return problem.New("EC2 does not list every snapshot of %s", set.ID).WithRemedy("check whether another tool deleted one, and run the backup again")
		}
		return poll.Pending("%s to complete (%s)", set.ID, progress(set))
	})
	if errors.Is(err, poll.ErrTimeout) {
		return set, problem.New("%w", err).WithRemedy("EC2 carries on without this command, and --timeout makes it wait longer")
	} else if err == nil {
		saveStatus(n, func(b *state.Backup) { b.Newest = set.Time })
	}
	return set, err
}

func progress(set backupset.Set) string {
	done, slowest := 0, ""
	for _, member := range set.Members {
		if snapshot := set.Snapshots[member.Volume]; snapshot.State == "completed" {
			done++
		} else if snapshot.Progress != "" && slowest == "" {
			slowest = fmt.Sprintf(", and %s is at %s", member.Name, snapshot.Progress)
		}
	}
	return fmt.Sprintf("%d of %d snapshots are done%s", done, len(set.Members), slowest)
}

func failedInEC2(set backupset.Set) error {
	message := ""
	for _, member := range set.Members {
		message = cmp.Or(message, set.Snapshots[member.Volume].StateMessage)
	}
	return problem.New("EC2 could not complete %s: %s", set.ID, cmp.Or(message, "it gives no reason")).WithRemedy("check that the KMS key is enabled, and that the role may use it")
}

func retryTransient(err error) error {
	if awserr.Transient(err) {
		return poll.Pending("EC2 (%v)", err)
	}
	return err
}
