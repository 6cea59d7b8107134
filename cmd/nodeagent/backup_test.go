package main

import (
	"encoding/json"
	"fmt"
	"regexp"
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
	kindTag          = "nodeagent:backup:kind"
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
			if s.Region == "" {
				ids = append(ids, s.Tags[setTag])
			}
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
	d.until("status to change: "+text, func() bool { return strings.Contains(d.sh("nodeagent status || true"), text) == shown })
}

// hourly is a schedule whose next time is half an hour away, so that no test meets it.
func hourly() string {
	return `every: 1h, at: "` + time.Now().UTC().Add(30*time.Minute).Format("15:04") + `"`
}

// snapshotsOf returns a set's snapshots in a region, where "" is the node's own.
func (d *database) snapshotsOf(set, region string) (found []*sim.Snapshot) {
	snapshots := d.cloud.Snapshots()
	d.cloud.With(func() {
		found = slices.DeleteFunc(snapshots, func(s *sim.Snapshot) bool { return s.Tags[setTag] != set || s.Region != region })
	})
	return found
}

// oldSet makes a scheduled set of the given age.
func (d *database) oldSet(text string, age time.Duration) string {
	set := d.backUp(text)
	snapshots := d.snapshotsOf(set, "")
	d.cloud.With(func() {
		for _, s := range snapshots {
			s.Tags[kindTag], s.Started = "scheduled", s.Started.Add(-age)
		}
	})
	return set
}

func (d *database) untilGone(set, region string) {
	d.until(set+" to be deleted", func() bool { return len(d.snapshotsOf(set, region)) == 0 })
}

func (d *database) wantKept(region string, sets ...string) {
	for _, set := range sets {
		if count := len(d.snapshotsOf(set, region)); count != len(d.volumes) {
			d.fatalf("%s has %d snapshots", set, count)
		}
	}
}

func (d *database) untilMoreSets(count int) {
	d.untilCalls("CreateSnapshots", d.cloud.Count("CreateSnapshots")+count)
}

func (d *database) stop(p *sim.Process) {
	d.check(p.Kill())
	d.wait(p)
}

// wantOutput runs a command, whatever its exit code, and matches what it prints against regular expressions.
func (d *database) wantOutput(command string, patterns ...string) {
	output := d.sh(command + " 2>&1 || true")
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(output) {
			d.fatalf("%s printed nothing like %q:\n%s", command, pattern, output)
		}
	}
}
