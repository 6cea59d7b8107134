package agent

import (
	"cmp"
	"context"

	"go.uber.org/zap"

	"nodeagent/agent/internal/health"
	"nodeagent/agent/internal/host"
	"nodeagent/agent/internal/imds"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/script"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

// The results of a check.
const (
	Pass    = node.Pass
	Fail    = node.Fail
	Unknown = node.Unknown
)

// Check is one of doctor's findings.
type Check struct {
	Name   string `json:"name"`
	Result string `json:"result"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Doctor checks what a run would need, and how the node is. It changes nothing and runs no hook.
func (a *Agent) Doctor(ctx context.Context) []Check {
	n, found, identified := a.checkIdentity(ctx)
	if identified {
		for _, f := range n.Features {
			if f.Check != nil {
				found = append(found, f.Check(ctx, n)...)
			}
		}
	} else {
		found = append(found, node.Unchecked("volumes, lifecycle hooks and sources", problem.New("they cannot be checked yet").WithRemedy("fix the failure above first")))
		if path, err := script.CheckOffline(ctx, a.config); path != "" {
			found = append(found, node.Checked("hook script", err, "%s parses", path))
		}
	}
	if len(node.Commands(a.config, features())) > 0 {
		found = append(found, node.Checked("commands", node.CheckCommands(ctx, a.config, features()), "each parses"))
	}
	// A baked image's state says nothing about this instance.
	if now, err := health.Read(state.System); err == nil && (n.InstanceID == "" || n.InstanceID == now.Saved.InstanceID) {
		found = append(found, health.Checks(now, a.config)...)
	}
	found = append(found, host.CheckTools(a.config, features())...)
	found = append(found, host.CheckUnits(ctx)...)
	if len(a.config.Volumes) > 0 {
		found = append(found, host.CheckIOTimeout())
	}
	checks := make([]Check, len(found))
	for i, c := range found {
		checks[i] = Check(c)
	}
	return checks
}

// checkIdentity returns as much of the node as it could learn.
func (a *Agent) checkIdentity(ctx context.Context) (_ node.Node, checks []node.Check, identified bool) {
	asking, cancel := node.CheckContext(ctx)
	defer cancel()
	instance, err := node.FindInstance(asking, poll.Waiter{Log: zap.NewNop().Sugar()}) // each wait ends up in a check
	checks = append(checks, node.Checked("metadata service", err, "%s in %s, over IMDSv2", instance.InstanceID, instance.Zone))
	if err != nil {
		return node.Node{}, checks, false
	}
	credentials := checkCredentials(ctx, instance)
	checks = append(append(checks, credentials), imds.Checks(ctx, instance, a.config)...)
	n, err := a.identifyAtOnce(ctx, instance)
	checks = append(checks, node.Checked("node_id and tags", err, "node %q", n.NodeID))
	if err != nil {
		return node.Node{Instance: instance}, checks, false
	}
	return n, checks, credentials.Result == Pass
}

func checkCredentials(ctx context.Context, instance node.Instance) node.Check {
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	credentials, err := instance.AWS.Config.Credentials.Retrieve(ctx)
	if err != nil {
		err = problem.New("there are none: %w", err).WithRemedy("give the launch template an instance profile, whose role trusts ec2.amazonaws.com")
	}
	return node.Checked("credentials", err, "from %s", credentials.Source)
}

// identifyAtOnce does not wait for a tag that is missing.
func (a *Agent) identifyAtOnce(ctx context.Context, instance node.Instance) (node.Node, error) {
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	tags := map[string]string{}
	err := instance.TagReader(a.config).Read(ctx, tags)
	for _, key := range node.NeededTags(a.config) {
		if _, ok := tags[key]; !ok {
			return node.Node{}, cmp.Or(err, problem.New("the instance has no tag %s", key).WithRemedy("set it on the Auto Scaling group, with propagation at launch"))
		}
	}
	return node.Identify(ctx, instance, a.config, node.Membership{Tags: tags}, features())
}
