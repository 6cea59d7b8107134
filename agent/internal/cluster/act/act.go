// Package act runs a workstation's commands: it observes, lets package decide choose, and carries that out.
// It has the one policy for throttling, busy groups and lost replies, and the lock.
package act

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/user"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"go.uber.org/zap"

	"nodeagent/agent/internal/cloud"
	"nodeagent/agent/internal/cluster/decide"
	"nodeagent/agent/internal/cluster/view"
	"nodeagent/volumes/poll"
)

// maxViewAge is how long after its view an action may still be taken. The lock's write comes between them.
const maxViewAge = 5 * time.Second

// EC2, AutoScaling and Parameters are the SDK's clients, or the simulation's.
type (
	EC2 interface {
		view.EC2
		CreateTags(context.Context, *ec2.CreateTagsInput, ...func(*ec2.Options)) (*ec2.CreateTagsOutput, error)
		DeleteTags(context.Context, *ec2.DeleteTagsInput, ...func(*ec2.Options)) (*ec2.DeleteTagsOutput, error)
		CreateVolume(context.Context, *ec2.CreateVolumeInput, ...func(*ec2.Options)) (*ec2.CreateVolumeOutput, error)
	}
	AutoScaling interface {
		view.AutoScaling
		TerminateInstanceInAutoScalingGroup(context.Context, *autoscaling.TerminateInstanceInAutoScalingGroupInput, ...func(*autoscaling.Options)) (*autoscaling.TerminateInstanceInAutoScalingGroupOutput, error)
		CompleteLifecycleAction(context.Context, *autoscaling.CompleteLifecycleActionInput, ...func(*autoscaling.Options)) (*autoscaling.CompleteLifecycleActionOutput, error)
		SetInstanceProtection(context.Context, *autoscaling.SetInstanceProtectionInput, ...func(*autoscaling.Options)) (*autoscaling.SetInstanceProtectionOutput, error)
		SetDesiredCapacity(context.Context, *autoscaling.SetDesiredCapacityInput, ...func(*autoscaling.Options)) (*autoscaling.SetDesiredCapacityOutput, error)
	}
	Parameters interface {
		GetParameter(context.Context, *ssm.GetParameterInput, ...func(*ssm.Options)) (*ssm.GetParameterOutput, error)
		PutParameter(context.Context, *ssm.PutParameterInput, ...func(*ssm.Options)) (*ssm.PutParameterOutput, error)
	}
)

// An Executor serves one command.
type Executor struct {
	Region      string
	EC2         EC2
	AutoScaling AutoScaling
	Parameters  Parameters
	Log         *zap.SugaredLogger
	// Pace and Random are all that is left to chance, so that a simulation can replay a run.
	Pace   poll.Pace
	Random *rand.Rand
	// Who is shown to a command that waits for this one's lock.
	Who string

	locks []*lock
	// worked has the kinds of action that AWS has accepted.
	worked [decide.Kinds]bool
}

// Connect finds the region and the credentials. Either name may be empty.
func Connect(ctx context.Context, region, profile string, log *zap.SugaredLogger) (*Executor, error) {
	clients, err := cloud.ForWorkstation(ctx, region, profile)
	if err != nil {
		return nil, err
	}
	who, _ := os.Hostname() // it is only shown
	if account, err := user.Current(); err == nil {
		who = account.Username + "@" + who
	}
	return &Executor{
		Region: clients.Config.Region, EC2: clients.EC2, AutoScaling: clients.AutoScaling, Parameters: ssm.NewFromConfig(clients.Config),
		Log: log, Pace: poll.API, Random: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())), Who: fmt.Sprintf("%s (pid %d)", who, os.Getpid()),
	}, nil
}

func (e *Executor) newReader() *view.Reader { return view.NewReader(e.Region, e.EC2, e.AutoScaling) }

// look reads once, as soon as AWS answers.
func (e *Executor) look(ctx context.Context, reader *view.Reader, q view.Query, timeout time.Duration) (v view.View, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = poll.Waiter{Log: e.Log}.Until(ctx, e.Pace, func() error {
		if v, err = reader.Read(ctx, q); err == nil && v.Unknown != nil {
			return poll.Pending("AWS (%v)", v.Unknown)
		}
		return err
	})
	return v, err
}

// run is the loop. The command decides what a signal or a timeout means, since either may call for backing out.
func (e *Executor) run(ctx context.Context, reader *view.Reader, command decide.Command) error {
	for {
		var step decide.Step
		pace := func(waited time.Duration) time.Duration {
			if step.Urgent {
				return e.Pace(waited) / 2
			}
			return e.Pace(waited)
		}
		// Each wait that ends here is followed by a pass that hears of the signal.
		_ = poll.Waiter{Log: e.Log}.Until(untilFirstSignal(ctx), pace, func() error {
			if step = e.pass(ctx, reader, command); step.Waiting != "" {
				return poll.Pending("%s", step.Waiting)
			}
			return nil
		})
		if step.Done {
			return step.Err
		}
	}
}

func untilFirstSignal(ctx context.Context) context.Context {
	if ctx.Err() != nil {
		return context.WithoutCancel(ctx)
	}
	return ctx
}

// pass observes and decides until there is something to do or to wait for.
func (e *Executor) pass(ctx context.Context, reader *view.Reader, command decide.Command) decide.Step {
	for {
		interrupt := context.Cause(ctx)
		v, err := reader.Read(untilFirstSignal(ctx), command.Query())
		if interrupt == nil && ctx.Err() != nil {
			continue // the signal may have cut the read short
		}
		if err = errors.Join(err, e.lockLost()); err != nil {
			return decide.Step{Done: true, Err: err}
		}
		step := command.Decide(v, interrupt)
		e.log(step.Notes)
		if step.Action != nil {
			// A signal must not leave it unknown whether a call went through.
			result := e.execute(context.WithoutCancel(ctx), *step.Action, v.Now)
			if command.Record(*step.Action, result); result.Outcome != decide.Accepted && result.Outcome != decide.Failed {
				step.Waiting = fmt.Sprintf("AWS to %s (%v)", step.Action, result.Err)
			}
			return step
		}
		if step.Done || step.Waiting != "" {
			return step
		}
	}
}

func (e *Executor) log(notes []decide.Note) {
	for _, note := range notes {
		if note.Warning {
			e.Log.Warn(note.Text)
		} else {
			e.Log.Named(note.Group).Info(note.Text)
		}
	}
}
