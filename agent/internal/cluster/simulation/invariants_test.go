package simulation

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/cmd/ec2sim/sim"
)

// The changes that a command can make.
var actions = []string{
	"Terminate", "Terminate and shrink", "CompleteLifecycleAction", "SetInstanceProtection", "SetDesiredCapacity",
	"CreateTags", "DeleteTags", "CreateVolume", "PutParameter", "a repair ends a node",
}

// The ways in which a command ends, by a part of its error.
var outcomes = []string{
	"roll succeeds", "restore succeeds", "timed out", "has taken the lock", "did not stay healthy", "the new instance has failed",
	"could not launch", "has changed during the roll", "something else set the desired capacity", "did not begin the handover",
	"its drain failed", "the old version did not start again", "in reserve", "waits for volumes that", "DeleteOnTermination", "is unfinished",
}

// server returns the instance that truly serves the node, or nil.
func (n *node) server() *agent {
	for _, a := range n.agents {
		if a.serves() && a.State == "InService" {
			return a
		}
	}
	return nil
}

// looksUp is what a good read would show.
func (n *node) looksUp() bool {
	return n.Desired > 0 && slices.ContainsFunc(n.agents, func(a *agent) bool {
		healthy := strings.HasPrefix(a.said, "healthy") && !strings.Contains(a.said, "failing") && a.clockOff > -15*time.Minute
		return a.State == "InService" && (healthy || a.Tags[nodestate.Tag] == "" && len(a.volumes) > 0)
	})
}

func (n *node) scaledAway() bool {
	return n.Desired == 0 && !slices.ContainsFunc(n.agents, func(a *agent) bool { return a.State == "Standby" })
}

func (w *world) watch(n *node) {
	for _, c := range w.commands {
		if n.scaledAway() && c.changed[0].IsZero() {
			c.absent = append(c.absent, n)
		}
	}
	if n.scaledAway() {
		n.zeroAt = time.Now()
	}
	if n.looksUp() {
		n.downSince = time.Time{}
	} else if n.downSince.IsZero() {
		n.downSince = time.Now()
	}
	for _, a := range n.agents {
		if a.State == "Terminating:Retained" {
			w.note(retained)
		}
		if a.retiredSince.IsZero() && slices.ContainsFunc(a.volumes, isRetired) {
			a.retiredSince = time.Now()
		}
	}
}

func isRetired(v *sim.Volume) bool { return v.Tags[backupset.TagRetired] != "" }

// couldSee reports whether something that has been so since a time must have shown in one of the command's last two looks.
func (c *command) couldSee(since time.Time) bool { return !since.IsZero() && since.Before(c.horizon()) }

func (c *command) horizon() time.Time { return c.looks[1].Add(-lagLimit) }

func (w *world) agent(id string) *agent {
	for _, n := range w.nodes {
		if i := slices.IndexFunc(n.agents, func(a *agent) bool { return a.ID == id }); i >= 0 {
			return n.agents[i]
		}
	}
	return nil
}

// perform makes a call, and checks what it changes.
func (w *world) perform(c *command, call sim.DirectCall, staleness time.Duration) *sim.Fault {
	var target *agent
	name, served := call.Action, false
	if !isRead(name) && name != "PutParameter" {
		if target = w.agent(call.Form.Get("InstanceId") + call.Form.Get("ResourceId.1")); target != nil {
			served = target.serves() && target.State == "InService"
		}
	}
	failure := call.Make(staleness)
	// A pass may read the groups twice, the second time for the rest of their cluster.
	if name == "DescribeAutoScalingGroups" && (c.lastRead != name || c.blind) {
		if !c.blind {
			c.looks[1], c.passes = c.looks[0], c.passes+1
		}
		c.looks[0], c.blind = time.Now(), false
	}
	if strings.HasPrefix(name, "Describe") {
		c.lastRead = name
	}
	if failure != nil || isRead(name) {
		return failure
	}
	if strings.HasPrefix(name, "Terminate") {
		name = map[string]string{"true": "Terminate and shrink", "false": "Terminate"}[call.Form.Get("ShouldDecrementDesiredCapacity")]
	}
	if w.note(name); name == "PutParameter" {
		return nil
	}
	w.checkChange(c, call)
	if name == "SetDesiredCapacity" && call.Form.Get("DesiredCapacity") == "2" {
		w.checkRaise(call.Form.Get("AutoScalingGroupName"))
	}
	if target != nil && name != "DeleteTags" && target.holdsDoomedVolume() {
		w.violate("no volume is lost", "%s ends %s", c.name, target.ID)
	}
	if target != nil && !c.restores() && name != "DeleteTags" {
		w.checkTakeDown(c, target, name, served)
	}
	if c.restores() && name == "DeleteTags" && call.Form.Get("Tag.1.Key") == backupset.TagPending {
		for _, values := range call.Form {
			w.releasedAt[values[0]] = cmp.Or(w.releasedAt[values[0]], time.Now())
		}
		w.checkRelease(c)
	}
	return nil
}

func (w *world) checkChange(c *command, call sim.DirectCall) {
	for _, values := range call.Form {
		if slices.Contains(w.source, values[0]) {
			w.violate("a restore changes nothing of its source", "%s %s", call.Action, values[0])
		}
	}
	if c.changed[1] = time.Now(); c.changed[0].IsZero() {
		c.changed[0] = time.Now()
	}
	// A call that was on its way may land just after the lock has moved.
	const inFlight = 12 * time.Second
	for _, other := range w.commands {
		if other != c && c.locks() && other.locks() && other.changed[0].After(c.changed[0]) && time.Since(other.changed[0]) > inFlight {
			w.violate("one command changes a cluster at a time", "%s went on after %s", c.name, other.name)
		}
	}
	for _, n := range w.nodes {
		var runs []string
		for _, name := range n.names {
			for _, v := range w.selectable(name) {
				// A volume that the set does not cover stays as it is.
				if run := v.Tags[backupset.TagRestore]; !strings.HasPrefix(name, "index") {
					runs = append(runs, run)
				}
			}
		}
		if len(runs) > len(n.names) || len(slices.Compact(runs)) > 1 {
			w.violate("no node can select a mix of volumes", "%s: %q", n.Name, runs)
		}
	}
}

// checkRaise judges the start of a surge. From then on, a terraform apply would end an instance that has no protection.
func (w *world) checkRaise(group string) {
	for _, n := range w.nodes {
		if a := n.server(); n.Name == group && a != nil && !a.Protected {
			w.violate("a surge protects the serving instance first", "%s", a.ID)
		}
	}
}

// checkTakeDown judges a roll's call that ends an instance, or asks it to hand over.
func (w *world) checkTakeDown(c *command, a *agent, name string, served bool) {
	handsBack := a.node.hasReserve() && a.phase != inReserve && a.Tags[nodestate.HandoverTag] == ""
	switch {
	case c.couldSee(a.retiredSince) && len(a.volumes) > 0:
		w.violate("no data is rolled back unasked", "%s ends %s, which holds a retired volume", c.name, a.ID)
	case c.Repair && !handsBack:
		if w.note("a repair ends a node"); served && c.couldSee(a.since) && a.said == a.health() && c.couldSee(a.saidAt) {
			w.violate("a repair spares a healthy node", "%s", a.ID)
		}
	case name == "Terminate and shrink" && a.node.hasReserve():
		w.checkReserveEnds(c, a)
	}
	if !served || c.Repair || handsBack {
		return
	}
	if c.deniedStates {
		w.violate("a denied read holds the gate", "%s ends %s", c.name, a.ID)
	}
	for _, peer := range w.nodes {
		// Once the template has changed, a silent instance with no volume looks like a node that has always been so.
		if peer == a.node || !c.gates(peer) || peer.hasBareInstance() && len(w.published) > 2 {
			continue
		}
		if c.couldSee(peer.downSince) {
			w.violate("no roll takes down a serving node while another is down", "%s ends %s while %s is down", c.name, a.ID, peer.Name)
		}
		if other := peer.server(); other != nil && other.release.doomed() && c.couldSee(other.Launched) && c.Soak > 0 && len(w.published) == 2 {
			w.violate("a bad release stops at one node", "%s ends %s while %s has it", c.name, a.ID, other.ID)
		}
	}
	if !c.All && !w.wanted(c.horizon(), func(v int) bool { return v != a.TemplateVersion() }) {
		w.violate("no node is ended for a withdrawn template", "%s is up to date", a.ID)
	}
	for _, other := range a.node.agents {
		if other != a && other.State == "Pending:Wait" && name != "Terminate" && !w.wanted(c.horizon(), func(v int) bool { return v == other.TemplateVersion() }) {
			w.violate("no node is ended for a withdrawn template", "%s is of version %d", other.ID, other.TemplateVersion())
		}
		if other != a && other.State == "Pending:Wait" && name != "Terminate" && other.release.kind == wrongNode {
			w.violate("no handover goes to one that waits for a peer", "%s", other.ID)
		}
	}
}

// checkHandover judges an instance that begins its handover late. A roll that nothing hinders has had time to withdraw it.
func (w *world) checkHandover(a *agent) {
	c := w.commands[0]
	hindered := len(w.commands) > 1 || len(w.rates) > 0 || slices.Contains(w.events, blinded) || c.done || !c.frozenUntil.IsZero()
	for _, peer := range w.nodes {
		if !hindered && c.gates(peer) && peer != a.node && !peer.downSince.IsZero() && time.Since(peer.downSince) > 30*time.Second {
			w.violate("no roll takes down a serving node while another is down", "%s hands over while %s is down", a.ID, peer.Name)
		}
	}
}

func (n *node) hasBareInstance() bool {
	return slices.ContainsFunc(n.agents, func(a *agent) bool { return a.release.kind == noVolumes })
}

func (n *node) hasReserve() bool {
	return slices.ContainsFunc(n.agents, func(a *agent) bool { return a.handover != "" && a.Protected })
}

func (w *world) checkReserveEnds(c *command, old *agent) {
	for _, a := range old.node.agents {
		if a != old && len(a.volumes) > 0 && a.release.doomed() && c.Soak > 0 {
			w.violate("the reserve stays until the new instance has soaked", "%s is ended for %s", old.ID, a.ID)
		}
	}
}

// checkEnding judges an instance that Auto Scaling has picked by itself.
func (w *world) checkEnding(a *agent) {
	if a.EndedBy == "" || a.judged {
		return
	}
	a.judged = true
	w.log("%s %s is ended by %s", a.node.Name, a.ID, a.EndedBy)
	if a.EndedBy == sim.ByAbandon && len(a.Verdicts) == 0 && !a.release.abandons {
		w.note(hookExpired)
	}
	restoring := slices.ContainsFunc(w.commands, func(c *command) bool { return c.restores() })
	// Once somebody else has scaled the group, or an instance of it has died, Auto Scaling may pick before roll can protect.
	if a.EndedBy == sim.ByScaleIn && a.serves() && !a.node.hasReserve() && !restoring && time.Since(a.node.scaledAt) > time.Minute && time.Since(a.node.zeroAt) > time.Minute {
		w.violate("scale-in never takes the serving instance", "%s", a.ID)
	}
}

// checkStart judges the volumes that an instance starts to serve on.
func (w *world) checkStart(a *agent) {
	run := a.volumes[0].Tags[backupset.TagRestore]
	for i, v := range a.volumes {
		if v.Tags[backupset.TagRestore] != run && !strings.HasPrefix(a.node.names[i], "index") {
			w.violate("no node serves on a mix of volumes", "%s", a.ID)
		}
	}
	if slices.ContainsFunc(a.node.agents, func(other *agent) bool { return other != a && other.serves() && other.State == "InService" }) {
		w.violate("no node is served twice", "%s", a.ID)
	}
	if run == "" || slices.Contains(a.node.restores, run) {
		return
	}
	a.node.restores = append(a.node.restores, run)
	// A rerun resumes. It starts afresh only after the end of a restore, another restore or a newer backup, or with other groups.
	var asked []*command
	afresh := slices.ContainsFunc(w.events, func(event string) bool {
		return event == twoCommands || event == backedUp || event == scaledToZero || event == standby
	})
	for _, c := range w.commands {
		resumes := slices.ContainsFunc(asked, func(earlier *command) bool { return earlier.plan == nil })
		if c.restores() && (!resumes || afresh) {
			asked = append(asked, c)
		} else if c.restores() {
			asked[len(asked)-1] = c
		}
	}
	if len(a.node.restores) > len(asked) {
		w.violate("no data is rolled back unasked", "%s is on its restore number %d", a.node.Name, len(a.node.restores))
	}
}

// checkRelease judges the moment at which a restore of several groups lets them select their new volumes.
func (w *world) checkRelease(c *command) {
	covered := slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool { return !c.covers(n) || !c.gates(n) })
	for _, n := range covered {
		for _, a := range n.agents {
			if len(covered) > 1 && a.State != "Terminated" && a.phase != stopped && slices.ContainsFunc(a.volumes, isRetired) {
				w.violate("no restored member meets an old one", "%s still runs", a.ID)
			}
		}
	}
}

// checkRestored judges a restore that is about to exit 0.
func (w *world) checkRestored(c *command) {
	if slices.ContainsFunc(c.plan, func(id string) bool { return !w.releasedAt[id].Equal(w.releasedAt[c.plan[0]]) }) {
		w.violate("several groups go back together", "%s", c.plan)
	}
	for _, n := range w.nodes {
		if !c.covers(n) || !c.gates(n) {
			continue
		}
		own := slices.DeleteFunc(w.cloud.Volumes(), func(v *sim.Volume) bool { return !slices.Contains(c.plan, v.ID) || v.Tags["Name"] != n.names[0] })
		if len(own) != 1 || !slices.Contains(n.restores, own[0].Tags[backupset.TagRestore]) {
			w.violate("exit 0 means that the node has served on the restored volumes", "%s", n.Name)
			return
		}
		if c.namesSets() && !slices.Contains(strings.Split(c.Set, ","), own[0].Tags[backupset.TagRestoredFrom]) {
			w.violate("a restore takes the set that was named", "%s", n.Name)
		}
		for _, a := range n.agents {
			if a.State == "InService" && c.couldSee(a.retiredSince) && !isRetired(own[0]) {
				w.violate("exit 0 means that no instance in service holds a retired volume", "%s", a.ID)
			}
		}
		if c.From != "" && c.couldSee(n.downSince) {
			w.violate("exit 0 means that a drill came up healthy", "%s", n.Name)
		}
	}
}

func (w *world) checkExit(c *command) {
	switch {
	case c.err != nil:
		for _, outcome := range outcomes {
			if strings.Contains(c.err.Error(), outcome) {
				w.note(outcome)
			}
		}
		return
	case c.restores():
		w.note("restore succeeds")
		return
	}
	w.note("roll succeeds")
	for _, n := range w.nodes {
		a := n.server()
		switch {
		case !c.covers(n) || !c.gates(n) || c.Repair:
		// With no predecessor and no peer to compare it with, a silent instance passes.
		case n.hasBareInstance() && (len(w.commands) > 1 || !n.scaledAt.IsZero()):
		case c.couldSee(n.downSince):
			w.violate("exit 0 means that every node is well", "%s", n.Name)
		case a == nil:
		case !w.wanted(c.started.Add(-2*time.Minute), func(v int) bool { return v == a.TemplateVersion() }):
			w.violate("exit 0 means that every node is up to date", "%s", a.ID)
		case a.release.doomed() && c.Soak > 0 && !c.changed[0].IsZero() && a.Launched.After(c.changed[0]):
			w.violate("exit 0 means that every replacement has soaked", "%s", a.ID)
		}
	}
}

// checkCalm knows what must come of a command that nothing disturbs.
func (w *world) checkCalm(c *command) {
	r := w.releases[w.version()]
	// Without a soak, a release that dies is seen only by luck. A surge needs the new instance to publish.
	switch fine := r.kind == good || r.kind == silent && !c.Surge; {
	case fine && (c.err != nil || w.restless() != ""):
		w.violate("an undisturbed command succeeds", "%v; %s", c.err, w.restless())
	case fine || r.doomed() && c.Soak == 0:
	case c.err == nil:
		w.violate("a bad release fails the roll", "%s", r.kind)
	case r.kind == rewritesData || !c.Rollback && (!c.Surge || r.doomed() || r.kind == configureFails):
	case w.restless() != "" || slices.ContainsFunc(c.first, func(a *agent) bool { return a.node.server() != a }):
		w.violate("a bad release undoes itself", "%s", w.restless())
	}
}

// lockHeld reports whether the last command that took the lock, and ended by itself, has left it taken.
func (w *world) lockHeld() bool {
	values := w.cloud.ParameterVersions("/nodeagent/lock/" + cluster)
	if len(values) == 0 || len(w.rates) > 0 {
		return false
	}
	var last struct{ Kind string }
	return json.Unmarshal([]byte(values[len(values)-1]), &last) != nil || last.Kind != "free"
}
