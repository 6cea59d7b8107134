package decide

import (
	"cmp"
	"maps"
	"slices"

	"nodeagent/agent/internal/cluster/view"
	"nodeagent/internal/problem"
)

// sourceGroups returns the groups of From that have sets. Once a cluster is gone, only its sets name them.
func (o RestoreOptions) sourceGroups(v *view.View) (names []string) {
	live := groupNames(slices.DeleteFunc(slices.Clone(v.Others), func(g view.Group) bool { return !g.IsNode() }))
	for _, name := range slices.Sorted(maps.Keys(v.Sets)) {
		switch sets := v.Sets[name]; {
		case len(sets) == 0:
		case o.Cluster == "" && name == o.From, o.Cluster != "" && sets[0].Cluster == o.From && (len(live) == 0 || slices.Contains(live, name)):
			names = append(names, name)
		}
	}
	return names
}

func (o RestoreOptions) noSource() error {
	return problem.Invalid("--from %s has no backup set", o.From).WithRemedy("check the name and the region; with --cluster it names a cluster, and otherwise a group")
}

func (r *Restore) anyGroup(name string) view.Group {
	all := slices.Concat(r.view.Groups, r.view.Others)
	if i := slices.IndexFunc(all, func(g view.Group) bool { return g.Name == name }); i >= 0 {
		return all[i]
	}
	return view.Group{}
}

// sourceClusters are those whose nodes the copy's data may name as its peers.
func (r *Restore) sourceClusters() []string {
	if r.options.Cluster != "" {
		return []string{r.options.From}
	}
	cluster := r.anyGroup(r.options.From).Tags[view.ClusterTag]
	if sets := r.view.Sets[r.options.From]; len(sets) > 0 {
		cluster = cmp.Or(cluster, sets[0].Cluster)
	}
	if cluster == "" {
		return nil
	}
	return []string{cluster}
}

// nodeIDs returns a group's node_id as its newest set tells it, and as its tag does. Either may be empty.
func (r *Restore) nodeIDs(group string) (recorded, tagged string) {
	if sets := r.view.Sets[group]; len(sets) > 0 {
		if recorded = sets[0].NodeID; len(sets[0].Members) > 0 {
			tagged = sets[0].Members[0].Selector[volumeNodeTag]
		}
	}
	return recorded, cmp.Or(r.anyGroup(group).Tags["node_id"], tagged)
}

// sourceOf returns the group whose sets a target gets. A node's data holds its id, so the ids must be the same.
func (r *Restore) sourceOf(target string, targets []string) (string, error) {
	if r.options.From == "" {
		return target, nil
	}
	sources := r.options.sourceGroups(&r.view)
	recorded, tagged := r.nodeIDs(target)
	wanted := cmp.Or(tagged, recorded)
	var ids, matching []string
	for _, source := range sources {
		id := cmp.Or(r.nodeIDs(source))
		if ids = append(ids, cmp.Or(id, "an unknown one")); id == wanted && id != "" || r.options.Cluster == "" && (id == "" || wanted == "") {
			matching = append(matching, source)
		}
	}
	switch {
	case len(sources) == 0:
		return "", r.options.noSource()
	case slices.Contains(sources, target):
		return "", problem.Invalid("it is its own source").WithRemedy("leave out --from")
	case len(matching) != 1 || len(r.options.Groups) == 0 && len(sources) != len(targets):
		return "", problem.Invalid("its node_id is %s, and the sets of %s have %s", cmp.Or(wanted, "not known"), r.options.From, listSome(ids, ", ")).
			WithRemedy("restore onto groups with the same ids, each in its tag node_id")
	}
	return matching[0], nil
}

// checkIsolated refuses a copy that could dial its source's peers as a second member, or that nothing would prove.
func (r *Restore) checkIsolated(nodes []*RestoreNode) error {
	if r.options.From == "" {
		return nil
	}
	var own []string
	vpcsKnown := true
	for _, n := range nodes {
		g := r.anyGroup(n.Group)
		old, _ := g.Find(func(m view.Member) bool { return m.VPC != "" })
		own, vpcsKnown = append(own, old.VPC), vpcsKnown && old.VPC != ""
		if _, publishes := g.Find(view.Member.Publishes); !publishes && len(r.view.Hooks[n.Group].Launch) == 0 && r.options.Zone == "" {
			return problem.Invalid("%s has no launch hook and publishes no state, so nothing would show that the copy is healthy%s", n.Group, because(r.view.Denied[view.Hooks])).
				WithRemedy("add a launch hook, or set health.publish")
		}
		if recorded, tagged := r.nodeIDs(n.Group); cmp.Or(tagged, recorded) == "" || cmp.Or(r.nodeIDs(n.source)) == "" {
			n.warn("restore cannot tell that %s and %s have the same node_id", n.Group, n.source)
		}
	}
	for _, g := range slices.Concat(r.view.Groups, r.view.Others) {
		isSource := g.Name == r.options.From && r.options.Cluster == "" || slices.Contains(r.sourceClusters(), g.Tags[view.ClusterTag])
		for _, m := range g.Members {
			if isSource && !r.options.Isolated && (!vpcsKnown || m.VPC == "" || slices.Contains(own, m.VPC)) {
				return problem.Invalid("%s of %s is not seen to be in another VPC, and the copy's data would make it dial the source's peers as a second member", m.ID, g.Name).
					WithRemedy("restore into another VPC, or pass --isolated if the two cannot reach each other")
			}
		}
	}
	return nil
}
