package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/restore"
)

// setTime rounds up to a second, so that the text, given to --set, selects this set.
func setTime(made time.Time) string {
	return made.Add(time.Second - 1).UTC().Format(time.RFC3339)
}

func setAge(set restore.SetInfo) string {
	const day = 24 * time.Hour
	switch age := max(0, time.Since(set.Time)); {
	case age < time.Minute:
		return fmt.Sprintf("%d s", age/time.Second)
	case age < time.Hour:
		return fmt.Sprintf("%d min", age/time.Minute)
	case age < 2*day:
		return fmt.Sprintf("%d h %d min", age/time.Hour, age%time.Hour/time.Minute)
	default:
		return fmt.Sprintf("%d days %d h", age/day, age%day/time.Hour)
	}
}

func setKind(set restore.SetInfo) string {
	if set.Unhealthy {
		return set.Kind + " (unhealthy)"
	}
	return set.Kind
}

func (p *page) backupSets(options restore.Options, sets []restore.SetInfo) {
	rows := [][]string{{"GROUP", "SET", "TIME", "AGE", "KIND", "STATE", "VOLUMES"}}
	for _, set := range sets {
		rows = append(rows, []string{set.Group, set.ID, setTime(set.Time), setAge(set), setKind(set), set.State, strings.Join(set.Volumes, ", ")})
	}
	if len(sets) > 0 {
		p.table(rows)
	}
	if len(sets) == 0 && len(options.Groups) == 0 {
		p.line("%s has no backup set. `nodeagent backup` on a node makes one.", options.Cluster)
	}
	for _, group := range options.Groups {
		if options.From == "" && !slices.ContainsFunc(sets, func(set restore.SetInfo) bool { return set.Group == group }) {
			p.line("%s has no backup set. `nodeagent backup` on its node makes one.", group)
		}
	}
}

func (p *page) restorePlan(nodes []*restore.Node, options restore.Options) {
	for _, n := range nodes {
		goes := "goes back to"
		if n.Set.Group != n.Group {
			goes = "loses its own data, and gets that of " + n.Set.Group + " at"
		}
		p.line("%s %s %s, which is %s ago (%s, %s).", n.Group, goes, setTime(n.Set.Time), setAge(n.Set), n.Set.ID, setKind(n.Set))
		if n.Resumed {
			p.line("This resumes a restore that did not finish. To restore afresh, let it finish and then run it again.")
		}
		p.table(planRows(n, options))
		p.restoreWarnings(n)
		p.line("")
	}
	if len(nodes) > 1 {
		byTime := func(a, b *restore.Node) int { return a.Set.Time.Compare(b.Set.Time) }
		apart := slices.MaxFunc(nodes, byTime).Set.Time.Sub(slices.MinFunc(nodes, byTime).Set.Time)
		p.line("The sets are %s apart.", apart.Round(100*time.Millisecond))
		if apart > time.Minute {
			p.line("%s that is over a minute, so the members may disagree. `backup.at` makes them back up together.", p.paint(yellow, "Warning:"))
		}
	}
	p.line("Nothing is deleted. What was written after the backup stays only on the retired volumes.")
	if options.Zone == "" {
		p.line("Each node is down until its replacement is in service. The health of its peers is not checked.")
	} else {
		p.line("No instance is replaced. The remaining steps are printed at the end.")
	}
}

func planRows(n *restore.Node, options restore.Options) (rows [][]string) {
	for _, v := range n.Volumes {
		detail := fmt.Sprintf("%d GiB %s in %s, from %s", v.SizeGiB, v.Type, n.Zone, v.Snapshot)
		if v.ID != "" {
			detail += ", already created as " + v.ID
		}
		if v.Replaces != "" && v.Replaces != v.Original {
			detail += ", in place of " + v.Replaces
		} else if v.OriginalGone {
			detail += "; the original, " + v.Original + ", is gone"
		}
		rows = append(rows, []string{"  Create", v.Name, detail})
	}
	for _, old := range n.Retired {
		detail := old.ID + " in " + old.Zone
		if old.Holder != "" {
			detail += ", attached to " + old.Holder
		}
		rows = append(rows, []string{"  Retire and keep", old.Name, detail})
	}
	for _, instance := range n.Instances {
		if options.Zone == "" {
			rows = append(rows, []string{"  Terminate", "instance", instance.ID + ", which is " + instance.State})
		}
	}
	return rows
}

func (p *page) restoreWarnings(n *restore.Node) {
	for _, warning := range n.Warnings {
		p.line("  %s %s", p.paint(yellow, "Warning:"), warning)
	}
}

func (p *page) restoreResult(report restoreReport, options restore.Options) {
	if len(report.Terraform) == 0 {
		return
	}
	var gone []string
	for _, n := range report.Nodes {
		if n.Replacement == "" {
			p.line("\n%s has new volumes from %s in %s, but no instance is in service on them yet.", n.Group, n.Set.ID, n.Zone)
		} else {
			p.line("\n%s is restored from %s, and %s is in service.", n.Group, n.Set.ID, n.Replacement)
		}
		var rows [][]string
		for _, v := range n.Volumes {
			rows = append(rows, []string{"  New", v.Name, v.ID})
			if v.OriginalGone && v.Replaces == "" {
				gone = append(gone, v.Original)
			}
		}
		for _, old := range n.Retired {
			rows = append(rows, []string{"  Retired and kept", old.Name, old.ID})
		}
		p.table(rows)
		p.restoreWarnings(n)
	}
	if slices.ContainsFunc(report.Nodes, func(n *restore.Node) bool { return len(n.Retired) > 0 }) {
		p.line("\nThe retired volumes cost money until you delete them. docs/restore.md shows how to undo a restore.")
	}
	p.line("\nIf Terraform manages the volumes, import the new ones. Check each address with `terraform state list` first:")
	p.line("  %s", strings.Join(report.Terraform, "\n  "))
	for _, id := range gone {
		p.line("%s %s no longer exists. Run those lines before any apply, which would create a blank volume with its tags.", p.paint(yellow, "Warning:"), id)
	}
	if options.Zone == "" {
		p.line("Then apply once.")
		return
	}
	if len(report.Nodes) > 1 {
		p.line("Then stop the service on every old instance that still runs, or a restored member could copy its data.")
	}
	p.line("Then change each node's subnet to one in %s, and apply.", options.Zone)
	for _, n := range report.Nodes {
		for _, instance := range n.Instances {
			p.line("Then, if %s still exists, end it:\n  aws autoscaling terminate-instance-in-auto-scaling-group --instance-id %[1]s --no-should-decrement-desired-capacity", instance.ID)
		}
	}
}
