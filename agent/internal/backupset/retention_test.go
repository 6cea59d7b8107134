package backupset

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// A made set is one that the test built, so what it is does not depend on the code under test.
type made struct {
	ours      bool
	state     State
	volumes   []string
	snapshots []Snapshot
}

var allVolumes = []string{"vol-a", "vol-b", "vol-c", "vol-d"}

func drawSet(t *rapid.T, age int) (set made, copies []Snapshot) {
	label := Label{
		ID:    fmt.Sprint("set-", age),
		Group: rapid.SampledFrom([]string{"db", "db", "db", "other"}).Draw(t, "group"),
		Kind:  rapid.SampledFrom([]string{Scheduled, Scheduled, Scheduled, Manual}).Draw(t, "kind"),
	}
	set = made{
		ours:    label.Group == "db" && label.Kind == Scheduled,
		state:   rapid.SampledFrom([]State{Complete, Complete, Complete, Pending, Failed, Partial, Archived, Unreadable}).Draw(t, "state"),
		volumes: rapid.SliceOfNDistinct(rapid.SampledFrom(allVolumes), 1, 3, rapid.ID).Draw(t, "volumes"),
	}
	for _, volume := range set.volumes {
		label.Members = append(label.Members, Member{Volume: volume})
	}
	tags, err := label.Tags()
	if err != nil {
		t.Fatal(err)
	}
	started := time.Unix(1e9, 0).Add(-time.Duration(age) * time.Hour)
	for _, volume := range set.volumes {
		s := Snapshot{ID: label.ID + volume, Volume: volume, State: "completed", Started: started, Tags: maps.Clone(tags)}
		set.snapshots = append(set.snapshots, s)
		if rapid.Bool().Draw(t, "copied") {
			copies = append(copies, Snapshot{ID: "copy-" + s.ID, Volume: "vol-ffffffff", State: "completed", Started: time.Unix(2e9, 0), Tags: tags})
		}
	}
	switch first := &set.snapshots[0]; set.state {
	case Pending:
		first.State = "pending"
	case Failed:
		first.State = "error"
	case Archived:
		first.Archived = true
	case Unreadable:
		first.Tags[tagMembers+"0"] = "2:later"
	case Partial:
		set.snapshots = set.snapshots[1:]
	case Complete:
		if rapid.Bool().Draw(t, "a copy names the volume") {
			copies = append(copies, Snapshot{ID: "a-copy-" + first.ID, Volume: first.Volume, State: "completed", Started: time.Unix(2e9, 0), Tags: tags})
		}
	}
	return set, copies
}

func TestRetention(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		rule := Retention{"db", rapid.IntRange(0, 3).Draw(t, "keep"), rapid.SliceOfDistinct(rapid.SampledFrom(allVolumes), rapid.ID).Draw(t, "in use")}
		untouchable := []Snapshot{{ID: "another tool's", Volume: "vol-a", State: "error"}}
		var sets []made // the newest first
		var all []Snapshot
		for age := range rapid.IntRange(0, 20).Draw(t, "sets") {
			set, copies := drawSet(t, age)
			sets, all, untouchable = append(sets, set), append(all, set.snapshots...), append(untouchable, copies...)
		}
		deleted := map[string]bool{}
		for _, set := range rule.Expired(Assemble(rapid.Permutation(slices.Concat(all, untouchable)).Draw(t, "order"))) {
			for _, snapshot := range set.Snapshots {
				deleted[snapshot.ID] = true
			}
		}
		want := func(isDeleted bool, why string, snapshots []Snapshot) {
			for _, snapshot := range snapshots {
				if deleted[snapshot.ID] != isDeleted {
					t.Fatalf("%s: deleted is %t, but %s", snapshot.ID, !isDeleted, why)
				}
			}
		}
		want(false, "it is in no set", untouchable)
		for i, set := range sets {
			newer := slices.DeleteFunc(slices.Clone(sets[:i]), func(s made) bool { return !s.ours || s.state != Complete })
			isLast := slices.ContainsFunc(set.volumes, func(volume string) bool {
				return !slices.Contains(rule.InUse, volume) && !slices.ContainsFunc(newer, func(s made) bool { return slices.Contains(s.volumes, volume) })
			})
			switch {
			case rule.Keep == 0 || !set.ours:
				want(false, "it is not ours to delete", set.snapshots)
			case set.state == Failed:
				want(true, "it has failed", set.snapshots)
			case set.state != Complete && set.state != Partial:
				want(false, "it is "+string(set.state), set.snapshots)
			case len(newer) < rule.Keep:
				want(false, "it is among the newest", set.snapshots)
			case isLast:
				want(false, "it is the last of a volume that has gone", set.snapshots)
			default:
				want(true, "it is old", set.snapshots)
			}
		}
	})
}
