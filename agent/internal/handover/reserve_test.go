package handover

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
)

func TestWhenTheReserveEnds(t *testing.T) {
	const never, minute = 2 * time.Hour, time.Minute
	errDown := errors.New("down")
	tagged := func(time.Duration) (string, error) { return "i-2", nil }
	held := func(time.Duration) (bool, error) { return false, nil }
	for name, c := range map[string]struct {
		tag              func(at time.Duration) (string, error)
		free             func(at time.Duration) (bool, error)
		earliest, latest time.Duration
	}{
		"the newcomer serves": {tagged, held, never, never},
		"the tag is removed": {func(at time.Duration) (string, error) {
			return map[bool]string{true: "i-2"}[at < minute], nil
		}, held, minute, minute + firstTagPace},
		"nothing can be read": {
			func(time.Duration) (string, error) { return "", errDown }, func(time.Duration) (bool, error) { return true, errDown }, never, never,
		},
		"nobody takes the volumes": {tagged, func(time.Duration) (bool, error) { return true, nil }, 5 * minute, 5*minute + 15*time.Second},
		"the newcomer has them for a while": {tagged, func(at time.Duration) (bool, error) {
			return at < 4*minute || at > 6*minute, nil
		}, 11 * minute, 11*minute + 30*time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), never)
			defer cancel()
			started, calls := time.Now(), 0
			why := reserve{
				tag:            func(context.Context) (string, error) { calls++; return c.tag(time.Since(started)) },
				volumesAreFree: func(context.Context) (bool, error) { calls++; return c.free(time.Since(started)) },
				log:            zap.NewNop().Sugar(),
			}.await(ctx)
			took := time.Since(started)
			if took < c.earliest || took > c.latest || (why == "") != (c.earliest == never) {
				t.Errorf("%s: it ended after %s, because %q", name, took, why)
			}
			if took == never && calls > int(never/(2*time.Second)) {
				t.Errorf("%s: %d calls in %s", name, calls, took)
			}
		})
	}
}
