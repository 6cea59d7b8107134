package act

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/cluster/decide"
	"nodeagent/volumes/awserr"
)

var (
	errOldView      = errors.New("the lock took so long that the cluster must be read again")
	errNoLaunchHook = errors.New("the group has no launch hook")
)

// execute tries an action once. It never repeats a call: the next try comes from a new view.
func (e *Executor) execute(ctx context.Context, a decide.Action, seen time.Time) (result decide.Result) {
	if result.Err = e.renewLocks(ctx); result.Err == nil && time.Since(seen) > maxViewAge {
		result.Err = errOldView
	}
	if result.Err != nil {
		result.Outcome, result.At = decide.Deferred, time.Now()
		return result
	}
	err := e.call(ctx, a, &result)
	result.At, result.Err, result.Code = time.Now(), awserr.Explain(err), awserr.Code(err)
	switch code := result.Code; {
	case err == nil:
		result.Outcome, e.worked[a.Kind] = decide.Accepted, true
		if result.VolumeID != "" {
			e.Log.Named(a.Group).Infof("%s: %s", a.Taken(), result.VolumeID)
		} else {
			e.Log.Named(a.Group).Info(a.Taken())
		}
	case code == "ValidationError" || code == "IdempotentParameterMismatch" || errors.Is(err, errNoLaunchHook):
		result.Outcome = decide.Rejected
	// A new resource may not be known everywhere yet, and a policy that is being changed may deny for a moment.
	case awserr.Throttled(err), code == "ScalingActivityInProgress", code == "InvalidVolume.NotFound", code == "InvalidInstanceID.NotFound", awserr.Denied(err) && e.worked[a.Kind]:
		result.Outcome = decide.Deferred
	case awserr.Transient(err) && !awserr.Expired(err):
		result.Outcome = decide.Unanswered
	default:
		result.Outcome = decide.Failed
	}
	return result
}

func (e *Executor) call(ctx context.Context, a decide.Action, result *decide.Result) (err error) {
	switch a.Kind {
	case decide.Terminate, decide.TerminateAndShrink:
		_, err = e.AutoScaling.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
			InstanceId: &a.IDs[0], ShouldDecrementDesiredCapacity: new(a.Kind == decide.TerminateAndShrink),
		})
	case decide.Abandon:
		err = errNoLaunchHook
		for _, hook := range a.Hooks {
			_, err = e.AutoScaling.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
				AutoScalingGroupName: &a.Group, LifecycleHookName: &hook, InstanceId: &a.IDs[0], LifecycleActionResult: new("ABANDON"),
			})
			if awserr.Code(err) != "ValidationError" { // another tool's hook may be complete already
				break
			}
		}
	case decide.Protect, decide.Unprotect:
		_, err = e.AutoScaling.SetInstanceProtection(ctx, &autoscaling.SetInstanceProtectionInput{
			AutoScalingGroupName: &a.Group, InstanceIds: a.IDs, ProtectedFromScaleIn: new(a.Kind == decide.Protect),
		})
	case decide.SetCapacity:
		_, err = e.AutoScaling.SetDesiredCapacity(ctx, &autoscaling.SetDesiredCapacityInput{AutoScalingGroupName: &a.Group, DesiredCapacity: new(int32(a.Capacity))})
	case decide.Tag:
		_, err = e.EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: a.IDs, Tags: backupset.TagList(a.Tags)})
	case decide.Untag, decide.CheckUntag:
		input := &ec2.DeleteTagsInput{Resources: a.IDs, DryRun: ifSet(a.Kind == decide.CheckUntag)}
		for _, key := range a.Keys {
			input.Tags = append(input.Tags, types.Tag{Key: &key})
		}
		if _, err = e.EC2.DeleteTags(ctx, input); awserr.Code(err) == "DryRunOperation" {
			err = nil
		}
	case decide.CreateVolume:
		var made *ec2.CreateVolumeOutput
		if made, err = e.EC2.CreateVolume(ctx, volumeInput(a.Volume, a.Tags)); err == nil {
			result.VolumeID, result.VolumeState = aws.ToString(made.VolumeId), string(made.State)
		}
	}
	return err
}

func volumeInput(v *decide.VolumeRequest, tags map[string]string) *ec2.CreateVolumeInput {
	return &ec2.CreateVolumeInput{
		ClientToken: &v.Token, SnapshotId: &v.Snapshot, AvailabilityZone: &v.Zone, VolumeType: types.VolumeType(v.Type),
		Size: ifSet(v.SizeGiB), KmsKeyId: ifSet(v.KMSKey), Encrypted: ifSet(v.KMSKey != ""),
		Iops: ifSet(v.IOPS), Throughput: ifSet(v.Throughput), VolumeInitializationRate: ifSet(v.InitRate),
		TagSpecifications: []types.TagSpecification{{ResourceType: types.ResourceTypeVolume, Tags: backupset.TagList(tags)}},
	}
}

func ifSet[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
