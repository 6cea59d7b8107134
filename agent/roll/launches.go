package roll

import (
	"cmp"
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"nodeagent/volumes/awserr"
)

// A launchHistory is a group's latest scaling activities, the only place where a launch that cannot be made shows.
type launchHistory []types.Activity

// readLaunches gives an empty history if IAM denies it. A failed launch then ends in a timeout.
func (s *surge) readLaunches(ctx context.Context) (launchHistory, error) {
	output, err := s.aws.AutoScaling.DescribeScalingActivities(ctx, &autoscaling.DescribeScalingActivitiesInput{
		AutoScalingGroupName: &s.name, MaxRecords: new(int32(20)),
	})
	if awserr.Denied(err) {
		s.observer.warnOnce("activities", "IAM denies autoscaling:DescribeScalingActivities, so a launch that cannot be made shows only as a timeout")
		return nil, nil
	}
	if err != nil {
		return nil, awserr.Explain(err)
	}
	return output.Activities, nil
}

func unsuccessful(a types.Activity) bool {
	return a.StatusCode == types.ScalingActivityStatusCodeFailed || a.StatusCode == types.ScalingActivityStatusCodeCancelled
}

// failureSince compares two readings, so that it need not trust the workstation's clock.
func (h launchHistory) failureSince(before launchHistory) (reason string, found bool) {
	for _, a := range h {
		known := slices.ContainsFunc(before, func(b types.Activity) bool {
			return aws.ToString(a.ActivityId) == aws.ToString(b.ActivityId) && aws.ToTime(a.StartTime).Equal(aws.ToTime(b.StartTime))
		})
		if unsuccessful(a) && !known {
			return cmp.Or(aws.ToString(a.StatusMessage), aws.ToString(a.Description), string(a.StatusCode)), true
		}
	}
	return "", false
}

func (h launchHistory) inProgress() bool {
	return slices.ContainsFunc(h, func(a types.Activity) bool {
		return !unsuccessful(a) && a.StatusCode != types.ScalingActivityStatusCodeSuccessful
	})
}
