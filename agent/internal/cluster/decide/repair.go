package decide

import (
	"slices"
	"time"

	"nodeagent/agent/internal/cluster/view"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/internal/problem"
)

// repairable reports whether a node is down beyond doubt, and its instance was in the plan that a person saw.
func (r *Roll) repairable(p *peer, g view.Group) bool {
	m, _ := g.Only()
	broken := stuck(p, g) && !m.Reports(nodestate.Healthy, nodestate.Unknown) || m.Lifecycle == "InService" && m.Reports(nodestate.Failed, nodestate.Unhealthy)
	return broken && !m.InHandover() && (r.options.DryRun || slices.Contains(r.options.Approved, m.ID))
}

// checkRepair refuses to end two running nodes unless both have their data on volumes. The last copies could go with them.
func (r *Roll) checkRepair(due []*peer) error {
	if !r.options.Repair {
		return nil
	}
	if err := r.view.Denied[view.Instances]; err != nil {
		return err
	}
	var running, bare []string
	for _, p := range due {
		if m, _ := r.group(p).Only(); !m.Launching() {
			if running = append(running, p.Group); len(m.DataVolumes) == 0 {
				bare = append(bare, p.Group)
			}
		}
	}
	if len(running) < 2 || len(bare) == 0 {
		return nil
	}
	return problem.Invalid("a repair would end %s together, and %s has no data volume, so its data would be lost", listSome(running, " and "), listSome(bare, " and ")).
		WithRemedy("name one group at a time")
}

// repair ends every broken node, and then follows all the replacements: each may need the others for a quorum.
func (r *Roll) repair() *Step {
	if !r.options.Repair {
		return nil
	}
	if i := slices.IndexFunc(r.turns, func(t *turn) bool { return t.stage == ending }); i >= 0 {
		return r.advance(r.turns[i])
	}
	if due := slices.DeleteFunc(r.due(), r.inTurn); len(due) > 0 {
		return r.advance(r.newTurn(due[0], r.group(due[0])))
	}
	var first *Step
	launching := slices.ContainsFunc(r.turns, func(t *turn) bool { return t.Replacement == "" })
	allUp := !slices.ContainsFunc(r.turns, func(t *turn) bool { return !up(r.group(t.peer)) })
	for _, t := range slices.Clone(r.turns) {
		if allUp {
			t.excusedUntil = time.Time{}
		} else if launching && len(r.turns) > 1 {
			t.excusedUntil = r.now.Add(illLimit)
		}
		if step := r.advance(t); first == nil || step.Err != nil && first.Err == nil {
			first = step
		}
	}
	return first
}
