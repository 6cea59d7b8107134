package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/internal/cluster/decide"
	"nodeagent/cmd/ec2sim/sim"
)

const (
	timeout = 150 * time.Second
	// soak outlasts a release that dies.
	soak = 25 * time.Second
	// patience is far more than every wait of a command together.
	patience = time.Hour
)

// run is a seed's story: commands among faults, then an operator who mends the causes and runs them again.
func (w *world) run() {
	time.Sleep(lagLimit) // for the cluster to show in every read
	w.start = time.Now()
	w.planFaults()
	first := w.chooseRequest()
	commands := []*command{w.begin(first)}
	if !w.calm && first.From == "" && !first.namesSets() && w.maybe(25, twoCommands) {
		for range w.random.IntN(pick(w, 1, 15)) {
			w.advance()
		}
		second := w.chooseSecond(first)
		commands = append(commands, w.begin(second))
	}
	w.await()
	if w.calm {
		w.checkCalm(commands[0])
	}
	// After a restore has stopped, somebody restores the whole cluster, or ships a release.
	if c := commands[0]; c.restores() && (c.dead || c.err != nil) && len(commands) == 1 {
		next := c.request
		if next.Cluster, next.Groups = cluster, nil; len(c.Groups) != 1 || !w.maybe(70, twoCommands) {
			w.publish(len(w.releases)+1, release{kind: good})
			next = w.chooseRoll()
		}
		commands = append(commands, w.begin(next))
		w.await()
	}
	// A CI job runs it again at once, while the faults go on.
	for i, c := range commands {
		if (c.dead || c.err != nil) && !w.calm && w.chance(40) {
			commands[i] = w.begin(c.request)
			w.await()
		}
	}
	w.mend()
	w.rerun(commands)
	for _, c := range w.commands {
		c.dead = true
	}
	time.Sleep(2 * time.Minute) // for a killed command's lock to notice
}

func (w *world) selection() (s decide.Selection) {
	if w.chance(85) {
		s.Cluster = cluster
	}
	for _, n := range w.nodes {
		if s.Cluster == "" {
			s.Groups = append(s.Groups, n.Name)
		}
	}
	if s.Cluster != "" && w.chance(15) {
		s.Groups = []string{pick(w, w.nodes...).Name}
	}
	return s
}

func (w *world) chooseRoll() request {
	r := request{RollOptions: decide.RollOptions{Selection: w.selection(), Timeout: timeout, Soak: pick(w, 0, soak), All: w.chance(5)}}
	r.Rollback = w.chance(45)
	r.Surge = r.Rollback || w.chance(55)
	return r
}

func (w *world) chooseRestore() request {
	r := request{RollOptions: decide.RollOptions{Selection: w.selection(), Timeout: timeout}, Partial: true}
	if w.chance(35) {
		r.Groups = []string{w.nodes[0].Name}
	}
	r.Set = pick(w, "latest", "latest", w.start.Add(-time.Minute).UTC().Format(time.RFC3339))
	return r
}

func (w *world) chooseRequest() request {
	if w.chance(72) {
		kind := good
		if w.chance(45) {
			kind = pick(w, releases[1:]...)
		}
		w.publish(2, release{kind, w.between(0, 15*time.Second), w.chance(30)})
		w.note(kind)
		return w.chooseRoll()
	}
	r := w.chooseRestore()
	switch a := w.nodes[0].agents[0]; {
	case w.maybe(15, drill):
		r.Cluster, r.Groups, r.From = cluster, nil, "production"
		w.addSource()
	case w.maybe(12, lostRegion):
		var copies []string
		for _, n := range w.nodes {
			copies = append(copies, w.addCopy(n.agents[0]))
		}
		r.Cluster, r.Groups, r.Set = cluster, nil, strings.Join(copies, ",")
	case w.maybe(15, retagged):
		a.node.names[0] = "tables-" + a.node.Name
		a.volumes[0].Tags["Name"] = a.node.names[0]
	case w.maybe(10, addedVolume):
		w.addVolume(a, "index")
		w.backUp(a, w.start.Add(-time.Second))
	}
	return r
}

// addSource makes a cluster in another VPC, whose agents do nothing.
func (w *world) addSource() {
	for id, target := range w.nodes {
		n := w.addNode(sim.Group{VPC: "vpc-production"}, "production", id, []string{"data", "wal"}[:len(target.names)])
		n.Boot, w.source = nil, append(w.source, n.Name, n.agents[0].ID)
		for _, v := range n.agents[0].volumes {
			w.source = append(w.source, v.ID)
		}
	}
}

func (w *world) chooseSecond(first request) request {
	second := w.chooseRoll()
	if w.chance(40) {
		second = w.chooseRestore()
	} else if first.restores() {
		w.publish(len(w.releases)+1, release{kind: good})
	}
	// Without the lock, nothing keeps two commands apart.
	second.Cluster, second.ForceLock = cluster, w.chance(20)
	if first.Cluster == "" && !first.restores() || w.commands[0].lacksLock {
		w.await()
	}
	return second
}

// begin starts a command, and plans what befalls it.
func (w *world) begin(r request) *command {
	c := w.launch(r)
	if w.calm {
		return c
	}
	c.lacksLock = len(w.commands) == 1 && w.chance(8)
	if w.chance(50) {
		c.upset, c.upsetCountsChanges = pick(w, killed, killed, killed, interrupted, interrupted, frozen), w.chance(50)
		if c.upsetIn = 1 + w.random.IntN(pick(w, 40, 120)); c.upsetCountsChanges {
			c.upsetIn = 1 + w.random.IntN(pick(w, 8, 24))
		}
	}
	return c
}

func (w *world) await() {
	for begun := time.Now(); w.broken == "" && slices.ContainsFunc(w.commands, func(c *command) bool { return !c.done }); w.advance() {
		if time.Since(begun) > patience {
			w.violate("every command ends", "after %s", patience)
		}
	}
}

// mend stops the faults, and does what is plainly an operator's to do. It leaves what nodeagent has half done.
func (w *world) mend() {
	w.log("the faults stop")
	for _, m := range w.planned {
		if m.undo != nil {
			m.undo()
		}
	}
	w.rates, w.planned, w.cloud.Staleness = nil, nil, 0
	// After a release that has rewritten the data, the only way is forward.
	if w.releases[w.version()].kind != good || w.releases[2].kind == rewritesData {
		w.publish(len(w.releases)+1, release{kind: good})
	}
	for version, r := range w.releases {
		if r.kind == silent || r.kind == noVolumes || r.kind == hangs {
			w.releases[version] = release{kind: good} // for the instances that have yet to boot
		}
	}
	for _, v := range w.cloud.Volumes() {
		v.DeleteOnTermination = false
	}
	for _, n := range w.nodes {
		n.BusyWhileLaunching, n.Retains = false, false
		for _, a := range n.agents {
			a.badDrain, a.knowsNoHandover, a.clockOff, a.said = false, false, 0, ""
			if a.release.kind == silent {
				a.release.kind = good
			}
			if a.hung || a.release.kind == hangs || a.release.kind == noVolumes || a.State == "Terminating:Retained" {
				n.scaledAt = time.Now()
				w.cloud.Terminate(a.Instance)
			}
		}
	}
	w.advance()
}

// rerun runs each command that did not succeed again, a restore first, and requires the cluster to come to rest.
func (w *world) rerun(commands []*command) {
	succeeds := func(r request) bool {
		r.Soak, r.ForceLock, r.All = 0, false, false
		c := w.launch(r)
		w.await()
		return c.err == nil || w.broken != ""
	}
	whole := request{RollOptions: decide.RollOptions{Selection: decide.Selection{Cluster: cluster}, Timeout: timeout}}
	repair, surge := whole, whole
	repair.Repair, surge.Surge = true, true
	const tries = 3
	for _, c := range commands {
		for try := 0; c.restores() && (c.dead || c.err != nil) && !succeeds(c.request); try++ {
			if try == tries {
				w.violate("a restore that is run again finishes", "%s", c.name)
			}
			// It may say to end a surge first, or to finish the other restore. A drill needs an instance, to see its VPC.
			for begun := time.Now(); c.From != "" && time.Since(begun) < w.nodes[0].ListTime; {
				w.advance()
			}
			succeeds(surge)
			for _, other := range commands {
				if other != c && other.restores() {
					succeeds(other.request)
				}
			}
		}
	}
	rolled := slices.ContainsFunc(commands, func(c *command) bool { return !c.restores() && (c.dead || c.err != nil) })
	for try := 0; w.broken == "" && (rolled || w.restless() != ""); try++ {
		if try == tries {
			w.violate("a rerun brings the cluster to rest", "%s", w.restless())
		}
		if rolled = !succeeds(surge); rolled {
			succeeds(repair)
		}
		// A node that was scaled to zero has been left out of its restore.
		if last := w.commands[len(w.commands)-1]; last.err != nil && strings.Contains(last.err.Error(), "is unfinished") {
			restore := w.commands[slices.IndexFunc(w.commands, func(c *command) bool { return c.restores() })].request
			restore.Cluster, restore.Groups = cluster, nil
			succeeds(restore)
		}
	}
}

// restless describes what is left over, or is empty.
func (w *world) restless() string {
	for _, n := range w.nodes {
		staying := slices.DeleteFunc(w.cloud.Members(n.Group), func(i *sim.Instance) bool { return i.Target == "Terminated" || i.EndedBy != "" })
		if n.Desired != 1 || len(staying) != 1 || staying[0].Protected || staying[0].Tags["nodeagent:handover"] != "" || n.server() == nil {
			return fmt.Sprintf("%s has a capacity of %d and %d instances, or is protected, tagged or down", n.Name, n.Desired, len(staying))
		}
	}
	if w.lockHeld() {
		return "the lock is held"
	}
	return ""
}
