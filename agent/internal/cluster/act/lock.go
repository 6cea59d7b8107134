package act

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

const (
	renewEvery = 10 * time.Second
	// expiry is how long a holder may be silent before another command claims the lock.
	expiry      = 30 * time.Second
	maxSilences = 3
	// unlockWait bounds the tries to free a lock, which expires anyway.
	unlockWait = 5 * time.Second
)

// A lock lets one command at a time change a cluster.
type lock struct {
	lockLog
	// own is this run's last value. Its After is the version up to which it is known to hold the lock.
	own lockValue
	// turn is a mutex. A channel lets a simulation's clock go on while somebody waits for it.
	turn chan struct{}
	stop context.CancelFunc
	lost atomic.Pointer[error]
}

// lock takes the clusters' locks in sorted order. If the very first try is denied or has no route, it warns and goes without.
func (e *Executor) lock(ctx context.Context, clusters []string, what string, force bool, timeout time.Duration) error {
	names := map[string]bool{}
	for _, cluster := range slices.Sorted(slices.Values(clusters)) {
		l := &lock{lockLog: newLockLog(e.Parameters, cluster), turn: make(chan struct{}, 1)}
		if names[l.name] {
			continue
		}
		names[l.name], l.own = true, lockValue{Run: fmt.Sprintf("%016x", e.Random.Uint64()), Who: e.Who, What: what}
		err := e.acquire(ctx, l, force, timeout)
		if unavailable, ok := errors.AsType[unavailableError](err); ok {
			reason, _ := problem.Parts(unavailable.error)
			e.Log.Warnf("cannot take the lock %s, so make sure that no other roll or restore runs on %s: %s", l.name, cluster, reason)
			return nil
		} else if err != nil {
			return err
		}
		e.locks = append(e.locks, l)
		var beating context.Context
		beating, l.stop = context.WithCancel(context.WithoutCancel(ctx))
		go l.keepAlive(beating)
	}
	return nil
}

type unavailableError struct{ error }

func (e *Executor) acquire(ctx context.Context, l *lock, force bool, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var (
		holder      lockState
		heard       time.Time
		read, wrote bool
		silences    int
	)
	try := func() error {
		state, err := l.read(ctx, force)
		first, silent := !read && state.latest == 0, awserr.Transient(err) && awserr.Code(err) == ""
		if read = !first || !silent; !read {
			silences++
		}
		switch {
		// One connection that is cut does not show that there is no route.
		case first && ctx.Err() == nil && (awserr.Denied(err) || noRoute(err) || silences == maxSilences):
			return unavailableError{err}
		case err != nil:
			return err
		case state.holder.Run == l.own.Run: // the reply to the claim was lost
			l.own.After = state.latest
			return nil
		case state.holder.Run != holder.holder.Run || state.written != holder.written:
			holder, heard = state, time.Now()
		}
		if state.holder.Run != "" && !force && time.Since(heard) < expiry {
			return poll.Pending("the lock %s, which the %s of %s holds; it expires %s after that stops, and --force-unlock takes it at once", l.name, state.holder.What, state.holder.Who, expiry)
		}
		if state.holder.Run != "" {
			e.Log.Warnf("taking the lock %s from the %s of %s", l.name, state.holder.What, state.holder.Who)
		}
		l.own.After, l.own.Forced = state.latest, force
		version, err := l.write(ctx, &l.own, claim)
		first = !wrote
		switch wrote = true; {
		case first && awserr.Denied(err):
			return unavailableError{err}
		case err != nil:
			return err
		case !force && version != state.latest+1:
			return poll.Pending("the lock %s, which another command has just written", l.name)
		}
		l.own.After, l.own.Forced = version, false
		return nil
	}
	// Parameter Store takes three writes a second from the whole account, and those that wait must not claim in step.
	return poll.Waiter{Log: e.Log}.Until(ctx, func(waited time.Duration) time.Duration { return e.Pace(waited) + e.Pace(waited)/2 }, func() error {
		err := try()
		if _, unavailable := errors.AsType[unavailableError](err); !unavailable && mayPass(err) {
			return poll.Pending("the lock %s (%v)", l.name, err)
		}
		return err
	})
}

func noRoute(err error) bool {
	network, failed := errors.AsType[*net.OpError](err)
	return failed && network.Op == "dial" || errors.Is(err, context.DeadlineExceeded)
}

func mayPass(err error) bool {
	return awserr.Transient(err) && !awserr.Expired(err) || awserr.Denied(err) || slices.Contains([]string{"TooManyUpdates", "ParameterVersionNotFound"}, awserr.Code(err))
}

func (l *lock) keepAlive(ctx context.Context) {
	for pause := renewEvery; l.lost.Load() == nil; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		// The next action reports a failure that lasts.
		if pause = renewEvery; l.renew(ctx, hold) != nil {
			pause = renewEvery / 5
		}
	}
}

// renew writes, and gives nil if this run held the lock up to that write. It never tries to win the lock back.
func (l *lock) renew(ctx context.Context, kind string) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if lost := l.lost.Load(); lost != nil {
		return *lost
	}
	l.own.Forced = false
	version, err := l.write(ctx, &l.own, kind)
	if err != nil {
		return fmt.Errorf("write the lock %s: %w", l.name, err)
	}
	if version <= l.own.After { // somebody has deleted the parameter, and its versions have begun again
		l.own.After = 0
		clear(l.values)
	}
	for skipped := l.own.After + 1; skipped < version; skipped++ {
		value, err := l.value(ctx, skipped)
		if version-skipped >= keptVersions {
			value, err = lockValue{Run: "unknown", Who: "an unknown user", What: "command", Kind: claim, Forced: true}, nil
		}
		if err != nil {
			return fmt.Errorf("read the lock %s: %w", l.name, err)
		}
		if value.Run != l.own.Run && value.claims(skipped) {
			err := problem.New("the %s of %s has taken the lock %s, so this command changes nothing more", value.What, value.Who, l.name).
				WithRemedy("let that one finish, and look with `nodeagent nodes`")
			l.lost.Store(&err)
			return err
		}
		l.own.After = skipped
	}
	l.own.After = version
	return nil
}

func (e *Executor) renewLocks(ctx context.Context) error {
	for _, l := range e.locks {
		if err := l.renew(ctx, hold); err != nil {
			return err
		}
	}
	return nil
}

func (e *Executor) lockLost() error {
	for _, l := range e.locks {
		if lost := l.lost.Load(); lost != nil {
			return *lost
		}
	}
	return nil
}

// Unlock frees the locks by writing. A deleted parameter would lose its versions.
func (e *Executor) Unlock(ctx context.Context) {
	for _, l := range e.locks {
		l.stop()
	}
	for _, l := range e.locks {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unlockWait)
		defer cancel()
		err := poll.Waiter{Log: e.Log}.Until(ctx, e.Pace, func() error {
			if err := l.renew(ctx, free); err != nil && l.lost.Load() == nil {
				return poll.Pending("AWS (%v)", err)
			}
			return nil
		})
		if err != nil {
			e.Log.Warnf("the lock %s is not freed, and expires in %s: %v", l.name, expiry, err)
		}
	}
	e.locks = nil
}
