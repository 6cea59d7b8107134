package decide

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/cluster/view"
	"nodeagent/internal/problem"
)

const (
	// listingWait is how long a new volume may stay unlisted before it counts as gone. Stopping too early is
	// harmless: the next run finds the volume.
	listingWait = 15 * time.Second
	// maxTokens bounds the search for an unused client token.
	maxTokens = 100
)

// A restoreStep is taken for every group before the next: a member that was restored alone would wait for a
// quorum, or copy the bad data back.
type restoreStep struct {
	name string
	run  func(*Restore) *Step
}

var restoreSteps = []restoreStep{
	{"create the new volumes", (*Restore).create},
	{"retire the old volumes", (*Restore).retire},
	{"let the new volumes be selected", (*Restore).release},
	{"replace the instances", (*Restore).replace},
}

// Restore puts nodes back to a backup set. It deletes nothing, and keeps its progress in the new volumes' tags,
// so that any workstation can resume it. It runs three times: to plan, after Confirm, and after Finish.
type Restore struct {
	memory
	options RestoreOptions
	choice  choice
	// Nodes are the plan, and then what has been done.
	Nodes []*RestoreNode

	confirmed []*RestoreNode
	steps     []restoreStep
	// step counts from 1, and is 0 while it plans.
	step int
}

// NewRestore makes a restore that has seen nothing yet.
func NewRestore(options RestoreOptions) (*Restore, error) {
	choice, err := parseChoice(options.Set)
	r := &Restore{memory: newMemory(options.SetsQuery(options.Groups), options.Timeout), options: options, choice: choice}
	return r, err
}

// Clusters names the locks that the plan needs.
func (r *Restore) Clusters() (names []string) {
	for _, n := range r.Nodes {
		names = append(names, cmp.Or(r.anyGroup(n.Group).Tags[view.ClusterTag], n.Group))
	}
	return names
}

// Confirm makes the next run carry out the plan. It looks afresh, since another command may have come between,
// but keeps to the same sets.
func (r *Restore) Confirm() {
	r.memory, r.confirmed, r.Nodes = newMemory(r.view.Query, r.limit), r.Nodes, nil
	if r.steps = restoreSteps; r.options.Zone != "" {
		r.steps = restoreSteps[:3]
	}
}

// Finish makes the next run record that the restore is over, so that a later one starts afresh.
func (r *Restore) Finish() {
	r.waitStart, r.step = time.Time{}, 1
	r.steps = []restoreStep{{"record that the restore has finished", func(r *Restore) *Step {
		return r.untag(backupset.TagRestoring, backupset.TagReplaces, backupset.TagTogether, backupset.TagPartner)
	}}}
}

// Decide is one pass.
func (r *Restore) Decide(v view.View, interrupt error) Step {
	return r.decide(v, interrupt, r.next, r.stop)
}

func (r *Restore) next() *Step {
	if r.view.Denied[view.Instances] != nil && r.confirmed == nil {
		r.warn("instances", "IAM denies ec2:DescribeInstances, so restore cannot see what the nodes publish, and takes InService to mean healthy")
	}
	var step *Step
	if r.step == 0 {
		step = r.plan()
	} else if step = cmp.Or(r.checkNotOvertaken(), r.checkTogether()); step == nil {
		step = r.steps[r.step-1].run(r)
	}
	switch {
	case step != nil:
		return step
	case r.step == len(r.steps):
		return &Step{Done: true}
	}
	r.step++
	r.info("", "step %d of %d: %s", r.step, len(r.steps), r.steps[r.step-1].name)
	r.restartWait()
	r.narrowQuery()
	return lookAgain()
}

// narrowQuery leaves out what only the plan, or an earlier step, needed.
func (r *Restore) narrowQuery() {
	q := view.Query{Instances: true}
	for _, n := range r.Nodes {
		q.Groups = append(q.Groups, n.Group)
	}
	q.Volumes.RestoredFor = q.Groups
	switch r.step {
	case 1:
		q.Volumes.IDs = newIDs(r.Nodes...)
	case 2:
		for _, n := range r.Nodes {
			for _, v := range n.Volumes {
				if v.Replaces != "" {
					q.Volumes.IDs = append(q.Volumes.IDs, v.Replaces)
				}
				if v.selector != nil {
					q.Volumes.Selectors = append(q.Volumes.Selectors, v.selector)
				}
			}
		}
	case 4:
		q.Volumes.Attached = true
	}
	r.query = q
}

func (r *Restore) stop(err error) *Step {
	switch {
	case r.step == 0:
		if r.confirmed != nil {
			r.Nodes = r.confirmed
		}
		return fail(err)
	case errors.Is(err, problem.ErrRefused): // it cannot be resumed
		return fail(fmt.Errorf("cannot %s: %w", r.steps[r.step-1].name, err))
	}
	return fail(problem.New("cannot %s: %w", r.steps[r.step-1].name, err).WithRemedy("no data was deleted, and the same command resumes the restore"))
}

// checkNotOvertaken stops a restore whose own volumes are retired. To go on would retire the volumes that
// the node has now, or end its instance, and give it nothing in their place.
func (r *Restore) checkNotOvertaken() *Step {
	for _, n := range r.Nodes {
		if err := r.overtaken(n); err != nil {
			n.Switched = false
			return fail(fmt.Errorf("%s: %w", n.Group, err))
		}
	}
	return nil
}

// checkTogether stops once one group can select its new volumes and another cannot. The plan may have missed the
// last change of a restore whose lock was taken, and that group could then meet a member that has the bad data.
func (r *Restore) checkTogether() *Step {
	var ahead, behind string
	for _, n := range r.Nodes {
		if own := r.volumesOf(n.run); released(own) {
			ahead = n.Group
		} else if len(own) > 0 {
			behind = n.Group
		}
	}
	switch {
	case ahead == "" || behind == "":
		return nil
	case r.lasted("apart", "", readLag):
		return fail(fmt.Errorf("another restore has put %s back without %s", ahead, behind))
	}
	return r.wait("a read to show whether %s goes back together with %s", ahead, behind)
}

func (r *Restore) overtaken(n *RestoreNode) error {
	for _, id := range newIDs(n) {
		if v, _ := r.view.Volume(id); isRetired(v) && v.Tags[backupset.TagRestore] == n.run {
			return problem.Refused("the new volume %s has been retired, by another restore or by hand", id).
				WithRemedy("let the other restore finish; the same command would then restore afresh")
		}
	}
	return nil
}

// adopt takes up what an earlier run, or a call whose reply was lost, has made.
func (r *Restore) adopt(n *RestoreNode) {
	for _, made := range r.volumesOf(n.run) {
		for _, v := range n.Volumes {
			if made.Snapshot == v.Snapshot && v.ID == "" {
				v.ID, n.replaces = made.ID, max(n.replaces, made.Tags[backupset.TagReplaces])
			}
		}
	}
}

func (r *Restore) create() *Step {
	defer r.narrowQuery()
	for _, n := range r.Nodes {
		r.adopt(n)
		for _, v := range n.Volumes {
			if step := r.createVolume(n, v); step != nil {
				if step.Err != nil {
					step.Err = fmt.Errorf("%s: volume %s: %w", n.Group, v.Name, step.Err)
				}
				return step
			}
		}
	}
	var creating []string
	for _, n := range r.Nodes {
		for _, v := range n.Volumes {
			switch made, listed := r.view.Volume(v.ID); {
			case isLost(made.State) || !listed && r.lasted("unlisted", v.ID, listingWait):
				// EC2 checks the key only after it has accepted the request, and reports nothing.
				return fail(problem.New("%s: EC2 accepted %s for volume %s, but it has since failed or vanished", n.Group, v.ID, v.Name).
					WithRemedy("check that the KMS key %s is enabled, and that you may use it, including kms:CreateGrant", cmp.Or(v.kmsKey, "of "+v.Snapshot)))
			case listed && made.Tags[backupset.TagRestore] != n.run && r.lasted("untagged", v.ID, readLag):
				// A client token has led back to the volume of an earlier restore, which may have been written to since.
				r.info(n.Group, "%s is from an earlier restore and has lost its tag %s, so volume %s gets another", v.ID, backupset.TagRestore, v.Name)
				v.ID, v.token = "", v.token+1
				return lookAgain()
			case !listed || made.State == "creating" || made.Tags[backupset.TagRestore] != n.run:
				creating = append(creating, v.ID)
			}
		}
	}
	if len(creating) > 0 {
		return r.wait("%s to be created", strings.Join(creating, ", "))
	}
	return nil
}

// createVolume tries a fixed sequence of client tokens, since EC2 refuses one whose volume has failed or gone.
func (r *Restore) createVolume(n *RestoreNode, v *NewVolume) *Step {
	for ; v.ID == "" && v.token < maxTokens; v.token++ {
		request := &VolumeRequest{
			Token: digest(n.run, v.Snapshot, v.token), Snapshot: v.Snapshot, Zone: n.Zone, Type: v.Type, IOPS: v.IOPS, Throughput: v.Throughput, InitRate: r.options.InitRate,
		}
		if v.SizeGiB > v.snapshot.SizeGiB {
			request.SizeGiB = v.SizeGiB
		}
		if v.kmsKey != v.snapshot.KMSKey {
			request.KMSKey = v.kmsKey
		}
		action := Action{Kind: CreateVolume, Group: n.Group, Volume: request, Tags: merged(v.tags, map[string]string{
			backupset.TagRestoredFrom: n.set.ID, backupset.TagPending: "true", backupset.TagRestore: n.run,
			backupset.TagRestoring: n.request, backupset.TagTogether: together(r.Nodes),
		})}
		switch tried := r.tried(action); {
		case tried.Outcome == Accepted && !isLost(tried.VolumeState):
			v.ID = tried.VolumeID
			return nil
		// EC2 also says these of a volume that an earlier request made, and that it may not list yet.
		case (tried.Code == "IdempotentParameterMismatch" || tried.Code == "VolumeLimitExceeded") && !r.lasted("unlisted", v.Snapshot, readLag):
			return r.wait("EC2 to list any volume that an earlier request made from %s", v.Snapshot)
		case tried.Outcome != Accepted && tried.Code != "IdempotentParameterMismatch":
			r.lasted("unlisted", v.Snapshot, 0)
			return r.ask(action)
		}
	}
	if v.ID == "" {
		return fail(fmt.Errorf("EC2 refused %d client tokens", maxTokens))
	}
	return nil
}

// findOld adds the volumes that the new ones replace to n.Retired, and returns those that are not retired yet.
// Those that another restore has yet to release count too, or it could put them beside the new ones.
func (r *Restore) findOld(n *RestoreNode, g view.Group) (active []string, err error) {
	for _, v := range r.view.Volumes {
		name, own := "", madeFor(n.Group, v)
		if own && isPending(v) && v.State != "deleting" {
			name = "(unfinished restore)"
		}
		for _, made := range n.Volumes {
			if made.Replaces == v.ID || hasTags(v.Tags, made.selector) && (own || slices.Contains(n.zones, v.Zone)) {
				name = made.Name
			}
		}
		// The tag's value tells the volumes that this restore retired from those that earlier ones did.
		if name == "" || v.Tags[backupset.TagRestore] == n.run || isRetired(v) && v.Tags[backupset.TagRetired] != n.run {
			continue
		}
		if !slices.ContainsFunc(n.Retired, func(old OldVolume) bool { return old.ID == v.ID }) {
			if r.options.From != "" && n.set.Has(v.ID) {
				return nil, problem.Invalid("it would select %s, which is a volume of %s", v.ID, n.source).WithRemedy("give the two groups' volumes different tags")
			}
			// A stranger only shares the tags. An instance that has just ended may still show as a holder.
			if v.Holder != "" && !g.Lists(v.Holder) && !own && !isRetired(v) && !n.set.Has(v.ID) {
				return nil, problem.Refused("%s has the tags of volume %s, but it is not the node's in the set, and %s, which is outside the group, holds it", v.ID, name, v.Holder).
					WithRemedy("if it is this node's, detach it or tag it %s; if it is not, change its tags", backupset.TagRetired)
			}
			n.Retired = append(n.Retired, OldVolume{name, v.ID, v.Zone, v.Holder})
		}
		if !isRetired(v) {
			active = append(active, v.ID)
		}
	}
	return active, r.overtaken(n)
}

func tagVolumes(group string, ids []string, tags map[string]string) Action {
	return Action{Kind: Tag, Group: group, IDs: ids, Tags: tags, Keys: slices.Sorted(maps.Keys(tags))}
}

// retire gives nil once no selector finds an old volume.
func (r *Restore) retire() *Step {
	var actions []Action
	for _, n := range r.Nodes {
		g, _ := r.view.Group(n.Group)
		active, err := r.findOld(n, g)
		if err != nil {
			return fail(fmt.Errorf("%s: %w", n.Group, err))
		}
		if len(active) > 0 {
			actions = append(actions, tagVolumes(n.Group, active, map[string]string{backupset.TagRetired: n.run}))
		}
	}
	if len(actions) > 0 {
		return r.ask(actions...)
	}
	if !r.twice("retired", "") {
		return lookAgain()
	}
	return nil
}

// release gives each volume its selector, and notes the instances that may have chosen the old volumes. No later one can.
func (r *Restore) release() *Step {
	var actions []Action
	for _, n := range r.Nodes {
		for _, v := range n.Volumes {
			if made, _ := r.view.Volume(v.ID); len(v.withheld) > 0 && !hasTags(made.Tags, v.withheld) && (isPending(made) || made.ID == "") && !made.Has(backupset.TagReplaces) {
				actions = append(actions, tagVolumes(n.Group, []string{v.ID}, v.withheld))
			}
		}
	}
	if len(actions) > 0 {
		return r.ask(actions...)
	}
	for _, n := range r.Nodes {
		n.Switched = true
	}
	if r.options.Zone != "" {
		return r.untag(backupset.TagPending)
	}
	return r.recordInstances()
}

// untag removes tags from every new volume with one call, and gives nil once reads show that.
func (r *Restore) untag(keys ...string) *Step {
	ids := newIDs(r.Nodes...)
	for _, id := range ids {
		if made, listed := r.view.Volume(id); !listed && !r.lasted("unlisted", id, listingWait) {
			return r.wait("EC2 to list %s", id)
		} else if slices.ContainsFunc(keys, made.Has) {
			return r.ask(Action{Kind: Untag, IDs: ids, Keys: keys})
		}
	}
	return nil
}
