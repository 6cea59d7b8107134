package liveness

import (
	"context"
	"sync"
	"time"
)

// looksUnderWay maps a subject to its *timedLook. A call that is stuck in the kernel cannot be
// cancelled and holds a thread, so each subject has at most one.
var looksUnderWay sync.Map

type subject struct {
	Target
	disk uint64
}

type timedLook struct {
	done    chan struct{}
	overdue <-chan struct{}
}

// withinTimeout runs look, unless that or an earlier look at the subject is overdue.
func withinTimeout(of subject, timeout time.Duration, look func() Result) (answer Result, answered bool) {
	for {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		own := &timedLook{make(chan struct{}), ctx.Done()}
		stored, busy := looksUnderWay.LoadOrStore(of, own)
		if busy {
			cancel()
			// An earlier look's answer may be out of date, so wait for it and then ask afresh.
			if !stored.(*timedLook).wait() {
				return Result{}, false
			}
			continue
		}
		result := make(chan Result, 1)
		go func() {
			defer cancel()
			result <- look()
			looksUnderWay.Delete(of)
			close(own.done)
		}()
		if !own.wait() {
			return Result{}, false
		}
		return <-result, true
	}
}

// wait reports whether the look has ended.
func (l *timedLook) wait() bool {
	select {
	case <-l.done:
	case <-l.overdue:
	}
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}
