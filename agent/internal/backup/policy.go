package backup

import (
	"maps"
	"strings"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/iam"
	"nodeagent/agent/internal/identity"
)

func policy(scope iam.Scope) []iam.Statement {
	b := scope.Config.Backup
	if !b.Enabled {
		return nil
	}
	create, snapshots := []string{"ec2:CreateSnapshots"}, []string{scope.ARN("ec2:*::snapshot/*")}
	onInstance := scope.InGroup(iam.ResourceTag, identity.GroupTag)
	onInstance.ArnLike = scope.OnCallingInstance()
	statements := []iam.Statement{
		iam.Describe("ec2:DescribeSnapshots", "ec2:DescribeVolumes"),
		{Sid: "BackupInstance", Action: create, Resource: []string{scope.ARN("ec2:*:*:instance/*")}, Condition: onInstance},
		// EC2 may check the excluded volumes too. The statement above confines the call.
		{Sid: "BackupVolumes", Action: create, Resource: []string{scope.ARN("ec2:*:*:volume/*")}},
		{Sid: "BackupSnapshots", Action: create, Resource: snapshots, Condition: scope.InGroup(iam.RequestTag, backupset.TagGroup)},
		tagAtCreation(scope, "CreateSnapshots"),
	}
	if b.Keep+b.KeepDaily+b.KeepWeekly+b.KeepMonthly > 0 {
		statements = append(statements, allowDelete(scope, "DeleteBackups", "*", backupset.Scheduled)...)
	}
	return append(statements, copyPolicy(scope)...)
}

// tagAtCreation allows no later change: a role that could retag a snapshot could delete any.
func tagAtCreation(scope iam.Scope, call string) iam.Statement {
	return iam.Statement{Sid: "BackupTags", Action: []string{"ec2:CreateTags"}, Resource: []string{scope.ARN("ec2:*::snapshot/*")},
		Condition: &iam.Condition{StringEquals: map[string][]string{"ec2:CreateAction": {call}}}}
}

func copyPolicy(scope iam.Scope) []iam.Statement {
	c := scope.Config.Backup.Copy
	if c.Region == "" {
		return nil
	}
	action := []string{"ec2:CopySnapshot"}
	asOwnCopy := scope.InGroup(iam.RequestTag, backupset.TagGroup)
	asOwnCopy.StringEquals = map[string][]string{iam.RequestTag + backupset.TagKind: {backupset.Copy}}
	// AWS does not promise to show IAM the source's tags, so they count only if it does. The copy's are tested
	// here too, so that this statement can never stand in for the other.
	source := &iam.Condition{StringLikeIfExists: maps.Clone(asOwnCopy.StringEquals), StringNotLike: map[string][]string{}}
	for _, prefix := range []string{iam.RequestTag, iam.ResourceTag} {
		own := scope.InGroup(prefix, backupset.TagGroup)
		maps.Copy(source.StringLikeIfExists, own.StringLike)
		maps.Copy(source.StringNotLike, own.StringNotLike)
	}
	statements := []iam.Statement{
		// IAM checks the copy, which has a * in place of an id, and the source.
		{Sid: "CopyTo", Action: action, Resource: []string{scope.ARN("ec2:" + c.Region + "::snapshot/${*}")}, Condition: asOwnCopy},
		{Sid: "CopyFrom", Action: action, Resource: []string{scope.ARN("ec2:*::snapshot/snap-*")}, Condition: source},
		tagAtCreation(scope, "CopySnapshot"),
	}
	if c.KMSKey != "" {
		statements = append(statements, allowKey(scope, c.Region, c.KMSKey))
	}
	if c.Keep > 0 {
		statements = append(statements, allowDelete(scope, "DeleteCopies", c.Region, backupset.Copy)...)
	}
	return statements
}

// allowKey lets EC2 use a key, given by id, alias or the ARN of either, for the role.
func allowKey(scope iam.Scope, region, key string) iam.Statement {
	condition := &iam.Condition{StringEquals: map[string][]string{"kms:ViaService": {"ec2." + region + ".amazonaws.com"}}}
	prefix, name := scope.ARN("kms:"+region+":*:"), key
	if last := strings.LastIndex(key, ":"); last >= 0 {
		prefix, name = key[:last+1], key[last+1:]
	}
	if strings.HasPrefix(name, "alias/") { // a policy's Resource cannot name a key by its alias
		condition.AnyEqual, name = map[string][]string{"kms:ResourceAliases": {name}}, "*"
	}
	return iam.Statement{
		Sid: "CopyKey", Resource: []string{prefix + "key/" + strings.TrimPrefix(name, "key/")}, Condition: condition,
		Action: []string{"kms:CreateGrant", "kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKey", "kms:GenerateDataKeyWithoutPlaintext", "kms:ReEncryptFrom", "kms:ReEncryptTo"},
	}
}

// allowDelete tells this cluster's snapshots from others by the group if the config names it, and otherwise
// as it tells its volumes, whose tags the snapshots have.
func allowDelete(scope iam.Scope, sid, region, kind string) (statements []iam.Statement) {
	allow := func(name string, condition *iam.Condition) []iam.Statement {
		condition.StringEquals = map[string][]string{iam.ResourceTag + backupset.TagKind: {kind}}
		return []iam.Statement{{Sid: sid + name, Action: []string{"ec2:DeleteSnapshot"}, Resource: []string{scope.ARN("ec2:" + region + "::snapshot/*")}, Condition: condition}}
	}
	for i, v := range scope.Config.Volumes {
		switch {
		case scope.Config.Lifecycle.Group != "" || len(v.Tags) == 0 && v.ID == "":
			return allow("0", scope.InGroup(iam.ResourceTag, backupset.TagGroup))
		case v.ID != "" && kind == backupset.Copy:
			statements = append(statements, allow("ByID", scope.WithTags(iam.ResourceTag, map[string]string{backupset.TagSourceVolume: v.ID}))...)
		case v.ID != "":
			statements = append(statements, allow("ByID", &iam.Condition{ArnLike: map[string][]string{"ec2:ParentVolume": {scope.ARN("ec2:*:*:volume/" + v.ID)}}})...)
		default:
			statements = append(statements, allow(scope.SelectorNumber(i), scope.WithTags(iam.ResourceTag, v.Tags))...)
		}
	}
	return statements
}
