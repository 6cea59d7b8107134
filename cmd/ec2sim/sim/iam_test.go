package sim

import (
	"encoding/json"
	"testing"
)

// The suites trust these checks to catch a policy that is too narrow or too wide.
func TestConditions(t *testing.T) {
	const ownInstance = `{"ArnLike": {"ec2:SourceInstanceARN": "arn:aws:ec2:*:*:instance/${ec2:InstanceId}"}}`
	cloud := NewCloud()
	caller, other := cloud.Launch(nil), cloud.Launch(nil)
	caller.Tags["team"] = "db"
	for _, test := range []struct {
		condition string
		target    *Instance
		allowed   bool
	}{
		{ownInstance, caller, true},
		{ownInstance, other, false},
		{`{"StringEquals": {"aws:ResourceTag/team": ["web", "db"]}}`, caller, true},
		{`{"StringEquals": {"aws:ResourceTag/team": "d*"}}`, caller, false},
		{`{"StringLike": {"aws:ResourceTag/team": "d*"}}`, caller, true},
		{`{"StringLike": {"aws:ResourceTag/team": "d${*}"}}`, caller, false},
		{`{"StringLike": {"aws:ResourceTag/team": "*"}}`, other, false},
		{`{"StringEquals": {"aws:RequestTag/a": "1"}}`, caller, true},
		{`{"ForAllValues:StringEquals": {"aws:TagKeys": ["a", "b", "c"]}}`, caller, true},
		{`{"ForAllValues:StringEquals": {"aws:TagKeys": "a"}}`, caller, false},
		{`{"Null": {"aws:ResourceTag/team": "true"}}`, other, true},
		{`{"Null": {"aws:ResourceTag/team": "true"}}`, caller, false},
		{`{"StringEquals": {"ec2:CreateAction": "CreateVolume"}}`, caller, false},
		{`{"StringNotLike": {"aws:ResourceTag/team": ["w*", "d*"]}}`, caller, false},
		{`{"StringNotLike": {"aws:ResourceTag/team": "d*"}}`, other, true},
		{`{"ForAllValues:StringNotLike": {"aws:TagKeys": "b"}}`, caller, false},
		{`{"StringLikeIfExists": {"aws:ResourceTag/team": "web"}}`, caller, false},
		{`{"StringLikeIfExists": {"aws:ResourceTag/team": "web"}}`, other, true},
		{`{"NumericLessThan": {"aws:RequestTag/a": "2"}}`, caller, false},
		{`{"ForAllValues:StringLike": {"aws:Unheard": "*"}}`, caller, false},
	} {
		caller.Policy = &Policy{}
		document := `{"Statement": [{"Action": "ec2:CreateTags", "Resource": "*", "Condition": ` + test.condition + `}]}`
		if err := json.Unmarshal([]byte(document), caller.Policy); err != nil {
			t.Fatal(err)
		}
		target := cloud.instanceResource(test.target.ID)
		target.requestTags = map[string]string{"a": "1", "b": "2"}
		denial := request{service: "ec2", action: "CreateTags", caller: caller}.authorise("ec2:CreateTags", target)
		if allowed := denial == nil; allowed != test.allowed {
			t.Errorf("%s on %s: allowed is %v", test.condition, test.target.ID, allowed)
		}
	}
}

func TestTagsOnCreationNeedCreateTags(t *testing.T) {
	caller := NewCloud().Launch(nil)
	call := request{service: "ec2", action: "CreateVolume", caller: caller}
	volume := resource{arn: arn("ec2", "volume/*"), requestTags: map[string]string{"a": "1"}}
	caller.Policy = Allow("ec2:CreateVolume")
	if call.authorise("ec2:CreateVolume", volume) == nil {
		t.Error("it is allowed without ec2:CreateTags")
	}
	caller.Policy.Statement = append(caller.Policy.Statement, Statement{
		Action: Strings{"ec2:CreateTags"}, Resource: Strings{"*"},
		Condition: map[string]map[string]Strings{"StringEquals": {"ec2:CreateAction": {"CreateVolume"}}},
	})
	if denial := call.authorise("ec2:CreateVolume", volume); denial != nil {
		t.Error(denial.Message)
	}
}
