package decide

import (
	"slices"
	"strings"

	"nodeagent/agent/internal/cluster/view"
	"nodeagent/agent/internal/nodestate"
)

// Node is one instance of a group. A group has two of them while it is replaced, and one with no
// Instance while it is empty.
type Node struct {
	Group     string `json:"group"`
	Instance  string `json:"instance"`
	Zone      string `json:"zone"`
	Address   string `json:"address"`
	Lifecycle string `json:"lifecycle_state"`
	// State and Reason are what the instance publishes, and empty if it does not.
	State  string `json:"state"`
	Reason string `json:"reason"`
	// UpToDate is nil if there is no instance, or the group's template version cannot be read.
	UpToDate *bool `json:"up_to_date"`
	// OK says that the group has an instance in service, that none of its instances reports trouble, and that
	// no restore of it is unfinished.
	OK bool `json:"ok"`
	// Note tells of an instance in reserve, or an unfinished restore.
	Note string `json:"note,omitempty"`
}

// NodesQuery asks for what Nodes needs.
func NodesQuery(s Selection) view.Query {
	q := s.Query()
	q.Instances, q.Thorough, q.Volumes.Restoring = true, true, true
	return q
}

// Nodes lists the instances. What IAM denies beyond the groups themselves, it leaves out with a warning.
func Nodes(v view.View, s Selection) (nodes []Node, notes []Note, err error) {
	groups, _, err := s.Pick(&v)
	if err != nil {
		return nil, nil, err
	}
	m := newMemory(v.Query, 0)
	m.view = v
	if v.Denied[view.Instances] != nil {
		m.warn("instances", "IAM denies ec2:DescribeInstances, so addresses and published states are left out, and InService counts as healthy")
	}
	if err := v.Denied[view.Versions]; err != nil {
		m.warn("versions", "cannot tell whether every node is up to date: %v", err)
	}
	if v.Denied[view.Volumes] != nil {
		m.warn("volumes", "IAM denies ec2:DescribeVolumes, so an unfinished restore does not show")
	}
	m.warnOfDoubts(groups)
	for _, g := range groups {
		if only, serving := g.Serving(); serving && only.Listed && !only.Publishes() {
			m.warn("silence", "some nodes do not publish their state, so InService counts as healthy there; set health.publish in the config")
		}
		nodes = append(nodes, listGroup(&v, g)...)
	}
	return nodes, m.notes, nil
}

// warnOfDoubts names the nodes that count as up to date, though they may not be.
func (m *memory) warnOfDoubts(groups []view.Group) {
	var names []string
	var doubt string
	for _, g := range groups {
		if old := oldInstance(g); old.Listed && !g.Launch.Outdates(old) && g.Launch.For(old).Doubt != "" {
			names, doubt = append(names, g.Name), g.Launch.For(old).Doubt
		}
	}
	if len(names) > 0 {
		m.warn("doubt", "cannot be sure that %s is up to date, since %s; `roll --all` replaces a node anyway", listSome(names, ", "), doubt)
	}
}

func listGroup(v *view.View, g view.Group) (nodes []Node) {
	var restoreNote string
	if err := checkRestoreFinished(v, g); err != nil {
		restoreNote = err.Error()
	}
	if len(g.Members) == 0 {
		return []Node{{Group: g.Name, Reason: "it has no instance", Note: restoreNote}}
	}
	_, troubled := g.Find(reportsTrouble)
	ok := len(inService(g)) > 0 && !troubled && restoreNote == ""
	for _, m := range g.Members {
		node := Node{
			Group: g.Name, Instance: m.ID, Zone: m.Zone, Address: m.Address, Lifecycle: m.Lifecycle,
			State: string(m.Report.State), Reason: m.Report.Reason, OK: ok, Note: restoreNote,
		}
		if m.Lifecycle == "InService" && !m.InService() && node.Reason == "" {
			node.Reason = "Auto Scaling finds it " + m.Health
		}
		if m.Report.LeavingWith(nodestate.HandedOver) && !m.Leaving() {
			node.Note = strings.Join(slices.DeleteFunc([]string{"in reserve, until a roll ends it or hands back", restoreNote}, func(s string) bool { return s == "" }), "; ")
		}
		if !g.Launch.For(m).Symbolic() {
			node.UpToDate = new(!g.Launch.Outdates(m))
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// reportsTrouble lets the new instance of a surge be on its way, and the old one be in reserve.
func reportsTrouble(m view.Member) bool {
	onItsWay := m.Launching() && m.Reports(nodestate.Starting, nodestate.Ready)
	return m.Publishes() && !m.Reports(nodestate.Healthy) && !onItsWay && !m.Report.LeavingWith(nodestate.HandedOver)
}
