package liveness

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestAHungLookIsNotRepeatedUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var looks atomic.Int32
		stall := make(chan struct{})
		look := func() Result {
			looks.Add(1)
			<-stall
			return Result{Condition: Working}
		}
		for range 3 {
			if _, answered := withinTimeout(subject{}, lookTimeout, look); answered || looks.Load() != 1 {
				t.Errorf("answered is %v after %d looks", answered, looks.Load())
			}
		}
		close(stall)
		synctest.Wait()
		if result, _ := withinTimeout(subject{}, lookTimeout, look); result.Condition != Working || looks.Load() != 2 {
			t.Errorf("the recovered volume is %q after %d looks", result.Condition, looks.Load())
		}
	})
}
