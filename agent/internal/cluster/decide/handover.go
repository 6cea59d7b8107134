package decide

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"nodeagent/agent/internal/cluster/view"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/internal/problem"
)

const (
	// answerWait is how long an old instance has to begin its handover. Its metadata can be slow to show the tag.
	answerWait = 2 * time.Minute
	// recoveryWait is how long a new instance's check has to pass again, once its peers are back.
	recoveryWait = 30 * time.Second
)

func (t *turn) askForHandover() Action {
	action := t.on(Tag)
	action.Keys, action.Tags = []string{nodestate.HandoverTag}, map[string]string{nodestate.HandoverTag: t.newcomer}
	return action
}

func (t *turn) withdrawHandover() Action {
	action := t.on(Untag)
	action.Keys = []string{nodestate.HandoverTag}
	return action
}

// resumeHandover comes before any other check, whatever the flags, since that node may be down.
func (r *Roll) resumeHandover() *Step {
	for _, p := range r.peers {
		g := r.group(p)
		old, found := g.Find(view.Member.InHandover)
		switch {
		case !found || r.inTurn(p) || checkNotEnlarged(g) != nil:
			continue
		case r.options.DryRun:
			r.warn("handover "+g.Name, "%s is in the middle of a handover (%s), which a roll would finish or undo first", g.Name, g.Summary())
			continue
		}
		if step := r.lastLook("handover", old.ID); step != nil {
			return step
		}
		r.info(g.Name, "resuming an earlier handover (%s)", g.Summary())
		t := &turn{peer: p, old: old.ID, newcomer: old.HandoverTo, resume: true, started: r.now, down: r.now, surgeState: surgeState{handover: true, raised: true}}
		if !old.Reports(nodestate.Leaving, nodestate.Starting) {
			t.volumes = old.DataVolumes
		}
		r.turns, r.resumed = append([]*turn{t}, r.turns...), true
		return r.enter(t, handingOver)
	}
	return nil
}

// checkReserve gives nil if the old instance could take the volumes back, or is sure not to.
func (r *Roll) checkReserve(t *turn, g view.Group) *Step {
	old, staying := g.Member(t.old)
	switch {
	case t.noReserve || old.InService() && !old.Reports(nodestate.Unknown):
		return nil
	case staying && !r.lasted("no reserve", t.old, readLag):
		return r.wait("a read to show whether the old instance is lost (%s)", old)
	}
	t.noReserve = true
	r.warn("no reserve "+t.old, "the old instance %s of %s is lost, so there is no way back; the instance that holds the volumes stays", t.old, g.Name)
	return nil
}

// handOver keeps the old instance in reserve until the new one has soaked. An error here means to hand back.
func (r *Roll) handOver(t *turn, g view.Group) (step *Step) {
	defer func() { step.Urgent = true }()
	old, staying := g.Member(t.old)
	if !staying && r.ended(t, g) {
		return r.enter(t, proving)
	}
	if step := r.checkReserve(t, g); step != nil {
		return step
	}
	if t.noReserve {
		return r.enter(t, settling)
	}
	if holder, found := g.Find(func(m view.Member) bool { return m.ID != t.old && t.holds(m) }); found {
		t.newcomer, t.answered = holder.ID, true
	}
	t.answered = t.answered || old.Reports(nodestate.Leaving)
	if step := r.checkHandover(t, old); step != nil {
		return step
	}
	m, launched := g.Member(t.newcomer)
	r.releaseGroup = g.Name
	switch last := r.history(t.newcomer).last; {
	case last.Reports(nodestate.Failed):
		return fail(newInstanceFailed(last))
	case !launched:
		return fail(problem.New("the new instance %s was terminated before it had proved itself", cmp.Or(t.newcomer, "of an earlier roll")).
			WithRemedy("see its console output and the group's activity history"))
	case !old.Protected:
		return r.ask(t.on(Protect))
	}
	if step := r.checkCapacity(g); step != nil {
		return step
	}
	switch {
	case !t.answered && r.now.Sub(t.down) > answerWait:
		r.releaseGroup = ""
		return fail(problem.New("%s did not begin the handover within %s", t.old, answerWait).
			WithRemedy("it needs `nodeagent watch` of a release that has --rollback, tags in its metadata, and ec2:DescribeTags; roll with --surge once to get there"))
	// The old instance may be minutes in seeing the tag, and until then the gate still counts.
	case !t.answered && r.peersDown(g.Name) != "":
		r.releaseGroup = ""
		return fail(problem.New("%s went down before %s began the handover", r.peersDown(g.Name), t.old).WithRemedy("run roll again once that is mended"))
	case !t.answered && r.checkTarget(t.peer) != nil:
		return fail(r.checkTarget(t.peer))
	case !t.answered:
		return r.wait("%s to begin the handover", t.old)
	case !m.InService():
		return r.wait("a new instance to be InService (%s)", g.Summary())
	case !t.holds(m) && r.lasted("holds nothing", m.ID, illLimit):
		return fail(problem.New("the new instance came into service without the node's volumes (%s)", m).WithRemedy("check that its config selects the same volumes"))
	case !t.holds(m):
		return r.wait("EC2 to show the node's volumes on %s", m.ID)
	}
	return r.soakInReserve(t, g, m)
}

// checkHandover gives nil while the tag stands, and the old instance has not refused it.
func (r *Roll) checkHandover(t *turn, old view.Member) *Step {
	tried := r.tried(t.askForHandover())
	switch {
	case old.DrainFailed && !old.Written.Equal(t.earlierFailure):
		r.releaseGroup = ""
		return fail(problem.New("the old instance could not hand over: its drain failed (%s)", old).WithRemedy("see `journalctl -u nodeagent-watch` on it"))
	case old.HandoverTo != "" || !t.answered && tried.Outcome == Accepted && r.now.Sub(tried.At) < readLag:
		return nil
	case tried.Outcome == Unanswered && !t.answered && r.lasted("untagged", t.old, readLag):
		// The call took no effect. The gate must be open when it is made again.
		delete(r.attempts, t.askForHandover().key())
		t.stage = surging
		return lookAgain()
	case r.lasted("untagged", t.old, readLag):
		return fail(fmt.Errorf("the tag %s is no longer on %s", nodestate.HandoverTag, t.old))
	}
	return r.wait("a read to show the tag %s on %s", nodestate.HandoverTag, t.old)
}

func (r *Roll) soakInReserve(t *turn, g view.Group, m view.Member) *Step {
	r.noteInService(t, m)
	// The new instance may be needed for a quorum. It may also be the cause, so the wait has its usual limit.
	down := r.peersDown(g.Name)
	if down != "" {
		t.excusedUntil = r.now.Add(recoveryWait)
	}
	if m.Reports(nodestate.Unhealthy) && r.now.Before(t.excusedUntil) {
		return r.wait("the new instance to be healthy (%s), once its peers are: %s", m, cmp.Or(down, "they are back"))
	}
	if step := r.soak(g, m); step != nil {
		return step
	}
	if err := r.checkTarget(t.peer); err != nil {
		return fail(err)
	}
	if t.target.Outdates(m) {
		return r.outdatedNewcomer(m)
	}
	// The same release may have died on an earlier node. Then this node's way back must not be given up.
	for _, p := range r.peers {
		if peer, _ := r.group(p).Serving(); p.Result == replaced && ill(peer) && r.lasted("ill", peer.ID, illLimit) {
			t.staysInReserve = true
			return r.notWell(r.group(p), peer)
		} else if p.Result == replaced && ill(peer) {
			return r.wait("%s (%s) to be in service and healthy", p.Group, peer)
		}
	}
	if len(g.Staying()) > 2 {
		return r.wait("the group to have only two instances (%s)", g.Summary())
	}
	if step := r.lastLook("end", t.old); step != nil {
		return step
	}
	return r.shrink(t, t.on(TerminateAndShrink))
}

// keepsReserve reports whether an error leaves a healthy new instance where it is, since it says nothing against it.
func (r *Roll) keepsReserve(t *turn, err error) bool {
	m, _ := r.group(t.peer).Member(t.newcomer)
	refused := r.tried(t.on(TerminateAndShrink)).Outcome != Untried && r.group(t.peer).Desired == 2
	return t.stage == handingOver && r.view.Now.Equal(r.now) && m.InService() && m.Well() && t.holds(m) && (errors.Is(err, errInterrupted) || refused || t.staysInReserve)
}

// awaitTakeBack gives nil once the old instance serves again, or is sure not to, which down then says.
func (r *Roll) awaitTakeBack(t *turn, old view.Member) (step *Step, down error) {
	switch {
	case old.Reports(nodestate.Healthy) && t.holds(old) && old.HandoverTo == "":
		if r.lasted("serves", old.ID, readLag) {
			return nil, nil
		}
	case r.lasted("takes back", old.ID, max(r.timeout, minTryTime)), old.Reports(nodestate.Failed, nodestate.Unhealthy) && r.lasted("ill", old.ID, illLimit):
		return nil, cannotTakeBack(old)
	}
	return r.wait("the old instance to serve again (%s)", old), nil
}

func cannotTakeBack(old view.Member) error {
	return problem.New("the node is down, since the old version did not start again (%s)", old).
		WithRemedy("run `nodeagent status` on it; if the new version has rewritten the data, go forward with a corrected release and `roll --repair`, or restore a backup")
}
