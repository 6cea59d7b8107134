package backup

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
)

func check(ctx context.Context, n node.Node) []node.Check {
	if !n.Config.Backup.Enabled {
		return nil
	}
	if _, err := groupOf(n); err != nil {
		return []node.Check{node.Checked("backup", err, "")}
	}
	listCtx, cancel := node.CheckContext(ctx)
	defer cancel()
	home, err := homeRegion(n).list(listCtx, n)
	checks := []node.Check{node.Permission("ec2:DescribeSnapshots", err), checkCreate(ctx, n)}
	if home.prunes() {
		checks = append(checks, home.checkDelete(ctx, "ec2:DeleteSnapshot", backupset.Scheduled))
	}
	if err == nil {
		checks = append(checks, home.checkNewest(n, "backup", "`nodeagent backup --wait` makes one"))
	}
	if n.Config.Backup.Copy.Region != "" {
		checks = append(checks, checkCopies(ctx, n, home)...)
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
	if denial := t.tryPermission(ctx, backupset.Manual); err == nil || awserr.Denied(denial) {
		return node.Permission(name, denial)
	}
	return node.Unchecked(name, err)
}

func checkCopies(ctx context.Context, n node.Node, home region) []node.Check {
	where := " in " + n.Config.Backup.Copy.Region
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	other, err := listCopies(ctx, n)
	if err != nil {
		return []node.Check{node.Checked("backup.copy", err, "")}
	}
	copying := node.Unchecked("ec2:CopySnapshot"+where, problem.New("there is no complete scheduled set to try it on yet"))
	if set, found := backupset.Find(home.sets, isCopyable); found {
		input := copyRequest(n, set, set.Members[0].Volume)
		input.DryRun = new(true)
		_, err := other.client.CopySnapshot(ctx, input)
		copying = node.Permission(copying.Name, awserr.Outcome(err))
	}
	checks := []node.Check{copying}
	if other.prunes() {
		checks = append(checks, other.checkDelete(ctx, "ec2:DeleteSnapshot"+where, backupset.Copy))
	}
	// EC2 finds a bad key only after it has accepted the call.
	if len(other.sets) > 0 && other.sets[0].State() == backupset.Failed {
		return append(checks, node.Checked("backup.copy", failedInEC2(other.sets[0]), ""))
	}
	return append(checks, other.checkNewest(n, "backup.copy", "`watch` copies the next scheduled set"))
}

// checkDelete needs a real snapshot, since the policy goes by its tags.
func (r region) checkDelete(ctx context.Context, name, kind string) node.Check {
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	set, _ := backupset.Find(r.sets, func(set backupset.Set) bool { return set.Kind == kind })
	for _, snapshot := range set.Snapshots {
		_, err := r.client.DeleteSnapshot(ctx, &ec2.DeleteSnapshotInput{SnapshotId: &snapshot.ID, DryRun: new(true)})
		return node.Permission(name, awserr.Outcome(err))
	}
	return node.Unchecked(name, problem.New("there is no set of the kind %s to try it on yet", kind))
}

func (r region) checkNewest(n node.Node, name, remedy string) node.Check {
	newest, ofAnyVolumes := newestBackup(r.sets, r.rule.Volumes, r.rule.Late), newestBackup(r.sets, nil, r.rule.Late)
	if ofAnyVolumes.ID == "" {
		return node.Unchecked(name, problem.New("there is no complete set yet").WithRemedy("%s", remedy))
	} else if newest.ID == "" {
		return node.Checked(name, problem.New("no complete set, not even %s, has all the volumes that the node has now", ofAnyVolumes.ID).WithRemedy("%s", remedy), "")
	}
	// A set that is due needs time to complete, so one period is not yet late.
	age, every := r.rule.Now.Sub(newest.Time).Round(time.Second), n.Config.Backup.Every
	if every > 0 && age > 2*every+time.Hour {
		return node.Checked(name, problem.New("the newest complete set is %s old, and backup.every is %s", age, every).
			WithRemedy("check that nodeagent-watch.service runs, and see `nodeagent status`"), "")
	}
	return node.Checked(name, nil, "the newest complete set, %s, is %s old", newest.ID, max(age, 0))
}
