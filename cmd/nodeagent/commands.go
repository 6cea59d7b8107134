package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"nodeagent/agent"
	"nodeagent/agent/roll"
)

type command struct {
	name, operands, summary, example string
	// unattended commands run from units, where nobody may be there to see them fail.
	unattended bool
	flags      func(*pflag.FlagSet, *invocation)
	run        func(context.Context, *invocation) error
}

var commands = []command{
	{
		name: "run", summary: "Identity, volumes, files, hooks, then the launch lifecycle hook",
		example: "nodeagent run --dry-run", unattended: true,
		flags: func(flags *pflag.FlagSet, in *invocation) {
			dryRunFlag(flags, in)
			flags.BoolVar(&in.rerunHooks, "rerun-hooks", false, "repeat hooks that have already succeeded")
		},
		run: withAgent(func(ctx context.Context, in *invocation, a *agent.Agent) error {
			if in.dryRun {
				return in.printPlan(a.PlanRun(ctx, in.rerunHooks))
			}
			return in.printOutcome(a.Run(ctx, in.rerunHooks))
		}),
	},
	{
		name: "attach", summary: "Identity and volumes only: attach, format if blank, mount, grow, own",
		example: "nodeagent attach --only data --dry-run", unattended: true,
		flags: func(flags *pflag.FlagSet, in *invocation) {
			dryRunFlag(flags, in)
			flags.StringSliceVar(&in.only, "only", nil, "take only the volume `NAME`, and those it is mounted below; repeatable")
		},
		run: withAgent(func(ctx context.Context, in *invocation, a *agent.Agent) error {
			if in.dryRun {
				return in.printPlan(a.PlanAttach(ctx, in.only))
			}
			return in.printOutcome(a.Attach(ctx, in.only))
		}),
	},
	{
		name: "validate", summary: "Check the config and a local hook script, offline",
		example: "nodeagent validate --config ./config.yaml", run: validate,
	},
	{
		name: "status", summary: "Show the last run and the volumes, offline; exit 0 only if all is in place",
		example: "nodeagent status --output json", run: status,
	},
	{
		name: "doctor", summary: "Check metadata, tags, IAM, volumes, tools and units; change nothing",
		example: "sudo nodeagent doctor", run: withAgent(doctor),
	},
	{
		name: "iam-policy", summary: "Print the least IAM policy that the config needs",
		example: "nodeagent iam-policy --config ./config.yaml > policy.json", run: iamPolicy,
	},
	{
		name: "install", summary: "Install this binary and the systemd units, and enable them",
		example: "sudo ./nodeagent install", run: install,
	},
	{
		name: "detach", summary: "Unmount and detach this instance's volumes, never by force",
		example: "systemctl stop kafka && nodeagent detach", flags: dryRunFlag,
		run: withAgent(func(ctx context.Context, in *invocation, a *agent.Agent) error {
			if in.dryRun {
				return in.printPlan(a.PlanDetach(ctx))
			}
			return in.printOutcome(a.Detach(ctx))
		}),
	},
	{
		name: "watch", summary: "On termination or a Spot notice: drain, detach, complete the terminate hook",
		example: "nodeagent watch --log-format json", unattended: true,
		run: withAgent(func(ctx context.Context, _ *invocation, a *agent.Agent) error { return a.Watch(ctx) }),
	},
	{
		name: "roll", operands: "GROUP...", summary: "From a workstation or CI: replace out-of-date nodes one at a time",
		example: "AWS_REGION=us-east-1 nodeagent roll kafka-00 kafka-01 kafka-02 --dry-run",
		flags: func(flags *pflag.FlagSet, in *invocation) {
			dryRunFlag(flags, in)
			flags.BoolVar(&in.all, "all", false, "replace nodes that are up to date too")
		},
		run: rollGroups,
	},
	{name: "version", summary: "Print the version", example: "nodeagent version", run: printVersion},
}

func dryRunFlag(flags *pflag.FlagSet, in *invocation) {
	flags.BoolVar(&in.dryRun, "dry-run", false, "print the plan and change nothing")
}

func help(cmd command, flags *pflag.FlagSet) string {
	if cmd.name != "" {
		return fmt.Sprintf("%s.\n\nUsage: %s\n\nExample:\n  %s\n\nFlags:\n%s",
			cmd.summary, strings.TrimSpace("nodeagent "+cmd.name+" [flags] "+cmd.operands), cmd.example, flags.FlagUsages())
	}
	var list strings.Builder
	for _, c := range commands {
		fmt.Fprintf(&list, "  %-11s %s\n", c.name, c.summary)
	}
	return `nodeagent turns a fresh EC2 instance into a stateful cluster node.

Usage: nodeagent COMMAND [flags]

Commands:
` + list.String() + `
Example:
  nodeagent attach --dry-run

Flags:
` + flags.FlagUsages() + `
Exit codes: 0 done, 1 failed, 2 bad usage or config, 3 refused to protect data, 4 timed out, 5 a hook failed.
`
}

func withAgent(run func(context.Context, *invocation, *agent.Agent) error) func(context.Context, *invocation) error {
	return func(ctx context.Context, in *invocation) error {
		cfg, err := in.config()
		if err != nil {
			return err
		}
		return run(ctx, in, agent.New(cfg, in.log))
	}
}

func validate(ctx context.Context, in *invocation) error {
	cfg, err := in.config()
	if err != nil {
		return err
	}
	script, err := agent.Validate(ctx, cfg)
	if err != nil {
		return err
	}
	report := validation{Valid: true, Volumes: []string{}, Files: []string{}, Script: cfg.Hooks.Script, ScriptChecked: script != ""}
	for _, v := range cfg.Volumes {
		report.Volumes = append(report.Volumes, v.Name)
	}
	for _, f := range cfg.Files {
		report.Files = append(report.Files, f.Path)
	}
	return in.print(report, report.text)
}

func status(_ context.Context, in *invocation) error {
	s, err := agent.ReadStatus()
	if err != nil {
		return err
	}
	if err := in.print(s, func(p *page) { p.status(s) }); err != nil || s.OK {
		return err
	}
	return errReported
}

type diagnosis struct {
	OK     bool          `json:"ok"`
	Checks []agent.Check `json:"checks"`
}

func doctor(ctx context.Context, in *invocation, a *agent.Agent) error {
	checks := a.Doctor(ctx)
	ok := !slices.ContainsFunc(checks, func(c agent.Check) bool { return c.Result == agent.Fail })
	if err := in.print(diagnosis{ok, checks}, func(p *page) { p.checks(checks) }); err != nil || ok {
		return err
	}
	return errReported
}

func iamPolicy(_ context.Context, in *invocation) error {
	cfg, err := in.config()
	if err != nil {
		return err
	}
	return printJSON(agent.LeastPolicy(cfg))
}

type rollReport struct {
	Nodes []roll.Node `json:"nodes"`
	Error string      `json:"error,omitempty"`
}

func rollGroups(ctx context.Context, in *invocation) error {
	options := roll.Options{Groups: in.flags.Args(), All: in.all, DryRun: in.dryRun, Timeout: cmp.Or(in.timeout, 30*time.Minute)}
	nodes, err := roll.Roll(ctx, options, in.log)
	if nodes == nil {
		return err
	}
	return cmp.Or(err, in.print(rollReport{nodes, errorText(err)}, func(p *page) { p.nodes(nodes) }))
}

type versionReport struct {
	Version string `json:"version"`
}

func printVersion(_ context.Context, in *invocation) error {
	return in.print(versionReport{version}, func(p *page) { p.line("nodeagent %s", version) })
}
