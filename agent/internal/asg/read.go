package asg

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/agent/internal/cloud"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
)

const (
	// groupsPerCall is Auto Scaling's largest page, which is also its limit on names.
	groupsPerCall = 100
	// idsPerCall is EC2's limit on the filter values of one call.
	idsPerCall = 200
)

// Named returns the groups in the order given. A name that is unknown or repeated is problem.ErrInvalid.
func Named(ctx context.Context, clients *cloud.Clients, names []string) ([]Group, error) {
	var found []Group
	for batch := range slices.Chunk(names, groupsPerCall) {
		groups, err := describe(ctx, clients, batch, nil)
		if err != nil {
			return nil, err
		}
		found = append(found, groups...)
	}
	return pick(found, names, func(name string) error {
		return problem.Invalid("there is no Auto Scaling group %q in %s", name, clients.Config.Region).WithRemedy("check the name, the region and the account")
	})
}

// Cluster returns a cluster's groups in order of name, less those scaled to zero. None is problem.ErrInvalid.
func Cluster(ctx context.Context, clients *cloud.Clients, cluster string) ([]Group, error) {
	groups, err := describe(ctx, clients, nil, []types.Filter{{Name: new("tag:" + ClusterTag), Values: []string{cluster}}})
	if err != nil {
		return nil, err
	}
	groups = slices.DeleteFunc(groups, func(g Group) bool { return g.Tags[ClusterTag] != cluster || g.Desired == 0 })
	if len(groups) == 0 {
		return nil, problem.Invalid("the cluster %q has no group in %s", cluster, clients.Config.Region).
			WithRemedy("check the name, the region and the account: its groups have the tag %s=%s, and are not scaled to zero", ClusterTag, cluster)
	}
	slices.SortFunc(groups, func(a, b Group) int { return compareNames(a.Name, b.Name) })
	return groups, nil
}

// Select reads what a command line asks for. The peers are the cluster's groups, or with no cluster the
// named ones. The chosen are the named groups, or with no names all the peers.
func Select(ctx context.Context, clients *cloud.Clients, cluster string, names []string) (chosen, peers []Group, err error) {
	if cluster == "" {
		peers, err = Named(ctx, clients, names)
		return peers, peers, err
	}
	if peers, err = Cluster(ctx, clients, cluster); err != nil || len(names) == 0 {
		return peers, peers, err
	}
	chosen, err = pick(peers, names, func(name string) error {
		return problem.Invalid("the cluster %q has no group %q", cluster, name).
			WithRemedy("check the name, and that the group has the tag %s=%s and is not scaled to zero", ClusterTag, cluster)
	})
	return chosen, peers, err
}

// Among returns the chosen groups as a later reading of their peers has them.
func Among(peers, chosen []Group) (found []Group) {
	for _, g := range chosen {
		if i := slices.IndexFunc(peers, func(peer Group) bool { return peer.Name == g.Name }); i >= 0 {
			found = append(found, peers[i])
		}
	}
	return found
}

// pick returns the named groups in the order given.
func pick(groups []Group, names []string, missing func(name string) error) ([]Group, error) {
	picked := make([]Group, len(names))
	for i, name := range names {
		at := slices.IndexFunc(groups, func(g Group) bool { return g.Name == name })
		if at < 0 {
			return nil, missing(name)
		}
		if slices.Contains(names[:i], name) {
			return nil, problem.Invalid("the group %q is named twice", name).WithRemedy("name each once")
		}
		picked[i] = groups[at]
	}
	return picked, nil
}

// compareNames puts kafka-2 before kafka-10.
func compareNames(a, b string) int {
	stem := func(name string) string { return strings.TrimRightFunc(name, unicode.IsDigit) }
	return cmp.Or(strings.Compare(stem(a), stem(b)), cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

func describe(ctx context.Context, clients *cloud.Clients, names []string, filters []types.Filter) (groups []Group, err error) {
	pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(clients.AutoScaling, &autoscaling.DescribeAutoScalingGroupsInput{
		AutoScalingGroupNames: names, Filters: filters, MaxRecords: new(int32(groupsPerCall)),
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, awserr.Explain(err)
		}
		for _, g := range page.AutoScalingGroups {
			groups = append(groups, newGroup(g))
		}
	}
	return groups, nil
}

// WithDetails returns the groups with each member's Details. On an error, such as the denial that
// awserr.Denied tells, it returns them as they were.
func WithDetails(ctx context.Context, clients *cloud.Clients, groups []Group) ([]Group, error) {
	var ids []string
	for _, g := range groups {
		for _, m := range g.Members {
			ids = append(ids, m.ID)
		}
	}
	found := map[string]Details{}
	for batch := range slices.Chunk(ids, idsPerCall) {
		// Unlike a list of ids, a filter does not fail the call when one instance is too new or too old for EC2.
		pages := ec2.NewDescribeInstancesPaginator(clients.EC2, &ec2.DescribeInstancesInput{
			Filters: []ec2types.Filter{{Name: new("instance-id"), Values: batch}}, MaxResults: new(int32(1000)),
		})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return groups, awserr.Explain(err)
			}
			for _, reservation := range page.Reservations {
				for _, instance := range reservation.Instances {
					found[aws.ToString(instance.InstanceId)] = newDetails(instance, time.Now())
				}
			}
		}
	}
	detailed := slices.Clone(groups)
	for i, g := range detailed {
		detailed[i].Members = slices.Clone(g.Members)
		for j, m := range g.Members {
			details, listed := found[m.ID]
			if !listed && m.InService() {
				details.Report = nodestate.Report{State: nodestate.Unknown, Reason: "EC2 does not list the instance"}
			}
			detailed[i].Members[j].Details = details
		}
	}
	return detailed, nil
}

func newDetails(instance ec2types.Instance, now time.Time) Details {
	details := Details{Address: cmp.Or(aws.ToString(instance.PrivateIpAddress), aws.ToString(instance.Ipv6Address))}
	for _, tag := range instance.Tags {
		if aws.ToString(tag.Key) == nodestate.Tag {
			details.Report = nodestate.ParseTag(printable(aws.ToString(tag.Value)), now)
		}
	}
	// A stopped instance keeps its last tag, and Auto Scaling takes minutes to notice it.
	if state := instance.State; state != nil && state.Name != ec2types.InstanceStateNameRunning && state.Name != ec2types.InstanceStateNamePending {
		details.Report = nodestate.Report{State: nodestate.Unknown, Reason: "the instance is " + string(state.Name)}
	}
	for _, mapping := range instance.BlockDeviceMappings {
		disk := mapping.Ebs
		if disk != nil && aws.ToString(mapping.DeviceName) != aws.ToString(instance.RootDeviceName) &&
			!aws.ToBool(disk.DeleteOnTermination) && disk.Status != ec2types.AttachmentStatusDetached {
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
