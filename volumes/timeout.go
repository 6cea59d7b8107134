package volumes

import (
	"context"
	"sync"
	"time"
)

// looksUnderWay maps a Place to its *timedLook. A call that is stuck in the kernel cannot be
// cancelled and holds a thread, so each place has at most one.
var looksUnderWay sync.Map

type timedLook struct {
	done    chan struct{}
	overdue <-chan struct{}
}

// withinTimeout runs look, unless that or an earlier look at the place is overdue.
func withinTimeout(place Place, timeout time.Duration, look func() Usage) (usage Usage, answered bool) {
	for {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		own := &timedLook{make(chan struct{}), ctx.Done()}
		stored, busy := looksUnderWay.LoadOrStore(place, own)
		if busy {
			cancel()
			// An earlier look's answer may be out of date, so wait for it and then ask afresh.
			if !stored.(*timedLook).wait() {
				return Usage{}, false
			}
			continue
		}
		result := make(chan Usage, 1)
		go func() {
			defer cancel()
			result <- look()
			looksUnderWay.Delete(place)
			close(own.done)
		}()
		if !own.wait() {
			return Usage{}, false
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
