package decide

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/cluster/view"
	"nodeagent/internal/problem"
)

// RestoreOptions say what to restore.
type RestoreOptions struct {
	Selection
	// Set is the value of --set. From is another group, or with a Cluster another cluster.
	Set, From         string
	Isolated, Partial bool
	// Zone, if set, gets the new volumes, and no instance is replaced.
	Zone     string
	InitRate int32
	Timeout  time.Duration
}

// SetsQuery asks for the groups and for their sets, or those of From. A cluster's groups must have been read first.
func (o RestoreOptions) SetsQuery(groups []string) view.Query {
	q := o.Query()
	if q.Sets = groups; o.From != "" && o.Cluster != "" {
		q.ClusterSets, q.Related = o.From, []string{o.From}
	} else if o.From != "" {
		q.Groups, q.Sets = append(slices.Clone(groups), o.From), append(slices.Clone(groups), o.From)
	}
	return q
}

// Targets returns the groups to restore. Sets outlive their group, so a name that has sets need not exist.
func (o RestoreOptions) Targets(v *view.View) ([]string, error) {
	if o.Cluster != "" {
		chosen, _, err := o.Pick(v)
		return groupNames(chosen), err
	}
	for i, name := range o.Groups {
		sets, listed := v.Sets[name]
		if _, found := v.Group(name); !found && listed && len(sets) == 0 {
			return nil, noSuchGroup(v, name)
		} else if slices.Contains(o.Groups[:i], name) {
			return nil, problem.Invalid("a group is named twice").WithRemedy("name each once")
		}
	}
	return o.Groups, nil
}

// ListSets returns the sets that a restore would choose from, each group's newest first.
func (o RestoreOptions) ListSets(v *view.View, targets []string) ([]SetInfo, error) {
	all := []SetInfo{}
	if o.From != "" {
		if targets = o.sourceGroups(v); len(targets) == 0 {
			return nil, o.noSource()
		}
	}
	for _, group := range targets {
		for _, set := range v.Sets[group] {
			all = append(all, describeSet(set))
		}
	}
	return all, v.Denied[view.Sets]
}

// plan gives nil once two views in a row have led to the same plan. It fails unless every group can be restored.
func (r *Restore) plan() *Step {
	targets, err := r.options.Targets(&r.view)
	if len(r.confirmed) > 0 {
		targets = nil
		for _, n := range r.confirmed {
			targets = append(targets, n.Group)
		}
	}
	if err == nil && r.choice.ids != nil && len(r.choice.ids) != len(targets) {
		err = problem.Invalid("a set belongs to one group, and --set names %d for %d", len(r.choice.ids), len(targets)).
			WithRemedy("for several groups, give --set latest, a time, or one id for each with commas between")
	}
	if err = cmp.Or(err, r.view.Denied[view.Sets], r.view.Denied[view.Volumes]); err != nil {
		return fail(err)
	}
	if r.query = r.planQuery(targets); !reflect.DeepEqual(r.query, r.view.Query) {
		return lookAgain()
	}
	nodes, err := r.chooseSets(targets)
	if err != nil {
		return fail(err)
	}
	var problems []error
	for _, n := range nodes {
		if err := r.planNode(n); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", n.Group, err))
		}
	}
	if err := cmp.Or(errors.Join(problems...), r.checkIsolated(nodes)); err != nil {
		return fail(err)
	}
	agrees := slices.EqualFunc(r.Nodes, nodes, func(a, b *RestoreNode) bool {
		return a.run == b.run && a.Resumed == b.Resumed &&
			slices.EqualFunc(a.Volumes, b.Volumes, func(a, b *NewVolume) bool { return a.ID == b.ID && a.Replaces == b.Replaces })
	})
	if r.Nodes = nodes; !agrees {
		return lookAgain()
	}
	return nil
}

// planQuery grows with what is known: the groups lead to their sets, and the sets to volumes.
func (r *Restore) planQuery(targets []string) view.Query {
	q := r.options.SetsQuery(targets)
	q.Instances, q.Thorough = true, true
	q.Volumes = view.VolumeQuery{RestoredFor: targets, RetiredFor: targets, Attached: true}
	if r.options.From != "" {
		q.Related, q.Hooks = r.sourceClusters(), slices.DeleteFunc(slices.Clone(targets), func(name string) bool { _, found := r.view.Group(name); return !found })
	}
	add := func(selector map[string]string) {
		if len(selector) > 0 && !slices.ContainsFunc(q.Volumes.Selectors, func(known map[string]string) bool { return maps.Equal(known, selector) }) {
			q.Volumes.Selectors = append(q.Volumes.Selectors, selector)
		}
	}
	nodes, _ := r.chooseSets(targets) // what is wrong is told once the view is whole
	for _, n := range nodes {
		for _, member := range n.set.Members {
			q.Volumes.IDs = append(q.Volumes.IDs, member.Volume)
			add(r.selectorOf(n, member))
		}
		for _, member := range r.present(n).Members {
			add(member.Selector)
		}
	}
	return q
}

// chooseSets gives each group its set, and the run that restores it: an unfinished one if it may be resumed.
func (r *Restore) chooseSets(targets []string) (nodes []*RestoreNode, err error) {
	var problems []error
	var candidates [][]backupset.Set
	var all []backupset.Set
	for _, name := range targets {
		n := &RestoreNode{Group: name}
		var sets []backupset.Set
		if n.source, err = r.sourceOf(name, targets); err == nil {
			sets, err = r.choice.candidates(r.view.Sets[n.source])
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", name, err))
		}
		nodes, candidates, all = append(nodes, n), append(candidates, sets), append(all, r.view.Sets[n.source]...)
	}
	if err := cmp.Or(r.choice.checkOneKind(all), errors.Join(problems...)); err != nil {
		return nil, err
	}
	picked := onePeriod(candidates)
	for i, n := range nodes {
		if n.set = picked[i]; r.options.Cluster == "" {
			n.set = candidates[i][0]
		}
	}
	r.chooseRuns(nodes, candidates)
	return nodes, nil
}

// together is the value of backupset.TagTogether.
func together(nodes []*RestoreNode) string {
	var groups []string
	for _, n := range nodes {
		groups = append(groups, n.Group)
	}
	slices.Sort(groups)
	return digest(groups)[:12]
}

func (r *Restore) volumesOf(run string) []backupset.Volume {
	return r.view.VolumesWhere(func(v backupset.Volume) bool { return v.Tags[backupset.TagRestore] == run && !isLost(v.State) })
}

func (r *Restore) chooseRuns(nodes []*RestoreNode, candidates [][]backupset.Set) {
	fresh := make([]backupset.Set, len(nodes))
	for i, n := range nodes {
		if len(r.confirmed) > 0 { // the plan that a person saw stands
			n.set, candidates[i] = r.confirmed[i].set, []backupset.Set{r.confirmed[i].set}
		}
		fresh[i] = n.set
		r.findUnfinished(n, candidates[i])
		if len(r.confirmed) > 0 && r.confirmed[i].Resumed {
			n.run = r.confirmed[i].run
		}
	}
	// A node that has run on its new volumes may have copied the bad data back. It is spared only if all went back with it.
	apart := len(nodes) > 1 && slices.ContainsFunc(nodes, func(n *RestoreNode) bool {
		own := r.volumesOf(n.run)
		return n.run == "" || !released(own) || cmp.Or(own[0].Tags[backupset.TagTogether], together(nodes)) != together(nodes)
	})
	for i, n := range nodes {
		if n.run != "" && apart && released(r.volumesOf(n.run)) {
			n.run, n.set = "", fresh[i]
		}
		n.Zone, n.request = r.chooseZone(n.Group, n.set), r.choice.request(n.set)
		if n.Resumed = n.run != ""; !n.Resumed {
			n.run = freshRun(n.Group, n.set, n.Zone, r.view.Volumes)
		}
	}
}

// findUnfinished keeps a resumed `--set latest` on its set, since a newer one may be a backup of the bad data.
// A set of the restored volumes themselves ends that.
func (r *Restore) findUnfinished(n *RestoreNode, candidates []backupset.Set) {
	for _, v := range r.view.Volumes {
		if !madeFor(n.Group, v) || !v.Has(backupset.TagRestoring) {
			continue
		}
		run := v.Tags[backupset.TagRestore]
		set, exists := backupset.Find(candidates, func(set backupset.Set) bool { return set.ID == v.Tags[backupset.TagRestoredFrom] })
		if !exists || v.Zone != r.chooseZone(n.Group, set) || !resumable(r.volumesOf(run), set) {
			continue
		}
		_, outgrown := backupset.Find(r.view.Sets[n.Group], func(newer backupset.Set) bool { return newer.Has(v.ID) && newer.State() == backupset.Complete })
		if set.ID == n.set.ID && n.run == "" || v.Tags[backupset.TagRestoring] == r.choice.request(set) && (!outgrown || !r.choice.latest()) {
			n.set, n.run = set, run
		}
	}
}

func (r *Restore) chooseZone(group string, set backupset.Set) string {
	switch g, _ := r.view.Group(group); {
	case r.options.Zone != "":
		return r.options.Zone
	case len(g.Zones) == 0 || slices.Contains(g.Zones, set.Zone):
		return set.Zone
	default:
		return slices.Min(g.Zones)
	}
}

// leftOver reports whether a group is in a surge or a handover, of which a restore ends both instances.
func leftOver(g view.Group) bool {
	_, hasProtected := g.Find(protected)
	_, inHandover := g.Find(view.Member.InHandover)
	return g.Desired <= 2 && (inHandover || hasProtected && midSurge(g))
}

// checkRestorable rejects a group that would not replace its node. With --zone nothing is replaced, and the group may be gone.
func (r *Restore) checkRestorable(n *RestoreNode) error {
	switch g, found := r.view.Group(n.Group); {
	case r.options.Zone != "":
	case !found:
		return noSuchGroup(&r.view, n.Group)
	case checkNotEnlarged(g) != nil:
		return checkNotEnlarged(g)
	// The surge that an earlier run found may have lost its marks since.
	case g.Desired == 0 || g.Desired != 1 && !leftOver(g) && (g.Desired != 2 || !n.Resumed):
		return problem.Invalid("its desired capacity is %d", g.Desired).WithRemedy("set it to 1, or pass --zone to restore only the volumes")
	case slices.Contains(g.Suspended, "Launch"):
		return problem.Invalid("its Launch process is suspended, so nothing would replace its node").WithRemedy("resume that process, or pass --zone to restore only the volumes")
	}
	return nil
}

func (r *Restore) planNode(n *RestoreNode) error {
	g, _ := r.view.Group(n.Group)
	n.Set, n.zones = describeSet(n.set), append([]string{n.Zone}, g.Zones...)
	if r.options.From == "" {
		n.zones = append(n.zones, n.set.Zone)
	}
	if err := cmp.Or(r.checkRestorable(n), r.planVolumes(n, g)); err != nil {
		return err
	}
	r.adopt(n)
	if _, err := r.findOld(n, g); err != nil {
		return err
	}
	for _, m := range g.Members {
		if held := r.holdings(n, m); !m.Leaving() && (n.replaces == "" || n.isOld(m, held)) || m.Retained() && held.retired > 0 {
			n.Instances = append(n.Instances, Instance{m.ID, m.Lifecycle})
		}
	}
	r.warnOfPlan(n, g)
	return r.checkNoLoss(n)
}

// checkNoLoss keeps the promise that the old volumes stay.
func (r *Restore) checkNoLoss(n *RestoreNode) error {
	for _, v := range r.view.Volumes {
		switch {
		case !v.DeleteOnTermination || v.IsRoot() || r.options.Zone != "" || !slices.ContainsFunc(n.Instances, func(i Instance) bool { return i.ID == v.Holder }):
		case holdsData(&r.view, n.Group, v.ID, v) || slices.ContainsFunc(n.Retired, func(old OldVolume) bool { return old.ID == v.ID }):
			return wouldDelete(v.ID, v.Holder)
		default:
			n.warn("%s has DeleteOnTermination, so it is deleted with %s", v.ID, v.Holder)
		}
	}
	return nil
}

func (r *Restore) warnOfPlan(n *RestoreNode, g view.Group) {
	for _, newer := range r.view.Sets[n.source] {
		if r.choice.fits(newer) && newer.Time.After(n.set.Time) && !n.Resumed && newer.State() != backupset.Complete {
			n.warn("the newer set %s cannot be used: its state is %s", newer.ID, newer.State())
		}
	}
	if newest, _ := r.choice.candidates(r.view.Sets[n.source]); newest[0].ID != n.set.ID && !n.Resumed && r.options.Cluster != "" {
		n.warn("its newest set, %s, is passed over, since not every node has a set of that period", newest[0].ID)
	}
	if n.set.Unhealthy {
		n.warn("the node was not healthy when this set was made")
	}
	if r.options.Zone != "" {
		return
	}
	if len(g.Zones) > 1 {
		n.warn("the group spans %s, and only an instance in %s can attach the new volumes", listSome(g.Zones, ", "), n.Zone)
	}
	if old := oldInstance(g); old.ID != "" && len(n.Instances) > 0 && !g.Launch.For(old).Symbolic() && g.Launch.Outdates(old) {
		current, wanted := g.Launch.Compare(old)
		n.warn("the replacement will also be of a newer launch template: %s, where %s is of %s", wanted, old.ID, current)
	}
	if own := r.volumesOf(n.run); n.Resumed && len(own) > 0 && isPending(own[0]) && len(r.view.Query.Volumes.RestoredFor) == 1 &&
		cmp.Or(own[0].Tags[backupset.TagTogether], together([]*RestoreNode{n})) != together([]*RestoreNode{n}) {
		n.warn("this restore was begun together with other groups; restored alone, the node may copy their data back")
	}
}
