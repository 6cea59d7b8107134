package main

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

func TestRestoreBringsBackTheDataAndKeepsTheOld(t *testing.T) {
	r := newRescue(t)
	data, wal := r.volumes[0], r.volumes[1]
	p := r.restore("--set", r.set)
	wantText(t, r.exits(2, p), "--yes")
	wantText(t, p.Stdout(), "ago", "Create", "Retire and keep", data.ID, wal.ID, "Terminate", r.ID)
	r.exits(0, r.restore("--set", r.set, "--dry-run"))
	if len(r.restored()) > 0 || r.cloud.Count("CreateTags") > 0 {
		t.Fatal("the plan changed something")
	}

	r.cloud.With(func() { r.cloud.Staleness, r.cloud.TinyPages = time.Second, true })
	r.until("the set to be listed", func() bool { p := r.restore(); r.exits(0, p); return strings.Contains(p.Stdout(), "complete") })
	p = r.restore("--set", r.set, "--yes", "--init-rate=200")
	if got := r.bootReplacement(); got != "monday monday" {
		t.Errorf("the volumes hold %q", got)
	}
	r.exits(0, p)
	made := r.restored()
	wantText(t, p.Stdout(), r.ID+" is in service", "terraform state rm 'ADDRESS_OF_data'", "terraform import 'ADDRESS_OF_wal' "+made[1].ID)
	r.cloud.With(func() {
		if v := made[0]; v.Type != "gp3" || v.IOPS != 6000 || v.Throughput != 250 || v.KMSKey != data.KMSKey || made[1].Type != "gp2" {
			t.Errorf("the new volumes differ from the old: %+v, %+v", v, made[1])
		}
		want := map[string]string{"Name": "data-00", "team": "db", "nodeagent:restored-from": r.set, "nodeagent:restore": data.Tags["nodeagent:retired"]}
		if !maps.Equal(made[0].Tags, want) || len(data.Tags) != 3 {
			t.Errorf("the new volume has the tags %v, and the old one %v", made[0].Tags, data.Tags)
		}
	})

	// This set's snapshots carry the first restore's tags.
	r.backUp("wednesday")
	r.cloud.With(func() { r.cloud.TinyPages = false })
	r.until("the set to be listed", func() bool { p := r.restore(); r.exits(0, p); return strings.Count(p.Stdout(), "complete") == 2 })
	p = r.restoreLatest()
	if got := r.bootReplacement(); got != "wednesday wednesday" {
		t.Errorf("after a second restore, the volumes hold %q", got)
	}
	r.exits(0, p)
}

func TestRestoreChoosesASet(t *testing.T) {
	r := newRescue(t)
	r.age(time.Hour)
	newer, pending := r.backUp("tuesday"), r.backUp("wednesday")
	r.setState(pending, "pending")
	p := r.restore()
	r.exits(0, p)
	lines := strings.Split(strings.TrimSpace(p.Stdout()), "\n")
	listedTime := strings.Fields(lines[len(lines)-1])[2]
	for choice, want := range map[string]string{"latest": newer, listedTime: r.set, time.Now().UTC().Add(-30 * time.Minute).Format("2006-01-02 15:04"): r.set} {
		p := r.restore("--set", choice, "--dry-run", "--output=json")
		r.exits(0, p)
		var plan struct {
			Nodes []struct{ Set struct{ Set string } }
		}
		if r.check(json.Unmarshal([]byte(p.Stdout()), &plan)); plan.Nodes[0].Set.Set != want {
			t.Errorf("--set %s chose %s, want %s", choice, plan.Nodes[0].Set.Set, want)
		}
	}
	wantText(t, r.exits(3, r.restore("--set", pending, "--yes")), "incomplete")
	for _, bad := range [][]string{{"--set=2001-01-01"}, {"--set=set-none"}, {"--set=yesterday"}, {}, {"--set=latest", "--init-rate=5"}, {"--set=latest", "typo"}, {"--set=latest", "db-00"}} {
		r.exits(2, r.restore(append(bad, "--yes")...))
	}

	stranger := r.volume("data", "zeros", &sim.Volume{})
	r.check(r.cloud.Attach(stranger, r.cloud.Launch(nil), "/dev/sdf"))
	wantText(t, r.exits(3, r.restoreLatest()), stranger.ID)

	r.configure(strings.Replace(r.config, `tags: {Name: "wal-{node_id}"}`, "id: "+r.volumes[1].ID, 1))
	r.sh("nodeagent attach")
	r.backUp("thursday")
	wantText(t, r.exits(2, r.restoreLatest()), "cannot redirect", r.volumes[1].ID)
	if len(r.restored()) > 0 || r.cloud.Count("CreateTags") > 0 {
		t.Error("something was changed")
	}
}

func TestRestoreIntoAnotherZoneWithTheOriginalsGone(t *testing.T) {
	r := newRescue(t)
	r.cloud.Terminate(r.Instance)
	r.cloud.RemoveVolume(r.volumes[0])
	elsewhere := r.volume("data", "zeros", &sim.Volume{Zone: sim.Region + "c"})
	p := r.restore("--set=latest", "--yes", "--zone", sim.Region+"b")
	r.exits(0, p)
	wantText(t, p.Stdout(), r.volumes[0].ID+" no longer exists", "before any apply", "subnet")
	made := r.restored()
	if !slices.Equal(r.selectable(), append([]*sim.Volume{elsewhere}, made...)) || made[0].Zone != sim.Region+"b" || made[0].Tags["team"] != "db" {
		t.Errorf("the new volume is %+v, and %d can be selected", made[0], len(r.selectable()))
	}
}

func TestRestoreTakesEachStepForEveryGroup(t *testing.T) {
	r := newRescue(t)
	peer := &database{config: r.config, node: &node{cloud: r.cloud, fatalf: r.fatalf, group: r.cloud.AddGroup(&sim.Group{
		Name: "db-01", Tags: map[string]string{"node_id": "01"}, LaunchHook: "launch",
	})}}
	peer.boot(sim.MachineOptions{})
	for _, name := range []string{"data-01", "wal-01"} {
		peer.volume(name, "ext4", &sim.Volume{Size: 64 * mib, Tags: map[string]string{"Name": name}})
	}
	peer.configure(r.config)
	peer.run(0)
	wantText(t, r.exits(2, r.restore("db-01", "--set=latest", "--yes")), "db-01: ", "no backup set")
	peer.backUp("monday")

	var changes []string
	r.cloud.With(func() {
		r.cloud.Intercept = func(action string, done bool) bool {
			if done && isChange(action) {
				r.cloud.With(func() { changes = append(changes, action) })
			}
			return false
		}
	})
	p := r.restore("db-01", "--set=latest", "--yes")
	r.untilCalls("TerminateInstanceInAutoScalingGroup", 2) // although no replacement has come

	// While one old member still runs, a restored one could copy the bad data back from it.
	r.cloud.Terminate(r.Instance)
	r.untilCalls("DescribeAutoScalingGroups", r.cloud.Count("DescribeAutoScalingGroups")+3)
	if found := r.selectable(); len(found) > 0 {
		t.Errorf("%d volumes can be selected while %s still drains", len(found), peer.ID)
	}
	r.check(p.Kill())
	r.restore("db-01", "--set=latest", "--yes")
	r.cloud.Terminate(peer.Instance)
	r.until("the new volumes to be selectable", func() bool { return len(r.selectable()) == 4 })
	r.cloud.With(func() {
		want := slices.Concat(slices.Repeat([]string{"CreateVolume"}, 4), slices.Repeat([]string{"CreateTags"}, 2+4))
		if !slices.Equal(changes[:len(want)], want) {
			t.Errorf("the changes were %q", changes)
		}
	})
}

func TestRestoreDoesNotTakeOtherVolumesForSuccess(t *testing.T) {
	r := newRescue(t)
	p := r.restoreLatest()
	r.untilCalls("TerminateInstanceInAutoScalingGroup", 1)
	r.volume("other", "ext4", &sim.Volume{Size: 64 * mib})
	r.replace(sim.MachineOptions{})
	r.configure(strings.Replace(defaultConfig, "data-{node_id}", "other-{node_id}", 1))
	r.cloud.With(func() { r.Policy = nil })
	r.run(0)
	wantText(t, r.exits(1, p), "on other volumes")
}

func TestRestoreAsksAndCanBeUndone(t *testing.T) {
	r := newRescue(t)
	r.replaceWithoutMachines()
	r.sh("sync")
	if wantText(t, r.exits(1, r.answer("")), "nothing was changed"); len(r.restored()) > 0 {
		t.Fatal("an empty answer restored")
	}
	r.exits(0, r.answer("yes"))

	// As docs/restore.md has it.
	made, members := r.restored(), r.cloud.Members(r.group)
	r.cloud.With(func() {
		r.group.Boot = nil
		for i := range made {
			made[i].Tags["nodeagent:retired"] = "undone"
			delete(r.volumes[i].Tags, "nodeagent:retired")
		}
	})
	r.cloud.Terminate(members[len(members)-1])
	if got := r.bootReplacement(); got != "tuesday tuesday" {
		t.Errorf("after the undo, the volumes hold %q", got)
	}
}
