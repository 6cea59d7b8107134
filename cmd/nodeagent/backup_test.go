package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

const (
	recordedCommands = `before: "echo before >>/srv/commands", after: "echo after >>/srv/commands"`
	setTag           = "nodeagent:backup:set"
)

// A database is a node in service on two volumes, with the role that iam-policy prints.
type database struct {
	*node
	config  string
	volumes []*sim.Volume
}

func newDatabase(t *testing.T, backup string) *database {
	t.Parallel()
	d := &database{node: newNode(t), config: `
volumes:
  - {device: /dev/sdf, tags: {Name: "data-{node_id}"}, mount: /srv/data}
  - {device: /dev/sdg, tags: {Name: "wal-{node_id}"}, mount: /srv/wal}
lifecycle: {launch_hook: launch, terminate_hook: drain, group: "db-{node_id}"}
backup: {` + backup + "}\n"}
	d.group.TerminateHook = ""
	d.volumes = []*sim.Volume{
		d.volume("data", "ext4", &sim.Volume{Size: 64 * mib, IOPS: 6000, Throughput: 250, Encrypted: true, KMSKey: "key/data", Tags: map[string]string{"Name": "data-00", "team": "db"}}),
		d.volume("wal", "ext4", &sim.Volume{Size: 64 * mib, Type: "gp2", IOPS: 100}),
	}
	d.configure(d.config)
	var policy sim.Policy
	d.check(json.Unmarshal([]byte(d.sh("nodeagent iam-policy")), &policy))
	d.cloud.With(func() { d.Policy, d.group.Policy = &policy, &policy })
	d.run(0)
	return d
}

// backUp writes text to both volumes, without a sync, and returns the id of the set that holds it.
func (d *database) backUp(text string) string {
	var result struct{ Set string }
	d.check(json.Unmarshal([]byte(d.sh("echo "+text+" | tee /srv/data/state >/srv/wal/state; nodeagent backup --output json")), &result))
	return result.Set
}

// sets lists the ids of the sets in EC2, oldest first.
func (d *database) sets() (ids []string) {
	snapshots := d.cloud.Snapshots()
	d.cloud.With(func() {
		for _, s := range snapshots {
			ids = append(ids, s.Tags[setTag])
		}
	})
	return slices.Compact(ids)
}

func (d *database) commands() string {
	return strings.Join(strings.Fields(d.sh("touch /srv/commands; cat /srv/commands")), " ")
}

// interrupt starts a process and kills it at the nth of the calls that pass a test, before or after the call's
// effect. It reports whether the process got that far.
func (n *node) interrupt(start func() *sim.Process, counts func(action string) bool, nth int, afterEffect bool) bool {
	var calls atomic.Int32
	reached, killed := make(chan struct{}), make(chan struct{})
	var outer func(string, bool) bool
	n.cloud.With(func() {
		outer = n.cloud.Intercept
		n.cloud.Intercept = func(action string, done bool) bool {
			if outer != nil {
				outer(action, done)
			}
			if done != afterEffect || !counts(action) || int(calls.Add(1)) != nth {
				return false
			}
			close(reached)
			<-killed
			return true
		}
	})
	defer n.cloud.With(func() { n.cloud.Intercept = outer })
	defer close(killed)
	p := start()
	select {
	case <-p.Done:
		n.exits(0, p)
		return false
	case <-reached:
		n.check(p.Kill())
		n.wait(p)
		return true
	}
}

func TestBackupKilledAtEachCall(t *testing.T) {
	t.Parallel()
	for _, afterEffect := range []bool{false, true} {
		t.Run(fmt.Sprint("after the effect: ", afterEffect), func(t *testing.T) {
			d := newDatabase(t, recordedCommands)
			start := func() *sim.Process { return d.start("nodeagent", "backup") }
			nth := 1
			for ; d.interrupt(start, func(string) bool { return true }, nth, afterEffect); nth++ {
				d.exits(0, start())
				if got := d.commands(); len(d.sets()) != nth || strings.Count(got, "before after") != strings.Count(got, "before") {
					t.Fatalf("killed at call %d: %d sets, and the commands were: %s", nth, len(d.sets()), got)
				}
			}
			if nth != 3 {
				t.Errorf("a backup made %d calls, want one to look and one to snapshot", nth-1)
			}
		})
	}
}

func TestBackupLooksForASetWhoseReplyWasLost(t *testing.T) {
	d := newDatabase(t, recordedCommands)
	d.cloud.With(func() {
		d.cloud.Staleness, d.cloud.TinyPages = 2*time.Second, true
		for _, action := range []string{"DescribeVolumes", "CreateSnapshots", "DescribeSnapshots"} {
			d.cloud.Faults[action] = []sim.Fault{{Lost: true}}
		}
	})
	set := d.backUp("monday")
	if !slices.Equal(d.sets(), []string{set}) || d.commands() != "before after" {
		t.Errorf("it printed %s, made %q, and ran: %s", set, d.sets(), d.commands())
	}
}

func TestBackupWaitsOutTheLimitOnSnapshotsOfAVolume(t *testing.T) {
	d := newDatabase(t, "")
	d.cloud.SetSnapshotRules(sim.SnapshotRules{Interval: 2 * time.Second})
	if made := []string{d.backUp("monday"), d.backUp("tuesday")}; !slices.Equal(d.sets(), made) {
		t.Errorf("it printed %q, and made %q", made, d.sets())
	}
}

// setState changes the state of a set's first snapshot, and completes the rest.
func (d *database) setState(set, state string) {
	snapshots := d.cloud.Snapshots()
	d.cloud.With(func() {
		for _, s := range snapshots {
			if s.Tags[setTag] == set {
				s.State, state = state, "completed"
			}
		}
	})
}

func TestBackupWaitFollowsTheSet(t *testing.T) {
	d := newDatabase(t, "")
	d.cloud.SetSnapshotRules(sim.SnapshotRules{StayPending: true})
	for i, outcome := range []struct {
		state string
		code  int
	}{{"error", 1}, {"completed", 0}} {
		p := d.start("nodeagent", "backup", "--wait")
		d.until("progress", func() bool { return strings.Contains(p.Stderr(), "0 of 2 snapshots are done") })
		d.setState(d.sets()[i], outcome.state)
		d.exits(outcome.code, p)
	}
}

// age makes every snapshot older.
func (d *database) age(by time.Duration) {
	snapshots := d.cloud.Snapshots()
	d.cloud.With(func() {
		for _, s := range snapshots {
			s.Started = s.Started.Add(-by)
		}
	})
}

func (d *database) untilCalls(action string, count int) {
	d.until(fmt.Sprint(count, " calls of ", action), func() bool { return d.cloud.Count(action) >= count })
}

func (d *database) untilStatus(text string, shown bool) {
	d.until("status to change: "+text, func() bool { return strings.Contains(d.sh("nodeagent status"), text) == shown })
}

func TestScheduleSurvivesReplacement(t *testing.T) {
	d := newDatabase(t, "every: 1h, keep: 1")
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
	d := newDatabase(t, "every: 1h, keep: 1")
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
	d.check(p.Kill())
	d.wait(p)
	before := d.sets()
	d.configure(strings.Replace(d.config, "every:", "keep: 1, every:", 1))
	d.start("nodeagent", "watch")
	d.untilCalls("DescribeSnapshots", d.cloud.Count("DescribeSnapshots")+3)
	if !slices.Equal(d.sets(), before) || d.cloud.Count("DeleteSnapshot") > 0 {
		t.Errorf("the sets were %q, and are %q, after %d deletions", before, d.sets(), d.cloud.Count("DeleteSnapshot"))
	}
}

func TestScheduleSparesASetThatIsRetaggedDuringABackup(t *testing.T) {
	const kindTag = "nodeagent:backup:kind"
	d := newDatabase(t, "every: 1h, keep: 1")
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
