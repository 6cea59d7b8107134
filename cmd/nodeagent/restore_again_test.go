package main

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
)

func isTermination(action string) bool { return strings.HasPrefix(action, "Terminate") }

// stopWatching kills a restore once it has ended the instance, and lets the replacement run on and write.
func (r *rescue) stopWatching() {
	r.interrupt(r.restoreLatest, isTermination, 1, true)
	r.bootReplacement()
	r.sh("echo friday | tee /srv/data/state >/srv/wal/state")
}

func (r *rescue) wantFreshRestore(t *testing.T) {
	t.Helper()
	p := r.restoreLatest()
	if got := r.bootReplacement(); got != "monday monday" {
		t.Errorf("the volumes hold %q", got)
	}
	r.exits(0, p)
}

func TestRestoreSaysWhenItOnlyFinishesAnEarlierOne(t *testing.T) {
	r := newRescue(t)
	r.stopWatching()
	p := r.restoreLatest()
	r.exits(0, p)
	wantText(t, p.Stdout(), "kept all that was written since")
	r.wantFreshRestore(t)
}

func TestRestorePutsNoNewVolumeBesideAUsedOne(t *testing.T) {
	r := newRescue(t)
	r.stopWatching()
	lost := r.restored()[1]
	r.cloud.With(func() { lost.State = "error" })
	r.wantFreshRestore(t)
}

func TestRestoreFinishesDespiteAVolumeThatFailed(t *testing.T) {
	r := newRescue(t)
	r.interrupt(r.restoreLatest, isChange, 2, true)
	failed := r.restored()[1]
	r.cloud.With(func() { failed.State = "error" })
	r.wantFreshRestore(t)
	r.sh("echo friday | tee /srv/data/state >/srv/wal/state")
	r.wantFreshRestore(t)
}

func TestRestoreAgainAfterAnotherToolRemovedItsTags(t *testing.T) {
	r := newRescue(t)
	r.wantFreshRestore(t)
	r.sh("echo friday | tee /srv/data/state >/srv/wal/state")
	for _, v := range r.restored() {
		r.cloud.With(func() {
			maps.DeleteFunc(v.Tags, func(key, _ string) bool { return strings.HasPrefix(key, "nodeagent:") })
		})
	}
	r.wantFreshRestore(t)
}

func TestRestoreStopsOnceAnotherHasTakenOver(t *testing.T) {
	t.Parallel()
	for _, stall := range []struct {
		action string
		nth    int32
	}{{"CreateVolume", 2}, {"DeleteTags", 1}} {
		t.Run("after "+stall.action, func(t *testing.T) {
			r := newRescue(t)
			r.backUp("bad")
			// With the lock, the first would stop because it has lost that.
			r.cloud.With(func() { r.cloud.Faults["PutParameter"] = []sim.Fault{{Code: "AccessDeniedException"}} })
			var calls atomic.Int32
			stalled, resume := make(chan struct{}), make(chan struct{})
			r.cloud.With(func() {
				r.cloud.Intercept = func(action string, done bool) bool {
					if done && action == stall.action && calls.Add(1) == stall.nth {
						close(stalled)
						<-resume
					}
					return false
				}
			})
			slow := r.restoreLatest()
			<-stalled
			fast := r.restore("--set", r.set, "--yes")
			r.until("the second restore to end the instance", func() bool { return strings.Contains(fast.Stderr(), "terminating") })
			winners := r.selectable()
			r.bootReplacement()
			r.exits(0, fast)
			close(resume)
			wantText(t, r.exits(3, slow), "another restore")
			if ended := r.cloud.Count("TerminateInstanceInAutoScalingGroup"); ended != 1 || !slices.Equal(r.selectable(), winners) || strings.Contains(slow.Stdout(), "terraform import") {
				t.Errorf("%d terminations, and %d volumes can be selected, after:\n%s", ended, len(r.selectable()), slow.Stdout())
			}
		})
	}
}

func TestRestoreEndsAnInstanceThatHasLostItsVolumes(t *testing.T) {
	r := newRescue(t)
	r.replace(sim.MachineOptions{})
	r.cloud.With(func() { r.State = "InService" })
	r.wantFreshRestore(t)
}

func TestRestoreDeletesNoVolumeWithItsInstance(t *testing.T) {
	r := newRescue(t)
	r.cloud.With(func() { r.volumes[1].DeleteOnTermination = true })
	wantText(t, r.exits(2, r.restoreLatest()), r.volumes[1].ID, "DeleteOnTermination")
	if len(r.restored()) > 0 {
		t.Error("it made a volume")
	}
}
