package decide

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/cluster/view"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/internal/problem"
)

// refuseUnfinishedRestores comes before any change. To replace such a node would roll its data back.
func (r *Roll) refuseUnfinishedRestores() *Step {
	if r.view.Denied[view.Volumes] != nil {
		r.warn("volumes", "IAM denies ec2:DescribeVolumes, so roll cannot see an unfinished restore, or tell whose volume a termination would delete")
	}
	var refusals []error
	for _, p := range r.peers {
		if err := checkRestoreFinished(&r.view, r.group(p)); err != nil {
			refusals = append(refusals, problem.Invalid("%s: %w", p.Group, err))
		}
	}
	if len(refusals) > 0 {
		return fail(errors.Join(refusals...))
	}
	return nil
}

// plan checks every group before any is changed, and gives the first obstacle of each, so that one run shows
// how much there is to mend.
func (r *Roll) plan() *Step {
	if r.planned {
		return nil
	}
	if !r.view.Query.Thorough {
		return r.lastLook("plan", "")
	}
	due := r.due()
	var groups []view.Group
	for _, p := range due {
		groups = append(groups, r.group(p))
	}
	if r.options.Surge && !r.options.DryRun || len(due) <= view.MaxLookups {
		if step := r.needHooks(groupNames(groups)...); step != nil {
			return step
		}
	} else if r.options.Surge {
		r.warn("many", "with more than nine groups to replace, a dry run does not check the hooks and the network interface of each; the roll itself does, before any change")
	}
	if step := r.needSets(groups...); step != nil {
		return step
	}
	var obstacles []error
	var chosen []view.Group
	for _, p := range r.nodes {
		g := r.group(p)
		chosen = append(chosen, g)
		err := r.checkGroupOfOne(g)
		if err == nil && p.Result == ToReplace {
			err = r.checkReplaceable(g, r.options.Surge && !stuck(p, g))
		}
		obstacles = append(obstacles, err)
	}
	if err := errors.Join(append(obstacles, r.checkRepair(due))...); err != nil {
		return fail(err)
	}
	r.warnOfDoubts(chosen)
	slices.SortStableFunc(r.nodes, r.byRank)
	r.planned = true
	return nil
}

func (r *Roll) checkGroupOfOne(g view.Group) error {
	if slices.Contains(g.Suspended, "Launch") {
		return problem.New("%s has its Launch process suspended, so nothing would replace its node", g.Name).WithRemedy("resume that first")
	}
	switch err := checkNotEnlarged(g); {
	case err != nil:
		return err
	case g.Desired == 0 && g.IsNode(), oldInstance(g).InHandover():
	case r.leftSurge(g), r.options.Surge && g.Desired > 2:
		return checkSurgeSettings(g)
	case g.Desired == 2:
		return problem.New("%s has a desired capacity of 2", g.Name).WithRemedy("roll works on groups of one; if a surge was stopped, resume it with --surge")
	case g.Desired != 1:
		return problem.New("%s has a desired capacity of %d", g.Name, g.Desired).WithRemedy("roll works on groups of one")
	}
	return nil
}

// checkReplaceable is made for the plan, and again at each turn, since the instance may be another by then.
func (r *Roll) checkReplaceable(g view.Group, surge bool) error {
	old := oldInstance(g)
	if err := r.checkNoLoss(g, old); err != nil {
		return err
	}
	if g.LaunchesFirst != "" {
		r.warn("launches first "+g.Name, "%s has %s, so a replacement that Auto Scaling starts by itself waits for the old instance's volumes, and stalls; turn that off", g.Name, g.LaunchesFirst)
	}
	if len(old.DataVolumes) > 0 && len(g.Zones) > 0 && !slices.Contains(g.Zones, old.Zone) {
		r.warn("zone "+g.Name, "%s launches in %s, and its volumes are in %s, where the replacement cannot attach them", g.Name, listSome(g.Zones, ", "), old.Zone)
	}
	hooks, known := r.view.Hooks[g.Name]
	if !surge || old.InHandover() {
		if known && len(hooks.Launch) == 0 {
			r.warn("hooks "+g.Name, "%s has no launch hook, so its replacement counts as InService before it has rejoined the cluster; add one", g.Name)
		}
		return nil
	}
	if err := cmp.Or(r.view.Denied[view.Hooks], r.view.Denied[view.Templates]); err != nil {
		return err
	}
	if r.options.Rollback && g.HasBalancer {
		r.warn("balancer "+g.Name, "%s has a load balancer, and a handover has no connection draining: the old instance stays registered while it is in reserve", g.Name)
	}
	settled := old.InService() && old.Listed && !old.Reports(nodestate.Starting) && !midSurge(g)
	switch err := checkSurgeSettings(g); {
	case err != nil:
		return err
	case settled && !old.Publishes():
		return cannotSurge(g, "%s does not publish its state, so nothing would say when a new instance is ready", old.ID).
			WithRemedy("set health.publish in the config, and roll once without --surge")
	case settled && len(old.DataVolumes) == 0:
		return cannotSurge(g, "%s has no data volume, so nothing would keep two instances from serving at once", old.ID).WithRemedy("roll without --surge")
	case known && len(hooks.Launch) == 0:
		return cannotSurge(g, "it has no launch hook to hold the new instance back").WithRemedy("add one, and name it in lifecycle.launch_hook")
	case known && len(hooks.Terminate) == 0:
		return cannotSurge(g, "it has no terminate hook, in which the old instance would hand its volumes over").WithRemedy("add one, and name it in lifecycle.terminate_hook")
	case len(g.Zones) > 1:
		return cannotSurge(g, "it spans %s, and the new instance would launch in a zone that the volumes are not in", listSome(g.Zones, ", ")).
			WithRemedy("give it only the subnet of the volumes' zone")
	case g.Launch.For(old).FixedInterface != "":
		return cannotSurge(g, "its launch template has a fixed network interface (%s), which two instances cannot share", g.Launch.For(old).FixedInterface).
			WithRemedy("give the node a DNS name in its place, or roll without --surge")
	case r.options.Rollback && g.BalancerEndsInstances:
		return problem.Invalid("%s cannot roll with --rollback, since its load balancer's (ELB) health check would end the old instance while it is in reserve", g.Name).
			WithRemedy("set the group's health check type to EC2, or roll with --surge")
	}
	return nil
}

func cannotSurge(g view.Group, format string, args ...any) *problem.Error {
	return problem.Invalid("%s cannot surge, since "+format, append([]any{g.Name}, args...)...)
}

func checkSurgeSettings(g view.Group) error {
	_, hasProtected := g.Find(protected)
	switch {
	// The minimum is what keeps a repeated termination from emptying the group.
	case g.Min != 1 || g.Max < 2:
		return cannotSurge(g, "its minimum size is %d and its maximum %d", g.Min, g.Max).
			WithRemedy("set the minimum to 1 and the maximum to 2, as the Terraform module's surge = true does")
	case g.Desired > 2 || len(inService(g)) > 1 && !hasProtected:
		return cannotSurge(g, "it is not a group of one: its desired capacity is %d (%s)", g.Desired, g.Summary()).
			WithRemedy("terminate the instances that do not hold the node's volumes, decrementing the capacity")
	case g.ProtectsNewInstances:
		return cannotSurge(g, "it protects new instances from scale-in, so a failed one could not be removed").WithRemedy("turn that protection off")
	case slices.Contains(g.Suspended, "Terminate"):
		return cannotSurge(g, "its Terminate process is suspended, so a failed instance could not be removed").WithRemedy("resume that first")
	}
	return nil
}

// needSets gives nil once the backup sets are known, or denied, of each group whose instance would take a volume with it.
func (r *Roll) needSets(groups ...view.Group) (step *Step) {
	for _, g := range groups {
		if len(oldInstance(g).DeletedWithIt) > 0 && !slices.Contains(r.query.Sets, g.Name) {
			r.query.Sets, r.query.Thorough, step = append(r.query.Sets, g.Name), true, lookAgain()
		}
	}
	return step
}

func holdsData(v *view.View, group, id string, volume backupset.Volume) bool {
	_, backedUp := backupset.Find(v.Sets[group], func(set backupset.Set) bool { return set.Has(id) })
	return backedUp || volume.Has(volumeNameTag) || volume.Has(backupset.TagRestoredFrom)
}

func wouldDelete(volume, instance string) error {
	return problem.Invalid("%s has DeleteOnTermination, so replacing %s would delete the node's data", volume, instance).
		WithRemedy("turn that off with `aws ec2 modify-instance-attribute --instance-id %s --block-device-mappings`", instance)
}

// checkNoLoss refuses to delete a volume that is known to be the node's. Any other may be scratch space.
func (r *Roll) checkNoLoss(g view.Group, old view.Member) error {
	if !r.view.Query.Thorough {
		return nil
	}
	for _, id := range old.DeletedWithIt {
		volume, _ := r.view.Volume(id)
		if holdsData(&r.view, g.Name, id, volume) {
			return fmt.Errorf("%s: %w", g.Name, wouldDelete(id, old.ID))
		}
		r.warn("deleted "+id, "%s has DeleteOnTermination, so it is deleted with %s of %s; roll takes it for scratch space%s", id, old.ID, g.Name, because(r.view.Denied[view.Sets]))
	}
	return nil
}
