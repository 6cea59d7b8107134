package backup

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

const (
	// recordPace is how soon watch notices another backup, or other volumes. It reads small files.
	recordPace = time.Second
	// A failure is retried after firstRetry, and then twice as late each time, up to lastRetry.
	// Once `before` has run, which may stop the service, the waits start at lastRetry.
	firstRetry = 5 * time.Second
	lastRetry  = 15 * time.Minute
	// unlistedTime is how long a set that was just asked for is expected although EC2 does not list it.
	unlistedTime = time.Minute
	// idleTime is how often a node with no schedule looks at its sets, which a person may have deleted.
	idleTime = 24 * time.Hour
)

// A schedule is the worker in watch that makes sets. Between its rounds it calls no AWS API.
type schedule struct {
	node.Node
	upkeep  *upkeep
	started time.Time
	cluster string
	// next is when the next round is due, by this machine's monotonic clock.
	next time.Time
	// attempts counts the tries at a set since one was complete, and troubles the rounds in a row that failed.
	attempts, failures int
	// attempted is the time of the latest try, by EC2's clock.
	attempted time.Time
	// followed and volumes are the latest call and the volume ids that a round has known of.
	followed call
	volumes  []string
	made     madeSet
}

// A madeSet is the scheduled set that was last made.
type madeSet struct {
	id string
	// at is by this node's reading of EC2's clock, which can be a second off. EC2 may then date the set just
	// before its period, and it must count all the same.
	at     time.Time
	listed bool
}

func watch(ctx context.Context, n node.Node) {
	saveStatus(n, func(b *state.Backup) {
		b.Every, b.CopyRegion, b.CopyError, b.PruneError = n.Config.Backup.Every, n.Config.Backup.Copy.Region, "", ""
	})
	if !n.Config.Backup.Enabled {
		return
	}
	u := &upkeep{Node: n, copier: copier{Node: n}, failedSets: make(chan []string, 1)}
	s := &schedule{Node: n, upkeep: u, started: time.Now(), volumes: volumeIDs(n)}
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { keepRunningOwedAfter(ctx, n) })
	workers.Go(func() { u.run(ctx) })
	for ctx.Err() == nil {
		s.tick(ctx)
		if wait := time.Until(s.next); wait > 0 {
			poll.Sleep(ctx, min(wait, recordPace))
		} else {
			poll.Sleep(ctx, recordPace)
		}
	}
}

func (s *schedule) tick(ctx context.Context) {
	r, volumes := readRecord(s.Node), volumeIDs(s.Node)
	// Another process has made a set, or has left one that EC2 may take late.
	hasNewCall := r.Call.Set != s.followed.Set && (r.Call.Made || slices.Contains(r.Late, r.Call.Set))
	if !slices.Equal(volumes, s.volumes) {
		s.volumes, s.made, s.next = volumes, madeSet{}, time.Time{}
	}
	if !hasNewCall && time.Now().Before(s.next) || !isServing(s.Node) {
		return
	}
	wait, err := s.round(ctx)
	if ctx.Err() != nil {
		return
	}
	if err == nil {
		s.failures, err = 0, s.checkConfigIsCurrent()
	} else {
		wait = min(backoff(s.failures), cmp.Or(s.Config.Backup.Every, lastRetry))
		s.failures, s.followed = s.failures+1, r.Call
	}
	if err != nil {
		s.Log.Warnf("backup: %v", err)
	}
	// Even with the shortest `every`, rounds do not follow each other without a pause.
	s.next = time.Now().Add(max(wait, 50*time.Millisecond))
	saveStatusError(s.Node, problem.Text(err))
}

// checkConfigIsCurrent finds a volume that a `run` has added since watch read the config.
func (s *schedule) checkConfigIsCurrent() error {
	own := configuredIDs(s.Node)
	if i := slices.IndexFunc(s.volumes, func(id string) bool { return !slices.Contains(own, id) }); i >= 0 && s.Config.Backup.Every > 0 {
		return problem.New("the scheduled sets leave out %s, which is not in the config that watch has read", s.volumes[i]).
			WithRemedy("run `systemctl restart nodeagent-watch`")
	}
	return nil
}

// round reads the sets, makes one if that is due, and says how long to wait for the next round.
func (s *schedule) round(ctx context.Context) (wait time.Duration, err error) {
	r := readRecord(s.Node)
	sets, clock, err := listSets(ctx, s.Node, s.AWS.EC2)
	if err != nil {
		return 0, err
	}
	sets = slices.DeleteFunc(sets, func(set backupset.Set) bool { return set.SourceRegion != "" })
	s.follow(r.Call, sets, clock)
	s.review(sets)
	wait = idleTime
	if every := s.Config.Backup.Every; every > 0 {
		if s.cluster == "" && !s.Config.Backup.HasAt && followsClock(s.Config.Backup) {
			s.cluster = clusterOf(ctx, s.Node)
		}
		group, _ := groupOf(s.Node) // the list was made for it
		p := newPeriod(s.Config.Backup, cmp.Or(s.cluster, group))
		if !clock.Now().Before(s.dueAt(p, sets, clock)) {
			s.attempt(ctx, clock)
		}
		wait = s.dueAt(p, sets, clock).Sub(clock.Now())
	}
	s.upkeep.notify(sets, clock)
	if age, found := s.newestUnfinished(sets, clock); found {
		wait = min(wait, pollInterval(age))
	}
	return wait, nil
}

// follow keeps track of the latest call, which an earlier watch may have made.
func (s *schedule) follow(last call, sets []backupset.Set, clock backupset.Clock) {
	if last.Set != s.followed.Set && last.Made && last.Kind == backupset.Scheduled && !isListed(sets, last.Set) {
		s.made = madeSet{id: last.Set, at: last.At.Add(time.Duration(clock))}
	}
	// A call that is still under way is looked at again when it has ended.
	if last.Made || slices.Contains(readRecord(s.Node).Late, last.Set) {
		s.followed = last
	}
	switch {
	case isListed(sets, s.made.id) && find(sets, s.made.id).State() != backupset.Failed:
		s.made.listed = true
	case isListed(sets, s.made.id), s.made.listed, clock.Now().Sub(s.made.at).Abs() > unlistedTime:
		s.made = madeSet{}
	}
}

// review takes note of what EC2 has finished, or failed, since the last round.
func (s *schedule) review(sets []backupset.Set) {
	r := readRecord(s.Node)
	complete := newestBackup(sets, s.volumes, r.Late)
	saveStatus(s.Node, func(b *state.Backup) { b.Newest = complete.Time })
	if complete.ID != "" && (complete.ID == r.Call.Set && r.Failure.Error == "" || r.isSinceFailure(complete)) {
		s.attempts = 0
		updateRecord(s.Node, func(r *record) { r.Failure, r.Pauses = failure{}, 0 })
		r.Failure = failure{}
	}
	bad, found := backupset.Find(sets, func(set backupset.Set) bool {
		return set.Time.After(complete.Time) && (set.State() == backupset.Failed || slices.Contains(r.Late, set.ID))
	})
	if found && (r.Failure.Error == "" || bad.State() == backupset.Failed && r.isSinceFailure(bad)) {
		err := failedInEC2(bad)
		if bad.State() != backupset.Failed {
			err = problem.New("EC2 may have taken %s after %s ran", bad.ID, afterCommand).WithRemedy("do not restore it; delete its snapshots")
		}
		s.Log.Warnf("backup: %v", err)
		recordOutcome(s.Node, err)
	}
}

// dueAt goes by EC2's sets and EC2's clock, so that the schedule survives a replacement and a wrong clock.
func (s *schedule) dueAt(p period, sets []backupset.Set, clock backupset.Clock) (due time.Time) {
	r, own, now := readRecord(s.Node), configuredIDs(s.Node), clock.Now()
	// The search ends at a late set of any kind, since `restore --set latest` must find a good one after it.
	newest, _ := backupset.Find(sets, func(set backupset.Set) bool {
		state := set.State()
		return (state == backupset.Complete || state == backupset.Pending) && set.Time.Before(now.Add(time.Minute)) &&
			(set.Kind == backupset.Scheduled && set.Covers(own) || slices.Contains(r.Late, set.ID))
	})
	isLate := slices.Contains(r.Late, newest.ID)
	if newest.ID != "" && !isLate {
		due = p.dueAfter(newest.Time)
	}
	if s.made.id != "" && (!isLate || !s.made.listed) {
		due = later(due, p.dueAfter(s.made.at))
	}
	if s.attempted.Before(now.Add(time.Minute)) && s.attempts > 0 {
		due = later(due, p.retryAfter(s.attempted, backoff(s.attempts-1)))
	}
	// One pause that was only interrupted, as by a restart of watch, is not yet a reason to wait.
	pausedWithoutSet := r.Pauses > 1 || r.Pauses == 1 && r.Failure.Error != "" && !isLate
	if paused := r.PausedAt.Add(time.Duration(clock)); pausedWithoutSet && paused.Before(now.Add(time.Minute)) {
		due = later(due, p.retryAfter(paused, lastRetry<<min(r.Pauses-1, 10)))
	}
	return later(due, now.Add(-time.Second))
}

func (s *schedule) attempt(ctx context.Context, clock backupset.Clock) {
	awaitCheck(ctx, s.Node, s.started)
	set, _, err := take(ctx, s.Node, backupset.Scheduled)
	s.followed = readRecord(s.Node).Call
	s.attempts, s.attempted = s.attempts+1, clock.Now()
	if set.ID != "" {
		s.made = madeSet{id: set.ID, at: s.followed.At.Add(time.Duration(clock))}
		s.attempted = s.made.at
	}
	if err != nil && ctx.Err() == nil {
		s.Log.Warnf("the scheduled backup failed: %v", err)
	}
}

// newestUnfinished returns the age of the newest set that is pending, or that EC2 may be about to list.
func (s *schedule) newestUnfinished(sets []backupset.Set, clock backupset.Clock) (age time.Duration, found bool) {
	last, late := s.followed, readRecord(s.Node).Late
	expected := last.Made && !isListed(sets, last.Set) || len(late) > 0 && !isListed(sets, late[len(late)-1])
	if age := time.Since(last.At).Abs(); expected && age < unlistedTime {
		return age, true
	}
	pending, found := backupset.Find(sets, func(set backupset.Set) bool { return set.State() == backupset.Pending })
	return clock.Now().Sub(pending.Time), found
}

// pollInterval spreads the looks at a snapshot out with its age, since one takes from seconds to hours.
func pollInterval(age time.Duration) time.Duration {
	return min(max(age/4, 500*time.Millisecond), 5*time.Minute)
}

func backoff(failures int) time.Duration { return min(firstRetry<<min(failures, 10), lastRetry) }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
