package main

import (
	"cmp"
	"context"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"nodeagent/agent"
)

func runCommand(in *invocation) *cobra.Command {
	var rerunHooks bool
	cmd := &cobra.Command{
		Use: "run", GroupID: onNode, Args: noArguments,
		Short:   "Identity, volumes, files, hooks, then the launch lifecycle hook",
		Example: "  nodeagent run --dry-run",
		RunE: in.agentAction(func(ctx context.Context, a *agent.Agent) error {
			if in.dryRun {
				return in.printPlan(a.PlanRun(ctx, rerunHooks))
			}
			return in.printOutcome(a.Run(ctx, rerunHooks))
		}),
	}
	in.addDryRunFlag(cmd)
	cmd.Flags().BoolVar(&rerunHooks, "rerun-hooks", false, "repeat the script's functions that have already succeeded")
	return cmd
}

func attachCommand(in *invocation) *cobra.Command {
	var only []string
	cmd := &cobra.Command{
		Use: "attach", GroupID: onNode, Args: noArguments, SuggestFor: []string{"mount"},
		Short:   "Identity and volumes only: attach, format if blank, mount, grow, own",
		Example: "  nodeagent attach --only data --dry-run",
		RunE: in.agentAction(func(ctx context.Context, a *agent.Agent) error {
			if in.dryRun {
				return in.printPlan(a.PlanAttach(ctx, only))
			}
			return in.printOutcome(a.Attach(ctx, only))
		}),
	}
	in.addDryRunFlag(cmd)
	cmd.Flags().StringSliceVar(&only, "only", nil, "take only the volume `NAME`, and those it is mounted below; repeatable")
	return cmd
}

func detachCommand(in *invocation) *cobra.Command {
	cmd := &cobra.Command{
		Use: "detach", GroupID: onNode, Args: noArguments, SuggestFor: []string{"unmount", "umount"},
		Short:   "Unmount and detach this instance's volumes, never by force",
		Example: "  systemctl stop kafka && nodeagent detach",
		RunE: in.agentAction(func(ctx context.Context, a *agent.Agent) error {
			if in.dryRun {
				return in.printPlan(a.PlanDetach(ctx))
			}
			return in.printOutcome(a.Detach(ctx))
		}),
	}
	in.addDryRunFlag(cmd)
	return cmd
}

func watchCommand(in *invocation) *cobra.Command {
	return &cobra.Command{
		Use: "watch", GroupID: onNode, Args: noArguments,
		Short:   "Check health and make backups; on termination or a Spot notice, drain and detach",
		Example: "  nodeagent watch --log-format json",
		RunE: in.agentAction(func(ctx context.Context, a *agent.Agent) error {
			useLittleMemory()
			return a.Watch(ctx)
		}),
	}
}

// printOutcome gives a real run a result only as JSON; as text, its log says it all.
func (in *invocation) printOutcome(outcome error) error {
	if in.output != "json" {
		return outcome
	}
	s, err := agent.ReadStatus()
	if err == nil {
		err = printJSON(s)
	}
	return cmp.Or(outcome, err)
}

// useLittleMemory is for watch, which lives beside a database.
func useLittleMemory() {
	// Each core would get caches of its own. There is so little garbage that collecting it early costs nothing.
	runtime.GOMAXPROCS(min(2, runtime.NumCPU()))
	debug.SetGCPercent(20)
	// Much of the binary was read once, to start the SDK. The kernel maps a page again when it is needed,
	// so only a mapping that is the same as its file may go.
	smaps, _ := os.ReadFile("/proc/self/smaps") // without it, the pages stay
	readOnly := regexp.MustCompile(`(?m)^(\w+)-(\w+) r-.p .* /.*\n(?:.*\n)*?Anonymous: +(\d+)`)
	for _, mapping := range readOnly.FindAllStringSubmatch(string(smaps), -1) {
		start, _ := strconv.ParseUint(mapping[1], 16, 64)
		end, _ := strconv.ParseUint(mapping[2], 16, 64)
		if mapping[3] == "0" {
			_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, uintptr(start), uintptr(end-start), syscall.MADV_DONTNEED)
		}
	}
}
