package decide

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/cluster/view"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/internal/problem"
)

// noInstance is the value of backupset.TagReplaces for a group that had none.
const noInstance = "none"

// replacing follows one group from its old instances to a new one.
type replacing struct {
	// replaces is the value of backupset.TagReplaces, or empty until that is written.
	replaces string
	// found are the instances that were there when this run began to replace, and failed those of them that had failed or were stuck.
	found, failed []string
	newcomer      string
	// published means that an old instance did, and ended that this run has ended one.
	published, ended bool
	// lateInstances have taken a retired volume although they came after it was retired.
	lateInstances []string
}

// holdings counts an instance's volumes, the root aside.
type holdings struct{ restored, lacking, retired, other int }

func (r *Restore) holdings(n *RestoreNode, m view.Member) (held holdings) {
	for _, made := range n.Volumes {
		if v, _ := r.view.Volume(made.ID); v.Holder == m.ID {
			held.restored++
		} else if !made.optional {
			held.lacking++
		}
	}
	for _, v := range r.view.Volumes {
		switch {
		case v.Holder != m.ID || v.IsRoot() || v.Tags[backupset.TagRestore] == n.run:
		case isRetired(v) || slices.ContainsFunc(n.Retired, func(old OldVolume) bool { return old.ID == v.ID }):
			held.retired++
		default:
			held.other++
		}
	}
	return held
}

// isOld reports whether an instance must go. One that has come to serve on the new volumes is spared, with what it has written.
func (n *RestoreNode) isOld(m view.Member, held holdings) bool {
	serves := m.InService() && held.restored > 0 && held.lacking == 0 && !m.Protected && !m.InHandover()
	return held.retired > 0 || slices.Contains(n.failed, m.ID) || slices.Contains(strings.Fields(n.replaces), m.ID) && !serves
}

// recordInstances notes them in a tag, so that a later run spares their replacements.
func (r *Restore) recordInstances() *Step {
	if !r.twice("recording", "") {
		return lookAgain()
	}
	var actions []Action
	for _, n := range r.Nodes {
		g, _ := r.view.Group(n.Group)
		noted := slices.DeleteFunc(strings.Fields(n.replaces), func(id string) bool { return id == noInstance })
		for _, m := range g.Staying() {
			if (n.replaces == "" || leftOver(g)) && !slices.Contains(noted, m.ID) {
				noted = append(noted, m.ID)
			}
			if !slices.Contains(n.found, m.ID) {
				n.found, n.published = append(n.found, m.ID), n.published || m.Publishes()
			}
			if m.Reports(nodestate.Failed) || instanceStuck(m, g.Launch) {
				n.failed = append(n.failed, m.ID)
			}
		}
		n.replaces = cmp.Or(strings.Join(noted, " "), noInstance)
		made, _ := r.view.Volume(n.Volumes[0].ID)
		tags := map[string]string{backupset.TagReplaces: n.replaces}
		if isPending(made) && made.Has(backupset.TagTogether) { // it may have begun with other groups
			tags[backupset.TagTogether] = together(r.Nodes)
		}
		if !hasTags(made.Tags, tags) && (made.ID == "" || made.Has(backupset.TagRestoring)) {
			actions = append(actions, tagVolumes(n.Group, newIDs(n), tags))
		}
	}
	if len(actions) > 0 {
		return r.ask(actions...)
	}
	return nil
}

// holdsBack reports whether the new volumes stay pending until every old instance has gone. A restored member that
// met an old one would copy the bad data back, and the second instance of a surge would serve beside the first.
func (r *Restore) holdsBack() bool {
	return len(r.Nodes) > 1 || strings.Contains(r.Nodes[0].replaces, " ")
}

// replace has no health or peer gate, since the nodes are probably broken.
func (r *Restore) replace() *Step {
	if !r.holdsBack() {
		if step := r.untag(backupset.TagPending); step != nil {
			return step
		}
	}
	var actions []Action
	var remaining, hooks []string
	for _, n := range r.Nodes {
		g, _ := r.view.Group(n.Group)
		ends, remains := r.endOld(n, g)
		if actions = append(actions, ends...); remains {
			remaining = append(remaining, fmt.Sprintf("%s (%s)", n.Group, g.Summary()))
		}
		if slices.ContainsFunc(ends, func(a Action) bool { return a.Kind == Abandon }) {
			hooks = append(hooks, n.Group)
		}
	}
	if step := r.needHooks(hooks...); step != nil {
		return step
	}
	if err := r.view.Denied[view.Hooks]; err != nil && len(hooks) > 0 {
		return fail(err)
	}
	// One group's refusal must not leave the others running on their old data.
	slices.SortStableFunc(actions, func(a, b Action) int { return r.tried(a).At.Compare(r.tried(b).At) })
	pending := slices.ContainsFunc(newIDs(r.Nodes...), func(id string) bool { v, _ := r.view.Volume(id); return isPending(v) })
	switch {
	case len(actions) > 0:
		return r.ask(actions...)
	case len(remaining) > 0 && pending:
		return r.wait("every old instance to go: %s", strings.Join(remaining, "; "))
	case pending && !r.twice("old gone", ""):
		return lookAgain()
	case pending:
		return r.untag(backupset.TagPending)
	}
	return r.awaitReplacements()
}

// endOld returns the calls that end a group's old instances, and whether any of those is still there.
func (r *Restore) endOld(n *RestoreNode, g view.Group) (ends []Action, remains bool) {
	if g.Desired == 2 && (leftOver(g) || n.Resumed || r.tried(setCapacity(g.Name, 1)).Outcome != Untried) {
		return []Action{setCapacity(g.Name, 1)}, true
	}
	for _, m := range g.Members {
		held := r.holdings(n, m)
		late := held.retired > 0 && !slices.Contains(n.found, m.ID) && !m.Leaving()
		if late && !slices.Contains(n.lateInstances, m.ID) {
			n.lateInstances = append(n.lateInstances, m.ID)
		}
		switch {
		case m.ShuttingDown():
			remains = true
			continue
		case !n.isOld(m, held) || m.Leaving() && (!m.Retained() || held.retired == 0):
			continue
		// While the new volumes are pending, a stale read may have led it to the old ones. Otherwise its config does.
		case late && (!r.holdsBack() || held.restored > 0 || slices.Index(n.lateInstances, m.ID) > 0):
			continue
		}
		action := onInstance(Terminate, g.Name, m.ID)
		if m.Launching() {
			action.Kind, action.Hooks = Abandon, r.view.Hooks[g.Name].Launch
		}
		if remains = true; r.twice("old", m.ID) && m.Lifecycle != unlisted {
			ends, n.ended = append(ends, action), true
		}
	}
	return ends, remains
}

func (r *Restore) awaitReplacements() *Step {
	var waiting []string
	var failures []error
	for _, n := range r.Nodes {
		g, _ := r.view.Group(n.Group)
		switch awaited, err := r.judgeReplacement(n, g); {
		case err != nil:
			failures = append(failures, fmt.Errorf("%s: %w", n.Group, err))
		case awaited != "":
			waiting = append(waiting, fmt.Sprintf("%s (%s)", awaited, g.Summary()))
		}
	}
	switch {
	case len(failures) > 0:
		return fail(errors.Join(failures...))
	case len(waiting) > 0:
		return r.wait("%s", strings.Join(waiting, "; "))
	case !r.twice("restored", ""):
		return lookAgain()
	}
	for _, n := range r.Nodes {
		if n.Resumed && !n.ended && n.newcomer == "" {
			n.warn("an earlier run restored the data, and this one has kept all that was written since; to go back to a backup again, run restore once more")
		}
	}
	return nil
}

// judgeReplacement says what a group still waits for. It is done when its one instance serves on the new volumes, and on no retired one.
func (r *Restore) judgeReplacement(n *RestoreNode, g view.Group) (awaited string, err error) {
	awaited = n.Group + " to be in service on the new volumes"
	if _, staying := g.Member(n.newcomer); n.newcomer != "" && !staying && n.Replacement == "" {
		return "", problem.New("the replacement %s was terminated before it came into service (%s)", n.newcomer, r.history(n.newcomer).last).
			WithRemedy("see its console output and the group's activity history; if the data is at fault, restore an earlier set")
	}
	m, alone := g.Only()
	held := r.holdings(n, m)
	switch {
	case !alone || g.Desired != 1:
		return awaited, nil
	case held.retired > 0 && slices.Contains(n.lateInstances, m.ID):
		return "", problem.New("the replacement %s has taken a retired volume, so the node is on its old data or on a mix of old and restored (%s)", m.ID, m).
			WithRemedy("its config selects that volume by id or by device; select it by tags, or undo the restore as docs/restore.md shows")
	case n.isOld(m, held):
		return awaited, nil
	case m.Reports(nodestate.Failed):
		return "", problem.New("the replacement has failed (%s)", m).WithRemedy("run `nodeagent status` on it; if the data is at fault, restore an earlier set")
	case !m.InService():
		if m.Launching() {
			n.newcomer = m.ID
		}
		return awaited, nil
	case held.restored == 0 || held.lacking > 0:
		return r.judgeWithoutVolumes(n, m, held)
	// With no launch hook, or after a handover, an instance is InService before its service has started.
	case m.Reports(nodestate.Starting):
		return awaited, nil
	}
	if n.Replacement != m.ID {
		n.Replacement = m.ID
		r.info(n.Group, "%s is in service", m.ID)
	}
	// A drill proves a backup only if the copy is healthy. Its check may need the other copies first.
	allIn := !slices.ContainsFunc(r.Nodes, func(other *RestoreNode) bool { return other.Replacement == "" })
	switch {
	case r.options.From == "" && ill(m) && m.Listed:
		n.warn("%s is in service on the new volumes, but reports %s", m.ID, m.Report)
	case r.options.From == "":
	case ill(m) && allIn && r.lasted("ill", m.ID, illLimit):
		return "", problem.New("the copy did not come up healthy (%s)", m).WithRemedy("run `nodeagent status` on it")
	case !m.Well() || !m.Publishes() && n.published:
		return m.ID + " to be healthy", nil
	}
	return "", nil
}

// judgeWithoutVolumes is for a new instance that is in service, but lacks some of the new volumes.
func (r *Restore) judgeWithoutVolumes(n *RestoreNode, m view.Member, held holdings) (awaited string, err error) {
	r.query.Hooks = append(r.query.Hooks, n.Group)
	// With no launch hook, it counts as in service while it still boots.
	if !r.lasted("lacks", m.ID, readLag) || len(r.view.Hooks[n.Group].Launch) == 0 {
		return m.ID + " to attach the new volumes", nil
	}
	if held.restored == 0 && held.other > 0 {
		return "", problem.New("%s came into service on other volumes than the restored ones", m.ID).
			WithRemedy("check that its config still selects volumes by the tags of %s", strings.Join(newIDs(n), ", "))
	}
	return "", problem.New("%s is in service, but EC2 shows it with only %d of the %d new volumes", m.ID, held.restored, len(n.Volumes)).
		WithRemedy("run `nodeagent status` there; if its config no longer has the others, make a backup so that restore can see that")
}
