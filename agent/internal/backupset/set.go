package backupset

import (
	"cmp"
	"slices"
	"time"
)

// Snapshot is what EC2 says about a snapshot.
type Snapshot struct {
	ID, Volume, State string
	Started           time.Time
	Progress          string
	SizeGiB           int32
	KMSKey            string
	Archived          bool
	Tags              map[string]string
}

// State says whether a set can be restored. Only a Complete one can.
type State string

// The states of a set.
const (
	Complete State = "complete"
	Pending  State = "pending"
	Failed   State = "failed"
	// Partial lacks a snapshot: one was deleted, or EC2 does not list it yet.
	Partial  State = "partial"
	Archived State = "archived"
	// Unreadable has tags that this release cannot decode.
	Unreadable State = "unreadable"
)

// Set is the snapshots of one CreateSnapshots call.
type Set struct {
	Label
	Time time.Time
	// Snapshots holds the members' snapshots, by volume id. It holds no copy.
	Snapshots map[string]Snapshot
	// TagError is why the set is Unreadable.
	TagError error
}

// Assemble groups snapshots into sets, the newest first. It leaves out the snapshots of other tools, and copies:
// a copy may have a set's tags, but it names no volume of the set, or else started after the original.
func Assemble(snapshots []Snapshot) []Set {
	type key struct{ group, id string }
	byKey := map[key]Set{}
	oldestFirst := func(a, b Snapshot) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) }
	for _, snapshot := range slices.SortedFunc(slices.Values(snapshots), oldestFirst) {
		label, err := readLabel(snapshot.Tags)
		if label.ID == "" || err == nil && !label.Has(snapshot.Volume) {
			continue
		}
		k := key{label.Group, label.ID}
		set, found := byKey[k]
		if !found {
			set = Set{Label: label, Time: snapshot.Started, Snapshots: map[string]Snapshot{}}
		}
		// A person who retags one snapshot, to keep it, keeps the whole set.
		if label.Kind != Scheduled {
			set.Kind = label.Kind
		}
		if _, taken := set.Snapshots[snapshot.Volume]; !taken {
			set.Snapshots[snapshot.Volume], set.TagError = snapshot, cmp.Or(set.TagError, err)
		}
		byKey[k] = set
	}
	sets := make([]Set, 0, len(byKey))
	for _, set := range byKey {
		sets = append(sets, set)
	}
	slices.SortFunc(sets, func(a, b Set) int { return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(b.ID, a.ID)) })
	return sets
}

// Has reports whether a volume is a member.
func (m Manifest) Has(volume string) bool {
	return slices.ContainsFunc(m.Members, func(member Member) bool { return member.Volume == volume })
}

// State derives the set's state from its snapshots.
func (s Set) State() State {
	var archived, failed, pending bool
	for _, snapshot := range s.Snapshots {
		archived = archived || snapshot.Archived
		failed = failed || snapshot.State == "error"
		pending = pending || snapshot.State != "completed"
	}
	switch {
	case s.TagError != nil:
		return Unreadable
	case archived:
		return Archived
	case failed:
		return Failed
	case pending:
		return Pending
	case len(s.Snapshots) < len(s.Members):
		return Partial
	}
	return Complete
}

// Find returns the first set that passes a test.
func Find(sets []Set, test func(Set) bool) (set Set, found bool) {
	if i := slices.IndexFunc(sets, test); i >= 0 {
		return sets[i], true
	}
	return Set{}, false
}
