package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

const otherRegion = "us-west-2"

func (d *database) untilCopied(set string) {
	d.until("a copy of "+set, func() bool { return len(d.snapshotsOf(set, otherRegion)) >= len(d.volumes) })
}

func TestCopiesAreMadeOfTheSetsThatWillBeKept(t *testing.T) {
	d := newDatabase(t, hourly()+", copy: {region: us-west-2, keep: 2, kms_key: alias/backups}")
	monday, tuesday, wednesday := d.oldSet("monday", 3*time.Hour), d.oldSet("tuesday", 2*time.Hour), d.oldSet("wednesday", 0)
	manual := d.backUp("by hand")
	d.wantOutput("nodeagent backup --dry-run", `copy +`+wednesday+` to us-west-2`)
	d.wantOutput("nodeagent run --dry-run", "copies each set to us-west-2, and there keeps the newest 2")
	d.cloud.With(func() { d.cloud.Faults["CopySnapshot"] = []sim.Fault{{Lost: true}} })
	watch := d.start("nodeagent", "watch")
	d.untilCopied(tuesday)
	d.untilStatus("newest complete copy in us-west-2", true)
	d.wantKept(otherRegion, tuesday, wednesday)
	d.wantOutput("nodeagent doctor", "ec2:CopySnapshot in us-west-2.*allowed", "ec2:DeleteSnapshot in us-west-2.*allowed", "backup.copy.*"+wednesday)
	d.stop(watch)

	// A node of the same name in a third region has made this one, and a restore is reading that one.
	d.age(2 * time.Hour)
	thursday := d.oldSet("thursday", 0)
	theirs := d.snapshotsOf(tuesday, otherRegion)
	reader := &sim.Volume{Tags: map[string]string{"nodeagent:restored-from": wednesday, "nodeagent:restoring": "x"}}
	d.check(d.cloud.AddVolume(reader))
	d.cloud.With(func() {
		for _, s := range theirs {
			s.Tags["nodeagent:backup:region"] = "eu-west-1"
		}
	})
	d.configure(strings.Replace(d.config, "every: 1h", "every: 500ms", 1))
	d.start("nodeagent", "watch")
	d.untilCalls("DeleteSnapshot", 2)
	d.wantKept(otherRegion, tuesday, wednesday)
	d.cloud.RemoveVolume(reader)
	d.untilGone(wednesday, otherRegion)
	d.wantKept("", monday, tuesday, wednesday, thursday)
	if copies := slices.Concat(d.snapshotsOf(monday, otherRegion), d.snapshotsOf(manual, otherRegion)); len(copies) > 0 {
		t.Errorf("it copied %s", copies[0].Tags[setTag])
	}
}

func TestACopyThatLagsHoldsItsSourceAndDelaysNoBackup(t *testing.T) {
	d := newDatabase(t, "every: 300ms, keep: 1, copy: {region: us-west-2, keep: 1}")
	d.cloud.SetSnapshotRules(sim.SnapshotRules{CopiesStayPending: true})
	d.start("nodeagent", "watch")
	// Sets are pruned again only once EC2's limit on copies is reached.
	d.untilCalls("CopySnapshot", 21)
	d.untilCalls("DeleteSnapshot", d.cloud.Count("DeleteSnapshot")+2)
	d.wantOutput("nodeagent status", "No complete copy is known in us-west-2", "The copy lags")
	d.wantOutput("nodeagent status --output prometheus", "backup_failed 0", "backup_copy_failed 0")

	d.cloud.SetSnapshotRules(sim.SnapshotRules{})
	var sources []string
	snapshots := d.cloud.Snapshots()
	d.cloud.With(func() {
		snapshots = slices.DeleteFunc(snapshots, func(s *sim.Snapshot) bool { return s.State != "pending" })
		for _, s := range snapshots {
			sources = append(sources, s.Tags[setTag])
		}
	})
	d.wantKept("", sources...)
	d.cloud.With(func() {
		for _, s := range snapshots {
			s.State = "completed"
		}
	})
	d.untilGone(sources[0], "")
	d.untilGone(sources[0], otherRegion)
}

func TestACopyThatFailsShowsAndIsRetried(t *testing.T) {
	d := newDatabase(t, hourly()+", copy: {region: us-west-2, keep: 1, kms_key: alias/backups}")
	d.cloud.SetSnapshotRules(sim.SnapshotRules{UnusableKey: "alias/backups"})
	d.start("nodeagent", "watch")
	d.untilStatus("Given key ID is not accessible", true)
	d.wantOutput("nodeagent status --output prometheus", "backup_failed 0", "backup_copy_failed 1")
	d.cloud.SetSnapshotRules(sim.SnapshotRules{})
	d.untilStatus("The last copy failed", false)
	d.wantOutput("nodeagent status --output prometheus", "backup_copy_last_success_timestamp_seconds 1")
}

func TestACopyToTheNodesOwnRegionIsRefused(t *testing.T) {
	d := newDatabase(t, "every: 300ms, keep: 1, copy: {region: us-east-1}")
	d.exits(2, d.start("nodeagent", "backup", "--dry-run"))
	d.start("nodeagent", "watch")
	d.untilStatus("this node's own region", true)
	d.untilCalls("DeleteSnapshot", 2)
	if calls := d.cloud.Count("CopySnapshot"); calls > 0 {
		t.Errorf("it made %d copies", calls)
	}
}
