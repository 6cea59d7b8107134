package restore

import "nodeagent/agent/internal/cluster/decide"

type (
	// SetInfo describes a backup set.
	SetInfo decide.SetInfo
	// NewVolume is a volume that is made from a snapshot.
	NewVolume decide.NewVolume
	// OldVolume is a volume that is retired, and kept.
	OldVolume decide.OldVolume
	// Instance is a member of the group, with its lifecycle state.
	Instance decide.Instance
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
}

func newNode(n *decide.RestoreNode) *Node {
	return &Node{
		Group: n.Group, Set: SetInfo(n.Set), Zone: n.Zone, Resumed: n.Resumed, Switched: n.Switched, Replacement: n.Replacement,
		Volumes:   convert(n.Volumes, func(v *decide.NewVolume) *NewVolume { return (*NewVolume)(v) }),
		Retired:   convert(n.Retired, func(v decide.OldVolume) OldVolume { return OldVolume(v) }),
		Instances: convert(n.Instances, func(i decide.Instance) Instance { return Instance(i) }),
		Warnings:  append([]string{}, n.Warnings...),
	}
}

// convert never gives nil, which JSON would show as null.
func convert[From, To any](all []From, each func(From) To) []To {
	converted := make([]To, len(all))
	for i, item := range all {
		converted[i] = each(item)
	}
	return converted
}

// Terraform returns the commands that put the new volumes in place of the old in Terraform's state. For the
// module's volumes they assume that its block has the cluster's name. For others they have a placeholder.
func (n *Node) Terraform() (lines []string) {
	for _, v := range n.Volumes {
		lines = append(lines, (*decide.NewVolume)(v).Terraform()...)
	}
	return lines
}
