package poll

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

// The clock here is synctest's, so nothing really waits.
func TestALongWaitRemindsSlowsDownAndTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute+time.Second)
		defer cancel()
		started, early, late := time.Now(), 0, 0
		err := Waiter{Log: zap.New(core).Sugar()}.Until(ctx, API, func() error {
			if time.Since(started) < 2*time.Minute {
				early++
			} else {
				late++
			}
			return Pending("the volume")
		})
		if !errors.Is(err, ErrTimeout) || err.Error() != "timed out after 4m1s waiting for the volume" {
			t.Errorf("the error is %v", err)
		}
		if early < 120 || early > 185 || late < 20 || late > 25 {
			t.Errorf("%d tries in the first two minutes and %d in the next, want about one a second and then one in 5 s", early, late)
		}
		if lines := logs.All(); len(lines) != 17 || lines[0].Message != "waiting for the volume (0s of 4m1s)" || lines[1].Message != "waiting for the volume (15s of 4m1s)" {
			t.Errorf("want a line at the start and one every 15 s, got %v", lines)
		}
	})
}

var silent = Waiter{Log: zap.NewNop().Sugar()}

// ask is a call that answers in 100 ms, unless ctx ends first.
func ask(ctx context.Context) error {
	select {
	case <-time.After(100 * time.Millisecond):
		return nil
	case <-ctx.Done():
		return Pending("the service (%v)", ctx.Err())
	}
}

func TestTheReasonSurvivesWhereverTheEndFalls(t *testing.T) {
	stopped := errors.New("stopped")
	for limit := 205 * time.Millisecond; limit < time.Second; limit += 10 * time.Millisecond {
		for _, want := range []error{ErrTimeout, stopped} {
			synctest.Test(t, func(t *testing.T) {
				ctx, stop := context.WithCancelCause(t.Context())
				defer stop(nil)
				ctx, cancel := context.WithTimeout(ctx, limit)
				defer cancel()
				if errors.Is(want, stopped) {
					time.AfterFunc(limit-time.Millisecond, func() { stop(stopped) })
				}
				err := silent.Until(ctx, Every(100*time.Millisecond), func() error {
					if err := ask(ctx); err != nil {
						return err
					}
					if err := silent.Until(ctx, API, func() error { return ask(ctx) }); err != nil {
						return err
					}
					return Pending("the volume")
				})
				if !errors.Is(err, want) || !strings.HasSuffix(err.Error(), "waiting for the volume") {
					t.Errorf("at %s the error is %v", limit, err)
				}
			})
		}
	}
}

func TestALastTryThatLearnedSomethingIsHeard(t *testing.T) {
	for want, last := range map[string]func(context.Context) error{
		"timed out after 59s waiting for the service": func(ctx context.Context) error {
			return silent.Until(ctx, API, func() error { return Pending("the service") })
		},
		"e2fsck was stopped": func(ctx context.Context) error {
			<-ctx.Done()
			return errors.New("e2fsck was stopped")
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			tries := 0
			err := silent.Until(ctx, Every(time.Second), func() error {
				if tries++; tries == 1 {
					return Pending("the volume")
				}
				return last(ctx)
			})
			if err == nil || err.Error() != want {
				t.Errorf("got %v, want %s", err, want)
			}
		})
	}
}
