package main

import (
	"slices"
	"strings"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
)

// reconfigure changes the config of the running node, and of its replacements.
func (r *rescue) reconfigure(old, replacement string) {
	r.config = strings.Replace(r.config, old, replacement, 1)
	r.configure(r.config)
	r.cloud.With(func() { r.Policy, r.group.Policy = nil, nil })
	r.run(0)
}

func (r *rescue) addIndex(tags map[string]string) *sim.Volume {
	v := r.volume("index", "ext4", &sim.Volume{Size: 64 * mib, Tags: tags})
	r.reconfigure("lifecycle:", "  - {device: /dev/sdh, tags: {Name: index-00}, mount: /srv/index}\nlifecycle:")
	return v
}

// goesBack requires a restore of the first set to bring its data back, and returns the output.
func (r *rescue) goesBack(args ...string) string {
	p := r.restore(append(args, "--set", r.set, "--yes")...)
	if got := r.bootReplacement(); got != "monday monday" {
		r.fatalf("the volumes hold %q", got)
	}
	r.exits(0, p)
	return p.Stdout()
}

func (r *rescue) refuses(set string) string {
	said := r.exits(2, r.restore("--set", set, "--yes"))
	if len(r.restored()) > 0 || r.cloud.Count("CreateTags") > 0 {
		r.fatalf("something was changed before: %s", said)
	}
	return said
}

func TestRestoreGivesAVolumeItsPresentTagsSizeAndKey(t *testing.T) {
	r := newRescue(t)
	r.cloud.With(func() {
		data := r.volumes[0]
		data.Tags, data.Size, data.KMSKey = map[string]string{"Name": "tables", "aws:cloudformation:stack-name": "db"}, 3<<30, "key/new"
	})
	r.reconfigure("data-{node_id}", "tables")
	r.goesBack()
	made := r.restored()[0]
	r.cloud.With(func() {
		if made.Tags["Name"] != "tables" || made.Tags["team"] != "" || made.Size != 3<<30 || made.KMSKey != "key/new" {
			t.Errorf("the new volume is %+v", made)
		}
	})
}

func TestRestoreOfASetThatLacksAVolume(t *testing.T) {
	r := newRescue(t)
	index := r.addIndex(nil)
	p := r.restore("--set", r.set, "--dry-run")
	r.exits(0, p)
	wantText(t, p.Stdout(), "does not cover "+index.ID)

	r.backUp("tuesday")
	wantText(t, r.refuses(r.set), index.ID, "--partial")
	wantText(t, r.goesBack("--partial"), "does not cover volume index")
	if r.cloud.Holder(index) != r.Instance {
		t.Error("the replacement lacks the volume that was added")
	}
}

func TestRestoreStopsAtAVolumeThatIsNowSelectedByID(t *testing.T) {
	byID := func(t *testing.T) *rescue {
		r := newRescue(t)
		r.reconfigure(`tags: {Name: "wal-{node_id}"}`, "id: "+r.volumes[1].ID)
		return r
	}
	t.Parallel()
	t.Run("a newer set shows it", func(t *testing.T) {
		r := byID(t)
		r.backUp("tuesday")
		wantText(t, r.refuses(r.set), "cannot redirect", r.volumes[1].ID)
	})
	t.Run("only the node knows", func(t *testing.T) {
		r := byID(t)
		p := r.restoreLatest()
		r.untilCalls("TerminateInstanceInAutoScalingGroup", 1)
		r.replace(sim.MachineOptions{})
		r.configure(r.config) // it publishes nothing
		wantText(t, r.run(3), "a mix of old and new data")
		wantText(t, r.exits(1, p), "mix", "retired")
		wantText(t, r.run(3), "a mix of old and new data")
		r.sh("! mountpoint -q /srv/data && ! mountpoint -q /srv/wal")
	})
}

func TestRestoreRefusesASelectorThatOnlyAWSCanSatisfy(t *testing.T) {
	e := newEstate(t)
	n := e.addNode("db", "00", "data")
	e.cloud.With(func() { n.volumes[0].Tags["aws:cloudformation:logical-id"] = "Data" })
	n.members[0].Selector["aws:cloudformation:logical-id"] = "Data"
	e.addSet(n, 0)
	e.refuses("db-00 --set latest", "aws:cloudformation:logical-id")
}

func TestRestoreRefusesAnAmbiguousSet(t *testing.T) {
	e := newEstate(t)
	n := e.addNode("db", "00", "data")
	n.members[0].Volume = "vol-0gone"
	e.addSet(n, 0)
	twin := e.attachVolume(n, "/dev/sdp", n.members[0].Selector)
	e.refuses("db-00 --set latest", "ambiguous", n.volumes[0].ID, twin.ID)
}

// The set's selector was enough for one volume. It also finds the second, which the set knows nothing of.
func TestRestoreSparesAnAddedVolumeThatAnOldSelectorFinds(t *testing.T) {
	e := newEstate(t)
	n := e.addNode("db", "00", "data")
	n.members[0].Selector = map[string]string{"node": "db-00"}
	e.addSet(n, 0)
	index := e.attachVolume(n, "/dev/sdg", map[string]string{"node": "db-00", "Name": "index"})
	wantText(t, e.ends(0, "restore db-00 --set latest --dry-run"), "does not cover "+index.ID)

	// The second run no longer sees the two on one instance.
	e.pause(true)
	e.killAtTermination("db-00 --set latest")
	p := e.run("restore db-00 --set latest --yes --force-unlock")
	e.until("the last step", func() bool { return strings.Contains(p.Stderr(), "step 4 of 4") })
	e.pause(false)
	e.exits(0, p)
	if held := e.held(n); len(held) != 2 || !slices.Contains(held, index) {
		t.Errorf("the node has %d volumes after:\n%s", len(held), p.Stdout())
	}
}

func TestASecondRestoreFindsARetaggedNodeThatHasNoInstance(t *testing.T) {
	e := newEstate(t)
	n := e.addNode("db", "00", "data")
	n.members[0].Selector = map[string]string{"Name": "outdated"}
	set := e.addSet(n, 0)
	e.restores("db-00 --set latest")
	first := e.held(n)[0]
	e.pause(true)
	e.cloud.Terminate(e.serving(n))

	p := e.run("restore db-00 --set latest --yes")
	e.until("the last step", func() bool { return strings.Contains(p.Stderr(), "step 4 of 4") })
	wantText(t, p.Stdout(), "in place of "+first.ID)
	e.until("the waiting instance to be ended", func() bool { return e.cloud.Count("CompleteLifecycleAction") > 0 })
	e.pause(false)
	e.exits(0, p)
	e.wantOn([]*scriptedNode{n}, set)
}
