package backupset

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"
)

var monday = time.Date(2027, 1, 4, 3, 0, 0, 123e6, time.UTC)

func originals(t *testing.T, own map[string]string) []Snapshot {
	members := []Member{{Volume: "vol-a", Selector: map[string]string{"Name": "data"}}, {Volume: "vol-b"}}
	tags, err := Label{ID: "set-1", Group: "db", Kind: Scheduled, Unhealthy: true, Manifest: Manifest{Members: members}}.Tags()
	if err != nil {
		t.Fatal(err)
	}
	maps.Copy(tags, own)
	return []Snapshot{
		{ID: "a", Volume: "vol-a", State: "completed", Started: monday, Tags: tags},
		{ID: "b", Volume: "vol-b", State: "completed", Started: monday, Tags: maps.Clone(tags)},
	}
}

func TestOtherToolsSnapshotsAreInNoSet(t *testing.T) {
	all := originals(t, nil)
	sets := Assemble(append(all,
		Snapshot{ID: "untagged", Volume: "vol-a", State: "error"},
		Snapshot{ID: "copied with its tags", Volume: "vol-ffffffff", State: "error", Started: monday.Add(day), Tags: all[0].Tags},
		Snapshot{ID: "copied with its volume too", Volume: "vol-a", State: "error", Started: monday.Add(day), Tags: all[0].Tags}))
	if len(sets) != 1 || sets[0].State() != Complete || len(sets[0].Snapshots) != 2 || len(sets[0].Duplicates) > 0 {
		t.Errorf("got %+v", sets)
	}
}

func TestACopyIsASetOfItsOriginalsTimeAndVolumes(t *testing.T) {
	original := Assemble(originals(t, nil))[0]
	for _, c := range []struct {
		// states are those of the copies of vol-a, the oldest first.
		states []string
		want   State
		used   int
	}{
		{[]string{"completed"}, Complete, 0},
		{[]string{"completed", "completed"}, Complete, 0},
		{[]string{"completed", "pending", "error"}, Complete, 0},
		{[]string{"error", "pending", "completed"}, Complete, 2},
		{[]string{"error", "pending", "pending"}, Pending, 1},
		{[]string{"error", "error"}, Failed, 0},
	} {
		all := []Snapshot{{ID: "b", Volume: "vol-a", State: "completed", Started: monday.Add(day), Tags: original.CopyTags("vol-b", "us-east-1")}}
		for i, state := range c.states {
			all = append(all, Snapshot{ID: fmt.Sprint(i), Volume: "vol-ffffffff", State: state, Started: monday.Add(time.Duration(i+1) * day), Tags: original.CopyTags("vol-a", "us-east-1")})
		}
		slices.Reverse(all)
		sets := Assemble(all)
		if got := sets[0]; len(sets) != 1 || got.State() != c.want || got.Kind != Copy || got.ID != original.ID || !got.Time.Equal(monday) || !got.Unhealthy ||
			got.Snapshots["vol-a"].ID != fmt.Sprint(c.used) || got.Snapshots["vol-b"].ID != "b" || len(got.Duplicates) != len(c.states)-1 {
			t.Errorf("%q: got %+v", c.states, sets)
		}
		all[0].Tags[TagKind] = Manual
		if got := Assemble(all)[0]; got.Kind != Manual || got.State() != c.want {
			t.Errorf("%q, with one retagged: got %+v", c.states, got)
		}
	}
}

func TestCopyTagsFitEC2(t *testing.T) {
	own := map[string]string{"Name": "data", "aws:backup:source": "x"}
	if tags := Assemble(originals(t, own))[0].CopyTags("vol-a", "us-east-1"); tags["Name"] != "data" || tags["aws:backup:source"] != "" {
		t.Errorf("got %v", tags)
	}
	for i := range 43 {
		own[fmt.Sprint(i)] = "x"
	}
	if tags := Assemble(originals(t, own))[0].CopyTags("vol-a", "us-east-1"); tags["Name"] != "data" || len(tags) > MaxTags {
		t.Errorf("got %v", tags)
	}
}
