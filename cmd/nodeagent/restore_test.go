package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"nodeagent/cmd/ec2sim/sim"
)

// A rescue is a database with a backup, and a workstation to restore it from.
type rescue struct {
	*database
	set         string
	workstation *node
}

func newRescue(t *testing.T) *rescue {
	d := newDatabase(t, "")
	r := &rescue{database: d, set: d.backUp("monday"), workstation: &node{cloud: d.cloud, fatalf: d.fatalf}}
	r.workstation.boot(sim.MachineOptions{})
	d.sh("echo tuesday | tee /srv/data/state >/srv/wal/state")
	return r
}

var restoreLine = []string{"AWS_REGION=" + sim.Region, "AWS_ACCESS_KEY_ID=" + sim.OperatorKey, "AWS_SECRET_ACCESS_KEY=x", "nodeagent", "restore", "db-00"}

func (r *rescue) restore(args ...string) *sim.Process {
	return r.workstation.start(slices.Concat(restoreLine, args)...)
}

func (r *rescue) restoreLatest() *sim.Process { return r.restore("--set=latest", "--yes") }

// selectable returns the volumes that an agent could find by their tags.
func (r *rescue) selectable() (found []*sim.Volume) {
	all := r.cloud.Volumes()
	r.cloud.With(func() {
		for _, v := range all {
			if v.Tags["Name"] != "" && v.Tags["nodeagent:retired"] == "" && v.Tags["nodeagent:pending"] == "" {
				found = append(found, v)
			}
		}
	})
	return found
}

func (r *rescue) restored() []*sim.Volume {
	return slices.DeleteFunc(r.cloud.Volumes(), func(v *sim.Volume) bool { return v.Snapshot == "" })
}

// replaceWithoutMachines has each new instance take the volumes, once they are free, and go into service.
func (r *rescue) replaceWithoutMachines() {
	r.cloud.With(func() {
		r.group.Boot = func(instance *sim.Instance) {
			for i, v := range r.selectable() {
				_ = r.cloud.Attach(v, instance, "/dev/sd"+string(rune('f'+i))) // with no machine, nothing can fail
			}
			r.cloud.With(func() { instance.State = "InService" })
		}
	})
}

// bootReplacement waits for the instance to be ended, and returns what its replacement finds on the volumes.
func (r *rescue) bootReplacement() string {
	r.until("the instance to be ended", func() (ended bool) {
		r.cloud.With(func() { ended = strings.HasPrefix(r.State, "Terminat") })
		return ended
	})
	r.replace(sim.MachineOptions{})
	r.configure(r.config)
	r.run(0)
	return strings.Join(strings.Fields(r.sh("cat /srv/data/state /srv/wal/state")), " ")
}

// forbidMixes fails the test if, after any call, the volumes of two restores could be selected together.
func (r *rescue) forbidMixes(t *testing.T) {
	r.cloud.With(func() {
		r.cloud.Intercept = func(action string, _ bool) bool {
			runs, found := map[string]bool{}, r.selectable()
			r.cloud.With(func() {
				for _, v := range found {
					runs[v.Tags["nodeagent:restore"]] = true
				}
			})
			if len(runs) > 1 || len(found) > 2 {
				t.Errorf("at %s, an instance could select %d volumes, of the restores %v", action, len(found), runs)
			}
			return false
		}
	})
}

func (r *rescue) fingerprint() string {
	hash := sha256.New()
	for _, v := range r.volumes {
		_, err := io.Copy(hash, io.NewSectionReader(v.Image, 0, v.Size))
		r.check(err)
	}
	return string(hash.Sum(nil))
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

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

func isChange(action string) bool { return !strings.HasPrefix(action, "Describe") }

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
				return !before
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
	wantText(t, r.exits(0, p), "abandoning "+stuck.ID)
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

// answer runs a restore at a terminal, and types a line.
func (r *rescue) answer(line string) *sim.Process {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	r.check(err)
	defer keyboard.Close()
	r.check(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	r.check(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	r.check(err)
	defer terminal.Close()
	p, err := r.workstation.Start(sim.Command{Args: append(slices.Clone(restoreLine), "--set=latest"), Stdin: terminal})
	r.check(err)
	_, err = fmt.Fprintln(keyboard, line)
	r.check(err)
	r.wait(p)
	return p
}

func TestRestoreAsksAndCanBeUndone(t *testing.T) {
	r := newRescue(t)
	r.replaceWithoutMachines()
	r.sh("sync")
	if wantText(t, r.exits(1, r.answer("")), "nothing was changed"); len(r.restored()) > 0 {
		t.Fatal("an empty answer restored")
	}
	r.exits(0, r.answer("yes"))

	// As docs/backup.md has it.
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
