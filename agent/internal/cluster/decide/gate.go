package decide

import (
	"fmt"
	"slices"
	"time"

	"nodeagent/agent/internal/cluster/view"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/internal/problem"
)

const (
	// firstReportWait is how long a replacement may be InService without a tag, where the instance before
	// it had one. EC2 may be late to show it, or the new config may have turned publishing off.
	firstReportWait = 30 * time.Second
	// illLimit is how long a node that has proved itself may be ill before the roll stops. Its check may need
	// a moment after a peer has come back.
	illLimit = 15 * time.Second
)

func ill(m view.Member) bool {
	return m.Reports(nodestate.Unhealthy, nodestate.Failed, nodestate.Leaving, nodestate.Unknown)
}

// judgeSilence holds back a replacement that does not publish, where the instance before it did.
func (r *Roll) judgeSilence() {
	if r.view.Denied[view.Instances] != nil {
		r.warn("instances", "IAM denies ec2:DescribeInstances, so roll cannot see what the nodes publish, and takes InService to mean healthy")
		return
	}
	for _, p := range r.peers {
		for _, m := range r.group(p).Members {
			ended := m.Reports(nodestate.Unknown) && len(m.DataVolumes) == 0
			p.published = p.published || !m.Written.IsZero() && !ended && (m.InService() || m.Reports(nodestate.Failed))
			if m.InService() && len(m.DataVolumes) > 0 && m.Reports(nodestate.Healthy, nodestate.Unhealthy, nodestate.Unknown) {
				p.volumes = m.DataVolumes
			}
		}
	}
	var silent []string
	for _, p := range r.peers {
		members := r.group(p).Members
		for i := range members {
			m := &members[i]
			lacks := func(id string) bool { return !slices.Contains(m.DataVolumes, id) }
			switch {
			case m.Publishes() || !m.InService():
			// An earlier roll may have seen its predecessor. This one can only compare it with the nodes that it has yet to replace.
			case !p.published && !p.silent && len(m.DataVolumes) == 0 && !p.target.Outdates(*m) &&
				slices.ContainsFunc(r.peers, func(other *peer) bool { return other.outdated && other.published && len(other.volumes) > 0 }):
				m.Report = nodestate.Report{State: nodestate.Starting, Reason: "unlike its peers, it publishes nothing and holds no data volume"}
			case !p.published:
				silent, p.silent = append(silent, p.Group), p.silent || p.target.Outdates(*m)
			case !r.lasted("silent", m.ID, firstReportWait):
				m.Report = nodestate.Report{State: nodestate.Starting, Reason: "its first report has not come yet"}
			case slices.ContainsFunc(p.volumes, lacks):
				m.Report = nodestate.Report{State: nodestate.Starting, Reason: "it publishes nothing, and does not hold " + p.volumes[slices.IndexFunc(p.volumes, lacks)]}
			default:
				r.warn("silent "+m.ID, "%s of %s does not publish its state, though the instance before it did; it holds the node's volumes, so roll takes InService to mean healthy", m.ID, p.Group)
			}
		}
	}
	if len(silent) > 0 {
		r.warn("silence", "no state is published by %s, so roll takes InService to mean healthy there; set health.publish in the config", listSome(silent, ", "))
	}
}

// peersDown describes the nodes that are not up, but for one. It is empty if there are none.
func (r *Roll) peersDown(except string) string {
	var down []string
	for _, p := range r.peers {
		if g := r.group(p); p.Group != except && !up(g) {
			down = append(down, fmt.Sprintf("%s (%s)", g.Name, g.Summary()))
		}
	}
	return listSome(down, " and ")
}

// gate gives nil when a node may go down: every other is up, and those that have the new release have soaked.
func (r *Roll) gate(p *peer) *Step {
	if err := r.checkTarget(p); err != nil {
		return fail(err)
	}
	var soaking *Step
	for _, other := range r.peers {
		g := r.group(other)
		m, serving := g.Serving()
		switch {
		case other == p || !serving:
		case other.Result == replaced && ill(m) && r.lasted("ill", m.ID, illLimit):
			return r.notWell(g, m)
		case r.options.Soak > 0 && !other.target.Outdates(m) && !r.history(m.ID).soaked:
			if step := r.soak(g, m); step != nil && step.Err != nil {
				return inGroup(g, step)
			} else if soaking == nil {
				soaking = step
			}
		}
	}
	if down := r.peersDown(p.Group); down != "" {
		return r.wait("%s to be in service and healthy, before %s is replaced", down, p.Group)
	}
	return soaking
}

// checkTarget keeps a node from being ended for a release that is no longer the one asked for.
func (r *Roll) checkTarget(p *peer) error {
	g, found := r.view.Group(p.Group)
	if !found || g.Launch.Equal(p.target) {
		return nil
	}
	r.releaseGroup = ""
	return problem.New("what %s launches has changed during the roll, from %s to %s", p.Group, p.target[0], g.Launch[0]).WithRemedy("run roll again")
}

func (r *Roll) notWell(g view.Group, m view.Member) *Step {
	if p := r.peers[slices.IndexFunc(r.peers, func(p *peer) bool { return p.Group == g.Name })]; !p.target.Outdates(m) {
		r.releaseGroup = g.Name
	}
	return fail(problem.New("%s is not well (%s)", g.Name, m).WithRemedy("run `nodeagent status` on it"))
}

// soak gives nil once an instance in service has been well for the whole soak.
func (r *Roll) soak(g view.Group, m view.Member) *Step {
	s, soak := r.history(m.ID), r.options.Soak
	isNew := m.Report.HealthyAnd(nodestate.WordNew)
	switch {
	case ill(m) && (!m.Reports(nodestate.Unknown) || r.lasted("ill", m.ID, illLimit)):
		r.releaseGroup = g.Name
		if slices.ContainsFunc(r.peers, func(p *peer) bool { return p.first == m.ID }) {
			return fail(problem.New("it is up to date, and did not stay healthy (%s)", m).
				WithRemedy("run `nodeagent status` on it to tell a bad release from a lost quorum; `roll --repair --all` replaces broken nodes together"))
		}
		return fail(problem.New("the new instance did not stay healthy (%s)", m).WithRemedy("run `nodeagent status` on it, or see its console output"))
	case !m.Well() || s.wellSince.IsZero():
		// The soak may start again for --timeout from its first break.
		if r.extra = 0; !s.soakRestarted {
			s.soakRestarted = true
			r.restartWait()
		}
		return r.wait("%s (%s) to be in service and healthy", g.Name, m)
	case s.soaked:
		return nil
	// A hung instance's tag stays healthy, so the node's own clock must have seen the soak through too.
	case soak > 0 && m.Publishes() && (r.now.Sub(s.wellSince) < soak || isNew && m.Written.Sub(s.wellWritten) < max(soak-time.Second, time.Second)):
		if r.extra = soak; isNew {
			r.extra += nodestate.NewRefreshEvery
		}
		return r.wait("%s of %s to stay healthy for %s", m.ID, g.Name, soak)
	}
	s.soaked = true
	r.restartWait()
	return nil
}

// warnOfOutsiders looks beyond the named groups, when no cluster is given.
func (r *Roll) warnOfOutsiders() {
	for _, g := range r.view.Others {
		if g.IsNode() && !up(g) {
			r.warn("outsider "+g.Name, "%s, of the same cluster, is down (%s); roll waits for it only with --cluster %s", g.Name, g.Summary(), g.Tags[view.ClusterTag])
		}
	}
}

// warnOfFailedDrains follows each instance that the roll has ended, since it may leave its group between two reads.
func (r *Roll) warnOfFailedDrains() {
	for _, id := range r.query.Departed {
		if r.view.Departed[id].DrainFailed {
			r.warn("drain "+id, "the drain failed on %s, so its service did not stop cleanly; `aws ec2 get-console-output --instance-id %[1]s` has the error for about an hour", id)
		}
	}
}
