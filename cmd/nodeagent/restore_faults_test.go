package main

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

func isChange(action string) bool {
	return !strings.HasPrefix(action, "Describe") && !strings.HasSuffix(action, "Parameter")
}

// To EC2, a kill at a call that only reads is the same as one after the change before it.
func TestRestoreKilledAtEachChange(t *testing.T) {
	t.Parallel()
	for _, afterEffect := range []bool{false, true} {
		t.Run(fmt.Sprint("after the effect: ", afterEffect), func(t *testing.T) {
			r := newRescue(t)
			r.replaceWithoutMachines()
			r.cloud.Terminate(r.Instance)
			r.until("a replacement", func() bool { return r.cloud.Holder(r.volumes[1]) != nil })
			before := r.fingerprint()
			r.forbidMixes(t)
			// After the last change the restore has finished, and the next one starts afresh.
			const changes = 9
			for nth := 1; nth <= changes; nth++ {
				if !r.interrupt(r.restoreLatest, isChange, nth, afterEffect) {
					t.Fatalf("a restore made only %d changes", nth-1)
				}
				if nth < changes || !afterEffect {
					r.exits(0, r.restoreLatest())
				}
				made, ended := r.restored(), r.cloud.Count("TerminateInstanceInAutoScalingGroup")
				if len(made) != 2*nth || ended != nth || !slices.Equal(r.selectable(), made[2*nth-2:]) {
					t.Fatalf("killed at change %d: %d new volumes and %d terminations in all", nth, len(made), ended)
				}
			}
			if r.fingerprint() != before {
				t.Error("an old volume has changed")
			}
		})
	}
}

func TestRestoreLosesEachReply(t *testing.T) {
	r := newRescue(t)
	r.replaceWithoutMachines()
	var lost sync.Map
	var mu sync.Mutex
	loseNext := true
	r.cloud.With(func() {
		r.cloud.Intercept = func(action string, done bool) bool {
			if !done {
				return false
			}
			if _, before := lost.LoadOrStore(action, true); !isChange(action) {
				return !before && action != "GetParameter" // with no answer to that, it would go without the lock
			}
			mu.Lock()
			defer mu.Unlock()
			loseNext = !loseNext
			return !loseNext || strings.HasPrefix(action, "Terminate")
		}
	})
	r.exits(0, r.restoreLatest())
	if made := r.restored(); len(made) != 2 || !slices.Equal(r.selectable(), made) || r.cloud.Count("TerminateInstanceInAutoScalingGroup") != 1 {
		t.Errorf("%d new volumes, and %d terminations", len(made), r.cloud.Count("TerminateInstanceInAutoScalingGroup"))
	}
}

func TestRestoreResumesItsOwnSetDespiteStaleReads(t *testing.T) {
	r := newRescue(t)
	r.replaceWithoutMachines()
	r.interrupt(r.restoreLatest, isChange, 1, true)
	r.backUp("bad")
	r.interrupt(r.restoreLatest, isChange, 1, true)
	r.cloud.With(func() { r.cloud.Staleness = 2 * time.Second })
	r.until("the set to be listed", func() bool { p := r.restore(); r.exits(0, p); return strings.Contains(p.Stdout(), r.set) })
	// Another rate makes the same token a mismatch.
	r.exits(0, r.restore("--set", r.set, "--yes", "--init-rate=100"))
	if made := r.restored(); len(made) != 2 {
		t.Errorf("%d new volumes, want 2", len(made))
	}
}

func TestRestoreOfAnotherSetTakesOverFromAnUnfinishedOne(t *testing.T) {
	r := newRescue(t)
	r.backUp("bad")
	p := r.restoreLatest()
	r.untilCalls("TerminateInstanceInAutoScalingGroup", 1)
	r.replace(sim.MachineOptions{})
	r.configure(r.config)
	r.sh("nodeagent attach")
	r.until("the replacement to be seen", func() bool { return strings.Contains(p.Stderr(), r.ID) })
	r.replace(sim.MachineOptions{})
	wantText(t, r.exits(1, p), "terminated before it came into service")
	wantText(t, p.Stdout(), "terraform import")

	r.configure(r.config)
	r.sh("nodeagent attach")
	stuck := r.Instance
	p = r.restore("--set", r.set, "--yes")
	if got := r.bootReplacement(); got != "monday monday" {
		t.Errorf("the volumes hold %q", got)
	}
	wantText(t, r.exits(0, p), "sent ABANDON for "+stuck.ID)
}

func TestRestoreNamesTheKeyOfAVolumeThatVanishes(t *testing.T) {
	r := newRescue(t)
	r.replaceWithoutMachines()
	r.cloud.SetSnapshotRules(sim.SnapshotRules{UnusableKey: "key/data"})
	wantText(t, r.exits(1, r.restoreLatest()), "KMS key key/data")
	if !slices.Equal(r.selectable(), r.volumes) {
		t.Fatal("the old volumes are no longer the node's")
	}
	r.cloud.SetSnapshotRules(sim.SnapshotRules{})
	r.exits(0, r.restoreLatest())
	if made := r.restored(); len(made) != 2 || !slices.Equal(r.selectable(), made) {
		t.Errorf("%d new volumes, want 2", len(made))
	}
}
