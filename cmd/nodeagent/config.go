package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"nodeagent/agent"
	"nodeagent/agent/config"
	"nodeagent/internal/problem"
)

func validateCommand(in *invocation) *cobra.Command {
	return &cobra.Command{
		Use: "validate [FILE]", GroupID: onWorkstation, Args: oneConfig, SuggestFor: []string{"check", "lint"},
		Short:   "Check a config and a local hook script, offline",
		Example: "  nodeagent validate ./config.yaml",
		RunE:    in.action(in.validate),
	}
}

func policyCommand(in *invocation) *cobra.Command {
	var region string
	var nodeIDs []string
	cmd := &cobra.Command{
		Use: "iam-policy [FILE]", GroupID: onWorkstation, Args: oneConfig, SuggestFor: []string{"policy", "iam"},
		Short:   "Print the least IAM policy that a config needs",
		Example: "  nodeagent iam-policy ./config.yaml --nodes 00,01,02 > policy.json",
		RunE: in.action(func(ctx context.Context, args []string) error {
			cfg, err := in.loadConfig(in.namedConfig(args))
			if err != nil {
				return err
			}
			if slices.Contains(nodeIDs, "") {
				return problem.Invalid("--nodes holds an empty id").WithRemedy("write it as in --nodes 00,01,02")
			}
			policy, warnings := agent.LeastPolicyFor(ctx, cfg, region, nodeIDs)
			for _, warning := range warnings {
				in.log.Warn(warning)
			}
			return printJSON(policy)
		}),
	}
	cmd.Flags().StringVar(&region, "region", "", "write ARNs for the partition of `REGION`, in place of AWS_REGION's or the profile's")
	cmd.Flags().StringSliceVar(&nodeIDs, "nodes", nil, "the `IDS` of all nodes that share the role, such as 00,01,02, so that {node_id} needs no wildcard")
	return cmd
}

func oneConfig(cmd *cobra.Command, args []string) error {
	if len(args) > 1 || len(args) == 1 && cmd.Flags().Changed("config") {
		return errors.New("give one config, either as FILE or with --config")
	}
	return nil
}

func (in *invocation) namedConfig(args []string) string { return append(args, in.configPath)[0] }

type validation struct {
	Valid         bool     `json:"valid"`
	Volumes       []string `json:"volumes"`
	Files         []string `json:"files"`
	Script        string   `json:"script"`
	ScriptChecked bool     `json:"script_checked"`
}

func (in *invocation) validate(ctx context.Context, args []string) error {
	path := in.namedConfig(args)
	cfg, err := in.loadConfig(path)
	if err != nil {
		return err
	}
	checked, err := agent.Validate(ctx, withScriptBeside(path, *cfg))
	if err != nil {
		return err
	}
	report := validation{Valid: true, Volumes: []string{}, Files: []string{}, Script: cfg.Hooks.Script, ScriptChecked: checked != ""}
	for _, v := range cfg.Volumes {
		report.Volumes = append(report.Volumes, v.Name)
	}
	for _, f := range cfg.Files {
		report.Files = append(report.Files, f.Path)
	}
	return in.print(report, func(p *page) { p.validation(report, checked) })
}

// withScriptBeside lets a config be checked on a laptop, where its script is not yet where a node has it.
// A node's own config gets no such help, since `run` gives it none.
func withScriptBeside(path string, cfg config.Config) *config.Config {
	script := cfg.Hooks.Script
	if cfg.NodeID != "" {
		script = strings.ReplaceAll(script, "{node_id}", cfg.NodeID)
	}
	if _, err := os.Stat(script); !errors.Is(err, fs.ErrNotExist) || script == "" || strings.Contains(script, "://") || path == "-" || path == config.DefaultPath {
		return &cfg
	}
	beside := filepath.Join(filepath.Dir(path), filepath.Base(script))
	if _, err := os.Stat(beside); err == nil {
		cfg.Hooks.Script = beside
	}
	return &cfg
}

func (p *page) validation(v validation, checked string) {
	script := cmp.Or(v.Script, "none")
	if v.Script != "" && checked == "" {
		script += " (not checked: it can only be found from an instance)"
	} else if checked != v.Script {
		script += " (checked as " + checked + ")"
	}
	p.line("The config is valid.")
	p.table([][]string{
		{"  volumes", cmp.Or(strings.Join(v.Volumes, ", "), "none")},
		{"  files", cmp.Or(strings.Join(v.Files, ", "), "none")},
		{"  hook script", script},
	})
}
