package handover

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/agent/internal/iam"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
	"nodeagent/volumes"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

const (
	// A read can be stale, so the tag is absent only if absentReads in a row say so.
	absentReads = 3
	absentPace  = 250 * time.Millisecond
	// askTimeout keeps a call that hangs from hiding a termination.
	askTimeout = 3 * time.Second
	// askAfterFailure is how long after a failure EC2 is asked whether the tag has gone, while the metadata shows it.
	askAfterFailure = 10 * time.Minute
)

// Feature comes with health.publish. `watch` calls the rest itself, since it has to make way for it.
var Feature = node.Feature{Launch: ignoreEarlyTag, Plan: plan, Check: check, Policy: policy}

// Requests follows the tag. It calls EC2 only while the metadata shows a new value, or after a failure.
type Requests struct {
	// inMetadata is what the metadata has shown since then.
	inMetadata  string
	since, next time.Time
	warned      bool
}

// Next returns the new instance if EC2 confirms a request that has not been seen before.
func (r *Requests) Next(ctx context.Context, n node.Node, stored state.Stored) (newInstance string) {
	record := stored.Handover
	if !n.Config.Health.Publish || record.Step != "" || stored.Err != nil {
		return ""
	}
	inMetadata, _, err := n.Metadata.Get(ctx, "tags/instance/"+nodestate.HandoverTag)
	if err != nil {
		return ""
	}
	if inMetadata != r.inMetadata || r.since.IsZero() {
		*r = Requests{inMetadata: inMetadata, since: time.Now()}
	}
	isNew := func(value string) bool {
		return value != "" && value != n.InstanceID && !slices.Contains(record.Seen, value)
	}
	asked := isNew(inMetadata) && !IgnoreUnlessServing(n, inMetadata)
	if !asked && (!record.Failed || inMetadata != "" && time.Since(r.since) > askAfterFailure) || time.Now().Before(r.next) {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	value, err := confirmTag(ctx, n)
	r.next = time.Now().Add(min(time.Since(r.since)/10, time.Minute))
	switch {
	case err != nil && !r.warned:
		n.Log.Warnf("the tag %s cannot be confirmed, so nothing is handed over: %v", nodestate.HandoverTag, err)
		r.warned = true
	case err != nil:
	case isNew(value) && !IgnoreUnlessServing(n, value):
		return value
	case record.Failed && value != record.NewInstance:
		n.Records.SaveHandover(func(record *state.Handover) { record.Failed = false })
	}
	return ""
}

// IgnoreUnlessServing ignores a value for good if it is there during a launch, or after a person's `detach`.
func IgnoreUnlessServing(n node.Node, value string) (ignored bool) {
	stored := n.Records.Read()
	if value == "" || stored.Phase() == state.Serving {
		return false
	}
	if !slices.Contains(stored.Handover.Seen, value) {
		n.Records.SaveHandover(func(record *state.Handover) { record.MarkSeen(value) })
	}
	return true
}

// ignoreEarlyTag is for a value that came during the launch, while no `watch` was running to see it.
func ignoreEarlyTag(ctx context.Context, l node.Launch) error {
	if l.Config.Health.Publish && l.Due.Launch {
		value, _, _ := l.Metadata.Get(ctx, "tags/instance/"+nodestate.HandoverTag) // no reason to fail a launch
		IgnoreUnlessServing(l.Node, value)
	}
	return nil
}

// confirmTag returns the tag's value as EC2 has it. The metadata can lag by minutes.
func confirmTag(ctx context.Context, n node.Node) (string, error) {
	for reads := 1; ; reads++ {
		value, err := readTag(ctx, n)
		if value != "" || err != nil || reads == absentReads {
			return value, err
		}
		poll.Sleep(ctx, absentPace) // the next read reports the end of ctx
	}
}

func readTag(ctx context.Context, n node.Node) (string, error) {
	pages := ec2.NewDescribeTagsPaginator(n.AWS.EC2, &ec2.DescribeTagsInput{Filters: []types.Filter{
		{Name: new("resource-id"), Values: []string{n.InstanceID}}, {Name: new("key"), Values: []string{nodestate.HandoverTag}},
	}})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return "", awserr.Explain(err)
		} else if len(page.Tags) > 0 {
			return aws.ToString(page.Tags[0].Value), nil
		}
	}
	return "", nil
}

func plan(_ context.Context, n node.Node, due node.Due) ([]volumes.Step, error) {
	switch {
	case due.TakeBack:
		return []volumes.Step{{Action: "use", Detail: "the script and the files that were kept at the handover"}}, nil
	case due.Launch && n.Config.Health.Publish:
		return []volumes.Step{{Action: "watch", Detail: "hands the volumes over when the tag " + nodestate.HandoverTag + " asks for that"}}, nil
	}
	return nil, nil
}

// check fails nothing, since a node works without ever handing over.
func check(ctx context.Context, n node.Node) []node.Check {
	if !n.Config.Health.Publish {
		return nil
	}
	const name = "handover for roll --rollback"
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	_, inMetadata, err := n.Metadata.Get(ctx, "tags/instance")
	if err == nil && !inMetadata {
		err = problem.New("tags are not in the metadata, so `watch` would not see the request").WithRemedy("set InstanceMetadataTags=enabled in the launch template")
	} else if err == nil {
		_, err = readTag(ctx, n)
	}
	if err != nil {
		return []node.Check{node.Unchecked(name, err)}
	}
	return []node.Check{node.Checked(name, nil, "the tag can be seen, and ec2:DescribeTags is allowed")}
}

func policy(s iam.Scope) []iam.Statement {
	if !s.Config.Health.Publish {
		return nil
	}
	return []iam.Statement{iam.Describe("ec2:DescribeTags")}
}
