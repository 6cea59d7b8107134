package decide

import (
	"fmt"
	"slices"
	"time"

	"nodeagent/agent/internal/cluster/view"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/internal/problem"
)

// busyWait is how long a surge's termination is asked for again while Auto Scaling says that it is busy.
// The new instance's own launch may be what keeps it so.
const busyWait = time.Minute

// surgeState is a turn's way from one instance to two and back. The volumes are the lock: the new instance
// cannot serve until the old one lets go of them.
type surgeState struct {
	// raised means that a read has shown the capacity at 2.
	raised bool
	// handover means that the old instance may have been asked for one, and answered that it has begun.
	// noReserve means that it has since been lost.
	handover, answered, noReserve bool
	// staysInReserve means that the roll stops for another node's sake.
	staysInReserve bool
	// earlierFailure is the time of a report of a failed drain that was there before this handover.
	earlierFailure time.Time
	// mayHaveName means that an instance besides the old one has got far enough to take the node's name.
	mayHaveName bool
	// cause is why the turn backs out, and settled means that it has.
	cause   error
	settled bool
}

func (t *turn) holds(m view.Member) bool {
	return len(m.DataVolumes) > 0 && (len(t.volumes) == 0 || holdsAny(m, t.volumes))
}

// leftSurge reports whether a group is in an earlier surge that this roll may take up. Without --surge, it
// must be plain that it is one, and that nobody is still at work on it.
func (r *Roll) leftSurge(g view.Group) bool {
	_, hasProtected := g.Find(protected)
	return midSurge(g) && (r.options.Surge || r.options.Locked && hasProtected && r.view.Denied[view.Instances] == nil)
}

// resumable is false if the old instance has let go, or the template has changed since the new one launched.
func (r *Roll) resumable(p *peer, g view.Group) bool {
	old := oldInstance(g)
	_, outdated := g.Find(func(m view.Member) bool { return m.ID != old.ID && p.target.Outdates(m) })
	return r.options.Surge && p.chosen && p.Result == ToReplace && g.Desired == 2 && old.InService() && len(old.DataVolumes) > 0 && !old.Reports(nodestate.Leaving) && !outdated
}

// resumeSurge goes on with one earlier surge, once it has returned every other group to one unprotected instance.
func (r *Roll) resumeSurge() *Step {
	var resumed *peer
	for _, p := range r.peers {
		g := r.group(p)
		only, serving := g.Serving()
		_, hasProtected := g.Find(protected)
		leftProtection := r.options.Surge && p.chosen && serving && only.Protected
		if !r.options.Surge && p.Result == upToDate && only.Protected {
			r.warn("protected "+only.ID, "%s of %s is protected from scale-in; if a surge that was stopped left it so, `roll --surge` lifts that", only.ID, g.Name)
		}
		switch {
		case !leftProtection && !r.leftSurge(g), !p.chosen && (!r.options.Locked || !hasProtected), r.inTurn(p):
		case checkNotEnlarged(g) != nil || checkSurgeSettings(g) != nil:
		case !r.twice("left", g.Name):
			return lookAgain()
		case resumed == nil && r.resumable(p, g):
			resumed = p
		default:
			r.info(g.Name, "tidying up after an earlier surge (%s)", g.Summary())
			t := r.newTurn(p, g)
			r.turns, t.repair = slices.Insert(r.turns[:len(r.turns)-1], 0, t), false
			return r.enter(t, settling)
		}
	}
	if resumed == nil {
		return nil
	}
	g := r.group(resumed)
	r.info(g.Name, "resuming an earlier surge (%s)", g.Summary())
	t := r.newTurn(resumed, g)
	t.resume = true
	r.failedLaunch(resumed)
	return r.enter(t, surging)
}

func (r *Roll) surge(t *turn, g view.Group) *Step {
	old, staying := g.Member(t.old)
	raise, end := setCapacity(g.Name, 2), t.on(TerminateAndShrink)
	t.raised = t.raised || g.Desired == 2
	switch {
	case r.tried(t.askForHandover()).possible:
		t.handover = true
		return r.enter(t, handingOver)
	case !staying && r.ended(t, g):
		return r.enter(t, proving)
	case old.Lifecycle == unlisted:
		return r.wait("Auto Scaling to list %s again", t.old)
	case old.Lifecycle != "InService":
		return fail(fmt.Errorf("the old instance %s left service before the handover", t.old))
	case !r.begun(t) && old.Reports(nodestate.Starting):
		return r.wait("%s (%s) to be in service and healthy", g.Name, old)
	case !r.begun(t):
		if step := r.clearToEnd(t, g); step != nil {
			return step
		}
		// A role that may put the tag and not remove it would leave the node down.
		if check := t.on(CheckUntag); r.options.Rollback && r.tried(check).Outcome != Accepted {
			check.Keys = []string{nodestate.HandoverTag}
			return r.ask(check)
		}
		// The protection comes first. Without it any return to 1, such as a terraform apply, would end the old instance.
		return r.ask(t.on(Protect))
	case r.tried(end).Outcome == Rejected:
		return r.shrink(t, end)
	case !old.Protected:
		return r.ask(t.on(Protect))
	case !t.raised && r.tried(raise).Outcome == Rejected:
		return fail(r.tried(raise).Err)
	case !t.raised && r.tried(raise).Outcome != Accepted:
		if r.tried(raise).Outcome == Untried {
			r.restartWait()
		}
		return r.ask(raise)
	}
	if step := r.checkCapacity(g); step != nil {
		return step
	}
	if step := r.awaitReady(t, g); step != nil {
		return step
	}
	if step := r.clearToEnd(t, g); step != nil {
		return step
	}
	if t.down = r.now; r.options.Rollback {
		if old.DrainFailed {
			t.earlierFailure = old.Written
		}
		return r.ask(t.askForHandover())
	}
	return r.shrink(t, end)
}

// ended reports whether the old instance left by this turn's own call, which also lowered the capacity.
func (r *Roll) ended(t *turn, g view.Group) bool {
	tried := r.tried(t.on(TerminateAndShrink))
	if tried.Outcome != Accepted && (!tried.possible || g.Desired != 1) {
		return false
	}
	if !t.handover {
		r.query.Departed = append(r.query.Departed, t.old)
	}
	return true
}

func (r *Roll) shrink(t *turn, end Action) *Step {
	switch tried := r.tried(end); {
	case tried.Outcome == Unanswered && r.now.Sub(tried.At) < readLag:
		return r.wait("a read to show whether %s is leaving", t.old)
	case tried.Outcome == Rejected || tried.Outcome == Failed || tried.Code == "ScalingActivityInProgress" && r.now.Sub(tried.first) > busyWait:
		return fail(fmt.Errorf("the termination of %s was refused: %w", t.old, tried.Err))
	}
	return r.ask(end)
}

func (r *Roll) checkCapacity(g view.Group) *Step {
	switch {
	case g.Desired == 2:
		return nil
	case !r.lasted("capacity", g.Name, readLag):
		return r.wait("the desired capacity to read 2")
	}
	r.releaseGroup = ""
	return fail(problem.New("something else set the desired capacity to %d", g.Desired).WithRemedy("let a terraform apply or a scheduled action finish, and run roll again"))
}

func newInstanceFailed(m view.Member) error {
	return problem.New("the new instance has failed (%s)", m).WithRemedy("`aws ec2 get-console-output --instance-id %s` has its error for about an hour", m.ID)
}

func (r *Roll) outdatedNewcomer(m view.Member) *Step {
	r.releaseGroup = ""
	return fail(problem.New("the new instance %s is of %s, which its group no longer launches, as one from a warm pool can be", m.ID, m.LaunchedFrom).WithRemedy("run roll again"))
}

// awaitReady gives nil while the new instance waits for the old one's volumes, and for nothing else.
func (r *Roll) awaitReady(t *turn, g view.Group) *Step {
	others := g.Others(t.old)
	if t.newcomer == "" && len(others) == 0 {
		return r.awaitLaunch(t, g)
	}
	if t.newcomer == "" {
		t.newcomer = others[0].ID
	}
	r.releaseGroup = g.Name
	m, staying := g.Member(t.newcomer)
	otherHolders := slices.DeleteFunc(m.Report.Holders(), func(id string) bool { return id == t.old })
	switch last := r.history(t.newcomer).last; {
	case last.Reports(nodestate.Failed):
		return fail(newInstanceFailed(last))
	case !staying:
		return fail(problem.New("the new instance %s was terminated before it was ready", t.newcomer).WithRemedy("see its console output and the group's activity history"))
	case m.InService() || t.holds(m):
		return fail(problem.New("the new instance did not wait for the handover (%s)", m).
			WithRemedy("check that its config selects the same volumes, and that the launch hook's default result is ABANDON"))
	case t.target.Outdates(m):
		return r.outdatedNewcomer(m)
	case len(otherHolders) > 0 && r.lasted("otherHolders", m.ID, readLag):
		return fail(problem.New("the new instance %s waits for volumes that %s holds, and not only for those of %s", m.ID, listSome(otherHolders, " and "), t.old).
			WithRemedy("check its node_id, and the volumes that its config selects"))
	case !m.Reports(nodestate.Ready) || m.Lifecycle != "Pending:Wait" || len(otherHolders) > 0:
		return r.wait("the new instance to be ready (%s)", m)
	case len(others) > 1:
		return r.wait("the group to have only two instances (%s)", g.Summary())
	}
	return nil
}
