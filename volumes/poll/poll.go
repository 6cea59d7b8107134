// Package poll is how nodeagent waits: cancellably, at a stated pace, and saying what for.
package poll

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"go.uber.org/zap"
)

// ErrTimeout marks a wait that ran out of time.
var ErrTimeout = errors.New("timed out")

const (
	// reminderInterval keeps a long wait visible in the log without flooding it.
	reminderInterval = 15 * time.Second
	// quietPeriod stops a reason that changes with every try from doing the same.
	quietPeriod = time.Second
	// longWait is when a handover stops being routine, and the account's shared rate limit matters more.
	longWait = 2 * time.Minute
)

// A Pace gives the pause before the next try, from the time waited so far.
type Pace func(waited time.Duration) time.Duration

// Every is a constant pace, for what costs nothing to ask.
func Every(pause time.Duration) Pace {
	return func(time.Duration) time.Duration { return pause }
}

// API is the pace for AWS calls: a little under a second, then 5 s. Jitter spreads a fleet out.
func API(waited time.Duration) time.Duration {
	if waited >= longWait {
		return 5*time.Second + rand.N(500*time.Millisecond)
	}
	return 650*time.Millisecond + rand.N(200*time.Millisecond)
}

// Sleep pauses, and reports false if ctx ends first.
func Sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

type pendingError struct{ what string }

func (e *pendingError) Error() string { return "waiting for " + e.what }

// Pending is what a try returns to be tried again. Its text completes "waiting for".
func Pending(format string, args ...any) error {
	return &pendingError{fmt.Sprintf(format, args...)}
}

// A Waiter waits, and reports its waits.
type Waiter struct {
	Log *zap.SugaredLogger
	// Notify, if set, hears of each wait, and of its end as an empty what.
	Notify func(what string, since time.Time)
}

// Until calls try until it returns anything but Pending, or ctx ends. A try may itself wait.
func (w Waiter) Until(ctx context.Context, pace Pace, try func() error) error {
	var (
		start      = time.Now()
		what, said string
		saidAt     time.Time
		end        = func() {}
	)
	defer func() { end() }()
	for {
		err := try()
		pending, isPending := errors.AsType[*pendingError](err)
		// A try that ctx cut short knows less than the one before it.
		if _, nested := errors.AsType[*cutShortError](err); ctx.Err() != nil && what != "" && (isPending || nested) {
			return ended(ctx, start, what)
		}
		if !isPending {
			return err
		}
		if what = pending.what; ctx.Err() != nil {
			return &cutShortError{ended(ctx, start, what)}
		}
		if what != said && time.Since(saidAt) >= quietPeriod {
			end()
			end, said, saidAt = w.announce(ctx, what, start), what, time.Now()
		}
		select {
		case <-time.After(pace(time.Since(start))):
		case <-ctx.Done():
			return ended(ctx, start, what)
		}
	}
}

func ended(ctx context.Context, start time.Time, what string) error {
	if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		return fmt.Errorf("%w after %s waiting for %s", ErrTimeout, time.Since(start).Round(100*time.Millisecond), what)
	}
	return fmt.Errorf("%w while waiting for %s", context.Cause(ctx), what)
}

// A cutShortError is a wait that ended within its first try, so a wait around it has the better reason.
type cutShortError struct{ error }

func (e *cutShortError) Unwrap() error { return e.error }

// Announce reports a wait that is not a poll, until end is called.
func (w Waiter) Announce(ctx context.Context, what string) (end func()) {
	return w.announce(ctx, what, time.Now())
}

func (w Waiter) announce(ctx context.Context, what string, since time.Time) (end func()) {
	w.notify(what, since)
	w.say(ctx, what, since)
	stop := w.remind(ctx, what, since)
	return func() {
		stop()
		w.notify("", since)
	}
}

// Remind reports work that is usually quick, but only if it turns out slow, until end is called.
func (w Waiter) Remind(ctx context.Context, what string) (end func()) {
	return w.remind(ctx, what, time.Now())
}

func (w Waiter) remind(ctx context.Context, what string, since time.Time) (end func()) {
	ended := make(chan struct{})
	go func() {
		for {
			select {
			case <-time.After(reminderInterval):
				w.say(ctx, what, since)
			case <-ended:
				return
			}
		}
	}()
	return func() { close(ended) }
}

func (w Waiter) say(ctx context.Context, what string, since time.Time) {
	progress := time.Since(since).Round(time.Second).String()
	if deadline, ok := ctx.Deadline(); ok {
		progress += " of " + deadline.Sub(since).Round(time.Second).String()
	}
	w.Log.Infof("waiting for %s (%s)", what, progress)
}

func (w Waiter) notify(what string, since time.Time) {
	if w.Notify != nil {
		w.Notify(what, since)
	}
}
