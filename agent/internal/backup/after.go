package backup

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/hooks"
	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

const (
	beforeCommand = "backup.before"
	afterCommand  = "backup.after"

	// lateCheckTimeout is how long `after` waits for EC2 to say whether it has acted on a call that got no answer.
	lateCheckTimeout = 2 * time.Second
	// maxLate bounds the record. An older late set has long been pruned, or has many good ones after it.
	maxLate = 100
)

func runCommand(ctx context.Context, n node.Node, name, text string) error {
	if text == "" {
		return nil
	}
	_, err := n.RunCommand(ctx, hooks.Command{Name: name, Text: text}, n.Config.Backup.Timeout)
	return err
}

// runAfter outlasts a signal. Unless this process sees it succeed, it stays owed.
func runAfter(ctx context.Context, n node.Node) error {
	ctx = context.WithoutCancel(ctx)
	if n.Config.Backup.After != "" {
		recordLateSets(ctx, n)
	}
	err := runCommand(ctx, n, afterCommand, n.Config.Backup.After)
	if n.Config.Backup.After == "" && readRecord(n).HasAfter {
		err = problem.New("an earlier backup owes its %s, and this config has none", afterCommand).
			WithRemedy("put the command in the config (`true`, if nothing is left to undo), and restart nodeagent-watch.service")
	}
	if err != nil {
		updateRecord(n, func(r *record) { r.AfterError = err.Error() })
	} else {
		saveRecord(n, func(r *record) { r.AfterOwed, r.HasAfter, r.AfterError, r.Unanswered = false, false, "", nil })
	}
	saveStatusError(n, "")
	return err
}

// recordLateSets needs no clock: a set that EC2 lists before `after` starts was taken in time.
func recordLateSets(ctx context.Context, n node.Node) {
	late := readRecord(n).Unanswered
	if len(late) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lateCheckTimeout)
	defer cancel()
	group, _ := groupOf(n)                           // the call was made for it
	sets, _ := backupset.List(ctx, n.AWS.EC2, group) // without a list, each may be late
	late = slices.DeleteFunc(late, func(id string) bool { return find(sets, id).ID != "" })
	for _, id := range late {
		n.Log.Warnf("EC2 may still take %s, after %s has run; if that set appears, do not restore it", id, afterCommand)
	}
	updateRecord(n, func(r *record) {
		r.Late = append(r.Late, late...)
		r.Late, r.Unanswered = r.Late[max(0, len(r.Late)-maxLate):], nil
	})
}

// runOwedAfter finishes for a backup that was killed, or whose `after` failed. It needs the lock.
func runOwedAfter(ctx context.Context, n node.Node) {
	if !readRecord(n).AfterOwed {
		return
	}
	n.Log.Warnf("an earlier backup was interrupted, or its %s failed, so that runs now", afterCommand)
	// Left running, `before` could undo what `after` does.
	if err := errors.Join(n.Runner().EndCommand(beforeCommand), runAfter(ctx, n)); err != nil {
		n.Log.Errorf("%v", err)
	}
}

// keepRunningOwedAfter is a worker of its own, so that nothing that the schedule waits for can hold it up.
func keepRunningOwedAfter(ctx context.Context, n node.Node) {
	n, flush := withQueuedLog(n)
	defer flush()
	tryOnce, cancel := context.WithCancel(ctx)
	cancel()
	var notBefore time.Time
	for failures := 0; ctx.Err() == nil; poll.Sleep(ctx, recordPace) {
		if !readRecord(n).AfterOwed {
			failures, notBefore = 0, time.Time{}
			continue
		}
		if time.Now().Before(notBefore) || !mayStartService(n) {
			continue
		}
		// A backup that is alive holds the lock.
		if unlock, err := Lock(tryOnce, n); err == nil {
			runOwedAfter(ctx, n)
			unlock()
			failures, notBefore = failures+1, time.Now().Add(min(backoff(failures), time.Minute))
		}
	}
}

// withQueuedLog returns a node whose log never blocks, as a file on a filesystem that `before` has frozen would.
// flush waits until the queue is written.
func withQueuedLog(n node.Node) (_ node.Node, flush func()) {
	queue, flushing, flushed := make(chan *zapcore.Entry, 4096), make(chan struct{}), make(chan struct{})
	output := n.Log.Desugar().Core()
	go func() {
		defer close(flushed)
		for {
			select {
			case entry := <-queue:
				_ = output.Write(*entry, nil) // there is nowhere else to say so
			case <-flushing:
				if len(queue) == 0 {
					return
				}
			}
		}
	}()
	discard := zapcore.NewCore(zapcore.NewJSONEncoder(zapcore.EncoderConfig{}), zapcore.AddSync(io.Discard), output)
	wait := n.Wait
	wait.Log = zap.New(discard, zap.Hooks(func(entry zapcore.Entry) error {
		select {
		case queue <- &entry:
		default: // the hook log has a command's output too
		}
		return nil
	})).Named(n.Log.Desugar().Name()).Sugar()
	return n.WithWaiter(wait), func() { close(flushing); <-flushed }
}
