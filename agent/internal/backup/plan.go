package backup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/hooks"
	"nodeagent/volumes"
)

// Feature is the backup section of the config.
var Feature = node.Feature{Watch: watch, Plan: planSchedule, Check: check, Commands: commands, Policy: policy}

func commands(cfg *config.Config) []hooks.Command {
	return []hooks.Command{{Name: beforeCommand, Text: cfg.Backup.Before}, {Name: afterCommand, Text: cfg.Backup.After}}
}

func step(action, format string, args ...any) volumes.Step {
	return volumes.Step{Action: action, Detail: fmt.Sprintf(format, args...)}
}

// Plan is the dry run of Run. It also says what watch would do with each set that there is.
func Plan(ctx context.Context, n node.Node) (steps []volumes.Step, err error) {
	t, err := inspect(ctx, n)
	if err != nil {
		return nil, err
	}
	var members []string
	for _, member := range t.label.Members {
		members = append(members, fmt.Sprintf("%s (%s)", member.Name, member.Volume))
	}
	if n.Config.Backup.Before != "" {
		steps = append(steps, step("run", beforeCommand))
	}
	steps = append(steps, step("sync", "the filesystems"), step("snapshot", "%s, as one set of %s", strings.Join(members, ", "), t.label.Group))
	if n.Config.Backup.After != "" {
		steps = append(steps, step("run", afterCommand))
	}
	if err := t.tryPermission(ctx, backupset.Manual); err != nil {
		return nil, err
	}
	upkeep, err := planUpkeep(ctx, n)
	return append(steps, upkeep...), err
}

func planUpkeep(ctx context.Context, n node.Node) (steps []volumes.Step, err error) {
	home, err := homeRegion(n).list(ctx, n)
	if err != nil {
		return nil, err
	}
	name := n.Config.Backup.Copy.Region
	if name == "" {
		return home.plan(ctx, "")
	}
	other, err := listCopies(ctx, n)
	if name == n.Region {
		return nil, err
	} else if err != nil {
		n.Log.Warnf("the plan leaves the copies out: %v", err) // they never stop a backup
		return home.plan(ctx, "")
	}
	for _, u := range findUncopied(home, other) {
		steps = append(steps, step("copy", "%s to %s, by `watch`", u.original.ID, name))
		if u.copy.ID != "" {
			home.rule.Busy[u.copy.ID], other.rule.Busy[u.copy.ID] = beingCopied, beingCopied
		}
	}
	atHome, homeErr := home.plan(ctx, "")
	copies, err := other.plan(ctx, " in "+name)
	return append(append(atHome, steps...), copies...), cmp.Or(homeErr, err)
}

// plan says for each set why it is kept, or would go.
func (r region) plan(ctx context.Context, where string) (steps []volumes.Step, err error) {
	if len(r.expired()) > 0 {
		restoring, err := r.beingRestored(ctx)
		if err != nil {
			return nil, err
		}
		maps.Copy(r.rule.Busy, restoring)
	}
	for _, v := range r.rule.Judge(r.sets) {
		action, by, health := "keep", "", ""
		if v.Delete {
			action, by = "delete", ", by `watch`"
		}
		if v.Unhealthy {
			health = " (the node was not healthy)"
		}
		steps = append(steps, step(action, "%s%s, of %s%s%s: %s", v.ID, where, v.Time.UTC().Format(time.RFC3339), health, by, v.Reason))
	}
	return steps, nil
}

// planSchedule is the lines in the dry run of `run`.
func planSchedule(ctx context.Context, n node.Node, _ node.Due) ([]volumes.Step, error) {
	settings := n.Config.Backup
	if !settings.Enabled {
		return nil, nil
	}
	if settings.Every == 0 {
		return []volumes.Step{step("backup", "only `nodeagent backup` makes a set")}, nil
	}
	when := ""
	if followsClock(settings) {
		group, _ := groupOf(n) // doctor reports a node that has none
		when = " (next at " + newPeriod(settings, cmp.Or(clusterOf(ctx, n), group)).dueAfter(time.Now()).UTC().Format(time.RFC3339) + ")"
	}
	steps := []volumes.Step{step("backup", "`watch` makes a set every %s%s, and %s", settings.Every, when, describeKeep(homeRegion(n).rule.Keep))}
	if settings.Copy.Region != "" {
		steps = append(steps, step("backup", "`watch` copies each set to %s, and there %s", settings.Copy.Region, describeKeep(backupset.Keep{Newest: settings.Copy.Keep})))
	}
	return steps, nil
}

func describeKeep(keep backupset.Keep) string {
	var parts []string
	formats := []string{"the newest %d", "%d daily", "%d weekly", "%d monthly"}
	for i, count := range []int{keep.Newest, keep.Daily, keep.Weekly, keep.Monthly} {
		if count > 0 {
			parts = append(parts, fmt.Sprintf(formats[i], count))
		}
	}
	if len(parts) == 0 {
		return "deletes none"
	}
	return "keeps " + strings.Join(parts, ", ")
}
