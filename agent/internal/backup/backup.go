// Package backup makes backup sets on a node: one on request, or on a schedule from watch.
package backup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/hooks"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

const (
	// lockName differs from the name of the record, whose file has a lock of its own.
	lockName      = "backup-run"
	beforeCommand = "backup.before"
	afterCommand  = "backup.after"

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
	result := &Result{Set: set.ID, Group: set.Group, Time: set.Time, State: string(set.State()), PauseSeconds: pause.Seconds()}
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
	lockCtx, cancel := context.WithTimeout(ctx, n.Config.Timeout)
	defer cancel()
	unlock, err := n.Records.Store.Lock(lockCtx, lockName, n.Wait)
	if err != nil {
		return set, 0, err
	}
	defer unlock()
	runOwedAfter(ctx, n)
	set, pause, err = takeLocked(ctx, n, kind)
	// A scheduled set clears a failure only once it is complete, but no watch may be there to follow a manual one.
	if err != nil && ctx.Err() == nil || err == nil && kind == backupset.Manual {
		recordOutcome(n, err)
	}
	return set, pause, err
}

func takeLocked(ctx context.Context, n node.Node, kind string) (set backupset.Set, pause time.Duration, err error) {
	target, err := inspect(ctx, n)
	if err != nil {
		return set, 0, err
	}
	if last := readRecord(n).Call; last.Kind == kind && !last.Settled && time.Since(last.At).Abs() < resumeWindow {
		if set, err = target.lookFor(ctx, last.Set, last.At.Add(listingTime)); err != nil {
			return set, 0, err
		}
		if set.ID != "" && set.State() != backupset.Failed {
			n.Log.Warnf("an interrupted backup made %s %s ago, so no second set is made; for newer data, run the backup again", set.ID, time.Since(last.At).Round(time.Second))
			updateRecord(n, func(r *record) { r.Call.Settled, r.Call.Made = true, true })
			return set, 0, nil
		}
	}
	settings := n.Config.Backup
	if settings.Before != "" {
		// Whatever is written now need not be written while the service waits.
		if err := target.sync(ctx); err != nil {
			return backupset.Set{}, 0, err
		}
	}
	if settings.Before != "" || settings.After != "" {
		updateRecord(n, func(r *record) { r.AfterOwed = true })
	}
	set, pause, err = target.snapshotAfterBefore(ctx, kind)
	err = errors.Join(err, runAfter(ctx, n))
	if set.ID != "" {
		updateRecord(n, func(r *record) { r.Call.Settled, r.Call.Made = true, true })
	}
	return set, pause, err
}

func (t target) snapshotAfterBefore(ctx context.Context, kind string) (set backupset.Set, pause time.Duration, err error) {
	if err := runCommand(ctx, t.Node, beforeCommand, t.Config.Backup.Before); err != nil {
		return set, 0, err
	}
	paused := time.Now()
	if err := t.sync(ctx); err != nil {
		return set, 0, err
	}
	set, err = t.snapshot(ctx, kind)
	return set, time.Since(paused), err
}

func runCommand(ctx context.Context, n node.Node, name, text string) error {
	if text == "" {
		return nil
	}
	_, err := n.RunCommand(ctx, hooks.Command{Name: name, Text: text}, n.Config.Backup.Timeout)
	return err
}

// runAfter outlasts a signal. If this process does not see it end, it stays owed.
func runAfter(ctx context.Context, n node.Node) error {
	err := runCommand(context.WithoutCancel(ctx), n, afterCommand, n.Config.Backup.After)
	updateRecord(n, func(r *record) { r.AfterOwed = false })
	return err
}

// runOwedAfter tidies up after a backup that was killed. It needs the lock.
func runOwedAfter(ctx context.Context, n node.Node) {
	if !readRecord(n).AfterOwed {
		return
	}
	n.Log.Warnf("an earlier backup was interrupted, so %s runs now", afterCommand)
	// Left running, `before` could undo what `after` does.
	if err := errors.Join(n.Runner().EndCommand(beforeCommand), runAfter(ctx, n)); err != nil {
		n.Log.Errorf("%v", err)
		recordOutcome(n, err)
	}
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
		listed, found := backupset.Find(sets, func(s backupset.Set) bool { return s.ID == set.ID })
		if found && (listed.State() == backupset.Failed || len(listed.Snapshots) == len(listed.Members)) {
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
		announceNewest(n, set)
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
	return problem.New("EC2 could not complete %s", set.ID).WithRemedy("see its snapshots' state messages in EC2, and check the volumes' KMS key")
}

func retryTransient(err error) error {
	if awserr.Transient(err) {
		return poll.Pending("EC2 (%v)", err)
	}
	return err
}
