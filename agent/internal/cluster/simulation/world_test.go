package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/cmd/ec2sim/sim"
)

const (
	cluster = "db"
	// tick is how often the agents act.
	tick = 2 * time.Second
)

// What a cluster may be like, or come to.
const (
	sparesLaunching    = "scale-in spares a launching instance"
	drainsLaunching    = "an abandoned launch runs the terminate hook"
	busyWhileLaunching = "a launch makes the group busy"
	slowScaleIn        = "scale-in is slow"
	slowLaunch         = "a launch shows late"
	hookExpired        = "a hook expires"
	retained           = "an instance is retained"
	doomedVolume       = "a data volume has DeleteOnTermination"
	clockOff           = "a node's clock is off"
	oldAgent           = "an agent knows no handover"
	drainFailed        = "a drain fails"
	tookBack           = "the old instance takes its volumes back"
	retagged           = "a volume was retagged after the backup"
	addedVolume        = "a volume was added after the backup"
	drill              = "a restore from another cluster"
	lostRegion         = "a restore from another region's copies"
	twoCommands        = "two commands run at once"
)

var situations = []string{
	sparesLaunching, drainsLaunching, busyWhileLaunching, slowScaleIn, slowLaunch, hookExpired, retained, doomedVolume, clockOff,
	oldAgent, drainFailed, tookBack, retagged, addedVolume, drill, lostRegion, twoCommands,
}

// A world is one seed's account. Its goroutines never run at the same instant, so it needs no lock.
type world struct {
	seed   uint64
	random *rand.Rand
	start  time.Time
	cloud  *sim.Cloud
	nodes  []*node
	// source has the ids of another cluster's groups, instances and volumes, which nothing may change.
	source   []string
	commands []*command
	// releases is by template version, and published has when each version became the one to launch.
	releases  map[int]release
	published []publication
	// releasedAt has when each restored volume could first be selected.
	releasedAt map[string]time.Time
	faults
	// calm means that no fault is planned, so the outcome is known.
	calm bool

	events []string
	broken string
	traced bool
	trace  []string
}

type publication struct {
	version int
	at      time.Time
}

// A node is a group, and the truth about it.
type node struct {
	*sim.Group
	// names are the values of the tag Name by which its config selects volumes.
	names  []string
	agents []*agent
	// downSince is zero while a good read would show the node up.
	downSince time.Time
	// scaledAt is when somebody else last changed its capacity, or lost an instance of it.
	scaledAt time.Time
	// zeroAt is when it was last seen scaled to zero.
	zeroAt time.Time
	// restores has each restore whose volumes it has served on.
	restores []string
}

func (w *world) chance(percent int) bool { return w.random.IntN(100) < percent }

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.random.Int64N(int64(most-least)))
}

func pick[T any](w *world, options ...T) T { return options[w.random.IntN(len(options))] }

func (w *world) log(format string, args ...any) {
	if w.traced && w.broken == "" {
		w.trace = append(w.trace, fmt.Sprintf("%8.2f ", time.Since(w.start).Seconds())+fmt.Sprintf(format, args...))
	}
}

// note counts an event, once for each seed.
func (w *world) note(event string) {
	if !slices.Contains(w.events, event) {
		w.events = append(w.events, event)
	}
}

func (w *world) maybe(percent int, event string) bool {
	happens := w.chance(percent)
	if happens {
		w.note(event)
		w.log("%s", event)
	}
	return happens
}

func (w *world) violate(invariant, format string, args ...any) {
	if w.broken == "" {
		w.log("BROKEN: %s: %s", invariant, fmt.Sprintf(format, args...))
		w.broken = invariant
	}
}

func newWorld(seed uint64, traced bool) *world {
	w := &world{seed: seed, random: rand.New(rand.NewPCG(seed, 0)), start: time.Now(), cloud: sim.NewCloud(), traced: traced, releases: map[int]release{1: {kind: good}}}
	w.cloud.NoImages, w.calm, w.releasedAt = true, w.chance(15), map[string]time.Time{}
	template := sim.Group{
		MaxSize: 2, LaunchHook: "launch", TerminateHook: "drain", HeartbeatTimeout: 60, Version: pick(w, "1", "$Latest"),
		LaunchTime: w.between(time.Second, 8*time.Second), ShutdownTime: w.between(time.Millisecond, 4*time.Second),
		SparesLaunching: w.maybe(50, sparesLaunching), DrainsLaunching: w.maybe(50, drainsLaunching),
		BusyWhileLaunching: !w.calm && w.maybe(8, busyWhileLaunching), Retains: !w.calm && w.chance(15),
	}
	if w.maybe(50, slowScaleIn) {
		template.ScaleInTime = w.between(time.Second, 20*time.Second)
	}
	if w.maybe(40, slowLaunch) {
		template.ListTime = w.between(time.Second, 20*time.Second)
	}
	volumes := pick(w, []string{"data"}, []string{"data", "wal"})
	for n := range pick(w, 1, 2, 2, 2, 3) {
		w.nodes = append(w.nodes, w.addNode(template, cluster, n, volumes))
	}
	w.published = []publication{{1, w.start}}
	return w
}

// addNode makes a node that has served for an hour, and has a backup set.
func (w *world) addNode(g sim.Group, cluster string, id int, volumes []string) *node {
	g.Name, g.Tags = fmt.Sprint(cluster, "-", id), map[string]string{"nodeagent:cluster": cluster, "node_id": fmt.Sprint(id)}
	n := &node{Group: w.cloud.AddGroup(&g)}
	a := &agent{world: w, node: n, Instance: w.cloud.Launch(n.Group), release: release{kind: good}, phase: serving, since: w.start.Add(-time.Hour), leads: id == 0}
	a.State, a.Launched, n.agents = "InService", a.since, []*agent{a}
	for _, name := range volumes {
		w.addVolume(a, name)
	}
	a.publish()
	w.backUp(a, w.start.Add(-time.Hour+time.Duration(id)*time.Second))
	n.Boot = func(instance *sim.Instance) {
		n.agents = append(n.agents, &agent{world: w, node: n, Instance: instance, release: w.releases[instance.TemplateVersion()], since: time.Now()})
	}
	return n
}

func device(index int) string { return "/dev/sd" + string(rune('f'+index)) }

func (w *world) addVolume(a *agent, name string) {
	v := &sim.Volume{Tags: map[string]string{"Name": name + "-" + a.node.Name}}
	_ = w.cloud.AddVolume(v) // with no image and no machine, neither can fail
	_ = w.cloud.Attach(v, a.Instance, device(len(a.volumes)))
	a.volumes, a.node.names = append(a.volumes, v), append(a.node.names, v.Tags["Name"])
}

// setTags has the tags of each label, since to pack one takes longer than most seeds.
var setTags sync.Map

func (w *world) label(a *agent) backupset.Label {
	label := backupset.Label{ID: fmt.Sprint("set-", len(w.cloud.Snapshots())), Group: a.node.Name, Cluster: a.node.Tags["nodeagent:cluster"], Kind: backupset.Scheduled}
	label.Zone = sim.Zone
	for i, v := range a.volumes {
		label.Members = append(label.Members, backupset.Member{
			Name: []string{"data", "wal", "index"}[i], Volume: v.ID, Device: device(i), Selector: map[string]string{"Name": a.node.names[i]}, Type: "gp3",
		})
	}
	return label
}

func tagsOf(label backupset.Label) map[string]string {
	key := fmt.Sprint(label)
	tags, known := setTags.Load(key)
	if !known {
		tags, _ = label.Tags() // three volumes fit
		setTags.Store(key, tags)
	}
	return tags.(map[string]string)
}

func (w *world) backUp(a *agent, at time.Time) {
	tags := tagsOf(w.label(a))
	for _, v := range a.volumes {
		w.cloud.AddSnapshot(&sim.Snapshot{Volume: v.ID, Tags: tags, State: "completed", Started: at})
	}
}

// addCopy gives a node the copy of a set whose volumes and zone are in another region, and returns its id.
func (w *world) addCopy(a *agent) string {
	set := backupset.Set{Label: w.label(a), Time: w.start.Add(-2 * time.Hour), Snapshots: map[string]backupset.Snapshot{}}
	set.Zone = "eu-west-3a"
	for i := range set.Members {
		set.Members[i].Volume = fmt.Sprint("vol-0fa", i)
	}
	for _, member := range set.Members {
		set.Snapshots[member.Volume] = backupset.Snapshot{Tags: tagsOf(set.Label)}
		w.cloud.AddSnapshot(&sim.Snapshot{Volume: "vol-ffffffff", Tags: set.CopyTags(member.Volume, "eu-west-3"), State: "completed", Started: w.start})
	}
	return set.ID
}

// publish makes a version the one that every group launches.
func (w *world) publish(version int, r release) {
	if _, known := w.releases[version]; !known {
		w.releases[version] = r
	}
	w.log("the template is now version %d: %s", version, w.releases[version].kind)
	w.published = append(w.published, publication{version, time.Now()})
	for _, n := range w.nodes {
		if n.LatestVersion, n.LaunchError = version, ""; n.Version != "$Latest" {
			n.Version = fmt.Sprint(version)
		}
		if w.releases[version].kind == cannotLaunch {
			n.LaunchError = "The image does not exist."
		}
	}
}

func (w *world) version() int { return w.published[len(w.published)-1].version }

// wanted reports whether a version that passes a test has been the one to launch at any time since.
func (w *world) wanted(since time.Time, test func(version int) bool) bool {
	for i, p := range w.published {
		if test(p.version) && (i == len(w.published)-1 || w.published[i+1].at.After(since)) {
			return true
		}
	}
	return false
}

// advance lets a tick pass.
func (w *world) advance() {
	time.Sleep(tick + w.between(0, time.Millisecond))
	w.befall()
	for _, n := range w.nodes {
		n.agents = slices.DeleteFunc(n.agents, func(a *agent) bool {
			w.checkEnding(a)
			return a.State == "Terminated"
		})
		for _, a := range n.agents {
			a.step()
		}
		w.watch(n)
	}
}
