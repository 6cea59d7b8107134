package launch

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"nodeagent/agent/internal/iam"
	"nodeagent/agent/internal/lifecycle"
	"nodeagent/agent/internal/node"
	"nodeagent/volumes"
)

// DetachTimeout bounds each step of leaving but the drain: a stuck step must not hold up termination.
const DetachTimeout = time.Minute

// Feature covers both lifecycle hooks. Their work frames every other feature's, so `run` and `watch` call it themselves.
var Feature = node.Feature{Plan: plan, Check: check, Policy: policy}

func plan(_ context.Context, n node.Node, due node.Due) ([]volumes.Step, error) {
	if !due.Verdict {
		return nil, nil
	}
	return []volumes.Step{{Action: "send", Detail: fmt.Sprintf("CONTINUE for the hook %s of the group %s", n.Config.Lifecycle.LaunchHook, n.Group)}}, nil
}

func check(ctx context.Context, n node.Node) (checks []node.Check) {
	l, h := n.Config.Lifecycle, n.Config.Hooks
	launchTime := n.Config.Timeout
	if h.Prepare != "" {
		launchTime += h.PrepareTimeout
	}
	if h.Script != "" {
		launchTime += h.ConfigureTimeout + h.HealthTimeout
	}
	for _, want := range []lifecycle.Expectation{
		{Hook: l.LaunchHook, Launch: true, Heartbeat: l.Heartbeat, Longest: launchTime},
		{Hook: l.TerminateHook, Heartbeat: l.Heartbeat, Longest: h.DrainTimeout + DetachTimeout},
	} {
		if want.Hook != "" {
			checks = append(checks, checkHook(ctx, n, want))
		}
	}
	if len(checks) > 0 {
		checks = append(checks, node.NoDryRun("autoscaling:CompleteLifecycleAction and heartbeats"))
	}
	return checks
}

func checkHook(ctx context.Context, n node.Node, want lifecycle.Expectation) node.Check {
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	name := "lifecycle hook " + want.Hook
	action, _, err := n.FindAction(ctx, n.Config, want.Hook)
	if err != nil {
		return node.Checked(name, err, "")
	}
	mismatch, callErr := action.Check(ctx, want)
	if callErr != nil {
		return node.Unchecked(name, callErr)
	}
	return node.Checked(name, mismatch, "in the group %s, with timeouts that fit", action.Group)
}

func policy(s iam.Scope) []iam.Statement {
	l := s.Config.Lifecycle
	if l.LaunchHook == "" && l.TerminateHook == "" {
		return nil
	}
	return []iam.Statement{{
		Sid:      "Lifecycle",
		Action:   []string{"autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"},
		Resource: []string{s.ARN("autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/" + cmp.Or(s.Pattern(l.Group), "*"))},
	}, iam.OptionalDescribe("autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeLifecycleHooks")}
}
