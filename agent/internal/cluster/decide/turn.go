package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/internal/cluster/view"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/internal/problem"
)

// launchGrace lets Auto Scaling try once more after a launch has failed.
const launchGrace = 10 * time.Second

// A stage is how far a turn has come.
type stage int

const (
	// ending is a plain turn until its old instance is leaving, and surging a surge until then, or until its handover.
	ending stage = iota
	surging
	handingOver
	// proving follows the new instance into service and through its soak.
	proving
	// settling returns a group to one instance.
	settling
)

// A turn is one node's way from its old instance to a new one.
type turn struct {
	*peer
	stage                 stage
	old, newcomer         string
	stuck, repair, resume bool
	// volumes are the node's data volumes. Whichever instance holds them stays. If they are not known, any counts.
	volumes []string
	// asked means that the turn has tried an action, and erred that its last pass gave an error.
	asked, erred bool
	// started is the time of its first action, and down that at which the old instance was told to stop.
	started, down time.Time
	// launchFailure is why Auto Scaling has no new instance.
	launchFailure string
	// excusedUntil is how long the new instance's failing check may still be a peer's fault.
	excusedUntil time.Time
	surgeState
}

func (r *Roll) newTurn(p *peer, g view.Group) *turn {
	old := oldInstance(g)
	t := &turn{peer: p, old: old.ID, stuck: stuck(p, g), repair: r.options.Repair, started: r.now}
	// What an instance still has after a detach is not the node's.
	if !old.Reports(nodestate.Leaving, nodestate.Starting) && old.InService() {
		t.volumes = old.DataVolumes
	}
	if r.options.Surge && !t.stuck {
		t.stage = surging
	}
	r.turns = append(r.turns, t)
	return t
}

// begun reports whether the turn may have changed anything.
func (r *Roll) begun(t *turn) bool {
	switch {
	case t.resume || t.stage > surging:
		return true
	case t.stage == surging:
		return r.tried(t.on(Protect)).possible || r.tried(setCapacity(t.Group, 2)).possible
	}
	// If reads still show the old instance after readLag, the call took no effect.
	tried := r.tried(r.endOld(t))
	old, staying := r.group(t.peer).Member(t.old)
	return (tried.possible || tried.Outcome == Rejected) && (!staying || old.Lifecycle == unlisted || r.now.Sub(tried.At) < readLag)
}

func (t *turn) on(kind Kind) Action { return onInstance(kind, t.Group, t.old) }

func (r *Roll) abandon(group, id string) Action {
	action := onInstance(Abandon, group, id)
	action.Hooks = r.view.Hooks[group].Launch
	return action
}

// endOld abandons a launch, since Auto Scaling terminates no instance that is launching.
func (r *Roll) endOld(t *turn) Action {
	if t.stuck {
		return r.abandon(t.Group, t.old)
	}
	return t.on(Terminate)
}

// outline lists a turn's actions, for a dry run.
func (r *Roll) outline(t *turn) (steps []string) {
	switch {
	case oldInstance(r.group(t.peer)).InHandover():
		return []string{"go on with the handover that an earlier roll began", "soak the new instance or hand back"}
	case t.stage == ending:
		steps = []string{r.endOld(t).String()}
	default:
		steps = []string{t.on(Protect).String(), setCapacity(t.Group, 2).String(), "wait until the new instance is ready"}
		if r.options.Rollback {
			return append(steps, t.askForHandover().String(), fmt.Sprint("soak the new instance for ", r.options.Soak), t.on(TerminateAndShrink).String())
		}
		steps = append(steps, t.on(TerminateAndShrink).String())
	}
	return append(steps, fmt.Sprint("soak the new instance for ", r.options.Soak))
}

func (r *Roll) enter(t *turn, next stage) *Step {
	t.stage, r.backingOut, r.needsView, r.limit = next, next == settling, next == handingOver, r.timeout
	if next == settling {
		r.limit = max(r.limit, minSettleWait)
	}
	r.restartWait()
	return lookAgain()
}

func (r *Roll) endTurn(t *turn) *Step {
	r.turns = slices.DeleteFunc(r.turns, func(other *turn) bool { return other == t })
	r.enter(t, proving)
	if len(r.turns) == 0 {
		clear(r.attempts)
	}
	return lookAgain()
}

func (r *Roll) advance(t *turn) *Step {
	g := r.group(t.peer)
	step := [...]func(*turn, view.Group) *Step{r.end, r.surge, r.handOver, r.prove, r.settle}[t.stage](t, g)
	t.erred, t.asked = step.Err != nil, t.asked || step.Action != nil || r.tried(r.endOld(t)).Outcome != Untried || r.tried(t.on(Protect)).Outcome != Untried
	if t.chosen && step.Action != nil && t.stage != settling && !r.warned["turn "+t.old] {
		r.warned["turn "+t.old] = true
		r.info(t.Group, "node %d of %d: replacing %s", slices.Index(r.nodes, t.peer)+1, len(r.nodes), t.old)
	}
	return step
}

// clearToEnd gives nil when the old instance may be told to stop. A node that is stuck or broken is down already, and needs no gate.
func (r *Roll) clearToEnd(t *turn, g view.Group) *Step {
	old, _ := g.Member(t.old)
	if !old.Listed && r.view.Denied[view.Instances] == nil {
		return r.wait("EC2 to list %s", t.old)
	}
	if !t.stuck && !t.repair {
		if step := r.gate(t.peer); step != nil {
			return step
		}
	} else if err := r.checkTarget(t.peer); err != nil {
		return fail(err)
	}
	r.query.Thorough = true
	r.failedLaunch(t.peer) // what has failed before is not this turn's failure
	if step := cmp.Or(r.needHooks(g.Name), r.needSets(g)); step != nil {
		return step
	}
	if err := cmp.Or(r.checkReplaceable(g, t.stage == surging), checkRestoreFinished(&r.view, g)); err != nil {
		return fail(err)
	}
	r.warnOfOutsiders()
	return r.lastLook("end", t.old)
}

// end is a turn without a surge: Auto Scaling launches the replacement afterwards.
func (r *Roll) end(t *turn, g view.Group) *Step {
	action := r.endOld(t)
	switch tried := r.tried(action); {
	case !r.begun(t) && tried.Outcome == Rejected && !tried.possible && !t.stuck:
		return fail(fmt.Errorf("the termination of %s was refused: %w", t.old, tried.Err))
	case !r.begun(t):
	case slices.ContainsFunc(g.Staying(), func(m view.Member) bool { return m.ID == t.old }):
		return r.wait("a read to show whether %s is leaving", t.old)
	default:
		r.query.Departed = append(r.query.Departed, t.old)
		return r.enter(t, proving)
	}
	if step := r.clearToEnd(t, g); step != nil {
		return step
	}
	if err := r.view.Denied[view.Hooks]; t.stuck && err != nil {
		return fail(err)
	}
	t.down = r.now
	return r.ask(action)
}

// failedLaunch returns the reason of a launch that has failed since it was last asked. Comparing two reads
// spares it trusting the workstation's clock.
func (r *Roll) failedLaunch(p *peer) (reason string) {
	r.query.Launches = append(r.query.Launches, p.Group)
	activities, read := r.view.Launches[p.Group]
	first := p.failedLaunches == nil
	if read && first {
		p.failedLaunches = map[string]bool{}
	}
	for _, a := range activities {
		if a.Failure != "" && !p.failedLaunches[a.ID] {
			if p.failedLaunches[a.ID] = true; !first {
				reason = cmp.Or(reason, a.Failure)
			}
		}
	}
	return reason
}

// lastLaunchFailure explains a group that has no instance.
func (r *Roll) lastLaunchFailure(g view.Group) string {
	if len(g.Staying()) > 0 || g.Desired == 0 {
		return ""
	}
	r.query.Launches = append(r.query.Launches, g.Name)
	if activities := r.view.Launches[g.Name]; len(activities) > 0 && activities[0].Failure != "" {
		return "; Auto Scaling says: " + activities[0].Failure
	}
	return ""
}

func (r *Roll) awaitLaunch(t *turn, g view.Group) *Step {
	if r.view.Denied[view.Launches] != nil {
		r.warn("activities", "IAM denies autoscaling:DescribeScalingActivities, so a launch that cannot be made shows only as a timeout")
	}
	reason := r.failedLaunch(t.peer)
	// A fixed interface, or a quota, may stay taken until the old instance has gone.
	if old := r.history(t.old); t.stage == proving && reason != "" && (strings.Contains(reason, "in use") || !old.gone && r.view.Departed[t.old].Listed) {
		r.warn("launch "+reason, "Auto Scaling cannot launch the new instance of %s yet: %s", g.Name, reason)
	} else if reason != "" {
		t.launchFailure = reason
	}
	switch {
	case t.launchFailure == "":
		return r.wait("Auto Scaling to launch the new instance (%s)", g.Summary())
	case t.stage == proving && !r.lasted("no launch", g.Name, launchGrace):
		return r.wait("Auto Scaling to try the launch again (%s)", t.launchFailure)
	}
	r.releaseGroup = g.Name
	return fail(problem.New("Auto Scaling could not launch the new instance: %s", t.launchFailure).WithRemedy("correct the launch template, or run roll again when there is capacity"))
}

// prove follows one new instance: that of the surge, or else the first that it sees.
func (r *Roll) prove(t *turn, g view.Group) *Step {
	if first, found := g.Find(func(m view.Member) bool { return m.ID != t.old }); t.newcomer == "" && found {
		t.newcomer = first.ID
	}
	if t.newcomer == "" {
		return r.awaitLaunch(t, g)
	}
	r.releaseGroup = g.Name
	m, staying := g.Member(t.newcomer)
	switch last := r.history(t.newcomer).last; {
	case last.Reports(nodestate.Failed) && t.Replacement == "":
		return fail(nodeIsDown(last))
	case !staying && t.Replacement == "":
		return fail(problem.New("the replacement %s was terminated before it came into service", t.newcomer).WithRemedy("see its console output and the group's activity history"))
	case !staying:
		return fail(problem.New("the replacement %s was terminated before it had proved itself", t.newcomer).WithRemedy("see its console output and the group's activity history"))
	case !m.InService() || len(g.Staying()) > 1:
		return r.wait("a new instance to be InService (%s)", g.Summary())
	}
	r.noteInService(t, m)
	if !m.Well() && r.now.Before(t.excusedUntil) {
		return r.wait("%s (%s) to be healthy, once its peers are", g.Name, m)
	}
	if step := r.soak(g, m); step != nil {
		return step
	}
	if g.Launch.Outdates(m) {
		r.warn("outdated "+m.ID, "%s is out of date too, as one from a warm pool can be; roll again afterwards", m.ID)
	}
	t.Result, t.Seconds, r.releaseGroup = replaced, r.now.Sub(t.started).Seconds(), ""
	return r.endTurn(t)
}

func (r *Roll) noteInService(t *turn, m view.Member) {
	if t.Replacement == m.ID {
		return
	}
	t.Replacement, t.Seconds = m.ID, r.now.Sub(t.started).Seconds()
	if down := r.now.Sub(t.down); t.resume && t.down.Equal(t.started) { // an earlier roll saw the handover begin
		r.info(t.Group, "%s is InService", m.ID)
	} else {
		t.OutOfServiceSeconds = down.Seconds()
		r.info(t.Group, "%s is InService after %s; the node was out of service for %s", m.ID, r.now.Sub(t.started).Round(time.Second), down.Round(100*time.Millisecond))
	}
	r.restartWait()
	r.query.Thorough = true // to see whether it is up to date
}
