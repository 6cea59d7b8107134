package decide

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"nodeagent/agent/internal/cluster/view"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/internal/problem"
)

const (
	// minSettleWait keeps a short --timeout from cutting the way back short too.
	minSettleWait = 5 * time.Minute
	// departureWait is how long the protection stays for an instance that is already terminating. One
	// without an agent sits out its terminate hook, which may be an hour.
	departureWait = 3 * time.Minute
)

// stopTurn returns the roll's error, or nil if the turn must back out first.
func (r *Roll) stopTurn(t *turn, err error) error {
	switch {
	case r.keepsReserve(t, err):
		return problem.New("%w; %s is healthy and stays, with %s in reserve", err, t.newcomer, t.old).WithRemedy("run roll again to finish")
	case t.stage == handingOver, t.stage == surging && r.begun(t):
		reason, _ := problem.Parts(err)
		verb := "backing out"
		if t.answered {
			verb = "handing back"
		}
		r.warn("back out "+t.old, "%s: %s: %s", t.Group, verb, reason)
		t.cause, t.Replacement, t.handover = err, "", t.handover || r.tried(t.askForHandover()).possible
		r.enter(t, settling)
		return nil
	case t.stage == settling && !t.settled:
		err = errors.Join(t.cause, problem.New("the group is not back to one instance in service: %w", err).
			WithRemedy("do not lower its capacity by hand; once the cause is gone, run roll --surge again"))
	}
	// A release that was handed back is a failure, even if what showed it was a timeout.
	if t.handover && t.cause != nil {
		return errors.New(err.Error())
	}
	return err
}

// settle brings a group back to one unprotected instance: the old one, unless the volumes have moved for good.
// It outlives a signal, since stopping half way would leave two instances, or the protection.
func (r *Roll) settle(t *turn, g view.Group) (step *Step) {
	if r.interrupt != nil {
		r.warn("patient", "roll will stop once the group is back to one instance; after a kill -9, the next roll --surge sees to that")
	}
	// If the termination did go through, the new instance is all that the node has.
	if _, staying := g.Member(t.old); staying && r.tried(t.on(TerminateAndShrink)).possible && r.now.Sub(r.tried(t.on(TerminateAndShrink)).At) < readLag {
		return r.wait("a read to show whether %s is leaving", t.old)
	}
	if t.handover {
		if step := r.checkReserve(t, g); step != nil {
			return step
		}
	}
	keeper, found := t.keeper(g)
	if keeper.ID != t.old && t.down.IsZero() {
		t.down = r.now
	}
	if !found {
		return r.awaitHolder(t, g)
	}
	handsBack := t.handover && keeper.ID == t.old
	withdraw := handsBack && (keeper.HandoverTo != "" || r.tried(t.askForHandover()).possible && r.tried(t.withdrawHandover()).Outcome != Accepted)
	if withdraw && !t.answered && r.tried(t.withdrawHandover()).Outcome == Untried {
		return r.ask(t.withdrawHandover()) // before the old instance can begin
	}
	if step := r.endOthers(t, g, keeper); step != nil {
		step.Urgent = handsBack
		return step
	}
	if withdraw {
		return r.ask(t.withdrawHandover())
	}
	var down error
	// The old instance cannot have its volumes until the new one has gone.
	if handsBack && !slices.ContainsFunc(g.Members, func(m view.Member) bool { return m.ShuttingDown() && t.holds(m) }) {
		step, down = r.awaitTakeBack(t, keeper)
	} else if handsBack {
		step = r.wait("the new instance to let go of the volumes (%s)", g.Summary())
	}
	if step = cmp.Or(step, r.awaitQuiet(g, keeper)); step != nil {
		return step
	}
	if lift := onInstance(Unprotect, g.Name, keeper.ID); keeper.Protected || r.tried(onInstance(Protect, g.Name, keeper.ID)).possible && r.tried(lift).Outcome != Accepted {
		return r.ask(lift)
	}
	return r.settled(t, keeper, down)
}

// keeper returns the instance that must stay, once that is certain and it can be protected.
func (t *turn) keeper(g view.Group) (view.Member, bool) {
	old, _ := g.Member(t.old)
	others := g.Others(t.old)
	// Outside a handover a volume moves only away from the old instance, so a read that shows it on both is stale about that one.
	holders := slices.DeleteFunc(slices.Clone(others), func(m view.Member) bool { return !t.holds(m) })
	if len(holders) > 1 {
		holders = slices.DeleteFunc(holders, view.Member.Launching)
	}
	var keeper view.Member
	switch {
	case t.handover && !t.noReserve:
		keeper = old
	case len(holders) > 0 || slices.ContainsFunc(others, t.holds):
		if len(holders) == 1 {
			keeper = holders[0]
		}
	case t.holds(old) || old.ID != "" && !slices.ContainsFunc(others, mayServe):
		keeper = old
	default:
		keeper, _ = g.Only()
	}
	return keeper, keeper.Lifecycle == "InService"
}

func mayServe(m view.Member) bool { return !m.Reports(nodestate.Failed) }

// endOthers gives nil once the capacity is 1, and the keeper is the only instance that is not leaving.
func (r *Roll) endOthers(t *turn, g view.Group, keeper view.Member) *Step {
	others, lower := g.Others(keeper.ID), setCapacity(g.Name, 1)
	// A stale read can hide this turn's own raise.
	raised := g.Desired > 1 || g.Desired > 0 && r.tried(setCapacity(g.Name, 2)).possible && r.tried(lower).Outcome != Accepted
	if !raised && len(others) == 0 {
		return nil
	}
	if !keeper.Protected {
		return r.ask(onInstance(Protect, g.Name, keeper.ID))
	}
	var ends []Action
	for _, m := range others {
		t.newcomer, t.mayHaveName = cmp.Or(t.newcomer, m.ID), t.mayHaveName || m.ID != t.old && (m.InService() || len(m.DataVolumes) > 0)
		switch down := r.peersDown(g.Name); {
		case m.Protected && m.InService():
			return r.ask(onInstance(Unprotect, g.Name, m.ID))
		case raised && m.InService() && m.Well() && t.holds(m) && down != "":
			return r.wait("%s to be in service and healthy, before %s stops serving", down, m.ID)
		case m.Lifecycle == "InService":
			ends = append(ends, onInstance(Terminate, g.Name, m.ID))
		// A lower capacity may not end a launch hook.
		case m.Lifecycle == "Pending:Wait" && r.tried(r.abandon(g.Name, m.ID)).Outcome == Failed:
			r.warn("abandon", "%s may stay until its launch hook expires: %v", m.ID, r.tried(r.abandon(g.Name, m.ID)).Err)
		case m.Lifecycle == "Pending:Wait":
			ends = append(ends, r.abandon(g.Name, m.ID))
		}
	}
	if step := r.needHooks(g.Name); step != nil {
		return step
	}
	switch {
	case !r.twice("keeps", keeper.ID):
		return lookAgain()
	// The capacity goes first, or Auto Scaling would replace them.
	case raised:
		return r.ask(lower)
	case len(ends) > 0:
		return r.ask(ends...)
	}
	return r.wait("every instance but %s to go (%s)", keeper.ID, g.Summary())
}

// awaitQuiet holds the protection until the other instance has gone, or is sure not to come. One that appeared
// later would make Auto Scaling scale in, and pick the keeper for its older template.
func (r *Roll) awaitQuiet(g view.Group, keeper view.Member) *Step {
	if r.lasted("alone", keeper.ID, departureWait) {
		return nil
	}
	// Auto Scaling may have begun to replace a new instance that failed, before the capacity was lowered.
	r.query.Launches = append(r.query.Launches, g.Name)
	activities, read := r.view.Launches[g.Name]
	idle := (read || r.view.Denied[view.Launches] != nil) && !slices.ContainsFunc(activities, func(a view.Activity) bool { return a.InProgress })
	quiet := idle && r.lasted("idle", g.Name, readLag) && r.twice("quiet", g.Name)
	if i := slices.IndexFunc(g.Members, view.Member.ShuttingDown); i >= 0 {
		return r.wait("%s to go (it is %s)", g.Members[i].ID, g.Members[i].Lifecycle)
	}
	if !quiet {
		return r.wait("Auto Scaling to finish any launch that it has begun")
	}
	return nil
}

// awaitHolder leaves the capacity alone while an instance may come to serve on the volumes, since Auto Scaling
// might pick that one, and cannot protect it before it is in service.
func (r *Roll) awaitHolder(t *turn, g view.Group) *Step {
	staying := g.Staying()
	holder, _ := g.Find(t.holds)
	if g.Desired == 0 {
		t.settled = true
		return fail(errors.Join(t.cause, fmt.Errorf("the node is down (%s)", g.Summary())))
	}
	mayComeUp := func(m view.Member) bool {
		waitsForOutsider := slices.ContainsFunc(m.Report.Holders(), func(id string) bool { return id != t.old && !g.Lists(id) })
		return !m.Launching() || mayServe(m) && (m.ID == holder.ID || holder.ID == "" && !waitsForOutsider && !t.target.Outdates(m))
	}
	if len(staying) == 0 || slices.ContainsFunc(staying, mayComeUp) {
		return r.wait("the instance that holds the volumes to be InService (%s)%s", g.Summary(), r.lastLaunchFailure(g))
	}
	spare, hasSpare := g.Find(func(m view.Member) bool { return m.ID != holder.ID && m.Launching() })
	switch {
	case t.noReserve && holder.ID != "": // to lower the capacity might end the new instance
	case !r.lasted("all failed", g.Name, readLag):
		return r.wait("a read to confirm that no instance will come into service (%s)", g.Summary())
	case g.Desired > 1:
		return r.ask(setCapacity(g.Name, 1))
	case len(staying) > 1 && hasSpare:
		return cmp.Or(r.needHooks(g.Name), r.ask(r.abandon(g.Name, spare.ID)))
	case t.cause == nil && !t.handover:
		return r.endTurn(t)
	}
	t.settled, r.releaseGroup = true, g.Name
	return fail(errors.Join(t.cause, problem.New("the node is down, since its old instance is gone and the new one has failed (%s)", g.Summary()).
		WithRemedy("correct the launch template, and run roll --surge again")))
}

// settled ends the turn, or goes on to prove the instance that has taken the old one's place.
func (r *Roll) settled(t *turn, keeper view.Member, down error) *Step {
	t.settled = true
	switch {
	case t.cause == nil && !t.handover:
		return r.endTurn(t)
	case keeper.ID == t.old && down != nil:
		return fail(errors.Join(t.cause, down))
	case keeper.ID == t.old:
		if t.mayHaveName && !t.answered {
			r.warn("name "+t.old, "if the config has `dns`, the new instance may have taken the name of %s, and roll cannot point it back; run `nodeagent run --rerun-hooks` on %s", t.Group, t.old)
		}
		if !r.warned["backed out "+t.old] {
			r.warned["backed out "+t.old] = true
			r.info(t.Group, "backed out: %s is in service, and the group is as it was", t.old)
		}
		return fail(cmp.Or(t.cause, fmt.Errorf("the old instance %s was not replaced", t.old)))
	}
	r.warn("stays "+keeper.ID, "%s has the volumes of %s now, so it stays in the place of %s", keeper.ID, t.Group, t.old)
	if t.handover && t.cause != nil || r.interrupt != nil {
		t.Replacement = keeper.ID
		return fail(errors.Join(t.cause, r.interrupt))
	}
	t.newcomer, t.cause = keeper.ID, nil
	return r.enter(t, proving)
}
