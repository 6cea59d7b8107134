package backupset

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Snapshot is what EC2 says about a snapshot.
type Snapshot struct {
	ID, Volume, State string
	// StateMessage says why the state is error.
	StateMessage string
	Started      time.Time
	Progress     string
	SizeGiB      int32
	KMSKey       string
	Archived     bool
	Tags         map[string]string
}

// State says whether a set can be restored. Only a Complete one can.
type State string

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

// Set is the snapshots of one CreateSnapshots call, or their copies in another region.
type Set struct {
	Label
	// Time is by EC2's clock. A copy has the time of its original.
	Time time.Time
	// SourceRegion is empty unless the set is a copy.
	SourceRegion string
	// Snapshots holds the members' snapshots, by volume id. A copy has the volume and the time of its original.
	Snapshots map[string]Snapshot
	// Duplicates are further copies of a member, as a repeated CopySnapshot leaves. No restore uses them.
	Duplicates []Snapshot
	// TagError is why the set is Unreadable.
	TagError error
}

// Assemble groups snapshots into sets, the newest first. It leaves out the snapshots and the copies of other tools:
// such a copy may have a set's tags, but it names no volume of the set, or else started after the original.
func Assemble(snapshots []Snapshot) []Set {
	type key struct{ group, id, sourceRegion string }
	byKey, labels := map[key]Set{}, labelReader{}
	oldestFirst := func(a, b Snapshot) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) }
	for _, snapshot := range slices.SortedFunc(slices.Values(snapshots), oldestFirst) {
		label, err := labels.read(snapshot.Tags)
		k, usualKind := key{label.Group, label.ID, snapshot.Tags[TagSourceRegion]}, Scheduled
		if k.sourceRegion != "" {
			started, timeErr := time.Parse(time.RFC3339Nano, snapshot.Tags[tagSourceTime])
			if timeErr != nil {
				started, err = snapshot.Started, fmt.Errorf("its tags were changed: %w", timeErr)
			}
			snapshot.Volume, snapshot.Started, usualKind = snapshot.Tags[TagSourceVolume], started, Copy
		}
		if label.ID == "" || err == nil && !label.Has(snapshot.Volume) {
			continue
		}
		set, found := byKey[k]
		if !found {
			set = Set{Label: label, Time: snapshot.Started, SourceRegion: k.sourceRegion, Snapshots: map[string]Snapshot{}}
		}
		// A person who retags one snapshot, to keep it, keeps the whole set.
		if label.Kind != usualKind {
			set.Kind = label.Kind
		}
		set.add(snapshot, err)
		byKey[k] = set
	}
	return slices.SortedFunc(maps.Values(byKey), NewestFirst)
}

// NewestFirst is the order of every list of sets.
func NewestFirst(a, b Set) int {
	return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(b.ID, a.ID), cmp.Compare(a.SourceRegion, b.SourceRegion))
}

// add takes snapshots oldest first. Of two copies of a member, the older one counts unless the other is further on.
func (s *Set) add(snapshot Snapshot, tagError error) {
	first, taken := s.Snapshots[snapshot.Volume]
	switch {
	case !taken:
		s.Snapshots[snapshot.Volume], s.TagError = snapshot, cmp.Or(s.TagError, tagError)
	case s.SourceRegion == "":
	case first.State != "completed" && snapshot.State != "error" && snapshot.State != first.State:
		s.Snapshots[snapshot.Volume], s.Duplicates = snapshot, append(s.Duplicates, first)
	default:
		s.Duplicates = append(s.Duplicates, snapshot)
	}
}

// Covers reports whether every one of the volumes is a member.
func (m Manifest) Covers(volumes []string) bool {
	return !slices.ContainsFunc(volumes, func(volume string) bool { return !m.Has(volume) })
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
