package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"nodeagent/agent/internal/asg"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

const (
	// readLag is how long a read may still show a group as it was before a change.
	readLag = 5 * time.Second
	// busyWait is how long a termination is asked for again while Auto Scaling says that it is busy.
	busyWait = time.Minute
)

// A surge is one group's way from one instance to two and back. The volumes are the lock: the newcomer
// cannot serve until the old instance lets go of them.
type surge struct {
	roller
	name string
	// old is empty if an earlier surge has lost it.
	old string
	// volumes are the node's data volumes. Whichever instance holds them stays. If they are not known, any counts.
	volumes []string

	// newcomer is the first instance seen beside the old one.
	newcomer string
	// mayBeProtected is the last instance that this run protected, and mayBeRaised says that it raised
	// the capacity. Both count a call whose reply was lost, and hold whatever a stale read says.
	mayBeProtected string
	mayBeRaised    bool
	// firstAsked and lastAsked are when a termination was asked for, and may have gone through.
	firstAsked, lastAsked time.Time
	// down is when the old instance was terminated, or found gone.
	down time.Time
}

func (r roller) newSurge(g asg.Group) *surge {
	old := incumbent(g)
	if i := slices.IndexFunc(g.Staying(), protected); i >= 0 {
		old = g.Staying()[i]
	}
	// What an instance still has after a detach is not the node's.
	if old.Report.State == nodestate.Leaving {
		old.DataVolumes = nil
	}
	return &surge{roller: r, name: g.Name, old: old.ID, volumes: old.DataVolumes}
}

func (r roller) surge(ctx context.Context, g asg.Group) (handover, error) {
	// The instance may not be the one that the plan checked.
	if err := checkSurgeInstance(g); err != nil {
		return handover{}, err
	}
	s := r.newSurge(g)
	if err := s.handOver(ctx, g); err != nil {
		return s.backOut(ctx, err)
	}
	return r.awaitReplacement(ctx, s.name, s.old, s.newcomer, s.down)
}

// handOver returns nil once the old instance is terminating, and the capacity is 1 again.
func (s *surge) handOver(ctx context.Context, g asg.Group) error {
	var launches launchHistory
	err := s.until(ctx, func(ctx context.Context) (err error) {
		launches, err = s.readLaunches(ctx)
		return err
	})
	if err != nil {
		return err
	}
	if g.Desired == 2 {
		s.wait.Log.Infof("resuming an earlier surge (%s)", g.Summary())
	} else if err := s.raise(ctx); err != nil {
		return err
	}
	raisedAt, seenRaised := time.Now(), g.Desired == 2
	return s.until(ctx, func(ctx context.Context) error {
		g, err := s.observer.group(ctx, s.name)
		if err != nil {
			return err
		}
		if _, staying := g.Member(s.old); !staying && g.Desired == 1 && !s.lastAsked.IsZero() {
			return nil // the termination went through, and its reply was lost
		}
		seenRaised = seenRaised || g.Desired == 2
		if !seenRaised && time.Since(raisedAt) < readLag {
			return poll.Pending("the desired capacity to read 2")
		}
		if err := s.judgeNewcomer(ctx, g, launches); err != nil {
			return err
		}
		// One last look, at the newcomer and the peers together.
		_, peers, err := s.observer.survey(ctx)
		if err != nil {
			return err
		}
		if g, err = find(peers, s.name); err != nil {
			return err
		}
		if err := s.judgeNewcomer(ctx, g, launches); err != nil {
			return err
		}
		if err := gate(peers, s.name); err != nil {
			return err
		}
		return s.terminateOld(ctx)
	})
}

// raise protects the old instance first. Otherwise any return to 1, such as a terraform apply, would end it.
func (s *surge) raise(ctx context.Context) error {
	if err := s.until(ctx, func(ctx context.Context) error { return s.setProtection(ctx, s.old, true) }); err != nil {
		return err
	}
	return s.until(ctx, func(ctx context.Context) error { return s.setCapacity(ctx, 2) })
}

// judgeNewcomer returns nil if the old instance can be terminated now, poll.Pending if it may be later,
// and otherwise the reason to back out. It protects the old instance again if it has to.
func (s *surge) judgeNewcomer(ctx context.Context, g asg.Group, launches launchHistory) error {
	old, staying := g.Member(s.old)
	others := slices.DeleteFunc(g.Staying(), func(m asg.Member) bool { return m.ID == s.old })
	if s.newcomer == "" && len(others) > 0 {
		s.newcomer = others[0].ID
	}
	newcomer, launched := g.Member(s.newcomer)
	switch {
	case !staying || old.Lifecycle != "InService":
		return fmt.Errorf("the old instance %s left service before the handover", s.old)
	case g.Desired != 2:
		return problem.New("something else set the desired capacity to %d", g.Desired).WithRemedy("let a terraform apply or a scheduled action finish, and run roll again")
	case !old.Protected:
		if err := s.setProtection(ctx, s.old, true); err != nil {
			return err
		}
	}
	switch {
	case !launched:
		return s.explainAbsence(ctx, launches)
	case newcomer.Report.State == nodestate.Failed:
		return problem.New("the new instance has failed (%s)", newcomer).
			WithRemedy("`aws ec2 get-console-output --instance-id %s` has its error for about an hour", newcomer.ID)
	case !newcomer.Launching() || s.holds(newcomer):
		return problem.New("the new instance did not wait for the handover (%s)", newcomer).
			WithRemedy("check that its config selects the same volumes, and that the launch hook's default result is ABANDON")
	case newcomer.Report.State != nodestate.Ready || newcomer.Lifecycle != "Pending:Wait":
		return poll.Pending("the new instance to be ready (%s)", newcomer)
	case len(others) > 1:
		return poll.Pending("the group to have only two instances (%s)", g.Summary())
	}
	return nil
}

func (s *surge) explainAbsence(ctx context.Context, before launchHistory) error {
	now, err := s.readLaunches(ctx)
	if err != nil {
		return err
	}
	if reason, failed := now.failureSince(before); failed {
		return problem.New("Auto Scaling could not launch the new instance: %s", reason).WithRemedy("correct the launch template, or run roll again when there is capacity")
	}
	if s.newcomer != "" {
		return problem.New("the new instance %s was terminated before it was ready", s.newcomer).WithRemedy("see its console output and the group's activity history")
	}
	return poll.Pending("Auto Scaling to launch the new instance")
}

func (s *surge) terminateOld(ctx context.Context) error {
	if ctx.Err() != nil {
		return poll.Pending("the handover")
	}
	s.down = time.Now()
	if s.firstAsked.IsZero() {
		s.firstAsked = s.down
	}
	// A signal must not leave it unknown whether this call went through.
	err := s.terminate(context.WithoutCancel(ctx), s.old, true)
	busy := awserr.Code(err) == "ScalingActivityInProgress"
	if !busy && !awserr.Denied(err) {
		s.lastAsked = time.Now()
	}
	switch {
	case err == nil || awserr.Transient(err):
		return err
	case busy && time.Since(s.firstAsked) < busyWait:
		return poll.Pending("Auto Scaling to accept the termination (%v)", err)
	}
	return fmt.Errorf("the termination of %s was refused: %w", s.old, err)
}

// backOut returns the group to one instance. That is the old one, unless the volumes have moved.
// It outlives a signal, since stopping half way would leave two instances, or the protection.
func (s *surge) backOut(ctx context.Context, cause error) (handover, error) {
	reason, _ := problem.Parts(cause)
	s.wait.Log.Warnf("backing out: %s", reason)
	stop := context.AfterFunc(ctx, func() {
		s.wait.Log.Warn("roll will stop once the group is back to one instance; after a kill -9, the next roll --surge sees to that")
	})
	defer stop()
	done, err := s.settle(context.WithoutCancel(ctx))
	switch {
	case err != nil:
		return handover{}, errors.Join(cause, err)
	case done.replacement.ID == s.old:
		s.wait.Log.Infof("backed out: %s is still in service, and the group is as it was", s.old)
		return handover{}, cause
	}
	s.wait.Log.Warnf("%s has the volumes now, so it stays in the place of %s", done.replacement.ID, s.old)
	return done, context.Cause(ctx)
}

func (s *surge) holds(m asg.Member) bool {
	return slices.ContainsFunc(m.DataVolumes, func(id string) bool { return len(s.volumes) == 0 || slices.Contains(s.volumes, id) })
}

func (s *surge) setProtection(ctx context.Context, id string, on bool) error {
	_, err := s.aws.AutoScaling.SetInstanceProtection(ctx, &autoscaling.SetInstanceProtectionInput{
		AutoScalingGroupName: &s.name, InstanceIds: []string{id}, ProtectedFromScaleIn: &on,
	})
	if on && (err == nil || awserr.Transient(err)) {
		s.mayBeProtected = id
	}
	if err == nil && on {
		s.wait.Log.Infof("protected %s from scale-in", id)
	} else if err == nil {
		s.wait.Log.Infof("lifted the protection of %s", id)
	}
	return awserr.Explain(err)
}

func (s *surge) setCapacity(ctx context.Context, desired int32) error {
	_, err := s.aws.AutoScaling.SetDesiredCapacity(ctx, &autoscaling.SetDesiredCapacityInput{AutoScalingGroupName: &s.name, DesiredCapacity: &desired})
	if err == nil {
		s.wait.Log.Infof("set the desired capacity to %d", desired)
		s.mayBeRaised = desired > 1
	} else if desired > 1 && awserr.Transient(err) {
		s.mayBeRaised = true
	}
	return awserr.Explain(err)
}
