package backup

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/hooks"
	"nodeagent/internal/problem"
	"nodeagent/volumes"
	"nodeagent/volumes/awserr"
)

// Feature is the backup section of the config.
var Feature = node.Feature{Watch: watch, Plan: planSchedule, Check: check, Commands: commands, Policy: policy}

func commands(cfg *config.Config) []hooks.Command {
	return []hooks.Command{{Name: beforeCommand, Text: cfg.Backup.Before}, {Name: afterCommand, Text: cfg.Backup.After}}
}

// Plan is the dry run of Run.
func Plan(ctx context.Context, n node.Node) (steps []volumes.Step, err error) {
	t, err := inspect(ctx, n)
	if err != nil {
		return nil, err
	}
	add := func(action, format string, args ...any) {
		steps = append(steps, volumes.Step{Action: action, Detail: fmt.Sprintf(format, args...)})
	}
	var members []string
	for _, member := range t.label.Members {
		members = append(members, fmt.Sprintf("%s (%s)", member.Name, member.Volume))
	}
	if n.Config.Backup.Before != "" {
		add("run", beforeCommand)
	}
	add("sync", "the filesystems")
	add("snapshot", "%s, as one set of %s", strings.Join(members, ", "), t.label.Group)
	if n.Config.Backup.After != "" {
		add("run", afterCommand)
	}
	return steps, t.tryPermission(ctx)
}

func (t target) tryPermission(ctx context.Context) error {
	label := t.label
	label.ID, label.Kind = backupset.NewID(time.Now()), backupset.Manual
	input, err := t.request(label)
	if err != nil {
		return err
	}
	input.DryRun = new(true)
	_, err = t.AWS.EC2.CreateSnapshots(ctx, input)
	return dryRunOutcome(err)
}

func dryRunOutcome(err error) error {
	if awserr.Code(err) == "DryRunOperation" {
		return nil
	}
	return awserr.Explain(err)
}

// planSchedule is the line in the dry run of `run`.
func planSchedule(_ context.Context, n node.Node, _ node.Due) ([]volumes.Step, error) {
	settings := n.Config.Backup
	detail := fmt.Sprintf("`watch` makes a set every %s, and deletes none", settings.Every)
	switch {
	case !settings.Enabled:
		return nil, nil
	case settings.Every == 0:
		detail = "only `nodeagent backup` makes a set"
	case settings.Keep > 0:
		detail = fmt.Sprintf("`watch` makes a set every %s, and keeps the newest %d", settings.Every, settings.Keep)
	}
	return []volumes.Step{{Action: "backup", Detail: detail}}, nil
}

func check(ctx context.Context, n node.Node) []node.Check {
	if !n.Config.Backup.Enabled {
		return nil
	}
	group, err := groupOf(n)
	if err != nil {
		return []node.Check{node.Checked("backup", err, "")}
	}
	listCtx, cancel := node.CheckContext(ctx)
	defer cancel()
	sets, err := backupset.List(listCtx, n.AWS.EC2, group)
	checks := []node.Check{node.Permission("ec2:DescribeSnapshots", err), checkCreate(ctx, n)}
	if n.Config.Backup.Keep > 0 {
		checks = append(checks, checkDelete(ctx, n, sets))
	}
	if err == nil {
		checks = append(checks, checkNewest(n, sets))
	}
	for _, v := range n.Config.Volumes {
		if len(v.Tags) == 0 {
			checks = append(checks, node.Unchecked("restore of "+v.Name,
				problem.New("`nodeagent restore` cannot redirect a volume that is selected by id or by device").WithRemedy("select it by tags")))
		}
	}
	return checks
}

func checkCreate(ctx context.Context, n node.Node) node.Check {
	const name = "ec2:CreateSnapshots"
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	t, err := inspect(ctx, n)
	if err != nil {
		// Before the volumes are attached, the call can still be tried on the instance.
		group, _ := groupOf(n) // the caller has checked it
		t = target{Node: n, label: backupset.Label{Group: group, Cluster: clusterOf(ctx, n)}}
	}
	if denial := t.tryPermission(ctx); err == nil || awserr.Denied(denial) {
		return node.Permission(name, denial)
	}
	return node.Unchecked(name, err)
}

// checkDelete needs a real snapshot, since the policy goes by its tags.
func checkDelete(ctx context.Context, n node.Node, sets []backupset.Set) node.Check {
	const name = "ec2:DeleteSnapshot"
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	set, _ := backupset.Find(sets, func(set backupset.Set) bool { return set.Kind == backupset.Scheduled })
	for _, snapshot := range set.Snapshots {
		_, err := n.AWS.EC2.DeleteSnapshot(ctx, &ec2.DeleteSnapshotInput{SnapshotId: &snapshot.ID, DryRun: new(true)})
		return node.Permission(name, dryRunOutcome(err))
	}
	return node.Unchecked(name, problem.New("there is no scheduled set to try it on yet"))
}

func checkNewest(n node.Node, sets []backupset.Set) node.Check {
	const name = "backup"
	newest, found := backupset.Find(sets, func(set backupset.Set) bool { return set.State() == backupset.Complete })
	if !found {
		return node.Unchecked(name, problem.New("there is no complete set yet").WithRemedy("`nodeagent backup --wait` makes one"))
	}
	// A set that is due needs time to complete, so one period is not yet late.
	age, every := time.Since(newest.Time).Round(time.Second), n.Config.Backup.Every
	if every > 0 && age > 2*every+time.Hour {
		return node.Checked(name, problem.New("the newest complete set is %s old, and backup.every is %s", age, every).
			WithRemedy("check that nodeagent-watch.service runs, and see `nodeagent status`"), "")
	}
	return node.Checked(name, nil, "the newest complete set, %s, is %s old", newest.ID, age)
}
