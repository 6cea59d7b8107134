package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"nodeagent/agent"
	"nodeagent/agent/config"
)

// An invocation holds the flags that commands share, and the log that they ask for.
type invocation struct {
	configPath, nodeID, output string
	logFormat, logLevel        string
	timeout                    time.Duration
	dryRun, version            bool

	log *zap.SugaredLogger
}

// A commandError comes from a command that ran. Any other error is one of usage.
type commandError struct{ error }

func (e commandError) Unwrap() error { return e.error }

func (in *invocation) addCommonFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&in.configPath, "config", config.DefaultPath, "read the config from `PATH`; - is standard input")
	flags.StringVar(&in.nodeID, "node-id", "", "use `TEXT` as the node_id, in place of the config's or the tag's")
	flags.DurationVar(&in.timeout, "timeout", 0, "wait this long, in place of the config's timeout or 30m")
	flags.StringVar(&in.output, "output", "text", "print results as `text|json`")
	flags.StringVar(&in.logFormat, "log-format", "auto", "write logs as `auto|console|json`")
	flags.StringVar(&in.logLevel, "log-level", "info", "log from `debug|info|warn|error` up")
	flags.BoolVar(&in.version, "version", false, "print the version")
	for name, values := range map[string][]string{
		"output": {"text", "json"}, "log-format": {"auto", "console", "json"}, "log-level": {"debug", "info", "warn", "error"},
	} {
		_ = root.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
	}
}

func (in *invocation) addDryRunFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&in.dryRun, "dry-run", false, "print the plan and change nothing")
}

// action checks the common flags, then runs a command. moreOutputs are its formats beyond text and json.
func (in *invocation) action(run func(ctx context.Context, args []string) error, moreOutputs ...string) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		switch outputs := append([]string{"text", "json"}, moreOutputs...); {
		case in.version:
			return in.printVersion()
		case !slices.Contains(outputs, in.output):
			return fmt.Errorf("--output is %s, not %q", strings.Join(outputs, " or "), in.output)
		case cmd.Flags().Changed("timeout") && in.timeout <= 0:
			return errors.New("--timeout must be positive, such as 90s or 30m")
		case cmd.Flags().Changed("node-id") && in.nodeID == "":
			return errors.New("--node-id is empty")
		}
		if in.log, err = newLogger(in.logFormat, in.logLevel); err != nil {
			return err
		}
		if err := run(cmd.Context(), args); err != nil {
			return commandError{err}
		}
		return nil
	}
}

// agentAction is action for a command that needs the config.
func (in *invocation) agentAction(run func(context.Context, *agent.Agent) error) func(*cobra.Command, []string) error {
	return in.action(func(ctx context.Context, _ []string) error {
		cfg, err := in.loadConfig(in.configPath)
		if err != nil {
			return err
		}
		return run(ctx, agent.New(cfg, in.log))
	})
}

func (in *invocation) loadConfig(path string) (*config.Config, error) {
	written, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	for _, warning := range written.Warnings() {
		in.log.Warn(warning)
	}
	cfg := *written
	cfg.NodeID, cfg.Timeout = cmp.Or(in.nodeID, cfg.NodeID), cmp.Or(in.timeout, cfg.Timeout)
	return &cfg, nil
}

// workstationTimeout bounds each wait of a command that has no config.
func (in *invocation) workstationTimeout() time.Duration { return cmp.Or(in.timeout, 30*time.Minute) }

func noArguments(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q", args[0])
	}
	return nil
}
