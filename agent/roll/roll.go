// Package roll replaces the instances of Auto Scaling groups of one, one node at a time.
package roll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"go.uber.org/zap"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/cloud"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// Options say what to roll.
type Options struct {
	Groups []string
	// All replaces nodes that are up to date too.
	All, DryRun bool
	// Timeout bounds each wait: for the cluster to be whole, and for one replacement.
	Timeout time.Duration
}

// Node is one group's part in a roll.
type Node struct {
	Group    string `json:"group"`
	Instance string `json:"instance"`
	// Current is what the instance was launched from, and Wanted what its group launches now.
	Current string `json:"current"`
	Wanted  string `json:"wanted"`
	// Result is up-to-date, to-replace, replaced or failed.
	Result      string  `json:"result"`
	Replacement string  `json:"replacement,omitempty"`
	Seconds     float64 `json:"seconds,omitempty"`
}

const (
	upToDate  = "up-to-date"
	toReplace = "to-replace"
	replaced  = "replaced"
	failed    = "failed"
)

type roller struct {
	Options
	aws  *cloud.Clients
	wait poll.Waiter
}

// Roll stops at the first failure. It returns what became of each group so far, along with any error.
func Roll(ctx context.Context, options Options, log *zap.SugaredLogger) ([]Node, error) {
	r := roller{Options: options, wait: poll.Waiter{Log: log}}
	if len(slices.Compact(slices.Sorted(slices.Values(r.Groups)))) < len(r.Groups) {
		return nil, fmt.Errorf("%w: a group is named twice; name each once", config.ErrInvalid)
	}
	metadata, err := cloud.NewMetadata()
	if err != nil {
		return nil, err
	}
	if r.aws, err = cloud.New(ctx, metadata, ""); err != nil {
		return nil, err
	}
	if r.aws.Config.Region == "" {
		return nil, fmt.Errorf("%w: no AWS region is set; set AWS_REGION, or use a profile that has one", config.ErrInvalid)
	}
	if _, err := r.aws.Config.Credentials.Retrieve(ctx); err != nil {
		return nil, fmt.Errorf("no AWS credentials; set AWS_PROFILE or log in, as for the AWS CLI: %w", err)
	}
	groups, err := r.awaitWhole(ctx)
	if err != nil {
		return nil, err
	}
	nodes := make([]Node, len(groups))
	for i, g := range groups {
		if nodes[i], err = r.assess(ctx, g); err != nil {
			return nil, err
		}
		if nodes[i].Result == toReplace {
			r.warnIfUngated(ctx, g.name())
		}
	}
	for i := range nodes {
		if nodes[i].Result == toReplace && !r.DryRun {
			if err := r.step(ctx, i, &nodes[i]); err != nil {
				return nodes, fmt.Errorf("%w; no further node was terminated", err)
			}
		}
	}
	return nodes, nil
}

func (r roller) assess(ctx context.Context, g group) (node Node, err error) {
	node = Node{Group: g.name(), Instance: g.serving(), Result: upToDate}
	if node.Current, node.Wanted, err = r.versions(ctx, g); r.All || node.Current != node.Wanted {
		node.Result = toReplace
	}
	return node, err
}

// awaitWhole returns the groups, in the order given, once each has exactly one healthy instance.
// Waiting, rather than failing, is what lets a second roll resume where the first was stopped.
func (r roller) awaitWhole(ctx context.Context) (groups []group, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	err = r.wait.Until(ctx, poll.API, func() (err error) {
		if groups, err = r.describe(ctx); err != nil {
			return retry(err)
		}
		for _, g := range groups {
			if g.serving() == "" && r.DryRun {
				return fmt.Errorf("%s is not whole (%s), so a roll would wait for it first", g.name(), g.summary())
			} else if g.serving() == "" {
				return poll.Pending("%s to have one healthy InService instance (%s)", g.name(), g.summary())
			}
		}
		return nil
	})
	return groups, err
}

func retry(err error) error {
	// Unlike a node's, a workstation's expired credentials do not renew themselves.
	if awserr.Transient(err) && !awserr.Expired(err) {
		return poll.Pending("AWS (%v)", err)
	}
	return err
}

func (r roller) step(ctx context.Context, i int, node *Node) error {
	groups, err := r.awaitWhole(ctx)
	if err != nil {
		return err
	}
	// Auto Scaling may have replaced the instance since the roll began.
	if groups[i].serving() != node.Instance {
		if *node, err = r.assess(ctx, groups[i]); err != nil || node.Result != toReplace {
			return err
		}
		return r.step(ctx, i, node)
	}
	wait := poll.Waiter{Log: r.wait.Log.Named(node.Group)}
	wait.Log.Infof("node %d of %d: terminating %s", i+1, len(groups), node.Instance)
	started := time.Now()
	node.Result = failed
	if node.Replacement, err = r.replace(ctx, node, wait); err != nil {
		return fmt.Errorf("%s: %w", node.Group, err)
	}
	node.Result, node.Seconds = replaced, time.Since(started).Seconds()
	wait.Log.Infof("%s is InService after %s", node.Replacement, time.Since(started).Round(time.Second))
	return nil
}

func (r roller) replace(ctx context.Context, node *Node, wait poll.Waiter) (replacement string, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	accepted, tried, newcomer := false, false, ""
	err = wait.Until(ctx, poll.API, func() error {
		groups, err := r.describe(ctx)
		if err != nil {
			return retry(err)
		}
		g := groups[slices.Index(r.Groups, node.Group)]
		// After a lost reply the instance is already on its way, and is not asked for again.
		if !accepted && g.serving() == node.Instance {
			if i := slices.IndexFunc(groups, func(g group) bool { return g.serving() == "" }); i >= 0 {
				return poll.Pending("%s to be whole again (%s)", groups[i].name(), groups[i].summary())
			}
			_, err := r.aws.AutoScaling.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
				InstanceId: &node.Instance, ShouldDecrementDesiredCapacity: new(false),
			})
			// A stale read can hide that an earlier try went through.
			if err != nil && (!tried || awserr.Code(err) != "ValidationError") {
				tried = true
				return retry(awserr.Explain(err))
			}
			accepted = true
		}
		if replacement = g.serving(); replacement != "" && replacement != node.Instance {
			if current, wanted, err := r.versions(ctx, g); err == nil && current != wanted {
				wait.Log.Warnf("%s is out of date too, as one from a warm pool can be; roll again afterwards", replacement)
			}
			return nil
		}
		if newcomer = cmp.Or(newcomer, g.launching()); newcomer != "" && g.lost(newcomer) {
			return errors.New("the replacement " + newcomer + " was terminated before it came into service; see its console output and the group's activity history")
		}
		return poll.Pending("a new instance to be InService (%s)", g.summary())
	})
	if err != nil {
		return "", err
	}
	return replacement, nil
}
