//go:build terraform

package terraform

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

type statement struct {
	Action, Resource []string
	Condition        map[string]map[string]string
}

func statements(t *testing.T, document string) []statement {
	t.Helper()
	var policy struct{ Statement []statement }
	check(t, json.Unmarshal([]byte(document), &policy))
	return policy.Statement
}

// grants lists each action with each resource that it is allowed on.
func grants(policy []statement) (all []string) {
	for _, s := range policy {
		for _, action := range s.Action {
			for _, resource := range s.Resource {
				all = append(all, action+" "+resource)
			}
		}
	}
	return slices.Compact(sorted(all))
}

// checkRole expects what `nodeagent iam-policy` prints for a node's config, and the use of the
// volumes' keys, of which a config knows nothing.
func checkRole(t *testing.T, s state, name string, keys ...string) {
	t.Helper()
	inline := only(t, "policies", s.find("module."+name, "aws_iam_role_policy"))
	equal(t, "the policy's role", inline.Role, s.cluster(name).Role.Name)
	got := statements(t, inline.Policy)
	want := append(statements(t, booted(t, s.cluster(name).Userdata["00"]).agent(t, "iam-policy")), statement{
		Action:   []string{"kms:CreateGrant", "kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKeyWithoutPlaintext", "kms:ReEncryptFrom", "kms:ReEncryptTo"},
		Resource: keys,
	})
	equal(t, "the grants of "+name, grants(got), grants(want))

	conditions := map[string]map[string]map[string]string{
		"ec2:AttachVolume":                    {"StringEquals": {"aws:ResourceTag/nodeagent:cluster": name}},
		"autoscaling:CompleteLifecycleAction": {"StringEquals": {"autoscaling:ResourceTag/nodeagent:cluster": name}},
		"kms:CreateGrant":                     {"Bool": {"kms:GrantIsForAWSResource": "true"}},
		"kms:Decrypt":                         {"StringLike": {"kms:ViaService": "ec2.*.amazonaws.com"}},
	}
	for _, s := range got {
		equal(t, "the condition on "+strings.Join(s.Action, ", "), s.Condition, conditions[slices.Min(s.Action)])
	}
}
