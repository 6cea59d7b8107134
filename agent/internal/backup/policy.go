package backup

import (
	"fmt"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/iam"
	"nodeagent/agent/internal/identity"
)

func policy(scope iam.Scope) []iam.Statement {
	if !scope.Config.Backup.Enabled {
		return nil
	}
	create, snapshots := []string{"ec2:CreateSnapshots"}, []string{scope.ARN("ec2:*::snapshot/*")}
	onInstance, group := &iam.Condition{ArnLike: scope.OnCallingInstance()}, "*"
	if written := scope.Config.Lifecycle.Group; written != "" {
		group = scope.Pattern(written)
		onInstance.StringLike = map[string]string{"aws:ResourceTag/" + identity.GroupTag: group}
	}
	statements := []iam.Statement{
		iam.Describe("ec2:DescribeSnapshots", "ec2:DescribeVolumes"),
		{Sid: "BackupInstance", Action: create, Resource: []string{scope.ARN("ec2:*:*:instance/*")}, Condition: onInstance},
		// EC2 may check the excluded volumes too. The statement above confines the call.
		{Sid: "BackupVolumes", Action: create, Resource: []string{scope.ARN("ec2:*:*:volume/*")}},
		{Sid: "BackupSnapshots", Action: create, Resource: snapshots,
			Condition: &iam.Condition{StringLike: map[string]string{"aws:RequestTag/" + backupset.TagGroup: group}}},
		// Only at creation: a role that could retag a snapshot could delete any.
		{Sid: "BackupTags", Action: []string{"ec2:CreateTags"}, Resource: snapshots,
			Condition: &iam.Condition{StringEquals: map[string]string{"ec2:CreateAction": "CreateSnapshots"}}},
	}
	if scope.Config.Backup.Keep == 0 {
		return statements
	}
	for i, condition := range ownSnapshots(scope) {
		condition.StringEquals = map[string]string{"aws:ResourceTag/" + backupset.TagKind: backupset.Scheduled}
		statements = append(statements, iam.Statement{Sid: fmt.Sprint("DeleteBackups", i), Action: []string{"ec2:DeleteSnapshot"}, Resource: snapshots, Condition: condition})
	}
	return statements
}

// ownSnapshots tells this cluster's snapshots from others: by the group if the config names it, and otherwise
// as it tells its volumes, whose tags the snapshots copy.
func ownSnapshots(scope iam.Scope) (conditions []*iam.Condition) {
	if group := scope.Config.Lifecycle.Group; group != "" {
		return []*iam.Condition{scope.WithTags(map[string]string{backupset.TagGroup: group})}
	}
	for _, v := range scope.Config.Volumes {
		switch {
		case len(v.Tags) > 0:
			conditions = append(conditions, scope.WithTags(v.Tags))
		case v.ID != "":
			conditions = append(conditions, &iam.Condition{ArnLike: map[string]string{"ec2:ParentVolume": scope.ARN("ec2:*:*:volume/" + v.ID)}})
		default:
			return []*iam.Condition{{}}
		}
	}
	return conditions
}
