package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"nodeagent/agent/internal/asg"
	"nodeagent/agent/internal/backupset"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

func (n *Node) isReplacing(instance string) bool {
	return slices.Contains(strings.Fields(n.replaces), instance)
}

// A replacement follows one group through step 4.
type replacement struct {
	session
	*Node
	// ended holds the instances whose end Auto Scaling has accepted.
	ended map[string]bool
	// seen holds when each instance was first seen in each state.
	seen     map[Instance]time.Time
	newcomer string
	// oldRemains means that, at the latest reading, an instance was still to be ended or still shutting down.
	oldRemains bool
}

// replace is step 4. It has no health or peer gate, since the nodes are probably broken.
func (s session) replace(ctx context.Context, nodes []*Node) error {
	var all []*replacement
	for _, n := range nodes {
		all = append(all, &replacement{session: s, Node: n, ended: map[string]bool{}, seen: map[Instance]time.Time{}})
	}
	failures, heldBack := make([]error, len(all)), s.holdsBack()
	err := s.until(ctx, func(ctx context.Context) error {
		groups, err := asg.Named(ctx, s.aws, s.Groups)
		if err != nil {
			return err
		}
		var waiting []string
		unread := false
		for i, r := range all {
			if r.Replacement != "" && !heldBack || failures[i] != nil {
				continue
			}
			// One group's trouble must not leave the others running on their old data.
			switch awaited, err := r.advance(ctx, groups[i]); {
			case awserr.Transient(err) && !awserr.Expired(err):
				waiting, unread = append(waiting, fmt.Sprintf("AWS (%v)", err)), true
			case err != nil:
				failures[i] = fmt.Errorf("%s: %w", r.Group, err)
			case awaited != "":
				waiting = append(waiting, fmt.Sprintf("%s (%s)", awaited, groups[i].Summary()))
			}
		}
		if heldBack && cmp.Or(failures...) == nil {
			if unread || slices.ContainsFunc(all, func(r *replacement) bool { return r.oldRemains }) {
				return poll.Pending("every old instance to go, and then for %s", strings.Join(waiting, "; "))
			}
			if err := s.untag(ctx, allNewIDs(nodes), tagPending); err != nil {
				return err
			}
			heldBack = false
		}
		// The others may be waiting for the quorum that the failed one would have made.
		if len(waiting) == 0 || cmp.Or(failures...) != nil && oldInstancesEnded(all, failures) {
			return nil
		}
		return poll.Pending("%s", strings.Join(waiting, "; "))
	})
	return errors.Join(append(failures, err)...)
}

func oldInstancesEnded(all []*replacement, failures []error) bool {
	for i, r := range all {
		if failures[i] == nil && r.Replacement == "" && r.newcomer == "" && len(r.ended) == 0 && r.replaces != noInstance {
			return false
		}
	}
	return true
}

// noInstance is the value of tagReplaces for a group that had none.
const noInstance = "none"

// advance acts on one reading of the group, and says what it still waits for.
func (r *replacement) advance(ctx context.Context, group asg.Group) (awaited string, err error) {
	restored, err := r.restoredVolumes(ctx, r.Group)
	if err != nil {
		return "", err
	}
	if err := r.checkNotOvertaken(restored); err != nil {
		return "", err
	}
	if r.replaces == "" {
		if err := r.recordInstances(ctx, group); err != nil {
			return "", err
		}
	}
	if _, alive := group.Member(r.newcomer); r.newcomer != "" && !alive && !r.ended[r.newcomer] {
		return "", problem.New("the replacement %s was terminated before it came into service", r.newcomer).
			WithRemedy("see its console output and the group's activity history; if the data is at fault, restore an earlier set")
	}
	r.oldRemains = slices.ContainsFunc(group.Members, func(m asg.Member) bool {
		return strings.HasPrefix(m.Lifecycle, "Terminating") || r.ended[m.ID] && !m.Leaving()
	})
	for _, member := range group.Staying() {
		if r.ended[member.ID] || r.Replacement != "" {
			continue
		}
		held, err := r.holdings(ctx, member.ID)
		if err != nil {
			return "", err
		}
		state := Instance{member.ID, member.Lifecycle}
		r.seen[state] = cmp.Or(r.seen[state], time.Now())
		settled := time.Since(r.seen[state]) > settleTime
		lacksNew := held.restored == 0 || member.InService() && held.restored < len(r.Volumes)
		if held.retired > 0 || r.isReplacing(member.ID) && lacksNew {
			r.oldRemains = true
		}
		servedBefore := !r.Resumed && member.InService() && slices.Contains(r.Instances, state)
		switch {
		// Any other that holds nothing may be just about to take the new volumes.
		case held.retired > 0, r.isReplacing(member.ID) && lacksNew && (servedBefore || settled):
			refusal, err := r.end(ctx, member)
			if err != nil {
				return "", err
			}
			awaited = cmp.Or(refusal, awaited)
		case member.InService() && held.restored == len(r.Volumes):
			r.succeed(member)
			return "", nil
		case member.InService() && settled:
			return r.judgeWithoutVolumes(ctx, member, held)
		case !r.isReplacing(member.ID) || held.restored > 0:
			r.newcomer = member.ID
		}
	}
	if r.Replacement != "" {
		return "", nil
	}
	return cmp.Or(awaited, r.Group+" to be in service on the new volumes"), nil
}

// recordInstances notes the instances that may have chosen the old volumes. No later one can.
func (r *replacement) recordInstances(ctx context.Context, group asg.Group) error {
	var ids []string
	for _, member := range group.Staying() {
		ids = append(ids, member.ID)
	}
	value := cmp.Or(strings.Join(ids, " "), noInstance)
	err := r.until(ctx, func(ctx context.Context) error { return r.tag(ctx, r.newIDs(), map[string]string{tagReplaces: value}) })
	if err == nil {
		r.replaces = value
	}
	return err
}

// holdings counts an instance's volumes, the root aside.
type holdings struct{ restored, retired, other int }

func (r *replacement) holdings(ctx context.Context, instance string) (held holdings, err error) {
	volumes, err := backupset.Volumes(ctx, r.aws.EC2, backupset.Filter("attachment.instance-id", instance))
	for _, v := range volumes {
		switch {
		case slices.Contains(r.newIDs(), v.ID):
			held.restored++
		case slices.ContainsFunc(r.Retired, func(old OldVolume) bool { return old.ID == v.ID }):
			held.retired++
		case !v.IsRoot():
			held.other++
		}
	}
	return held, err
}

func (r *replacement) succeed(member asg.Member) {
	r.Replacement = member.ID
	r.wait.Log.Named(r.Group).Infof("%s is in service", member.ID)
	if r.Resumed && len(r.ended) == 0 && r.newcomer == "" {
		r.warn("an earlier run restored the data, and this one has kept all that was written since; to go back to a backup again, run restore once more")
	}
}

// judgeWithoutVolumes is for a new instance that is in service, but lacks some of the new volumes.
func (r *replacement) judgeWithoutVolumes(ctx context.Context, member asg.Member, held holdings) (awaited string, err error) {
	hooks, err := asg.ReadHooks(ctx, r.aws, r.Group)
	switch {
	case err != nil:
		return "", err
	case len(hooks.Launch) == 0: // it counts as in service while it still boots
		return member.ID + " to attach the new volumes", nil
	case held.restored == 0 && held.other > 0:
		return "", problem.New("%s came into service on other volumes than the restored ones", member.ID).
			WithRemedy("check that its config still selects volumes by the tags of %s", strings.Join(r.newIDs(), ", "))
	}
	r.succeed(member)
	r.warn("%s is in service, but EC2 shows it with only %d of the %d new volumes; run `nodeagent status` there", member.ID, held.restored, len(r.Volumes))
	return "", nil
}

// end terminates an instance, or abandons its launch, since Auto Scaling terminates none that is launching.
func (r *replacement) end(ctx context.Context, member asg.Member) (awaited string, err error) {
	verb := "terminating"
	if member.Launching() {
		verb, err = "abandoning", r.abandon(ctx, member.ID)
	} else {
		_, err = r.aws.AutoScaling.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
			InstanceId: &member.ID, ShouldDecrementDesiredCapacity: new(false),
		})
	}
	switch code := awserr.Code(err); {
	case err == nil:
		r.ended[member.ID] = true
		r.wait.Log.Named(r.Group).Infof("%s %s", verb, member.ID)
	case code == "ValidationError" || code == "ScalingActivityInProgress" || errors.Is(err, errNoLaunchHook):
		// Its state has changed or soon will, and the next reading shows it.
		return fmt.Sprintf("Auto Scaling to let %s be ended: %v", member.ID, awserr.Explain(err)), nil
	}
	return "", awserr.Explain(err)
}

var errNoLaunchHook = errors.New("the group has no launch hook")

func (r *replacement) abandon(ctx context.Context, instance string) error {
	hooks, err := asg.ReadHooks(ctx, r.aws, r.Group)
	if err != nil {
		return err
	}
	err = errNoLaunchHook
	for _, hook := range hooks.Launch {
		_, err = r.aws.AutoScaling.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
			AutoScalingGroupName: &r.Group, LifecycleHookName: &hook, InstanceId: &instance, LifecycleActionResult: new("ABANDON"),
		})
		if awserr.Code(err) != "ValidationError" { // another tool's hook may be complete already
			break
		}
	}
	return err
}
