package decide

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/cluster/view"
	"nodeagent/internal/problem"
)

// The tags by which the Terraform module's volumes are selected, with view.ClusterTag.
const (
	volumeNodeTag = "nodeagent:node_id"
	volumeNameTag = "nodeagent:volume"
)

// SetInfo describes a backup set.
type SetInfo struct {
	Group string    `json:"group"`
	ID    string    `json:"set"`
	Time  time.Time `json:"time"`
	// Kind is scheduled, manual or copy.
	Kind string `json:"kind"`
	// State is complete, pending, failed, partial, archived or unreadable.
	State   string   `json:"state"`
	Volumes []string `json:"volumes"`
	// Unhealthy means that the node was not healthy when the set was made.
	Unhealthy bool `json:"unhealthy,omitempty"`
}

func describeSet(set backupset.Set) SetInfo {
	info := SetInfo{Group: set.Group, ID: set.ID, Time: set.Time, Kind: set.Kind, State: string(set.State()), Volumes: []string{}, Unhealthy: set.Unhealthy}
	for _, member := range set.Members {
		info.Volumes = append(info.Volumes, member.Name)
	}
	return info
}

// RestoreNode is one group's part in a restore. Package restore explains its exported fields.
type RestoreNode struct {
	Group, Zone, Replacement string
	Set                      SetInfo
	Resumed, Switched        bool
	Volumes                  []*NewVolume
	Retired                  []OldVolume
	Instances                []Instance
	Warnings                 []string

	// source is the group whose set it is.
	source string
	set    backupset.Set
	// run and request are the values of backupset.TagRestore and TagRestoring.
	run, request string
	// zones are where a volume with a selector's tags is this node's. Elsewhere it may be another cluster's.
	zones []string
	replacing
}

// NewVolume is a volume that is made from a snapshot.
type NewVolume struct {
	Name string `json:"name"`
	// ID is empty until the volume exists.
	ID         string `json:"id,omitempty"`
	Snapshot   string `json:"snapshot"`
	SizeGiB    int32  `json:"size_gib"`
	Type       string `json:"type"`
	IOPS       int32  `json:"iops,omitempty"`
	Throughput int32  `json:"throughput,omitempty"`
	// Original is the volume that was backed up.
	Original     string `json:"original"`
	OriginalGone bool   `json:"original_gone"`
	// Replaces is the volume that the node has in its place today, if there is one.
	Replaces string `json:"replaces,omitempty"`

	// selector finds the volumes that it replaces, unless it is nil. tags are given when it is created, and
	// withheld once the old volumes are retired.
	selector, tags, withheld map[string]string
	snapshot                 backupset.Snapshot
	kmsKey                   string
	// optional means that the node's config no longer has the volume.
	optional bool
	// token numbers the client token to try.
	token int
}

// OldVolume is a volume that is retired, and kept.
type OldVolume struct {
	Name   string `json:"name"`
	ID     string `json:"id"`
	Zone   string `json:"zone"`
	Holder string `json:"holder,omitempty"`
}

// Instance is a member of the group, with its lifecycle state.
type Instance struct {
	ID    string `json:"id"`
	State string `json:"state"`
}

func newIDs(nodes ...*RestoreNode) (ids []string) {
	for _, n := range nodes {
		for _, v := range n.Volumes {
			if v.ID != "" {
				ids = append(ids, v.ID)
			}
		}
	}
	return ids
}

func (n *RestoreNode) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(n.Warnings, text) {
		n.Warnings = append(n.Warnings, text)
	}
}

// Terraform returns the commands that import the volume.
func (v *NewVolume) Terraform() []string {
	address := "ADDRESS_OF_" + v.Name
	cluster, node, name := v.withheld[view.ClusterTag], v.withheld[volumeNodeTag], v.withheld[volumeNameTag]
	if !slices.Contains([]string{cluster, node, name}, "") {
		address = fmt.Sprintf("module.%s.aws_ebs_volume.data[%q]", cluster, node+"/"+name)
	}
	quoted := "'" + strings.ReplaceAll(address, "'", `'\''`) + "'"
	return []string{"terraform state rm " + quoted, "terraform import " + quoted + " " + v.ID}
}

func isRetired(v backupset.Volume) bool { return v.Has(backupset.TagRetired) }

func isPending(v backupset.Volume) bool { return v.Has(backupset.TagPending) }

func isLost(state string) bool { return state == "error" || state == "deleting" || state == "deleted" }

// madeFor reports whether a restore of the group made the volume. Another group may be named GROUP/more.
func madeFor(group string, v backupset.Volume) bool {
	id, own := strings.CutPrefix(v.Tags[backupset.TagRestore], group+"/")
	return own && !strings.Contains(id, "/")
}

func hasTags(tags, selector map[string]string) bool {
	for key, want := range selector {
		if got, found := tags[key]; !found || got != want {
			return false
		}
	}
	return len(selector) > 0
}

// digest is stored data: a restore finds what an earlier release began by it.
func digest(parts ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%#v", parts)))
}

// checkRestoreFinished gives an error from the moment that a restore retires a volume, until the node serves on the new ones.
func checkRestoreFinished(v *view.View, g view.Group) error {
	serving := func(id string) bool { m, _ := g.Member(id); return m.InService() }
	var retired backupset.Volume
	for _, volume := range v.Volumes {
		if _, staying := g.Member(volume.Holder); isRetired(volume) && staying {
			retired = volume
		}
	}
	for _, made := range v.Volumes {
		if !madeFor(g.Name, made) || !made.Has(backupset.TagRestoring) || isRetired(made) || isLost(made.State) {
			continue
		}
		run := made.Tags[backupset.TagRestore]
		switched := !isPending(made) || made.Has(backupset.TagReplaces) ||
			slices.ContainsFunc(v.Volumes, func(old backupset.Volume) bool { return old.Tags[backupset.TagRetired] == run })
		served := retired.ID == "" &&
			slices.ContainsFunc(v.Volumes, func(own backupset.Volume) bool { return own.Tags[backupset.TagRestore] == run && serving(own.Holder) })
		if switched && !served {
			return problem.New("a restore to %s is unfinished, so the next instance starts on the backup's data", made.Tags[backupset.TagRestoredFrom]).
				WithRemedy("run that restore command again (it had --set %s), or undo it as docs/restore.md shows", made.Tags[backupset.TagRestoring])
		}
	}
	if retired.ID != "" {
		return problem.New("%s holds %s, which a restore has retired, so the next instance starts on other data", retired.Holder, retired.ID).
			WithRemedy("finish the restore by ending that instance, or undo it as docs/restore.md shows")
	}
	return nil
}
