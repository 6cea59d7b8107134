package roll

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"nodeagent/agent/internal/asg"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// terminateAndWait is a roll without a surge: Auto Scaling launches the replacement afterwards.
func (r roller) terminateAndWait(ctx context.Context, g asg.Group) (handover, error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	r.observer.warnIfUngated(ctx, g)
	old, tried := incumbent(g).ID, false
	down := time.Now()
	err := r.until(ctx, func(ctx context.Context) error {
		_, peers, err := r.observer.survey(ctx)
		if err != nil {
			return err
		}
		current, err := find(peers, g.Name)
		if err != nil {
			return err
		}
		// After a lost reply the instance is already on its way, and is not asked for again.
		if _, staying := current.Member(old); !staying {
			return nil
		}
		if _, serving := current.Serving(); !serving {
			return pendingWhole(current)
		}
		if err := gate(peers, g.Name); err != nil {
			return err
		}
		down = time.Now()
		err = r.terminate(ctx, old, false)
		// A stale read can hide that an earlier try went through.
		if tried && awserr.Code(err) == "ValidationError" {
			return nil
		}
		tried = true
		return err
	})
	if err != nil {
		return handover{}, err
	}
	return r.awaitReplacement(ctx, g.Name, old, "", down)
}

func (r roller) terminate(ctx context.Context, id string, decrement bool) error {
	_, err := r.aws.AutoScaling.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &id, ShouldDecrementDesiredCapacity: &decrement,
	})
	if err == nil {
		r.wait.Log.Infof("terminating %s", id)
	}
	return awserr.Explain(err)
}

// awaitReplacement follows one newcomer: the one given, or else the first that it sees launching.
func (r roller) awaitReplacement(ctx context.Context, name, old, newcomer string, down time.Time) (done handover, err error) {
	err = r.until(ctx, func(ctx context.Context) error {
		g, err := r.observer.group(ctx, name)
		if err != nil {
			return err
		}
		if m, serving := g.Serving(); serving && m.ID != old {
			done = handover{g, m, down}
			return nil
		}
		if i := slices.IndexFunc(g.Members, asg.Member.Launching); newcomer == "" && i >= 0 {
			newcomer = g.Members[i].ID
		}
		switch m, staying := g.Member(newcomer); {
		case newcomer != "" && !staying:
			return problem.New("the replacement %s was terminated before it came into service", newcomer).WithRemedy("see its console output and the group's activity history")
		case m.Report.State == nodestate.Failed:
			return problem.New("the node is down, since its replacement has failed (%s)", m).WithRemedy("run `nodeagent status` on it, or see its console output")
		}
		return poll.Pending("a new instance to be InService (%s)", g.Summary())
	})
	return done, err
}
