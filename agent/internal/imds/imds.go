// Package imds checks how the instance's metadata service is set up.
package imds

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/iam"
	"nodeagent/agent/internal/node"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// finishWait lets a check that is all but done give its warning, once the work is over.
const finishWait = 25 * time.Millisecond

// Feature also allows the call that stands in for metadata tags.
var Feature = node.Feature{Policy: func(s iam.Scope) []iam.Statement {
	if s.Config.EnforceIMDS {
		return []iam.Statement{iam.Describe("ec2:DescribeInstances"), iam.OptionalDescribe("ec2:DescribeTags")}
	}
	return []iam.Statement{iam.OptionalDescribe("ec2:DescribeInstances", "ec2:DescribeTags")}
}}

// Verify holds a boot up only if the config enforces the options. Otherwise it warns from the
// background, and finish is to be called when the work is over.
func Verify(ctx context.Context, n node.Node) (finish func(), err error) {
	if n.Config.EnforceIMDS {
		return func() {}, enforce(ctx, n)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		warn(ctx, n)
	}()
	return func() {
		select {
		case <-done:
		case <-time.After(finishWait):
		}
	}, nil
}

func warn(ctx context.Context, n node.Node) {
	options, err := readOptions(ctx, n.AWS.EC2, n.InstanceID)
	if err != nil {
		n.Log.Debugf("the metadata options are not checked: %v", err)
		return
	}
	for _, violation := range []error{options.checkHopLimit(n.Config.MaxHopLimit), options.checkTokens()} {
		if violation != nil {
			n.Log.Warn(violation)
		}
	}
}

func enforce(ctx context.Context, n node.Node) error {
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeout)
	defer cancel()
	return n.Wait.Until(ctx, poll.API, func() error {
		options, err := readOptions(ctx, n.AWS.EC2, n.InstanceID)
		if awserr.Transient(err) || errors.Is(err, errNotListed) {
			return poll.Pending("the metadata options, for imds.enforce (%v)", err)
		} else if err != nil {
			return fmt.Errorf("imds.enforce cannot check the hop limit: %w", err)
		}
		return errors.Join(options.checkHopLimit(n.Config.MaxHopLimit), options.checkTokens())
	})
}

// Checks are doctor's. They need no node_id, so they show even when that is what is missing.
func Checks(ctx context.Context, instance node.Instance, cfg *config.Config) []node.Check {
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	options, err := readOptions(ctx, instance.AWS.EC2, instance.InstanceID)
	switch {
	case err == nil:
		return []node.Check{
			node.Checked("tokens required", options.checkTokens(), "IMDSv1 is off"),
			node.Checked("hop limit", options.checkHopLimit(cfg.MaxHopLimit), "%d", options.hopLimit),
		}
	case cfg.EnforceIMDS:
		return []node.Check{node.Checked("hop limit", err, "")}
	}
	return []node.Check{node.Unchecked("tokens required", err), node.Unchecked("hop limit", err)}
}

type metadataOptions struct {
	hopLimit       int
	tokensRequired bool
}

// errNotListed means that EC2 does not know the instance yet.
var errNotListed = errors.New("ec2:DescribeInstances does not list this instance yet")

// readOptions makes one attempt.
func readOptions(ctx context.Context, client *ec2.Client, instance string) (metadataOptions, error) {
	output, err := client.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{instance}})
	if awserr.Code(err) == "InvalidInstanceID.NotFound" {
		return metadataOptions{}, errNotListed
	} else if err != nil {
		return metadataOptions{}, awserr.Explain(err)
	}
	for _, reservation := range output.Reservations {
		for _, found := range reservation.Instances {
			if options := found.MetadataOptions; options != nil {
				return metadataOptions{int(aws.ToInt32(options.HttpPutResponseHopLimit)), options.HttpTokens == types.HttpTokensStateRequired}, nil
			}
		}
	}
	return metadataOptions{}, errNotListed
}

// checkHopLimit returns an error if containers more than limit hops away can reach the role.
func (o metadataOptions) checkHopLimit(limit int) error {
	if o.hopLimit > limit {
		return problem.New("the metadata hop limit is %d, above imds.max_hop_limit, so containers can take this instance's role", o.hopLimit).
			WithRemedy("set HttpPutResponseHopLimit=%d in the launch template", limit)
	}
	return nil
}

// checkTokens returns an error if IMDSv1 is open.
func (o metadataOptions) checkTokens() error {
	if !o.tokensRequired {
		return problem.New("metadata tokens are optional, so IMDSv1 is open").WithRemedy("set HttpTokens=required in the launch template")
	}
	return nil
}
