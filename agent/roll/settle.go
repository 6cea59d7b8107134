package roll

import (
	"context"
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
	// minSettleWait keeps a short --timeout from cutting the way back short too.
	minSettleWait = 5 * time.Minute
	// departureWait is how long the protection stays for an instance that is already terminating. One
	// without an agent sits out its terminate hook, which may be an hour.
	departureWait = 3 * time.Minute
)

// A settlement brings a group back to one unprotected instance, the one that holds the volumes. Each try
// starts from a new reading, since the holder can change at any point.
type settlement struct {
	*surge
	// loweredAt is when it set the capacity to 1, and aloneSince when it first saw only the keeper staying.
	loweredAt, aloneSince time.Time
	abandoned             bool
	done                  handover
}

func (s *surge) settle(ctx context.Context) (handover, error) {
	patient, progress := s.roller, &settlement{surge: s}
	patient.Timeout = max(s.Timeout, minSettleWait)
	if err := patient.until(ctx, progress.try); err != nil {
		return handover{}, problem.New("the group is not back to one instance in service: %w", err).
			WithRemedy("do not lower its capacity by hand; once the cause is gone, run roll --surge again")
	}
	return progress.done, nil
}

func (s *settlement) try(ctx context.Context) error {
	g, err := s.observer.group(ctx, s.name)
	if err != nil {
		return err
	}
	// If the termination did go through, the newcomer is all that the node has.
	if _, staying := g.Member(s.old); staying && time.Since(s.lastAsked) < readLag {
		return poll.Pending("Auto Scaling to show whether it took the termination of %s", s.old)
	}
	keeper, found := s.keeper(g)
	if keeper.ID != s.old && s.down.IsZero() {
		s.down = time.Now()
	}
	if !found {
		return s.awaitHolder(ctx, g)
	}
	others := slices.DeleteFunc(g.Staying(), func(m asg.Member) bool { return m.ID == keeper.ID })
	if s.newcomer == "" && len(others) > 0 {
		s.newcomer = others[0].ID
	}
	raised := g.Desired > 1 || s.mayBeRaised && g.Desired > 0
	if raised || len(others) > 0 {
		s.aloneSince = time.Time{}
		if err := s.protectOnly(ctx, keeper, others); err != nil {
			return err
		}
	}
	if raised {
		return s.lower(ctx)
	}
	s.abandon(ctx, g, keeper)
	if len(others) > 0 {
		return poll.Pending("every instance but %s to go (%s)", keeper.ID, g.Summary())
	}
	if err := s.awaitQuiet(ctx, g); err != nil {
		return err
	}
	if keeper.Protected || s.mayBeProtected == keeper.ID {
		if err := s.setProtection(ctx, keeper.ID, false); err != nil {
			return retryIfOvertaken(err)
		}
	}
	s.done = handover{g, keeper, s.down}
	return nil
}

// keeper returns the instance that must stay, once that is certain and it can be protected.
func (s *surge) keeper(g asg.Group) (asg.Member, bool) {
	staying := g.Staying()
	rivals := slices.DeleteFunc(slices.Clone(staying), func(m asg.Member) bool { return m.ID == s.old })
	// A volume moves only away from the old instance, so a reading that shows it on both is stale about that one.
	holders := slices.DeleteFunc(slices.Clone(rivals), func(m asg.Member) bool { return !s.holds(m) })
	if len(holders) > 1 {
		holders = slices.DeleteFunc(holders, asg.Member.Launching)
		if len(holders) != 1 {
			return asg.Member{}, false
		}
	}
	old, _ := g.Member(s.old)
	var keeper asg.Member
	switch {
	case len(holders) == 1:
		keeper = holders[0]
	case s.holds(old) || old.ID != "" && !slices.ContainsFunc(rivals, s.mayTakeVolumes):
		keeper = old
	case len(staying) == 1:
		keeper = staying[0]
	}
	return keeper, keeper.Lifecycle == "InService"
}

func (s *surge) mayTakeVolumes(m asg.Member) bool {
	return m.Report.State != nodestate.Failed || s.holds(m)
}

// awaitHolder leaves the capacity alone while any instance has the volumes or may take them, since Auto
// Scaling might pick that one, and cannot protect it before it is in service.
func (s *settlement) awaitHolder(ctx context.Context, g asg.Group) error {
	if staying := g.Staying(); len(staying) == 0 || slices.ContainsFunc(staying, s.mayTakeVolumes) {
		return poll.Pending("the instance that holds the volumes to be InService (%s)", g.Summary())
	}
	if g.Desired > 1 {
		if err := s.setCapacity(ctx, 1); err != nil {
			return err
		}
	}
	return fmt.Errorf("the node is down, since its old instance is gone and every new one has failed (%s)", g.Summary())
}

func (s *settlement) protectOnly(ctx context.Context, keeper asg.Member, others []asg.Member) error {
	if !keeper.Protected {
		if err := s.setProtection(ctx, keeper.ID, true); err != nil {
			return retryIfOvertaken(err)
		}
	}
	for _, m := range others {
		if m.Protected && m.Lifecycle == "InService" {
			if err := s.setProtection(ctx, m.ID, false); err != nil {
				return retryIfOvertaken(err)
			}
		}
	}
	return nil
}

// retryIfOvertaken reads a refusal to change an instance's protection as a sign that it has just left service.
func retryIfOvertaken(err error) error {
	if awserr.Code(err) == "ValidationError" {
		return poll.Pending("Auto Scaling (%v)", err)
	}
	return err
}

func (s *settlement) lower(ctx context.Context) error {
	if err := s.setCapacity(ctx, 1); err != nil {
		return err
	}
	if !s.loweredAt.IsZero() {
		return poll.Pending("the desired capacity to read 1")
	}
	s.loweredAt = time.Now()
	return s.try(ctx)
}

// abandon ends the launch hooks of the surplus instances, which a lower capacity may not do. It runs only
// at a capacity of 1, or Auto Scaling would replace them. A refusal is no matter: scale-in came first, or
// the next try asks again.
func (s *settlement) abandon(ctx context.Context, g asg.Group, keeper asg.Member) {
	for _, m := range g.Members {
		owed := m.Lifecycle == "Pending:Wait" || m.ID == s.newcomer && !s.abandoned
		if m.ID == keeper.ID || !owed {
			continue
		}
		s.abandoned = true
		hooks, _ := asg.ReadHooks(ctx, s.aws, s.name)
		for _, hook := range hooks.Launch {
			_, err := s.aws.AutoScaling.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
				AutoScalingGroupName: &s.name, LifecycleHookName: &hook, InstanceId: &m.ID, LifecycleActionResult: new("ABANDON"),
			})
			if err == nil {
				s.wait.Log.Infof("sent ABANDON for %s", m.ID)
				break
			}
			if awserr.Denied(err) {
				s.observer.warnOnce("abandon", "IAM denies autoscaling:CompleteLifecycleAction, so %s may stay until its launch hook expires", m.ID)
			}
		}
	}
}

// awaitQuiet holds the protection until the surplus instance has gone, or is sure not to come. One that
// appeared later would make Auto Scaling scale in, and pick the keeper for its older template.
func (s *settlement) awaitQuiet(ctx context.Context, g asg.Group) error {
	if s.aloneSince.IsZero() {
		s.aloneSince = time.Now()
	}
	if time.Since(s.aloneSince) > departureWait {
		return nil
	}
	for _, m := range g.Members {
		if slices.Contains([]string{"Terminating", "Terminating:Wait", "Terminating:Proceed"}, m.Lifecycle) {
			return poll.Pending("%s to go (it is %s)", m.ID, m.Lifecycle)
		}
	}
	if s.newcomer != "" {
		return nil
	}
	launches, _ := s.readLaunches(ctx)
	if launches.inProgress() || time.Since(s.loweredAt) < readLag {
		return poll.Pending("Auto Scaling to finish any launch that it has begun")
	}
	return nil
}
