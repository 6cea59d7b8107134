package health

import (
	"context"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/iam"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/state"
	"nodeagent/hooks"
	"nodeagent/internal/problem"
	"nodeagent/volumes"
)

// Feature is the check, the tag and the metrics. The last two go on while a node leaves, so commands start them with Report.
var Feature = node.Feature{Watch: keepChecking, Plan: plan, Check: doctor, Commands: commands, Policy: policy}

// SaveSettings keeps what the state depends on in the config.
func SaveSettings(n node.Node) {
	n.Records.SaveFacts(func(f *state.Facts) {
		f.KnowsConfig, f.HasCheck, f.HasName, f.ReadOnly = true, n.Config.Health.Check != "", n.Config.DNS.Name != "", nil
		for _, v := range n.Config.Volumes {
			if v.ReadOnly() {
				f.ReadOnly = append(f.ReadOnly, v.Name)
			}
		}
		if store := n.Config.InstanceStore; store != nil && store.ReadOnly() {
			f.ReadOnly = append(f.ReadOnly, store.Name)
		}
	})
}

// Remedy says what to do about a volume in use, or a launched node, that is not well. Otherwise it is "".
func (s Snapshot) Remedy() string {
	for _, v := range s.Volumes {
		if v.Problem != nil && (s.State == nodestate.Unhealthy || s.State == nodestate.Starting && v.WasHere) {
			_, remedy := problem.Parts(v.Problem)
			return remedy
		}
	}
	switch {
	case s.State == nodestate.Starting && s.Phase() == state.Serving:
		return "run `nodeagent run`, which points the name at this instance"
	case s.State == nodestate.Unhealthy:
		return "read the check's output in " + node.HookLogPath + ", and look at the service"
	case s.State == nodestate.Unknown && !s.Watching:
		return "run `systemctl start nodeagent-watch`, and read `journalctl -u nodeagent-watch` for why it stopped"
	case s.State == nodestate.Unknown:
		return "wait for the next check; if this lasts, or health.check is new, run `systemctl restart nodeagent-watch`"
	}
	return ""
}

func plan(_ context.Context, n node.Node, due node.Due) (steps []volumes.Step, _ error) {
	if !due.Launch {
		return nil, nil
	}
	h := n.Config.Health
	if h.Publish {
		steps = append(steps, volumes.Step{Action: "tag", Detail: "this instance with its state, as " + nodestate.Tag})
	}
	if h.Check != "" {
		steps = append(steps, volumes.Step{Action: "watch", Detail: "runs health.check every " + h.Every.String() + ", once the node has launched"})
	}
	if h.Leader != "" {
		steps = append(steps, volumes.Step{Action: "watch", Detail: "runs health.leader after each check that passes"})
	}
	if h.MetricsFile != "" {
		steps = append(steps, volumes.Step{Action: "watch", Detail: "keeps the metrics in " + h.MetricsFile})
	}
	return steps, nil
}

func doctor(ctx context.Context, n node.Node) []node.Check {
	if !n.Config.Health.Publish {
		return nil
	}
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	return []node.Check{node.Permission(nodestate.Tag+": ec2:CreateTags", writeTag(ctx, n.Instance, string(nodestate.Unknown), true))}
}

// Checks are doctor's view of the disks and the state. They need neither the network nor the node's identity.
func Checks(s Snapshot, cfg *config.Config) (checks []node.Check) {
	for _, v := range s.Volumes {
		// Before its first attach, a volume is not missing.
		if (v.WasHere || s.Launched()) && s.Phase() != state.InReserve {
			checks = append(checks, node.Checked("volume "+v.Name+": condition", v.Problem, "it works"))
		}
	}
	switch {
	case s.Phase() == state.InReserve:
		checks = append(checks, node.Unchecked("health", problem.New("this instance is in reserve after a handover to %s", s.Handover.NewInstance)))
	case s.Phase() == state.Serving && s.State != nodestate.Healthy && s.State != nodestate.Leaving:
		checks = append(checks, node.Checked("health", problem.New("the node is %s: %s", s.State, s.Reason).WithRemedy("%s", s.Remedy()), ""))
	case s.State == nodestate.Healthy:
		checks = append(checks, node.Checked("health", nil, "the node is %s", s.Report))
	case cfg.Health.Check != "":
		checks = append(checks, node.Unchecked("health", problem.New("the node is %s, so health.check does not run", s.State)))
	}
	return checks
}

func commands(cfg *config.Config) []hooks.Command {
	return []hooks.Command{{Name: checkName, Text: cfg.Health.Check}, {Name: leaderName, Text: cfg.Health.Leader}}
}

func policy(s iam.Scope) []iam.Statement {
	if !s.Config.Health.Publish {
		return nil
	}
	return []iam.Statement{{
		Sid: "PublishStatus", Action: []string{"ec2:CreateTags"}, Resource: []string{s.ARN("ec2:*:*:instance/*")},
		Condition: &iam.Condition{
			AllEqual: map[string][]string{"aws:TagKeys": {nodestate.Tag}},
			Null:     map[string]string{"aws:TagKeys": "false"},
			ArnLike:  s.OnCallingInstance(),
		},
	}}
}
