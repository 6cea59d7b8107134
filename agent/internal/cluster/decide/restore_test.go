package decide

import (
	"maps"
	"strings"
	"testing"
	"time"

	"nodeagent/agent/internal/backupset"
)

const zone = "us-east-1a"

func volume(id, holder, device string, tags ...string) backupset.Volume {
	v := backupset.Volume{ID: id, Zone: zone, Holder: holder, Device: device, Tags: map[string]string{}}
	for _, tag := range tags {
		key, value, _ := strings.Cut(tag, "=")
		v.Tags[key] = value
	}
	return v
}

// Each case restores a set whose one volume was vol-was, at /dev/sdf, and selected by Name=then.
func TestARestoreReplacesWhatTheNodeHasToday(t *testing.T) {
	set := backupset.Set{
		Label: backupset.Label{ID: "set-1", Group: "db-0", Manifest: backupset.Manifest{Zone: zone, Members: []backupset.Member{
			{Name: "data", Volume: "vol-was", Device: "/dev/sdf", Selector: map[string]string{"Name": "then"}},
		}}},
		Snapshots: map[string]backupset.Snapshot{"vol-was": {ID: "snap-1", State: "completed"}},
	}
	for name, test := range map[string]struct {
		volumes                    []backupset.Volume
		replaces, selects, refusal string
	}{
		"by id, though it was retagged": {volumes: []backupset.Volume{volume("vol-was", "i-old", "/dev/sdg", "Name=now")}, replaces: "vol-was", selects: "now"},
		"by selector before device": {
			volumes:  []backupset.Volume{volume("vol-a", "i-old", "/dev/sdf", "Name=scratch"), volume("vol-b", "i-old", "/dev/sdg", "Name=then")},
			replaces: "vol-b", selects: "then",
		},
		"by device":           {volumes: []backupset.Volume{volume("vol-a", "i-old", "xvdf", "Name=now")}, replaces: "vol-a", selects: "now"},
		"with no volume left": {selects: "then"},
		"after another restore has retired it and stopped": {
			volumes: []backupset.Volume{
				volume("vol-half", "", "", backupset.TagRestore+"=db-0/other", backupset.TagRestoring+"=set-2", backupset.TagPending+"=true"),
				volume("vol-was", "", "", "Name=now", backupset.TagRetired+"=db-0/other"),
			},
			replaces: "vol-was", selects: "now",
		},
		"not one that was retired long ago": {volumes: []backupset.Volume{volume("vol-was", "", "", "Name=spare", backupset.TagRetired+"=db-0/other")}, selects: "then"},
		"two that fit": {
			volumes: []backupset.Volume{volume("vol-a", "i-old", "/dev/sdf", "Name=then"), volume("vol-b", "i-old", "/dev/sdg", "Name=then")},
			refusal: "ambiguous",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := NewRestore(RestoreOptions{Selection: Selection{Groups: []string{"db-0"}}, Set: "set-1", Timeout: time.Minute})
			var step Step
			for passes := 0; !step.Done && passes < 20; passes++ {
				v := event{groups: []string{"1; i-old 2 InService - healthy"}}.view(r.Query(), time.Unix(int64(passes), 0))
				v.Sets, v.Volumes = map[string][]backupset.Set{"db-0": {set}}, test.volumes
				step = r.Decide(v, nil)
			}
			if test.refusal != "" || step.Err != nil || !step.Done {
				if test.refusal == "" || step.Err == nil || !strings.Contains(step.Err.Error(), test.refusal) {
					t.Fatalf("the plan came to %+v", step)
				}
				return
			}
			if made := r.Nodes[0].Volumes[0]; made.Replaces != test.replaces || !maps.Equal(made.withheld, map[string]string{"Name": test.selects}) {
				t.Errorf("the new volume replaces %q, and gets %v", made.Replaces, made.withheld)
			}
		})
	}
}

// Each case is at the last step, and db-N has the new volume vol-N.
func TestRestoreDecisions(t *testing.T) {
	made := func(n, holder string, tags ...string) backupset.Volume {
		return volume("vol-"+n, holder, "/dev/sdf", append(tags, backupset.TagRestore+"=db-"+n+"/run")...)
	}
	for name, events := range map[string][]event{
		"an instance in service has yet to start on the new volumes": {
			{[]string{"1; i-new 2 InService v starting"}, time.Minute, ""},
			{[]string{"1; i-new 2 InService v healthy"}, time.Second, "succeeds"},
		},
		"one group was let go ahead of the other": {
			{[]string{"1; i-new 2 InService v healthy", "1; i-old 2 InService v healthy"}, time.Minute, "has put db-0 back without db-1"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := NewRestore(RestoreOptions{Set: "latest", Timeout: time.Hour})
			r.steps, r.step = restoreSteps, len(restoreSteps)
			for _, n := range []string{"0", "1"}[:len(events[0].groups)] {
				r.Nodes = append(r.Nodes, &RestoreNode{Group: "db-" + n, run: "db-" + n + "/run", Volumes: []*NewVolume{{ID: "vol-" + n}}, replacing: replacing{replaces: "i-old"}})
			}
			play(t, r, events, made("0", "i-new"), made("1", "", backupset.TagPending+"=true"))
		})
	}
}
