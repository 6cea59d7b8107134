package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"nodeagent/agent"
)

const timelineWidth = 40

func statusCommand(in *invocation) *cobra.Command {
	return &cobra.Command{
		Use: "status", GroupID: onNode, Args: noArguments, SuggestFor: []string{"health"},
		Short:   "Show the node's state, the last run and the volumes, offline; exit 0 only if all is well",
		Long:    "Show the node's state, the last run and the volumes, offline; exit 0 only if all is well.\nWith --output prometheus it prints metrics.",
		Example: "  nodeagent status --output json",
		RunE:    in.action(in.status, "prometheus"),
	}
}

func (in *invocation) status(context.Context, []string) error {
	s, err := agent.ReadStatus()
	if err != nil {
		return err
	}
	if in.output == "prometheus" {
		_, err = os.Stdout.Write(s.Metrics())
	} else {
		err = in.print(s, func(p *page) { p.status(s) })
	}
	if err != nil || s.OK {
		return err
	}
	return errReported
}

func (p *page) status(s *agent.Status) {
	colour := cmp.Or(map[string]string{"healthy": green, "unhealthy": red, "failed": red}[s.Health], yellow)
	p.line("Node %s on %s is %s", cmp.Or(quoted(s.NodeID), "unknown"), cmp.Or(s.InstanceID, "an unknown instance"),
		strings.TrimSuffix(p.paint(colour, s.Health)+": "+s.HealthReason, ": "))
	if s.InReserveFor != "" {
		p.line("This instance is in reserve, after a handover to %s", s.InReserveFor)
	}
	switch s.State {
	case "never-run":
		p.line("%s", p.paint(yellow, "nodeagent has not run here"))
	case "running":
		p.line("%s, in phase %s, since %s", p.paint(yellow, s.Command+" is running"), s.Phase, moment(s.Started))
	case "succeeded":
		p.line("%s at %s", p.paint(green, s.Command+" succeeded"), moment(s.Finished))
	case "killed":
		p.line("%s in phase %s; it started at %s", p.paint(red, s.Command+" was killed"), s.Phase, moment(s.Started))
	default:
		p.line("%s in phase %s at %s", p.paint(red, fmt.Sprintf("%s failed with exit %d", s.Command, s.ExitCode)), s.Phase, moment(s.Finished))
	}
	if s.WaitingFor != "" {
		p.line("Waiting for %s, since %s", s.WaitingFor, moment(s.WaitingSince))
	}
	p.backupStatus(s)
	for _, file := range s.Files {
		p.line("%s", p.paint(red, file.String()))
	}
	p.volumes(s.Volumes)
	p.timeline(s.Timings)
	if s.Error != "" {
		p.line("\n%s %s", p.paint(red, "Error:"), s.Error)
	}
	for _, line := range s.HookLog {
		p.line("  | %s", line)
	}
	if s.NextStep != "" {
		p.line("\nNext: %s", s.NextStep)
	}
}

func quoted(text string) string {
	if text == "" {
		return ""
	}
	return fmt.Sprintf("%q", text)
}

func moment(t time.Time) string {
	return fmt.Sprintf("%s (%s ago)", t.UTC().Format(time.DateTime+" MST"), time.Since(t).Round(time.Second))
}

func (p *page) volumes(volumes []agent.VolumeStatus) {
	if len(volumes) == 0 {
		return
	}
	rows := [][]string{{"VOLUME", "ID", "DEVICE", "MOUNT", "FS", "USED"}}
	for _, v := range volumes {
		used := fmt.Sprintf("%.1f of %.1f GiB", float64(v.UsedBytes)/(1<<30), float64(v.SizeBytes)/(1<<30))
		switch {
		case v.Device == "":
			used = p.paint(red, "not attached")
		case v.Condition == "missing":
			used = p.paint(red, "not mounted")
		case v.Condition == "dead":
			used = p.paint(red, "dead")
		case v.Condition != "ok":
			used += ", " + p.paint(red, v.Condition)
		case v.Mount == "":
			used = "attached only"
		}
		rows = append(rows, []string{v.Name, cmp.Or(v.ID, "-"), cmp.Or(v.Device, "-"), cmp.Or(v.Mount, "-"), cmp.Or(v.Filesystem, "-"), used})
	}
	p.line("")
	p.table(rows)
	for _, v := range volumes {
		if v.Problem != "" && v.Device != "" {
			p.line("%s: %s", v.Name, v.Problem)
		}
	}
}

func (p *page) timeline(timings []agent.Timing) {
	var total, before float64
	for _, t := range timings {
		total += max(t.Seconds, 0) // the clock may have been set back during the boot
	}
	if total == 0 {
		return
	}
	p.line("")
	for _, t := range timings {
		start := min(int(before/total*timelineWidth), timelineWidth-1)
		before += max(t.Seconds, 0)
		length := max(1, int(before/total*timelineWidth)-start)
		p.line("%-10s %-*s %s", t.Name, timelineWidth, strings.Repeat(" ", start)+strings.Repeat("█", length), t.Duration())
	}
}
