package simulation

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/cmd/ec2sim/sim"
)

// What a release does.
const (
	good           = "a good release"
	cannotLaunch   = "a release that cannot be launched"
	noAgent        = "a release with no agent"
	prepareFails   = "a release whose prepare fails"
	configureFails = "a release whose configure fails"
	dies           = "a release that dies"
	hangs          = "a release that hangs"
	rewritesData   = "a release that rewrites the data and dies"
	silent         = "a release that does not publish"
	wrongNode      = "a release that waits for a peer's volumes"
	noVolumes      = "a release that is silent and attaches nothing"
)

var releases = []string{good, cannotLaunch, noAgent, prepareFails, configureFails, dies, hangs, rewritesData, silent, wrongNode, noVolumes}

type release struct {
	kind string
	// lasts is how long it serves before it dies or hangs.
	lasts time.Duration
	// abandons ends a launch that has failed, which otherwise waits for its hook to expire.
	abandons bool
}

func (r release) doomed() bool { return r.kind == dies || r.kind == hangs || r.kind == rewritesData }

type phase int

const (
	booting phase = iota
	attaching
	configuring
	serving
	handingOver
	inReserve
	draining
	broken
	stopped
)

// An agent plays nodeagent on one instance.
type agent struct {
	*sim.Instance
	world   *world
	node    *node
	release release
	phase   phase
	since   time.Time
	volumes []*sim.Volume

	// sickSince is when its check began to fail. clockOff shifts its tag's time.
	sickSince                              time.Time
	clockOff                               time.Duration
	hung, leads, knowsNoHandover, badDrain bool

	said           string
	saidAt, beatAt time.Time
	// It sees a handover tag metadataLag after taggedAt.
	taggedAt    time.Time
	metadataLag time.Duration
	// handover is the value that it has acted on, and refused that it could not.
	handover  string
	refused   bool
	freeSince time.Time
	// retiredSince is when it was first seen to hold a retired volume, and judged means that its end has been checked.
	retiredSince time.Time
	judged       bool
}

func (a *agent) enter(p phase) { a.phase, a.since = p, time.Now() }

// serves is the truth, whatever the tag says.
func (a *agent) serves() bool {
	return a.phase == serving && !a.hung && a.sickSince.IsZero() && len(a.volumes) > 0
}

func (a *agent) holdsDoomedVolume() bool {
	return len(a.volumes) > 0 && a.volumes[0].DeleteOnTermination
}

func (a *agent) step() {
	w, age := a.world, time.Since(a.since)
	if a.hung || a.release.kind == noAgent {
		return
	}
	if a.State == "Pending:Wait" && a.phase != broken && time.Since(a.beatAt) > 30*time.Second {
		w.cloud.Heartbeat(a.Instance)
		a.beatAt = time.Now()
	}
	switch {
	case a.State == "Terminating:Wait" && a.phase != draining && a.phase != stopped:
		a.enter(draining)
	case a.phase == draining:
		a.drain()
	case a.Target == "Terminated" && a.phase != serving:
	case a.phase == booting:
		a.boot()
	case a.phase == attaching:
		a.attach()
	case a.phase == configuring:
		a.configure()
	case a.phase == serving:
		a.serve(age)
	case a.phase == handingOver && a.badDrain:
		w.note(drainFailed)
		a.refused = true
		a.enter(configuring)
	case a.phase == handingOver:
		a.detach()
		a.enter(inReserve)
	case a.phase == inReserve:
		a.waitInReserve()
	}
	a.publish()
}

func (a *agent) boot() {
	switch a.world.note(a.release.kind); a.release.kind {
	case prepareFails:
		a.fail()
	case noVolumes:
		a.world.cloud.Complete(a.Instance, "CONTINUE")
		a.enter(serving)
	default:
		a.enter(attaching)
		a.attach()
	}
}

func (a *agent) fail() {
	a.enter(broken)
	if a.publish(); a.release.abandons && a.State == "Pending:Wait" {
		a.world.cloud.Complete(a.Instance, "ABANDON")
	}
}

// selectable returns the volumes that a name finds.
func (w *world) selectable(name string) []*sim.Volume {
	return slices.DeleteFunc(w.cloud.Volumes(), func(v *sim.Volume) bool {
		return v.Tags["Name"] != name || v.Tags[backupset.TagRetired] != "" || v.Tags[backupset.TagPending] != "" || v.State != ""
	})
}

// wants returns the node's volumes and who else holds them, or nothing while one is missing.
func (a *agent) wants() (volumes []*sim.Volume, holders []string) {
	for _, name := range a.node.names {
		found := a.world.selectable(name)
		if len(found) != 1 {
			return nil, nil
		}
		if holder := a.world.cloud.Holder(found[0]); holder != nil && holder != a.Instance && !slices.Contains(holders, holder.ID) {
			holders = append(holders, holder.ID)
		}
		volumes = append(volumes, found[0])
	}
	if a.release.kind == wrongNode {
		holders = []string{"i-0ffffffffffffffff"}
	}
	return volumes, holders
}

func (a *agent) attach() {
	if volumes, holders := a.wants(); volumes != nil && holders == nil {
		for i, v := range volumes {
			_ = a.world.cloud.Attach(v, a.Instance, device(i)) // with no machine, it cannot fail
		}
		a.volumes = volumes
		a.enter(configuring)
	}
}

func (a *agent) configure() {
	rewritten := a.State == "InService" && a.volumes[0].IOPS != 0
	if a.release.kind == configureFails || rewritten {
		a.fail()
		return
	}
	if a.release.kind == rewritesData {
		a.volumes[0].IOPS = 1 // stands for a format that no earlier release reads
	}
	if a.State == "Pending:Wait" {
		a.world.cloud.Complete(a.Instance, "CONTINUE")
	}
	a.enter(serving)
	a.world.checkStart(a)
}

func (a *agent) serve(age time.Duration) {
	if a.release.doomed() && age > a.release.lasts {
		if a.hung = a.release.kind == hangs; !a.hung && a.sickSince.IsZero() {
			a.sickSince = time.Now()
		}
	}
	tag := a.Tags[nodestate.HandoverTag]
	a.refused = a.refused && tag == a.handover
	if tag != "" && tag != a.handover && !a.hung && a.Target != "Terminated" {
		if a.knowsNoHandover {
			a.world.note(oldAgent)
			return
		}
		if a.taggedAt = cmp.Or(a.taggedAt, time.Now()); time.Since(a.taggedAt) < a.metadataLag {
			return
		}
		a.world.checkHandover(a)
		a.handover, a.taggedAt = tag, time.Time{}
		a.enter(handingOver)
	}
}

func (a *agent) waitInReserve() {
	if _, holders := a.wants(); holders != nil || a.freeSince.IsZero() {
		a.freeSince = time.Now()
	}
	switch {
	case a.Tags[nodestate.HandoverTag] == "":
		a.world.note(tookBack)
	case time.Since(a.freeSince) <= 5*time.Minute:
		return
	}
	a.freeSince = time.Time{}
	a.enter(attaching)
}

func (a *agent) detach() {
	for _, v := range a.volumes {
		// Those that would be deleted stay, as if the drain had been cut short.
		if a.world.cloud.Holder(v) == a.Instance && !v.DeleteOnTermination {
			_ = a.world.cloud.Detach(v) // with no machine, it cannot fail
		}
	}
	a.volumes = nil
}

func (a *agent) drain() {
	result := "CONTINUE"
	if a.refused = a.badDrain && len(a.volumes) > 0; a.refused {
		a.world.note(drainFailed)
		result = "ABANDON"
	} else {
		a.detach()
	}
	a.enter(stopped)
	a.world.cloud.Complete(a.Instance, result)
}

func (a *agent) report() string {
	switch a.phase {
	case attaching:
		if _, holders := a.wants(); holders != nil && a.State == "Pending:Wait" {
			return "ready " + strings.Join(holders, " ")
		}
	case serving:
		return a.health()
	case inReserve:
		return "leaving handed over"
	case broken:
		return "failed it failed"
	}
	switch {
	case a.refused:
		return "leaving drain failed"
	case a.phase >= handingOver:
		return "leaving"
	}
	return "starting"
}

func (a *agent) health() string {
	if !a.sickSince.IsZero() && time.Since(a.sickSince) > 2*tick {
		return "unhealthy the check fails"
	}
	text := "healthy"
	for _, word := range [...]struct {
		said bool
		text string
	}{{a.refused, " drain failed"}, {!a.sickSince.IsZero(), " failing"}, {time.Since(a.since) < nodestate.NewFor, " new"}, {a.leads, " leader"}} {
		if word.said {
			text += word.text
		}
	}
	return text
}

func (a *agent) publish() {
	if a.hung || a.release.kind == silent || a.release.kind == noVolumes {
		return
	}
	text, every := a.report(), nodestate.RefreshEvery
	if a.phase == serving && time.Since(a.since) < nodestate.NewFor {
		every = nodestate.NewRefreshEvery - tick
	}
	if text == a.said && time.Since(a.saidAt) < every {
		return
	}
	if text != a.said && a.world.traced {
		a.world.log("%s %s (%s, version %d) says %s", a.node.Name, a.ID, a.State, a.TemplateVersion(), text)
	}
	state, reason, _ := strings.Cut(text, " ")
	a.said, a.saidAt = text, time.Now()
	a.Tags[nodestate.Tag] = nodestate.Report{State: nodestate.State(state), Reason: reason}.TagValue(a.saidAt.Add(a.clockOff))
}
