package files

import (
	"context"
	"fmt"
	"slices"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/hooks"
	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

const (
	onChangeTimeout = time.Minute
	// owedPace is how soon after a write its command starts, whichever process wrote.
	owedPace = 500 * time.Millisecond
)

// commands lists each on_change once, named after the first file that has it.
func commands(cfg *config.Config) (all []hooks.Command) {
	for i, f := range cfg.Files {
		if f.OnChange != "" && !slices.ContainsFunc(all, func(c hooks.Command) bool { return c.Text == f.OnChange }) {
			all = append(all, hooks.Command{Name: fmt.Sprintf("on_change-%d", i), Text: f.OnChange})
		}
	}
	return all
}

// owedFor picks the files that wait for a command.
func owedFor(n node.Node, command hooks.Command, recorded map[string]entry) []config.File {
	return slices.DeleteFunc(slices.Clone(n.Config.Files), func(f config.File) bool {
		return f.OnChange != command.Text || recorded[f.Path].Changed.IsZero()
	})
}

// runWhenOwed retries with backoff, which a further change cuts short.
func runWhenOwed(ctx context.Context, n node.Node, command hooks.Command) {
	var (
		backoff time.Duration
		retryAt time.Time
		tried   map[string]entry
	)
	for poll.Sleep(ctx, owedPace) {
		recorded := entries(n)
		owed := owedFor(n, command, recorded)
		if slices.ContainsFunc(owed, func(f config.File) bool { return !recorded[f.Path].Changed.Equal(tried[f.Path].Changed) }) {
			backoff, retryAt = 0, time.Time{}
		}
		if len(owed) == 0 || time.Now().Before(retryAt) {
			continue
		}
		// A writer holds the lock until all the files that it has marked are in place.
		unlock, err := lockIfServing(ctx, n)
		if err != nil {
			continue
		}
		tried = entries(n)
		unlock()
		runOnChange(ctx, n, command, tried)
		backoff = min(max(2*backoff, time.Second), longestRetry)
		retryAt = time.Now().Add(backoff)
	}
}

// runOnChange leaves owed a file that changes again meanwhile.
func runOnChange(ctx context.Context, n node.Node, command hooks.Command, before map[string]entry) {
	ctx, cancel := n.UntilLeaving(ctx)
	defer cancel()
	owed := owedFor(n, command, before)
	n.Log.Infof("running on_change for %s", pathsOf(owed))
	_, err := n.RunCommand(ctx, command, onChangeTimeout)
	if err != nil && ctx.Err() != nil {
		return
	} else if err != nil {
		n.Log.Warnf("on_change for %s will be tried again: %v", pathsOf(owed), err)
	}
	updateRecord(n, owed, func(f config.File, e *entry) {
		e.OnChangeError = problem.Text(err)
		if err == nil && e.Changed.Equal(before[f.Path].Changed) {
			e.Changed = time.Time{}
		}
	})
}
