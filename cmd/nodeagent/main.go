// Command nodeagent turns a fresh EC2 instance into a stateful cluster node.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"nodeagent/agent"
	"nodeagent/agent/config"
)

// version is set by the Makefile, from git.
var version = "unknown"

const exitUsage = 2

// An invocation is one command line, parsed.
type invocation struct {
	configPath, nodeID, output string
	logFormat, logLevel        string
	timeout                    time.Duration
	dryRun, rerunHooks, all    bool
	only                       []string

	flags *pflag.FlagSet
	log   *zap.SugaredLogger
}

// errReported ends a command whose result already says what is wrong.
var errReported = errors.New("see the report")

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	cmd, in, err := parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		fmt.Print(help(cmd, in.flags))
		return 0
	}
	if err == nil {
		in.log, err = newLogger(in.logFormat, in.logLevel)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "nodeagent: %v; see `%s --help`\n", err, strings.TrimSpace("nodeagent "+cmd.name))
		return exitUsage
	}
	prepareProcess()
	signals := []os.Signal{syscall.SIGTERM, syscall.SIGINT}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	defer stop()
	err = cmd.run(ctx, in)
	if _, logged := errors.AsType[agent.Logged](err); err != nil && !logged && !errors.Is(err, errReported) {
		in.log.Error(err)
	}
	if err != nil && cmd.unattended && !in.dryRun && agent.StartedBySystemd() {
		tellConsole(cmd.name, err)
	}
	return agent.ExitCode(err)
}

func parse(args []string) (command, *invocation, error) {
	in := &invocation{flags: pflag.NewFlagSet("nodeagent", pflag.ContinueOnError)}
	flags := in.flags
	flags.SortFlags, flags.Usage = false, func() {}
	cmd, args, err := findCommand(args)
	if cmd.flags != nil {
		cmd.flags(flags, in)
	}
	in.addCommonFlags(flags)
	if err != nil {
		return cmd, in, err
	}
	switch err := flags.Parse(args); {
	case err != nil:
		return cmd, in, err
	case in.output != "text" && in.output != "json":
		return cmd, in, fmt.Errorf("--output is text or json, not %q", in.output)
	case flags.Changed("timeout") && in.timeout <= 0:
		return cmd, in, errors.New("--timeout must be positive, such as 90s or 30m")
	case flags.Changed("node-id") && in.nodeID == "":
		return cmd, in, errors.New("--node-id is empty")
	case cmd.operands == "" && flags.NArg() > 0:
		return cmd, in, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case cmd.operands != "" && flags.NArg() == 0:
		return cmd, in, fmt.Errorf("%s needs %s", cmd.name, cmd.operands)
	}
	return cmd, in, nil
}

func (in *invocation) addCommonFlags(flags *pflag.FlagSet) {
	flags.StringVar(&in.configPath, "config", config.DefaultPath, "read the config from `PATH`; - is standard input")
	flags.StringVar(&in.nodeID, "node-id", "", "use `TEXT` as the node_id, in place of the config's or the tag's")
	flags.DurationVar(&in.timeout, "timeout", 0, "wait this long, in place of the config's timeout or 30m")
	flags.StringVar(&in.output, "output", "text", "print results as `text|json`")
	flags.StringVar(&in.logFormat, "log-format", "auto", "write logs as `auto|console|json`")
	flags.StringVar(&in.logLevel, "log-level", "info", "log from `debug|info|warn|error` up")
}

// findCommand takes the command's name out of args. Common flags may come before it.
func findCommand(args []string) (command, []string, error) {
	leading := pflag.NewFlagSet("nodeagent", pflag.ContinueOnError)
	leading.Usage = func() {}
	leading.SetInterspersed(false)
	new(invocation).addCommonFlags(leading)
	wantsVersion := leading.Bool("version", false, "")
	if err := leading.Parse(args); err != nil {
		return command{}, nil, err
	}
	name, at := leading.Arg(0), len(args)-leading.NArg()
	switch {
	case *wantsVersion:
		name, args, at = "version", []string{"version"}, 0
	case name == "":
		return command{}, nil, errors.New("no command given")
	case name == "help":
		return findCommand(append(leading.Args()[1:], "--help"))
	}
	i := slices.IndexFunc(commands, func(c command) bool { return c.name == name })
	if i < 0 {
		return command{}, nil, fmt.Errorf("there is no command %q", name)
	}
	return commands[i], slices.Concat(args[:at], args[at+1:]), nil
}

// prepareProcess makes tools and hooks behave alike under systemd, cloud-init, cron and sudo.
func prepareProcess() {
	path := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) })
	for _, dir := range []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"} {
		if !slices.Contains(path, dir) {
			path = append(path, dir)
		}
	}
	_ = os.Setenv("PATH", strings.Join(path, ":")) // fails only for an invalid name
	syscall.Umask(0o022)
	// A closed terminal or log pipe must not kill the agent between two steps.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
}

func (in *invocation) config() (*config.Config, error) {
	cfg, err := config.Load(in.configPath)
	if err == nil {
		cfg.NodeID, cfg.Timeout = cmp.Or(in.nodeID, cfg.NodeID), cmp.Or(in.timeout, cfg.Timeout)
	}
	return cfg, err
}
