// Command nodeagent turns a fresh EC2 instance into a stateful cluster node.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"nodeagent/agent"
)

// version is set by the Makefile, from git.
var version = "unknown"

const exitUsage = 2

// The groups of commands in the help. Those for a node exist only on Linux.
const (
	onNode        = "node"
	onWorkstation = "workstation"
)

// errReported ends a command whose result already says what is wrong.
var errReported = errors.New("see the report")

func main() {
	prepareProcess()
	signals := []os.Signal{syscall.SIGTERM, syscall.SIGINT}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	code := execute(ctx)
	stop()
	os.Exit(code)
}

func execute(ctx context.Context) int {
	in := &invocation{}
	root, args := rootCommand(in), os.Args[1:]
	// cobra looks for no command after "--", but `nodeagent -- status` has always worked.
	if i := slices.Index(args, "--"); i >= 0 && i+1 < len(args) {
		if named, _, err := root.Find(args[:i]); err == nil && named == root {
			root.SetArgs(slices.Concat(args[:i], []string{args[i+1], "--"}, args[i+2:]))
		}
	}
	cmd, err := root.ExecuteContextC(ctx)
	failure, ran := errors.AsType[commandError](err)
	switch {
	case err == nil:
		return 0
	case !ran:
		fmt.Fprintf(os.Stderr, "nodeagent: %s\nSee `%s --help`.\n", strings.TrimSpace(err.Error()), cmd.CommandPath())
		return exitUsage
	}
	if _, logged := errors.AsType[agent.Logged](err); !logged && !errors.Is(err, errReported) {
		in.log.Error(failure.error)
	}
	if slices.Contains([]string{"run", "attach", "watch"}, cmd.Name()) && !in.dryRun && agent.StartedBySystemd() {
		tellConsole(cmd.Name(), err)
	}
	return agent.ExitCode(err)
}

func rootCommand(in *invocation) *cobra.Command {
	root := &cobra.Command{
		Use:   "nodeagent",
		Short: "Turn a fresh EC2 instance into a stateful cluster node",
		Long: "nodeagent turns a fresh EC2 instance into a stateful cluster node.\n\n" +
			"Exit codes: 0 done, 1 failed, 2 bad usage or config, 3 refused to protect data, 4 timed out, 5 a hook failed.",
		Example:       "  nodeagent attach --dry-run",
		SilenceErrors: true, SilenceUsage: true, DisableAutoGenTag: true,
		RunE: func(*cobra.Command, []string) error {
			if !in.version {
				return errors.New("no command given")
			}
			return in.printVersion()
		},
	}
	cobra.EnableCommandSorting = false
	in.addCommonFlags(root)
	if runtime.GOOS == "linux" {
		root.AddGroup(&cobra.Group{ID: onNode, Title: "On a node:"})
	}
	root.AddGroup(&cobra.Group{ID: onWorkstation, Title: "From a workstation or CI:"})
	for _, cmd := range []*cobra.Command{
		runCommand(in), attachCommand(in), detachCommand(in), watchCommand(in), statusCommand(in), doctorCommand(in), installCommand(in),
		nodesCommand(in), rollCommand(in), backupCommand(in), restoreCommand(in), validateCommand(in), policyCommand(in), versionCommand(in),
	} {
		if cmd.GroupID == "" || root.ContainsGroup(cmd.GroupID) {
			cmd.Flags().SortFlags = false
			root.AddCommand(cmd)
		}
	}
	// cobra's own help command exits 0 for a command that does not exist.
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, topic []string) error {
		_, _, err := root.Find(topic)
		return err
	}
	return root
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

func versionCommand(in *invocation) *cobra.Command {
	return &cobra.Command{
		Use: "version", Args: noArguments,
		Short:   "Print the version",
		Example: "  nodeagent version",
		RunE:    in.action(func(context.Context, []string) error { return in.printVersion() }),
	}
}

type versionReport struct {
	Version string `json:"version"`
}

func (in *invocation) printVersion() error {
	return in.print(versionReport{version}, func(p *page) { p.line("nodeagent %s", version) })
}
