//go:build terraform

package terraform

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
)

type statement struct {
	Action, Resource []string
	Condition        condition
}

// A condition holds values by operator and key.
type condition map[string]map[string]values

// values is one string or a list of them, which mean the same to IAM.
type values []string

func (v *values) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]string)(v))
}

// grants holds the conditions under which each "ACTION RESOURCE" is allowed.
type grants map[string][]condition

func parseGrants(t *testing.T, document string) grants {
	t.Helper()
	var policy struct{ Statement []statement }
	check(t, json.Unmarshal([]byte(document), &policy))
	all := grants{}
	for _, s := range policy.Statement {
		for _, action := range s.Action {
			for _, resource := range s.Resource {
				all[action+" "+resource] = append(all[action+" "+resource], s.Condition)
			}
		}
	}
	return all
}

func (g grants) allow(resource string, when condition, actions ...string) {
	for _, action := range actions {
		g[action+" "+resource] = []condition{when}
	}
}

func rolePolicy(t *testing.T, s state, module, role string) string {
	t.Helper()
	policies := slices.DeleteFunc(s.find("module."+module, "aws_iam_role_policy"), func(a attributes) bool { return a.Role != role })
	return only(t, "policies of "+role, policies).Policy
}

// expectedGrants turns what `nodeagent iam-policy` printed into what the module should allow one node,
// or with an empty id all of them. The module narrows by its own tags and by the names that it knows,
// and adds the keys that the volumes have, of which a config knows nothing.
func expectedGrants(t *testing.T, printed, name, id string, outputs cluster) grants {
	t.Helper()
	byTags := func(nodeKey string) []condition {
		tags := map[string]values{"aws:ResourceTag/nodeagent:cluster": {name}}
		if id != "" {
			tags["aws:ResourceTag/"+nodeKey] = values{id}
		}
		return []condition{{"StringEquals": tags}}
	}
	want, narrowed := parseGrants(t, printed), grants{}
	for grant := range want {
		switch action, resource, _ := strings.Cut(grant, " "); action {
		case "ec2:AttachVolume", "ec2:DetachVolume":
			want[grant] = byTags("node_id")
			if strings.HasSuffix(resource, ":volume/*") {
				want[grant] = byTags("nodeagent:node_id")
			}
		case "autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat":
			delete(want, grant)
			groups, _, _ := strings.Cut(resource, "Name/")
			narrowed.allow(groups+"Name/"+name+"-"+cmp.Or(id, "*"), condition{"StringEquals": {"autoscaling:ResourceTag/nodeagent:cluster": {name}}}, action)
		case "ec2:CreateSnapshots", "ec2:CopySnapshot", "ec2:DeleteSnapshot":
			narrowBackups(only(t, grant, want[grant]), name, id)
		case "route53:ChangeResourceRecordSets":
			c := only(t, grant, want[grant])
			maps.Copy(c["ForAllValues:StringEquals"], c["ForAllValues:StringLike"])
			delete(c, "ForAllValues:StringLike")
		}
	}
	maps.Copy(want, narrowed)
	for key, volumeID := range outputs.VolumeIDs {
		if id != "" && !strings.HasPrefix(key, id+"/") {
			continue
		}
		kmsKey := *volume(t, volumeID).KmsKeyId
		want.allow(kmsKey, condition{"Bool": {"kms:GrantIsForAWSResource": {"true"}}}, "kms:CreateGrant")
		want.allow(kmsKey, condition{"StringLike": {"kms:ViaService": {"ec2.*.amazonaws.com"}}},
			"kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKeyWithoutPlaintext", "kms:ReEncryptFrom", "kms:ReEncryptTo")
		if strings.Contains(printed, "ec2:CopySnapshot") {
			want["kms:GenerateDataKey "+kmsKey] = want["kms:Decrypt "+kmsKey]
		}
	}
	return want
}

// narrowBackups adds the cluster's tag to a test of the group. For what already exists, it then needs no list of groups.
func narrowBackups(c condition, name, id string) {
	for key, groups := range c["StringLike"] {
		exact := map[string]values{}
		maps.Copy(exact, c["StringEquals"])
		exact[strings.NewReplacer("aws:autoscaling:groupName", "nodeagent:cluster", "backup:group", "backup:cluster").Replace(key)] = values{name}
		if id != "" && key == "aws:ResourceTag/nodeagent:backup:group" {
			exact[key] = groups
		}
		c["StringEquals"] = exact
		if strings.HasPrefix(key, "aws:ResourceTag/") {
			delete(c, "StringLike")
		}
	}
}

func checkRole(t *testing.T, s state, name string) {
	t.Helper()
	outputs := s.cluster(name)
	printed := booted(t, outputs.Userdata["00"]).agent(t, "iam-policy", "--nodes", strings.Join(slices.Collect(maps.Keys(outputs.GroupNames)), ","))
	equal(t, "the grants of "+name, parseGrants(t, rolePolicy(t, s, name, outputs.Role.Name)), expectedGrants(t, printed, name, "", outputs))
	equal(t, "the role of node 00", outputs.Roles["00"], outputs.Role)
}
