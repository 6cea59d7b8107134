package poll

import (
	"context"
	"errors"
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
