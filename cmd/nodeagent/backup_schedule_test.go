package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

func TestScheduleSurvivesReplacement(t *testing.T) {
	d := newDatabase(t, hourly()+", keep: 1")
	d.backUp("manual")
	d.start("nodeagent", "watch")
	d.untilCalls("CreateSnapshots", 2)
	watchOnReplacement := func() {
		d.replace(sim.MachineOptions{})
		d.configure(d.config)
		d.run(0)
		d.start("nodeagent", "watch")
		d.until("the newest set to show", func() bool { return strings.Contains(d.sh("cat /run/nodeagent/live.json"), `"newest"`) })
	}
	watchOnReplacement()
	calls := d.cloud.Count("")
	time.Sleep(2 * time.Second) // only an absence can be shown this way
	if len(d.sets()) != 2 || d.cloud.Count("") != calls {
		t.Fatalf("with no set due, there are %d sets, and an idle watch made %d calls", len(d.sets()), d.cloud.Count("")-calls)
	}
	before := d.sets()
	d.age(time.Hour)
	watchOnReplacement()
	d.untilCalls("DeleteSnapshot", 2)
	if after := d.sets(); len(after) != 2 || after[0] != before[0] || after[1] == before[1] {
		t.Errorf("the sets were %q, and are %q", before, after)
	}
}

func TestScheduleKeepsTheLastSetOfALostVolume(t *testing.T) {
	d := newDatabase(t, "every: 300ms, keep: 1")
	d.start("nodeagent", "watch")
	d.untilCalls("DeleteSnapshot", 2)
	d.replace(sim.MachineOptions{})
	last := d.sets()[len(d.sets())-1]
	d.cloud.RemoveVolume(d.volumes[1])
	d.volume("wal", "ext4", &sim.Volume{Size: 64 * mib})
	d.configure(d.config)
	d.run(0)
	d.start("nodeagent", "watch")
	d.untilCalls("DeleteSnapshot", d.cloud.Count("DeleteSnapshot")+8)
	if sets := d.sets(); sets[0] != last {
		t.Errorf("the sets are %q, want %s first", sets, last)
	}
}

func TestScheduleReportsAndClearsAFailedSet(t *testing.T) {
	d := newDatabase(t, hourly()+", keep: 1")
	d.cloud.SetSnapshotRules(sim.SnapshotRules{StayPending: true})
	d.start("nodeagent", "watch")
	d.untilCalls("CreateSnapshots", 1)
	failed := d.sets()[0]
	d.setState(failed, "error")
	d.untilStatus("could not complete "+failed, true)
	d.until("another set in its place", func() bool { sets := d.sets(); return len(sets) == 1 && sets[0] != failed })
	d.setState(d.sets()[0], "completed")
	d.untilStatus("could not complete", false)
}

func TestScheduleStopsWhileAVolumeIsRetired(t *testing.T) {
	d := newDatabase(t, "every: 300ms")
	p := d.start("nodeagent", "watch")
	d.untilCalls("CreateSnapshots", 3)
	d.cloud.With(func() { d.volumes[1].Tags["nodeagent:retired"] = "" })
	d.untilStatus("is retired", true)
	d.stop(p)
	before := d.sets()
	d.configure(strings.Replace(d.config, "every:", "keep: 1, every:", 1))
	d.start("nodeagent", "watch")
	d.untilCalls("DescribeSnapshots", d.cloud.Count("DescribeSnapshots")+3)
	if !slices.Equal(d.sets(), before) || d.cloud.Count("DeleteSnapshot") > 0 {
		t.Errorf("the sets were %q, and are %q, after %d deletions", before, d.sets(), d.cloud.Count("DeleteSnapshot"))
	}
}

func TestScheduleSparesASetThatIsRetaggedDuringABackup(t *testing.T) {
	d := newDatabase(t, hourly()+", keep: 1")
	kept := d.backUp("monday")
	d.backUp("tuesday")
	d.age(time.Hour)
	snapshots := d.cloud.Snapshots()
	d.cloud.With(func() {
		for _, s := range snapshots {
			s.Tags[kindTag] = "scheduled"
		}
		d.cloud.Intercept = func(action string, _ bool) bool {
			if action == "CreateSnapshots" {
				d.cloud.With(func() { snapshots[0].Tags[kindTag] = "manual" })
			}
			return false
		}
	})
	d.start("nodeagent", "watch")
	d.until("tuesday's set to go", func() bool {
		return !slices.ContainsFunc(d.cloud.Snapshots(), func(s *sim.Snapshot) bool { return slices.Contains(snapshots[2:], s) })
	})
	if deletions := d.cloud.Count("DeleteSnapshot"); deletions != 2 || d.sets()[0] != kept {
		t.Errorf("after %d deletions the sets are %q, want 2 and %s first", deletions, d.sets(), kept)
	}
}

func TestScheduleMakesOneSetInEachPeriodOfTheClock(t *testing.T) {
	next := time.Now().UTC().Add(30 * time.Minute)
	d := newDatabase(t, `every: 1h, at: "`+next.Add(5*time.Hour).Format("15:04")+`"`)
	d.oldSet("before this period, but less than `every` ago", 40*time.Minute)
	d.start("nodeagent", "watch")
	d.untilCalls("CreateSnapshots", 2)
	d.wantOutput("nodeagent run --dry-run", "next at "+next.Truncate(time.Minute).Format(time.RFC3339))
}

func TestSetsOfAnUnhealthyNodeAgeOutNoGoodOne(t *testing.T) {
	d := newDatabase(t, "every: 300ms, keep: 2")
	good := d.oldSet("monday", time.Hour)
	d.configure(d.config + "health: {check: test -e /srv/up, every: 100ms, failures: 1}\n")
	d.run(0)
	d.start("nodeagent", "watch")
	d.untilCalls("DeleteSnapshot", 4)
	d.wantKept("", good)
	d.wantOutput("nodeagent backup --dry-run", `keep +`+good+`.*: keep, the last good set`, `\(the node was not healthy\)`)
	d.wantOutput("nodeagent backup --output json", `"unhealthy": true`)
	d.sh("touch /srv/up")
	d.untilGone(good, "")
}

func TestASetIsNotPrunedWhileARestoreReadsIt(t *testing.T) {
	d := newDatabase(t, "every: 300ms, keep: 1")
	var sets []string
	for i := range 4 {
		sets = append(sets, d.oldSet(fmt.Sprint(i), time.Duration(i+1)*time.Hour))
	}
	const from = "nodeagent:restored-from"
	readers := []*sim.Volume{
		{Tags: map[string]string{from: sets[0], "nodeagent:restoring": "latest", "Name": "data-staging"}},
		{Tags: map[string]string{"nodeagent:pending": ""}, Snapshot: d.snapshotsOf(sets[1], "")[0].ID},
		{State: "creating", Snapshot: d.snapshotsOf(sets[2], "")[1].ID},
		{Tags: map[string]string{from: sets[3]}},
	}
	for _, v := range readers {
		d.check(d.cloud.AddVolume(v))
	}
	d.wantOutput("nodeagent backup --dry-run", `keep +`+sets[1]+`.*a restore to`, `keep +`+sets[2]+`.*being created`, `delete +`+sets[3])
	d.start("nodeagent", "watch")
	d.untilGone(sets[3], "")
	d.untilCalls("DeleteSnapshot", 6)
	d.wantKept("", sets[:3]...)
	for i, v := range readers[:3] {
		d.cloud.RemoveVolume(v)
		d.untilGone(sets[i], "")
	}
}

func TestASnapshotThatCannotBeDeletedIsAWarning(t *testing.T) {
	d := newDatabase(t, "every: 300ms, keep: 1")
	inUse, older := d.oldSet("tuesday", time.Hour), d.oldSet("monday", 2*time.Hour)
	snapshot := d.snapshotsOf(inUse, "")[0]
	d.cloud.With(func() { snapshot.InUse = true })
	d.start("nodeagent", "watch")
	d.untilGone(older, "")
	d.untilStatus("InvalidSnapshot.InUse", true)
	d.wantOutput("nodeagent status --output prometheus", "backup_failed 0", "backup_prune_failed 1")
	d.cloud.With(func() { snapshot.InUse = false })
	d.untilStatus("InvalidSnapshot.InUse", false)
}

func TestASetThatLacksAVolumeIsNotTheNodesBackup(t *testing.T) {
	d := newDatabase(t, hourly())
	watch := d.start("nodeagent", "watch")
	d.untilStatus("newest complete backup", true)
	d.volume("index", "ext4", &sim.Volume{Size: 64 * mib})
	d.cloud.With(func() { d.Policy = nil })
	d.configure(strings.Replace(d.config, "volumes:", "volumes:\n  - {device: /dev/sdh, tags: {Name: index-00}, mount: /srv/index}", 1))
	d.run(0)
	d.untilStatus("restart nodeagent-watch", true)
	d.untilStatus("newest complete backup", false)
	d.wantOutput("nodeagent doctor", "has all the volumes that the node has now")

	d.stop(watch)
	d.start("nodeagent", "watch")
	d.untilStatus("newest complete backup", true)
	if sets := d.sets(); len(sets) != 2 || len(d.snapshotsOf(sets[1], "")) != 3 {
		t.Errorf("the sets are %q, want a second one of three volumes", sets)
	}
}

func TestScheduleGoesOnAfterAFailedRerunOfTheHooks(t *testing.T) {
	d := newDatabase(t, "every: 300ms")
	d.configure(strings.Replace(d.config, "launch_hook: launch, ", "", 1) + "hooks: {script: /etc/nodeagent/hooks.sh}\n")
	d.run(0)
	d.write("/srv/hook/configure", "false")
	d.exits(5, d.start("nodeagent", "run", "--rerun-hooks"))
	d.start("nodeagent", "watch")
	d.untilMoreSets(2)
}

// With the node's clock as the judge, a fast one would make set after set, and a slow one none.
func TestScheduleGoesByEC2sClock(t *testing.T) {
	t.Parallel()
	for _, ahead := range []time.Duration{-7 * time.Hour, 7 * time.Hour} {
		t.Run(ahead.String(), func(t *testing.T) {
			d := newDatabase(t, hourly()+", keep: 2")
			d.cloud.SetSnapshotRules(sim.SnapshotRules{ClockAhead: ahead, StayPending: true})
			old := d.oldSet("monday", 2*time.Hour)
			d.setState(old, "completed")
			d.cloud.With(func() { d.cloud.Faults["CreateSnapshots"] = []sim.Fault{{Code: "SnapshotLimitExceeded"}} })
			d.exits(1, d.start("nodeagent", "backup"))
			watch := d.start("nodeagent", "watch")
			d.until("a new set", func() bool { return strings.Contains(watch.Stderr(), "made the scheduled") })
			d.wantOutput("nodeagent status", "SnapshotLimitExceeded")
			d.setState(d.sets()[1], "completed")
			d.untilStatus("SnapshotLimitExceeded", false)
			d.wantOutput("nodeagent doctor", `newest complete set, \S+, is (\dm)?\d+s old`)

			d.stop(watch)
			lists := d.cloud.Count("DescribeSnapshots")
			d.start("nodeagent", "watch")
			d.untilCalls("DescribeSnapshots", lists+1)
			time.Sleep(time.Second) // only an absence can be shown this way
			if sets := d.sets(); len(sets) != 2 || sets[0] != old {
				t.Errorf("the sets are %q, want %s and one more", sets, old)
			}
		})
	}
}
