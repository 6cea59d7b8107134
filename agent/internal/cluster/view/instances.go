package view

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/agent/internal/nodestate"
)

// Details are what only EC2 knows of an instance.
type Details struct {
	// Listed is false while EC2 does not list the instance.
	Listed              bool
	Address, Image, VPC string
	// Report has no state if the instance does not publish. It is Unknown if the instance is not running.
	Report nodestate.Report
	// Written is the report's time, by the node's clock.
	Written time.Time
	// DrainFailed is from the last report, even if the instance has ended since.
	DrainFailed bool
	// HandoverTo is the value of the handover tag.
	HandoverTo string
	// DataVolumes outlive the instance, and DeletedWithIt do not. The root volume is in neither.
	DataVolumes, DeletedWithIt []string
}

func (r *Reader) readInstances(ctx context.Context, v *View, ids []string) error {
	found := make(map[string]Details, len(ids))
	for batch := range slices.Chunk(ids, idsPerCall) {
		// Unlike a list of ids, a filter does not fail the call when one instance is too new or too old for EC2.
		pages := ec2.NewDescribeInstancesPaginator(r.EC2, &ec2.DescribeInstancesInput{
			Filters: []types.Filter{{Name: new("instance-id"), Values: batch}}, MaxResults: new(int32(1000)),
		})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return err
			}
			for _, reservation := range page.Reservations {
				for i := range reservation.Instances {
					found[aws.ToString(reservation.Instances[i].InstanceId)] = newDetails(&reservation.Instances[i], time.Now())
				}
			}
		}
	}
	for _, g := range slices.Concat(v.Groups, v.Others) {
		for i := range g.Members {
			m := &g.Members[i]
			if m.Details = found[m.ID]; !m.Listed && m.InService() {
				m.Report = nodestate.Report{State: nodestate.Unknown, Reason: "EC2 does not list the instance"}
			}
		}
	}
	v.Departed = found
	return nil
}

func newDetails(instance *types.Instance, now time.Time) Details {
	details := Details{
		Listed: true, Address: cmp.Or(aws.ToString(instance.PrivateIpAddress), aws.ToString(instance.Ipv6Address)),
		Image: aws.ToString(instance.ImageId), VPC: aws.ToString(instance.VpcId),
	}
	for _, tag := range instance.Tags {
		switch value := aws.ToString(tag.Value); aws.ToString(tag.Key) {
		case nodestate.HandoverTag:
			details.HandoverTo = printable(value)
		case nodestate.Tag:
			details.Report = nodestate.ParseTag(printable(value), now)
			details.DrainFailed = details.Report.DrainFailed()
			if words := strings.SplitN(value, " ", 3); len(words) > 1 {
				details.Written, _ = time.Parse(time.RFC3339, words[1]) // a bad time has made the report Unknown
			}
		}
	}
	// A stopped instance keeps its last tag, and Auto Scaling takes minutes to notice it.
	if state := instance.State; state != nil && state.Name != types.InstanceStateNameRunning && state.Name != types.InstanceStateNamePending {
		details.Report = nodestate.Report{State: nodestate.Unknown, Reason: "the instance is " + string(state.Name)}
	}
	for _, mapping := range instance.BlockDeviceMappings {
		switch disk := mapping.Ebs; {
		case disk == nil || aws.ToString(mapping.DeviceName) == aws.ToString(instance.RootDeviceName) || disk.Status == types.AttachmentStatusDetached:
		case aws.ToBool(disk.DeleteOnTermination):
			details.DeletedWithIt = append(details.DeletedWithIt, aws.ToString(disk.VolumeId))
		default:
			details.DataVolumes = append(details.DataVolumes, aws.ToString(disk.VolumeId))
		}
	}
	return details
}

// printable keeps what an instance wrote from controlling the operator's terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
