package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"go.uber.org/zap"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

const (
	// recordPace is how soon watch notices a backup that was killed. It reads one small file.
	recordPace = time.Second
	// A failure is retried after firstRetry, and then twice as late each time, up to lastRetry or `every`.
	firstRetry = 5 * time.Second
	lastRetry  = 15 * time.Minute
	// unlistedTime is how long a set that was just made counts although EC2 does not list it.
	unlistedTime = time.Minute
	// idleTime is how often a node with no schedule looks at its sets, which a person may have deleted.
	idleTime = 24 * time.Hour
)

// A schedule is the duty in watch. Between its rounds it calls no AWS API.
type schedule struct {
	node.Node
	// next is when the next round is due, and notBefore is the earliest time for another attempt at a set.
	next, notBefore time.Time
	// attempts counts the tries at a set since one was complete, and troubles the rounds in a row that failed.
	attempts, troubles int
	// followed is the latest call that a round has known of.
	followed call
	// unlisted is the scheduled set that was last made, until EC2 has listed it.
	unlisted call
}

func watch(ctx context.Context, n node.Node) {
	if !n.Config.Backup.Enabled {
		return
	}
	n.Records.Announce(func(l *state.Live) { l.Backup.Every = n.Config.Backup.Every })
	s := &schedule{Node: n}
	if last := readRecord(n).Call; last.Kind == backupset.Scheduled && last.Made {
		s.unlisted = last
	}
	pace := func(time.Duration) time.Duration {
		if wait := time.Until(s.next); wait > 0 {
			return min(wait, recordPace)
		}
		return recordPace
	}
	_ = poll.Waiter{Log: zap.NewNop().Sugar()}.Until(ctx, pace, func() error { // it ends only with ctx
		s.tick(ctx)
		return poll.Pending("the next backup")
	})
}

func (s *schedule) tick(ctx context.Context) {
	r := readRecord(s.Node)
	if r.AfterOwed {
		s.rescue(ctx)
	}
	manualSetMade := r.Call.Made && r.Call.Set != s.followed.Set
	if !manualSetMade && time.Now().Before(s.next) || !s.isServing() {
		return
	}
	s.followed = r.Call
	next, err := s.round(ctx)
	if ctx.Err() != nil {
		return
	}
	trouble := ""
	if err == nil {
		s.troubles = 0
	} else {
		s.Log.Warnf("backup: %v", err)
		trouble, next = err.Error(), time.Now().Add(s.backoff(s.troubles))
		s.troubles++
	}
	// Even with the shortest `every`, rounds do not follow each other without a pause.
	s.next = later(next, time.Now().Add(50*time.Millisecond))
	s.Records.Announce(func(l *state.Live) { l.Backup.Error = cmp.Or(trouble, readRecord(s.Node).Failure.Error) })
}

// rescue runs `after` for a backup that was killed. One that is alive holds the lock.
func (s *schedule) rescue(ctx context.Context) {
	once, cancel := context.WithCancel(ctx)
	cancel()
	if unlock, err := s.Records.Store.Lock(once, lockName, s.Wait); err == nil {
		defer unlock()
		runOwedAfter(ctx, s.Node)
	}
}

// isServing is false before the launch, when the data may be only half set up, and after a detach.
func (s *schedule) isServing() bool {
	hasLaunch := s.Config.Lifecycle.LaunchHook != "" || s.Config.Hooks.Script != ""
	_, notAttached := placesOf(s.Node)
	return s.Records.Live().Leaving == "" && (s.Records.Facts().Launched || !hasLaunch && notAttached == nil)
}

func (s *schedule) backoff(failures int) time.Duration {
	return min(firstRetry<<min(failures, 10), lastRetry, cmp.Or(s.Config.Backup.Every, lastRetry))
}

// round reads the sets, makes one if that is due, deletes those that have expired, and says when to look again.
func (s *schedule) round(ctx context.Context) (next time.Time, err error) {
	group, err := groupOf(s.Node)
	if err != nil {
		return next, err
	}
	sets, err := backupset.List(ctx, s.AWS.EC2, group)
	if err != nil {
		return next, err
	}
	s.review(sets)
	next = s.dueAt(sets)
	if !time.Now().Before(next) {
		s.attempt(ctx)
		next = s.dueAt(sets)
	}
	if started, found := s.newestUnfinished(sets); found {
		// A snapshot takes from seconds to hours, so the looks spread out with its age.
		if look := time.Now().Add(min(max(time.Since(started)/4, 500*time.Millisecond), 5*time.Minute)); look.Before(next) {
			next = look
		}
	}
	return next, s.prune(ctx, group, sets)
}

// review takes note of what EC2 has finished, or failed, since the last round.
func (s *schedule) review(sets []backupset.Set) {
	if slices.ContainsFunc(sets, func(set backupset.Set) bool { return set.ID == s.unlisted.Set && set.State() != backupset.Partial }) ||
		time.Since(s.unlisted.At).Abs() > unlistedTime {
		s.unlisted = call{}
	}
	complete, _ := backupset.Find(sets, func(set backupset.Set) bool { return set.State() == backupset.Complete })
	announceNewest(s.Node, complete)
	if last := readRecord(s.Node).Failure; complete.Time.After(last.At) {
		s.attempts = 0
		if last.Error != "" {
			recordOutcome(s.Node, nil)
		}
	}
	failed, found := backupset.Find(sets, func(set backupset.Set) bool { return set.State() == backupset.Failed })
	if found && failed.Time.After(complete.Time) && failed.Time.After(readRecord(s.Node).Failure.At) {
		s.Log.Warnf("backup: %v", failedInEC2(failed))
		recordOutcome(s.Node, failedInEC2(failed))
	}
}

// dueAt goes by EC2, so that the schedule survives a replacement.
func (s *schedule) dueAt(sets []backupset.Set) time.Time {
	every := s.Config.Backup.Every
	if every == 0 {
		return time.Now().Add(idleTime)
	}
	newest, _ := backupset.Find(sets, func(set backupset.Set) bool {
		return set.Kind == backupset.Scheduled && (set.State() == backupset.Complete || set.State() == backupset.Pending)
	})
	return later(later(newest.Time, s.unlisted.At).Add(every), s.notBefore)
}

func (s *schedule) attempt(ctx context.Context) {
	set, _, err := take(ctx, s.Node, backupset.Scheduled)
	if set.ID != "" {
		s.unlisted = readRecord(s.Node).Call
		s.followed = s.unlisted
	}
	if err != nil && ctx.Err() == nil {
		s.Log.Warnf("the scheduled backup failed: %v", err)
	}
	s.notBefore = time.Now().Add(s.backoff(s.attempts))
	s.attempts++
}

// newestUnfinished returns when the newest set began that is pending, or is made but not listed.
func (s *schedule) newestUnfinished(sets []backupset.Set) (started time.Time, found bool) {
	last := s.followed
	listed := slices.ContainsFunc(sets, func(set backupset.Set) bool { return set.ID == last.Set && set.State() != backupset.Partial })
	if last.Made && !listed && time.Since(last.At).Abs() < unlistedTime {
		return last.At, true
	}
	pending, found := backupset.Find(sets, func(set backupset.Set) bool { return set.State() == backupset.Pending })
	return pending.Time, found
}

func (s *schedule) prune(ctx context.Context, group string, sets []backupset.Set) error {
	rule := backupset.Retention{Keep: backupset.Keep{Newest: s.Config.Backup.Keep}, Now: time.Now()}
	expired := func(sets []backupset.Set) (old []backupset.Set) {
		for _, verdict := range rule.Judge(sets) {
			if verdict.Delete {
				old = append(old, verdict.Set)
			}
		}
		return old
	}
	for _, v := range s.Records.State().Volumes {
		rule.Volumes = append(rule.Volumes, v.ID)
	}
	// The saved ids only spare a call when there is nothing to delete.
	if len(expired(sets)) == 0 {
		return nil
	}
	t, err := inspect(ctx, s.Node)
	if err != nil {
		return err
	}
	rule.Volumes = nil
	for _, member := range t.label.Members {
		rule.Volumes = append(rule.Volumes, member.Volume)
	}
	// A backup may have taken minutes since sets was read, and a person may have retagged or deleted one.
	current, err := backupset.List(ctx, s.AWS.EC2, group)
	if err != nil {
		return err
	}
	reviewed := expired(sets)
	var failures []error
	for _, set := range expired(current) {
		// One that has only just failed waits for the next round, which reports it first.
		if !slices.ContainsFunc(reviewed, func(earlier backupset.Set) bool { return earlier.ID == set.ID }) {
			continue
		}
		err := s.delete(ctx, set)
		if awserr.Transient(err) {
			return err
		}
		failures = append(failures, err) // one that is locked, or in use by an image, must not hold up the rest
	}
	return cmp.Or(failures...)
}

func (s *schedule) delete(ctx context.Context, set backupset.Set) error {
	for _, snapshot := range set.Snapshots {
		_, err := s.AWS.EC2.DeleteSnapshot(ctx, &ec2.DeleteSnapshotInput{SnapshotId: &snapshot.ID})
		if err != nil && awserr.Code(err) != "InvalidSnapshot.NotFound" {
			return fmt.Errorf("delete %s of the old set %s: %w", snapshot.ID, set.ID, awserr.Explain(err))
		}
	}
	s.Log.Infof("deleted the %s set %s", set.State(), set.ID)
	return nil
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
