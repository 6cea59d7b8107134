package decide

import (
	"slices"

	"nodeagent/agent/internal/cluster/view"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/internal/problem"
)

// A Selection is the groups that a command line asks for.
type Selection struct {
	// Groups keep their order. With a Cluster, none means all of its nodes.
	Groups  []string
	Cluster string
}

// Query asks for the peers.
func (s Selection) Query() view.Query {
	if s.Cluster != "" {
		return view.Query{Cluster: s.Cluster}
	}
	return view.Query{Groups: s.Groups}
}

// Pick returns the chosen groups, and their peers: the cluster's nodes, or with no cluster the named groups.
func (s Selection) Pick(v *view.View) (chosen, peers []view.Group, err error) {
	if s.Cluster != "" {
		if peers = slices.DeleteFunc(slices.Clone(v.Groups), func(g view.Group) bool { return !g.IsNode() }); len(peers) == 0 {
			return nil, nil, problem.Invalid("the cluster %q has no group in %s", s.Cluster, v.Region).
				WithRemedy("check the name, the region and the account: its groups have the tag %s=%s, and are not scaled to zero", view.ClusterTag, s.Cluster)
		}
	}
	if len(s.Groups) == 0 {
		return peers, peers, nil
	}
	for i, name := range s.Groups {
		g, found := v.Group(name)
		switch {
		case slices.Contains(s.Groups[:i], name):
			return nil, nil, problem.Invalid("the group %q is named twice", name).WithRemedy("name each once")
		case s.Cluster != "" && !g.IsNode():
			return nil, nil, problem.Invalid("the cluster %q has no group %q", s.Cluster, name).
				WithRemedy("check the name, and that the group has the tag %s=%s and is not scaled to zero", view.ClusterTag, s.Cluster)
		case !found:
			return nil, nil, noSuchGroup(v, name)
		}
		chosen = append(chosen, g)
	}
	if s.Cluster == "" {
		peers = chosen
	}
	return chosen, peers, nil
}

func noSuchGroup(v *view.View, name string) error {
	return problem.Invalid("there is no Auto Scaling group %q in %s", name, v.Region).WithRemedy("check the name, the region and the account")
}

// up reports whether a node is in service and, if it publishes, healthy.
func up(g view.Group) bool {
	m, serving := g.Serving()
	return serving && m.Well()
}

func protected(m view.Member) bool { return m.Protected }

func launchingFailed(m view.Member) bool { return m.Launching() && m.Reports(nodestate.Failed) }

// inService returns the instances that are, less one that has let go of the node's volumes.
func inService(g view.Group) []view.Member {
	return slices.DeleteFunc(g.Others(""), func(m view.Member) bool { return !m.InService() || m.InHandover() || m.Reports(nodestate.Leaving) })
}

// oldInstance returns the instance that the node is on, or was on when a surge began.
func oldInstance(g view.Group) view.Member {
	for _, test := range []func(view.Member) bool{view.Member.InHandover, protected, view.Member.InService} {
		if m, found := g.Find(test); found {
			return m
		}
	}
	m, _ := g.Only()
	return m
}

// midSurge reports whether a group has been raised to two instances, or is on its way back. A surge keeps no record.
func midSurge(g view.Group) bool {
	_, hasProtected := g.Find(protected)
	_, hasLaunched := g.Find(func(m view.Member) bool { return !m.Launching() })
	return g.Desired == 2 || len(g.Staying()) > 1 && (hasProtected || !hasLaunched)
}

// checkNotEnlarged refuses two nodes in one group. To end either could end somebody's database.
func checkNotEnlarged(g view.Group) error {
	var owners []string
	for _, m := range inService(g) {
		shares := func(other view.Member) bool { return other.ID != m.ID && holdsAny(other, m.DataVolumes) }
		if _, shared := g.Find(shares); len(m.DataVolumes) > 0 && !shared {
			owners = append(owners, m.ID)
		}
	}
	if len(owners) < 2 {
		return nil
	}
	return problem.Invalid("%s is not a group of one: %s are in service, each on volumes of its own", g.Name, listSome(owners, " and ")).
		WithRemedy("terminate the instance that does not hold the node's volumes, decrementing the capacity")
}

func holdsAny(m view.Member, volumes []string) bool {
	return slices.ContainsFunc(m.DataVolumes, func(id string) bool { return slices.Contains(volumes, id) })
}

func groupNames(groups []view.Group) []string {
	names := make([]string, len(groups))
	for i, g := range groups {
		names[i] = g.Name
	}
	return names
}
