package files

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/agent/internal/storage"
	"nodeagent/hooks"
	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

const (
	// longestRetry is how long a failed refresh or on_change waits, at most, for its next try.
	longestRetry = time.Minute
	// lockTimeout is how long a fetched value waits for a `run`, which may write a newer one.
	lockTimeout = time.Second
)

var errEdited = problem.New("%s has edited it, and a refresh would undo that", hooks.Configure).
	WithRemedy("have the function write its result to another file")

// watch gives each batch and each command a goroutine, so that a slow one holds up no other.
func watch(ctx context.Context, n node.Node) {
	forgetRemoved(n)
	if !slices.ContainsFunc(n.Config.Files, func(f config.File) bool { return f.Refresh > 0 || f.OnChange != "" }) {
		return
	}
	// A second `watch`, started by hand, would end this one's commands as leftovers.
	unlock, err := n.Records.Store.Lock(ctx, "refreshing", n.Wait)
	if err != nil {
		return // it waits until ctx ends
	}
	defer unlock()
	if _, err := readRecord(n.Records.Store, n.InstanceID); err != nil {
		n.Log.Warnf("every on_change will run, since any may be owed: %v", err)
		updateRecord(n, n.Config.Files, func(_ config.File, e *entry) { e.Changed, e.OwnAttributes = time.Now(), true })
		forgetRemoved(n)
	}
	var workers sync.WaitGroup
	for _, batch := range batches(n.Config.Files) {
		workers.Go(func() { keepFresh(ctx, n, batch) })
	}
	for _, command := range commands(n.Config) {
		workers.Go(func() { runWhenOwed(ctx, n, command) })
	}
	workers.Wait()
}

// batches puts together the files that are refreshed together: those that share a source, or an on_change and a period.
func batches(files []config.File) (all [][]config.File) {
	for _, f := range files {
		if f.Refresh == 0 {
			continue
		}
		related := func(g config.File) bool {
			return g.Source == f.Source || f.OnChange != "" && g.OnChange == f.OnChange && g.Refresh == f.Refresh
		}
		var joined []config.File
		all = slices.DeleteFunc(all, func(batch []config.File) bool {
			if !slices.ContainsFunc(batch, related) {
				return false
			}
			joined = append(joined, batch...)
			return true
		})
		all = append(all, append(joined, f))
	}
	return all
}

// A schedule spreads the reads of nodes that start together over the whole period, and keeps them apart.
type schedule struct {
	period time.Duration
	random *rand.Rand
}

func (s schedule) first() time.Duration { return time.Duration(s.random.Int64N(int64(s.period))) }

// next never comes quickly after a failure, which may be AWS's rate limit.
func (s schedule) next(succeeded bool) time.Duration {
	pause := s.period
	if !succeeded {
		pause = min(pause, longestRetry)
	}
	return pause + time.Duration(s.random.Float64()*float64(pause)/10)
}

func keepFresh(ctx context.Context, n node.Node, batch []config.File) {
	shortest := slices.MinFunc(batch, func(a, b config.File) int { return cmp.Compare(a.Refresh, b.Refresh) })
	s := schedule{shortest.Refresh, rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))}
	for pause := s.first(); poll.Sleep(ctx, pause); {
		started := time.Now()
		pause = s.next(n.Records.Phase() == state.Serving && refresh(ctx, n, batch)) - time.Since(started)
	}
}

// refresh holds no lock and nothing on a volume while it waits for AWS, but for an object too large for memory.
func refresh(ctx context.Context, n node.Node, batch []config.File) (succeeded bool) {
	ctx, cancel := n.UntilLeaving(ctx)
	defer cancel()
	report := func(files []config.File, err error) {
		if ctx.Err() == nil && recordOutcome(n, files, err) && err != nil {
			n.Log.Warnf("keeping %s as it is: %v", pathsOf(files), err)
		}
		succeeded = succeeded && (err == nil || errors.Is(err, errEdited))
	}
	succeeded, batch = true, slices.DeleteFunc(slices.Clone(batch), func(f config.File) bool {
		edited := editedByConfigure(n, f)
		if edited {
			report([]config.File{f}, errEdited)
		}
		return edited
	})
	w := writer{n, oneTry(newFetcher(n)), func(config.File) bool { return true }, true}
	sets := slices.DeleteFunc(bySource(batch), func(set []config.File) bool {
		err := w.read(ctx, set[0], discard)
		if err != nil {
			report(set, err)
		}
		return err != nil
	})
	unlock, err := lockIfServing(ctx, n)
	if err != nil {
		return false
	}
	defer unlock()
	for _, set := range sets {
		// After a reboot, a file may be missing because its volume is, and must not land on the root disk.
		if slices.ContainsFunc(set, func(f config.File) bool { return !exists(f.Path) }) {
			if err := storage.CheckWorking(n); err != nil {
				report(set, err)
				continue
			}
		}
		report(set, w.write(ctx, set))
	}
	return succeeded
}

// oneTry leaves retries to the schedule. A launch's quick ones, from a whole fleet, would prolong throttling.
func oneTry(s fetcher) func(context.Context, config.File, func(io.Reader) error) error {
	return func(ctx context.Context, f config.File, use func(io.Reader) error) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		s.Wait = poll.Waiter{Log: zap.NewNop().Sugar(), Notify: func(string, time.Time) { cancel(errors.New("gave up for now")) }}
		return s.read(ctx, f, use)
	}
}

// lockIfServing fails unless the node is still serving once no `run` is at the files.
func lockIfServing(ctx context.Context, n node.Node) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	if unlock, err = n.Records.Store.Lock(ctx, "hooks", poll.Waiter{Log: zap.NewNop().Sugar()}); err == nil && n.Records.Phase() != state.Serving {
		unlock()
		return nil, errors.New("the node is not serving")
	}
	return unlock, err
}
