// Package view is what a workstation can see of a cluster at one moment: groups, instances, published
// states, volumes and backup sets. It takes a few calls, however many groups there are.
package view

import (
	"slices"
	"time"

	"nodeagent/agent/internal/backupset"
)

// A Query says what to read. The groups are always read.
type Query struct {
	// Groups are names. Without them, the groups are those of the Cluster.
	Groups  []string
	Cluster string
	// Related are clusters whose other groups become View.Others.
	Related []string
	// Instances asks EC2 about each member, and about the Departed, which may have left their group.
	Instances bool
	Departed  []string
	// Thorough reads the launch templates, and tries again what was denied.
	Thorough bool
	// EveryTemplate spends a call on each launch template, however many there are.
	EveryTemplate bool
	// Hooks and Sets name groups, and ClusterSets a cluster. Each is read only once.
	Hooks, Sets []string
	ClusterSets string
	// Launches name the groups whose scaling activities are read.
	Launches []string
	Volumes  VolumeQuery
}

// A Fact is one kind of read. IAM grants each by itself.
type Fact int

// The facts.
const (
	Groups Fact = iota
	Instances
	Versions
	Templates
	Hooks
	Launches
	Sets
	Volumes
	factCount
)

// A View is the answer to a Query. Each fact is known, unknown or denied.
type View struct {
	Query  Query
	Now    time.Time
	Region string
	// Unknown is a read that failed and may work again. The view then holds no fact at all.
	Unknown error
	// Denied has, by Fact, the refusal of a read that has never worked. One that has worked before is Unknown.
	Denied [factCount]error

	// Groups leaves out a name that AWS does not know.
	Groups, Others []Group
	// Departed is by instance id, and Hooks, Launches and Sets are by group. Sets are the newest first.
	Departed map[string]Details
	Hooks    map[string]LifecycleHooks
	Launches map[string][]Activity
	Sets     map[string][]backupset.Set
	// Volumes are in order of id.
	Volumes []backupset.Volume
}

// Group finds a group. One that is missing has its name, and no instance.
func (v *View) Group(name string) (Group, bool) {
	if i := slices.IndexFunc(v.Groups, func(g Group) bool { return g.Name == name }); i >= 0 {
		return v.Groups[i], true
	}
	return Group{Name: name}, false
}

// Volume finds a volume.
func (v *View) Volume(id string) (backupset.Volume, bool) {
	if i := slices.IndexFunc(v.Volumes, func(found backupset.Volume) bool { return found.ID == id }); i >= 0 {
		return v.Volumes[i], true
	}
	return backupset.Volume{}, false
}

// VolumesWhere returns the volumes that pass a test.
func (v *View) VolumesWhere(test func(backupset.Volume) bool) (found []backupset.Volume) {
	for _, volume := range v.Volumes {
		if test(volume) {
			found = append(found, volume)
		}
	}
	return found
}

// LifecycleHooks are the names of a group's hooks.
type LifecycleHooks struct{ Launch, Terminate []string }

// An Activity is one thing that Auto Scaling did or tried. A launch that cannot be made shows nowhere else.
type Activity struct {
	ID         string
	InProgress bool
	// Failure is in Auto Scaling's own words, and empty unless the activity failed.
	Failure string
}
