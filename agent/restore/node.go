package restore

import (
	"fmt"
	"slices"
	"strings"

	"nodeagent/agent/internal/asg"
	"nodeagent/agent/internal/backupset"
)

// Node is one group's part in a restore.
type Node struct {
	Group string  `json:"group"`
	Set   SetInfo `json:"set"`
	Zone  string  `json:"zone"`
	// Resumed means that an earlier run began this restore.
	Resumed bool         `json:"resumed"`
	Volumes []*NewVolume `json:"volumes"`
	Retired []OldVolume  `json:"retired"`
	// Instances are those to replace. With Options.Zone that is left to the user.
	Instances []Instance `json:"instances"`
	// Switched means that the old volumes are retired, and the new ones have their tags.
	Switched bool `json:"switched"`
	// Replacement is the instance that came into service.
	Replacement string   `json:"replacement,omitempty"`
	Warnings    []string `json:"warnings"`

	set backupset.Set
	// run and request are the values of tagRun and tagRestoring.
	run, request string
	// zones are where a volume with a selector's tags is this node's. Elsewhere it may be another cluster's.
	zones []string
	// replaces is the value of tagReplaces, or empty until step 4 has begun.
	replaces string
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

	selector, tags map[string]string
	kmsKey         string
	// token numbers the next client token to try.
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

func (n *Node) newIDs() (ids []string) {
	for _, v := range n.Volumes {
		if v.ID != "" {
			ids = append(ids, v.ID)
		}
	}
	return ids
}

func allNewIDs(nodes []*Node) (ids []string) {
	for _, n := range nodes {
		ids = append(ids, n.newIDs()...)
	}
	return ids
}

func (n *Node) warn(format string, args ...any) {
	n.Warnings = append(n.Warnings, fmt.Sprintf(format, args...))
}

// Terraform returns the commands that put the new volumes in place of the old in Terraform's state. For the
// module's volumes they assume that its block has the cluster's name. For others they have a placeholder.
func (n *Node) Terraform() (lines []string) {
	for _, v := range n.Volumes {
		address := "ADDRESS_OF_" + v.Name
		cluster, node, name := v.selector[asg.ClusterTag], v.selector["nodeagent:node_id"], v.selector["nodeagent:volume"]
		if !slices.Contains([]string{cluster, node, name}, "") {
			address = fmt.Sprintf("module.%s.aws_ebs_volume.data[%q]", cluster, node+"/"+name)
		}
		quoted := "'" + strings.ReplaceAll(address, "'", `'\''`) + "'"
		lines = append(lines, "terraform state rm "+quoted, "terraform import "+quoted+" "+v.ID)
	}
	return lines
}
