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

// RollOptions say what to roll. Rollback implies Surge.
type RollOptions struct {
	Selection
	All, DryRun, Surge, Rollback, Repair bool
	// Approved are the instances that a repair may end.
	Approved []string
	// Locked means that no other command is at work on the cluster, so what is half done is left over.
	Locked        bool
	Soak, Timeout time.Duration
}

// RollNode is one group's part in a roll.
type RollNode struct {
	Group    string `json:"group"`
	Instance string `json:"instance"`
	// Current is what the instance was launched from, and Wanted what its group launches now.
	Current string `json:"current"`
	Wanted  string `json:"wanted"`
	// Result is up-to-date, to-replace, replaced or failed, or skipped for a node that a repair leaves alone.
	Result      string  `json:"result"`
	Replacement string  `json:"replacement,omitempty"`
	Seconds     float64 `json:"seconds,omitempty"`
	// OutOfServiceSeconds is the part of Seconds from the old instance's termination or handover until the
	// replacement was seen InService.
	OutOfServiceSeconds float64 `json:"out_of_service_seconds,omitempty"`
}

// The values of RollNode.Result.
const (
	upToDate  = "up-to-date"
	ToReplace = "to-replace"
	replaced  = "replaced"
	failed    = "failed"
	skipped   = "skipped"
)

// A peer is a node of the cluster, as it was when the roll began.
type peer struct {
	RollNode
	chosen bool
	// target is what its group launched then, and first the instance that served.
	target   view.Launch
	first    string
	outdated bool
	// published and volumes are what a silent replacement is held to. silent means that the old release is so too.
	published, silent bool
	volumes           []string
	// failedLaunches has the group's failed activities so far. It is nil until they have been read.
	failedLaunches map[string]bool
}

// Roll replaces the nodes that are out of date, and stops at the first failure.
type Roll struct {
	memory
	options RollOptions
	// peers are fixed once two reads agree on them. nodes are the chosen ones, in the order of the plan.
	peers, nodes []*peer
	// resumed means that it has taken up a handover, which comes before the plan.
	fixed, planned, resumed bool
	// turns are the replacements in progress: one, or in a repair several.
	turns []*turn
	// releaseGroup is the group whose new instance the roll is judging, and so where a failure points to the release.
	releaseGroup string
}

// NewRoll makes a roll that has seen nothing yet.
func NewRoll(options RollOptions) *Roll {
	options.Surge = options.Surge || options.Rollback
	query := options.Query()
	query.Instances, query.Thorough, query.EveryTemplate = true, true, options.Surge && !options.DryRun
	query.Volumes = view.VolumeQuery{Restoring: true, DeletedWithInstance: true}
	return &Roll{memory: newMemory(query, options.Timeout), options: options}
}

// Query reads the volumes, and the rest of a cluster that was not named, only for a thorough look.
func (r *Roll) Query() view.Query {
	q := r.query
	if !q.Thorough {
		q.Volumes, q.Related = view.VolumeQuery{}, nil
	}
	return q
}

// Nodes returns what has become of each chosen group, or nil if the roll has made no plan.
func (r *Roll) Nodes() (nodes []RollNode) {
	for _, n := range r.nodes {
		if r.planned || r.resumed {
			nodes = append(nodes, n.RollNode)
		}
	}
	return nodes
}

// Decide is one pass.
func (r *Roll) Decide(v view.View, interrupt error) Step {
	return r.decide(v, interrupt, r.next, r.stop)
}

func (r *Roll) next() *Step {
	if step := r.fixPeers(); step != nil {
		return step
	}
	r.judgeSilence()
	r.warnOfFailedDrains()
	// A turn in which nothing has been asked for is chosen afresh, since a node may have fallen ill or become the leader.
	r.turns = slices.DeleteFunc(r.turns, func(t *turn) bool { return !r.begun(t) })
	for _, p := range r.peers {
		if !r.inTurn(p) && p.Result != replaced {
			r.assess(p)
		}
	}
	if len(r.turns) > 0 && !r.turns[0].repair {
		return r.advance(r.turns[0])
	}
	for _, stage := range []func() *Step{r.refuseUnfinishedRestores, r.resumeHandover, r.plan, r.preview, r.resumeSurge, r.repair, r.replaceNext} {
		if step := stage(); step != nil {
			return step
		}
	}
	return r.finish()
}

func (r *Roll) fixPeers() *Step {
	if r.fixed {
		return nil
	}
	chosen, groups, err := r.options.Pick(&r.view)
	if r.options.Surge {
		err = cmp.Or(err, r.view.Denied[view.Instances]) // a surge must know who holds the volumes
	}
	if err = cmp.Or(err, r.view.Denied[view.Versions]); err != nil {
		return fail(err)
	}
	before := r.peers
	r.peers, r.nodes, r.query.Related = nil, nil, nil
	for _, g := range groups {
		serving, _ := g.Serving()
		r.peers = append(r.peers, &peer{RollNode: RollNode{Group: g.Name}, target: g.Launch, first: serving.ID, outdated: g.Launch.Outdates(oldInstance(g))})
		if cluster := g.Tags[view.ClusterTag]; r.options.Cluster == "" && cluster != "" && !slices.Contains(r.query.Related, cluster) {
			r.query.Related = append(r.query.Related, cluster)
		}
	}
	agree := slices.EqualFunc(before, r.peers, func(a, b *peer) bool { return a.Group == b.Group && a.target.Equal(b.target) })
	if !agree && (!r.options.DryRun || before == nil && r.query.Related != nil) {
		r.query.Thorough = true
		return lookAgain()
	}
	for _, g := range chosen {
		p := r.peers[slices.IndexFunc(groups, func(other view.Group) bool { return other.Name == g.Name })]
		p.chosen, r.nodes = true, append(r.nodes, p)
	}
	r.fixed, r.query.Groups = true, groupNames(groups)
	return nil
}

func (r *Roll) group(p *peer) view.Group {
	g, _ := r.view.Group(p.Group)
	return g
}

func (r *Roll) inTurn(p *peer) bool {
	return slices.ContainsFunc(r.turns, func(t *turn) bool { return t.peer == p })
}

// assess judges the node's instance, which Auto Scaling may have replaced since the roll began.
func (r *Roll) assess(p *peer) {
	g := r.group(p)
	old := oldInstance(g)
	if old.ID != p.Instance || p.Wanted == "" || r.view.Query.Thorough {
		p.Instance = old.ID
		p.Current, p.Wanted = p.target.Compare(old)
	}
	switch {
	// What comes into an empty group is up to date, and what has come since the roll began is new enough for --all.
	case (!r.options.All || p.first != "" && old.ID != p.first) && (old.ID == "" || !p.target.Outdates(old)):
		p.Result = upToDate
	case r.options.Repair && !r.repairable(p, g):
		p.Result = skipped
	default:
		p.Result = ToReplace
	}
}

func (r *Roll) due() []*peer {
	return slices.DeleteFunc(slices.Clone(r.nodes), func(p *peer) bool { return p.Result != ToReplace })
}

// stuck reports whether a node's only instance is launching, and will not come into service as it should.
// One that holds its volumes and has not failed is only slow.
func stuck(p *peer, g view.Group) bool {
	m, _ := g.Only()
	return instanceStuck(m, p.target)
}

func instanceStuck(m view.Member, target view.Launch) bool {
	return launchingFailed(m) || m.Launching() && m.Listed && len(m.DataVolumes) == 0 && !target.For(m).Symbolic() && target.Outdates(m)
}

// The order of turns. Every other node would wait for a troubled one, and a leader that goes last causes one election.
const (
	rankResumed = iota
	rankStuck
	rankTroubled
	rankUsual
	rankLeader
)

func (r *Roll) rank(p *peer) int {
	g := r.group(p)
	switch old := oldInstance(g); {
	case midSurge(g) || old.InHandover():
		return rankResumed
	case p.Result != ToReplace:
	case stuck(p, g):
		return rankStuck
	case !old.Well() && !old.Reports(nodestate.Starting, nodestate.Ready):
		return rankTroubled
	case old.Report.HealthyAnd(nodestate.WordLeader) && len(r.options.Groups) == 0:
		return rankLeader
	}
	return rankUsual
}

func (r *Roll) byRank(a, b *peer) int { return cmp.Compare(r.rank(a), r.rank(b)) }

// replaceNext starts the next turn, once each chosen group has one instance in service.
func (r *Roll) replaceNext() *Step {
	due := r.due()
	if len(due) == 0 {
		return nil
	}
	p := slices.MinFunc(due, r.byRank)
	g := r.group(p)
	if !stuck(p, g) {
		if step := r.awaitWhole(r.nodes); step != nil {
			return step
		}
	}
	return r.advance(r.newTurn(p, g))
}

// awaitWhole waits, rather than fails, so that a second roll goes on where the first was stopped.
func (r *Roll) awaitWhole(nodes []*peer) (step *Step) {
	for _, p := range nodes {
		g := r.group(p)
		only, _ := g.Only()
		switch _, serving := g.Serving(); {
		case launchingFailed(only):
			r.releaseGroup = g.Name
			return fail(fmt.Errorf("%s: %w", g.Name, nodeIsDown(only)))
		case !serving && step == nil:
			step = r.wait("%s to have one healthy InService instance (%s)%s", g.Name, g.Summary(), r.lastLaunchFailure(g))
		}
	}
	return step
}

// finish lets the roll end well only if the chosen nodes are well, and those that came during it have soaked.
func (r *Roll) finish() *Step {
	judged := slices.DeleteFunc(slices.Clone(r.nodes), func(p *peer) bool { return p.Result != replaced })
	changed := len(judged) > 0
	if !changed || !r.options.Repair {
		judged = r.nodes
	}
	for _, p := range judged {
		g := r.group(p)
		if m, found := g.Only(); !changed && (found && !m.InService() && !m.Launching() && m.Lifecycle != unlisted || g.Desired == 0) {
			return fail(fmt.Errorf("%s is not in service (%s)", g.Name, g.Summary()))
		}
	}
	if step := r.awaitWhole(judged); step != nil {
		return step
	}
	for _, p := range judged {
		g := r.group(p)
		m, _ := g.Serving()
		switch {
		case m.ID != p.first && !r.history(m.ID).soaked:
			if step := r.soak(g, m); step != nil {
				return inGroup(g, step)
			}
		case ill(m) && (!changed && m.Listed || r.lasted("ill", m.ID, illLimit)), !changed && m.Report.HealthyAnd(nodestate.WordFailing) && r.lasted("ill", m.ID, illLimit):
			return r.notWell(g, m)
		case !m.Well():
			return r.wait("%s (%s) to be in service and healthy", g.Name, m)
		}
	}
	if !r.twice("finished", "") {
		return lookAgain()
	}
	return &Step{Done: true}
}

func inGroup(g view.Group, step *Step) *Step {
	if step.Err != nil {
		step.Err = fmt.Errorf("%s: %w", g.Name, step.Err)
	}
	return step
}

// stop backs out of a surge first. Otherwise it ends the roll.
func (r *Roll) stop(err error) *Step {
	if len(r.turns) > 0 {
		t := r.turns[0]
		if i := slices.IndexFunc(r.turns, func(t *turn) bool { return t.erred }); i >= 0 {
			t = r.turns[i]
		}
		if r.begun(t) || t.erred && t.asked {
			if err = r.stopTurn(t, err); err == nil {
				return lookAgain()
			}
			err = fmt.Errorf("%s: %w", t.Group, err)
			if t.chosen && t.Result != upToDate {
				t.Result = failed
			}
		}
	}
	r.warnOfTemplate()
	if r.planned && !r.options.DryRun {
		err = fmt.Errorf("%w; no further node was terminated", err)
	}
	return fail(err)
}

// warnOfTemplate says who would still launch the release that the roll has stopped at.
func (r *Roll) warnOfTemplate() {
	var names []string
	for _, p := range r.peers {
		if (p.outdated || p.Group == r.releaseGroup || r.options.All && p.chosen) && p.target.Equal(r.group(p).Launch) {
			names = append(names, p.Group)
		}
	}
	if r.releaseGroup != "" && len(names) > 0 && r.interrupt == nil {
		r.warn("template", "%s would still launch the new template, so the next instance to die there gets this release; if it is bad, put the last good template back",
			listSome(names, ", "))
	}
}

// preview ends a dry run. It says what the first turn would do, and for whom it would wait.
func (r *Roll) preview() *Step {
	if !r.options.DryRun {
		return nil
	}
	due := r.due()
	for _, p := range r.nodes {
		g := r.group(p)
		switch _, serving := g.Serving(); {
		case r.options.Repair || oldInstance(g).InHandover() || p.Result == ToReplace && (stuck(p, g) || r.resumable(p, g)):
		case midSurge(g):
			return fail(fmt.Errorf("%s is in the middle of a surge (%s), so a roll would first return it to one instance", g.Name, g.Summary()))
		case !serving:
			return fail(fmt.Errorf("%s is not whole (%s), so a roll would wait for it first", g.Name, g.Summary()))
		}
	}
	for i, p := range due {
		if i > 0 && !r.options.Repair {
			break
		}
		t := r.newTurn(p, r.group(p))
		r.info(p.Group, "roll would %s", strings.Join(r.outline(t), ", then "))
		if down := r.peersDown(p.Group); down != "" && !t.stuck && !t.repair {
			r.warn("gate", "a roll would start by waiting for %s to be in service and healthy, before %s is replaced", down, p.Group)
		}
	}
	r.turns = nil
	r.warnOfOutsiders()
	return &Step{Done: true}
}

func nodeIsDown(m view.Member) error {
	return problem.New("the node is down, since its replacement has failed (%s)", m).WithRemedy("run `nodeagent status` on it, or see its console output")
}
