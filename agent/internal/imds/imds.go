// Package imds checks how the instance's metadata service is set up.
package imds

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/iam"
	"nodeagent/agent/internal/identity"
	"nodeagent/agent/internal/node"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// lastWord lets a check that is all but done give its warning, once the work is over.
const lastWord = 25 * time.Millisecond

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
		case <-time.After(lastWord):
		}
	}, nil
}

func warn(ctx context.Context, n node.Node) {
	options, err := identity.ReadOptions(ctx, n.AWS.EC2, n.InstanceID)
	if err != nil {
		n.Log.Debugf("the metadata options are not checked: %v", err)
		return
	}
	for _, violation := range []error{options.CheckHopLimit(n.Config.MaxHopLimit), options.CheckTokens()} {
		if violation != nil {
			n.Log.Warn(violation)
		}
	}
}

func enforce(ctx context.Context, n node.Node) error {
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeout)
	defer cancel()
	return n.Wait.Until(ctx, poll.API, func() error {
		options, err := identity.ReadOptions(ctx, n.AWS.EC2, n.InstanceID)
		if awserr.Transient(err) || errors.Is(err, identity.ErrNotListed) {
			return poll.Pending("the metadata options, for imds.enforce (%v)", err)
		} else if err != nil {
			return fmt.Errorf("imds.enforce cannot check the hop limit: %w", err)
		}
		return errors.Join(options.CheckHopLimit(n.Config.MaxHopLimit), options.CheckTokens())
	})
}

// Checks are doctor's. They need no node_id, so they show even when that is what is missing.
func Checks(ctx context.Context, instance node.Instance, cfg *config.Config) []node.Check {
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	options, err := identity.ReadOptions(ctx, instance.AWS.EC2, instance.InstanceID)
	switch {
	case err == nil:
		return []node.Check{
			node.Checked("tokens required", options.CheckTokens(), "IMDSv1 is off"),
			node.Checked("hop limit", options.CheckHopLimit(cfg.MaxHopLimit), "%d", options.HopLimit),
		}
	case cfg.EnforceIMDS:
		return []node.Check{node.Checked("hop limit", err, "")}
	}
	return []node.Check{node.Unchecked("tokens required", err), node.Unchecked("hop limit", err)}
}
