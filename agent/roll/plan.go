package roll

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"nodeagent/agent/internal/asg"
	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

// maxHookLookups is the most groups whose hooks a plain roll reads before it starts, since each takes a call.
const maxHookLookups = 9

// awaitWhole returns the chosen groups once each has exactly one healthy instance, or is a surge to
// resume. Waiting, rather than failing, is what lets a second roll go on where the first was stopped.
// On an error it returns the groups as it last saw them.
func (r roller) awaitWhole(ctx context.Context) (groups, peers []asg.Group, err error) {
	for {
		var unfinished []asg.Group
		err = r.until(ctx, func(ctx context.Context) error {
			chosen, all, err := r.observer.survey(ctx)
			if err != nil {
				return err
			}
			groups, peers = chosen, all
			unfinished, err = r.judgeWhole(ctx, groups)
			return err
		})
		if err != nil || len(unfinished) == 0 {
			return groups, peers, err
		}
		for _, g := range unfinished {
			if err := r.tidyUp(ctx, g); err != nil {
				return nil, nil, err
			}
		}
	}
}

// judgeWhole returns the groups that an earlier surge left in a state that cannot be resumed.
func (r roller) judgeWhole(ctx context.Context, groups []asg.Group) (unfinished []asg.Group, err error) {
	for _, g := range groups {
		if err := r.checkGroupOfOne(g); err != nil {
			return nil, err
		}
	}
	resumed, resuming := r.resumedAmong(groups)
	if resuming {
		versions, err := asg.ReadVersions(ctx, r.aws, []asg.Group{resumed})
		if err != nil {
			return nil, err
		}
		resuming = r.assess(resumed, versions).due() && !launchingOutdated(resumed, versions)
	}
	var waiting error
	for _, g := range groups {
		switch _, serving := g.Serving(); {
		case resuming && g.Name == resumed.Name:
		case r.Surge && midSurge(g) && r.DryRun:
			return nil, fmt.Errorf("%s is in the middle of a surge (%s), so a roll would first return it to one instance", g.Name, g.Summary())
		case r.Surge && midSurge(g):
			unfinished = append(unfinished, g)
		case !serving && r.DryRun:
			return nil, fmt.Errorf("%s is not whole (%s), so a roll would wait for it first", g.Name, g.Summary())
		case !serving && waiting == nil:
			waiting = pendingWhole(g)
		}
	}
	if len(unfinished) > 0 {
		return unfinished, nil
	}
	return nil, waiting
}

func pendingWhole(g asg.Group) error {
	return poll.Pending("%s to have one healthy InService instance (%s)", g.Name, g.Summary())
}

func (r roller) checkGroupOfOne(g asg.Group) error {
	if slices.Contains(g.Suspended, "Launch") {
		return problem.New("%s has its Launch process suspended, so nothing would replace its node", g.Name).WithRemedy("resume that first")
	}
	switch {
	case r.Surge && (g.Desired != 1 || midSurge(g)):
		return checkSurgeSettings(g)
	case g.Desired == 2:
		return problem.New("%s has a desired capacity of 2", g.Name).WithRemedy("roll works on groups of one; if a surge was stopped, resume it with --surge")
	case g.Desired != 1:
		return problem.New("%s has a desired capacity of %d", g.Name, g.Desired).WithRemedy("roll works on groups of one")
	}
	return nil
}

// plan lists the nodes in the order of their turns, having checked all that it can. It changes nothing.
func (r roller) plan(ctx context.Context, groups []asg.Group) ([]Node, error) {
	versions, err := r.readVersions(ctx, groups...)
	if err != nil {
		return nil, err
	}
	const resumedFirst, troubledNext, others = 0, 1, 2
	rank := func(g asg.Group) int {
		switch {
		case r.Surge && midSurge(g):
			return resumedFirst
		case troubled(incumbent(g)) && r.assess(g, versions).due():
			return troubledNext
		}
		return others
	}
	nodes := make([]Node, len(groups))
	var due []asg.Group
	for i, g := range slices.SortedStableFunc(slices.Values(groups), func(a, b asg.Group) int { return cmp.Compare(rank(a), rank(b)) }) {
		nodes[i] = r.assess(g, versions)
		if nodes[i].due() {
			due = append(due, g)
		}
	}
	if r.Surge {
		if err := r.checkSurge(ctx, due, versions); err != nil {
			return nil, err
		}
	} else if len(due) <= maxHookLookups {
		for _, g := range due {
			r.observer.warnIfUngated(ctx, g)
		}
	}
	return nodes, nil
}

// incumbent returns the instance that is the node: the group's one InService instance, if it has exactly one.
func incumbent(g asg.Group) asg.Member {
	if serving := inService(g); len(serving) == 1 {
		return serving[0]
	}
	return asg.Member{}
}

func inService(g asg.Group) []asg.Member {
	return slices.DeleteFunc(g.Staying(), func(m asg.Member) bool { return !m.InService() })
}

func (r roller) assess(g asg.Group, versions asg.Versions) Node {
	instance := incumbent(g)
	wanted, _ := versions.Wanted(g, instance)
	node := Node{Group: g.Name, Instance: instance.ID, Current: instance.LaunchedFrom.String(), Wanted: wanted.String(), Result: upToDate}
	if r.All || node.Current != node.Wanted {
		node.Result = toReplace
	}
	return node
}

func (r roller) readVersions(ctx context.Context, groups ...asg.Group) (versions asg.Versions, err error) {
	err = r.until(ctx, func(ctx context.Context) (err error) {
		versions, err = asg.ReadVersions(ctx, r.aws, groups)
		return err
	})
	return versions, err
}

// warnIfOutOfDate makes one attempt, since the node is replaced either way.
func (r roller) warnIfOutOfDate(ctx context.Context, done handover) {
	versions, _ := asg.ReadVersions(ctx, r.aws, []asg.Group{done.group})
	if wanted, known := versions.Wanted(done.group, done.replacement); known && wanted != done.replacement.LaunchedFrom {
		r.wait.Log.Warnf("%s is out of date too, as one from a warm pool can be; roll again afterwards", done.replacement.ID)
	}
}
