package view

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

	"nodeagent/agent/internal/backupset"
	"nodeagent/volumes/awserr"
)

const (
	// groupsPerCall is Auto Scaling's largest page, which is also its limit on names.
	groupsPerCall = 100
	// idsPerCall is EC2's limit on the filter values of one call.
	idsPerCall = 200
)

// EC2 and AutoScaling are the SDK's clients, or the simulation's.
type (
	EC2 interface {
		ec2.DescribeInstancesAPIClient
		ec2.DescribeLaunchTemplatesAPIClient
		ec2.DescribeLaunchTemplateVersionsAPIClient
		ec2.DescribeSnapshotsAPIClient
		ec2.DescribeVolumesAPIClient
	}
	AutoScaling interface {
		autoscaling.DescribeAutoScalingGroupsAPIClient
		autoscaling.DescribeScalingActivitiesAPIClient
		DescribeLifecycleHooks(context.Context, *autoscaling.DescribeLifecycleHooksInput, ...func(*autoscaling.Options)) (*autoscaling.DescribeLifecycleHooksOutput, error)
	}
)

// A Reader serves one command. It remembers which reads have worked, and what does not change.
type Reader struct {
	EC2         EC2
	AutoScaling AutoScaling
	region      string

	worked      [factCount]bool
	denied      [factCount]error
	versions    map[Source]string
	templates   map[Source]template
	hooks       map[string]LifecycleHooks
	sets        map[string][]backupset.Set
	clusterRead bool
}

// NewReader makes no call.
func NewReader(region string, ec2 EC2, autoScaling AutoScaling) *Reader {
	return &Reader{
		EC2: ec2, AutoScaling: autoScaling, region: region,
		versions: map[Source]string{}, templates: map[Source]template{}, hooks: map[string]LifecycleHooks{}, sets: map[string][]backupset.Set{},
	}
}

// Read tries each call once. Its error is one that trying again cannot help.
func (r *Reader) Read(ctx context.Context, q Query) (View, error) {
	v := View{Query: q, Region: r.region, Hooks: r.hooks, Sets: r.sets}
	try := func(fact Fact, wanted bool, read func() error) {
		if !wanted || v.Unknown != nil || r.denied[Groups] != nil || r.denied[fact] != nil && !q.Thorough {
			return
		}
		switch err := awserr.Explain(read()); {
		case err == nil:
			r.worked[fact], r.denied[fact] = true, nil
		// Few decisions need the activities, so the rest of the view stands without them.
		case fact == Launches && (r.worked[fact] || !awserr.Denied(err)):
		case r.worked[fact] || awserr.Transient(err):
			v.Unknown = err
		default:
			r.denied[fact] = err
		}
	}
	try(Groups, true, func() error { return r.readGroups(ctx, &v) })
	ids := slices.Clone(q.Departed)
	for _, g := range slices.Concat(v.Groups, v.Others) {
		for _, m := range g.Members {
			ids = append(ids, m.ID)
		}
	}
	slices.Sort(ids)
	try(Instances, q.Instances && len(ids) > 0, func() error { return r.readInstances(ctx, &v, slices.Compact(ids)) })
	symbolic := sources(v.Groups, Source.Symbolic)
	try(Versions, q.Thorough && len(symbolic) > 0, func() error { return r.readVersions(ctx, symbolic) })
	r.numberVersions(v.Groups)
	try(Templates, q.Thorough && len(sources(v.Groups, func(s Source) bool { return !s.Symbolic() })) > 0, func() error { return r.readTemplates(ctx, &v) })
	r.describeLaunches(v.Groups)
	for _, name := range q.Hooks {
		_, seen := r.hooks[name]
		try(Hooks, !seen, func() error { return r.readHooks(ctx, name) })
	}
	for _, name := range q.Launches {
		try(Launches, true, func() error { return r.readLaunches(ctx, &v, name) })
	}
	try(Sets, q.ClusterSets != "" && !r.clusterRead, func() error { return r.readClusterSets(ctx, q.ClusterSets) })
	for _, name := range q.Sets {
		_, seen := r.sets[name]
		try(Sets, !seen, func() error {
			sets, err := backupset.List(ctx, r.EC2, name)
			if err == nil {
				r.sets[name] = sets
			}
			return err
		})
	}
	calls := q.Volumes.calls(v.Groups)
	try(Volumes, len(calls) > 0, func() error { return r.readVolumes(ctx, &v, calls) })

	v.Now, v.Denied = time.Now(), r.denied
	// Unlike a node's, a workstation's expired credentials do not renew themselves.
	if awserr.Expired(v.Unknown) {
		return v, v.Unknown
	}
	return v, r.denied[Groups]
}

func (r *Reader) readGroups(ctx context.Context, v *View) (err error) {
	if len(v.Query.Groups) == 0 {
		v.Groups, err = r.describeCluster(ctx, v.Query.Cluster)
	}
	for batch := range slices.Chunk(v.Query.Groups, groupsPerCall) {
		groups, err := r.describeGroups(ctx, batch, nil)
		if err != nil {
			return err
		}
		v.Groups = append(v.Groups, groups...)
	}
	for _, cluster := range v.Query.Related {
		groups, err := r.describeCluster(ctx, cluster)
		if err != nil {
			return err
		}
		v.Others = append(v.Others, slices.DeleteFunc(groups, func(g Group) bool { _, own := v.Group(g.Name); return own })...)
	}
	return err
}

// describeCluster returns the groups in order of name, with kafka-2 before kafka-10.
func (r *Reader) describeCluster(ctx context.Context, cluster string) ([]Group, error) {
	groups, err := r.describeGroups(ctx, nil, []types.Filter{{Name: new("tag:" + ClusterTag), Values: []string{cluster}}})
	stem := func(g Group) string { return strings.TrimRightFunc(g.Name, unicode.IsDigit) }
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(strings.Compare(stem(a), stem(b)), cmp.Compare(len(a.Name), len(b.Name)), strings.Compare(a.Name, b.Name))
	})
	return slices.DeleteFunc(groups, func(g Group) bool { return g.Tags[ClusterTag] != cluster }), err
}

func (r *Reader) describeGroups(ctx context.Context, names []string, filters []types.Filter) (groups []Group, err error) {
	input := &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: names, Filters: filters, MaxRecords: new(int32(groupsPerCall))}
	for pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(r.AutoScaling, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, g := range page.AutoScalingGroups {
			groups = append(groups, newGroup(g))
		}
	}
	return groups, nil
}

func (r *Reader) readHooks(ctx context.Context, group string) error {
	output, err := r.AutoScaling.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &group})
	if err != nil {
		return err
	}
	var hooks LifecycleHooks
	for _, hook := range output.LifecycleHooks {
		switch name := aws.ToString(hook.LifecycleHookName); aws.ToString(hook.LifecycleTransition) {
		case "autoscaling:EC2_INSTANCE_LAUNCHING":
			hooks.Launch = append(hooks.Launch, name)
		case "autoscaling:EC2_INSTANCE_TERMINATING":
			hooks.Terminate = append(hooks.Terminate, name)
		}
	}
	r.hooks[group] = hooks
	return nil
}

func (r *Reader) readLaunches(ctx context.Context, v *View, group string) error {
	output, err := r.AutoScaling.DescribeScalingActivities(ctx, &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: &group, MaxRecords: new(int32(20))})
	if err != nil {
		return err
	}
	activities := make([]Activity, len(output.Activities))
	for i, a := range output.Activities {
		// Auto Scaling may keep the id when it tries again.
		activities[i].ID = aws.ToString(a.ActivityId) + aws.ToTime(a.StartTime).Format(time.RFC3339Nano)
		switch a.StatusCode {
		case types.ScalingActivityStatusCodeFailed, types.ScalingActivityStatusCodeCancelled:
			activities[i].Failure = printable(cmp.Or(aws.ToString(a.StatusMessage), aws.ToString(a.Description), string(a.StatusCode)))
		default:
			activities[i].InProgress = a.StatusCode != types.ScalingActivityStatusCodeSuccessful
		}
	}
	if v.Launches == nil {
		v.Launches = map[string][]Activity{}
	}
	v.Launches[group] = activities
	return nil
}

func (r *Reader) readClusterSets(ctx context.Context, cluster string) error {
	sets, err := backupset.ListCluster(ctx, r.EC2, cluster)
	byGroup := map[string][]backupset.Set{}
	for _, set := range sets {
		byGroup[set.Group] = append(byGroup[set.Group], set)
		r.sets[set.Group] = byGroup[set.Group]
	}
	r.clusterRead = err == nil
	return err
}
