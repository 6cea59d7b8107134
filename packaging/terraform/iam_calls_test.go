//go:build terraform && iam

package terraform

import (
	"maps"
	"strings"
)

// A request is one action on one resource. AWS makes one for each resource of a call.
type request struct {
	Action, Resource string
	Keys             keys
	// AllKeys passes on the keys that AWS's reference does not list for the action.
	AllKeys bool
}

type keys = map[string][]string

func join(all ...keys) keys {
	joined := keys{}
	for _, some := range all {
		maps.Copy(joined, some)
	}
	return joined
}

func tagKeys(prefix string, pairs ...string) keys {
	all := keys{}
	for i := 0; i < len(pairs); i += 2 {
		all[prefix+pairs[i]] = []string{pairs[i+1]}
		if prefix == requestTag {
			all["aws:TagKeys"] = append(all["aws:TagKeys"], pairs[i])
		}
	}
	return all
}

const (
	resourceTag = "aws:ResourceTag/"
	requestTag  = "aws:RequestTag/"
	home        = region + ":123456789012:"
	caller      = "i-00000000000000001"
	copyKey     = "arn:aws:kms:us-west-2:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab"
	// A snapshot that a call is about to make has no id yet. The evaluator takes this * for any id, which is stricter than AWS.
	newSnapshot = "arn:aws:ec2:" + region + "::snapshot/*"
	newCopy     = "arn:aws:ec2:us-west-2::snapshot/*"
	snapshotID  = "snap-00000000000000001"
)

// An owner is a node whose resources a call acts on. The caller is always node 00 of kafka.
type owner struct{ cluster, id, instance, volume string }

var (
	self      = owner{"kafka", "00", caller, "vol-00000000000000000"}
	peer      = owner{"kafka", "01", "i-00000000000000002", "vol-0000000000000000a"}
	neighbour = owner{"kafka-prod", "00", "i-00000000000000003", "vol-0000000000000000b"}
)

func (o owner) group() string { return o.cluster + "-" + o.id }

func (o owner) volumeTags() []string {
	return []string{"Name", o.group() + "-data0", "nodeagent:cluster", o.cluster, "nodeagent:node_id", o.id, "nodeagent:volume", "data0"}
}

func (o owner) setTags(prefix, kind string) keys {
	return tagKeys(prefix, append(o.volumeTags(), "nodeagent:backup:set", "set-1", "nodeagent:backup:group", o.group(), "nodeagent:backup:cluster", o.cluster,
		"nodeagent:backup:kind", kind, "nodeagent:backup:unhealthy", "true", "nodeagent:backup:volume", o.volume)...)
}

// calls are those of the agent that act on something of one node's, by name.
func (o owner) calls() map[string]request {
	instance, volume := "arn:aws:ec2:"+home+"instance/"+o.instance, "arn:aws:ec2:"+home+"volume/"+o.volume
	group := "arn:aws:autoscaling:" + home + "autoScalingGroup:1234abcd-12ab-34cd-56ef-1234567890ab:autoScalingGroupName/" + o.group()
	secret := "arn:aws:secretsmanager:" + home + "secret:" + o.group()
	onInstance := join(tagKeys(resourceTag, "aws:autoscaling:groupName", o.group(), "nodeagent:cluster", o.cluster, "node_id", o.id),
		keys{"ec2:InstanceID": {o.instance}, "ec2:SourceInstanceARN": {"arn:aws:ec2:" + home + "instance/" + caller}})
	onVolume, onGroup := tagKeys(resourceTag, o.volumeTags()...), tagKeys("autoscaling:ResourceTag/", "nodeagent:cluster", o.cluster)
	const record = "route53:ChangeResourceRecordSets"
	call := func(action, resource string, with ...keys) request {
		return request{action, resource, join(with...), false}
	}
	return map[string]request{
		"attach the volume":        call("ec2:AttachVolume", volume, onVolume),
		"detach the volume":        call("ec2:DetachVolume", volume, onVolume),
		"attach to the instance":   call("ec2:AttachVolume", instance, onInstance),
		"detach from the instance": call("ec2:DetachVolume", instance, onInstance),
		"publish":                  call("ec2:CreateTags", instance, onInstance, tagKeys(requestTag, "nodeagent:status", "healthy")),
		"name": call(record, "arn:aws:route53:::hostedzone/Z0123456789",
			keys{record + "NormalizedRecordNames": {o.group() + ".example.internal"}, record + "RecordTypes": {"A"}, record + "Actions": {"UPSERT"}}),

		"snapshot the instance": call("ec2:CreateSnapshots", instance, onInstance),
		"make a set":            call("ec2:CreateSnapshots", newSnapshot, o.setTags(requestTag, "scheduled")),
		"make a manual set":     call("ec2:CreateSnapshots", newSnapshot, o.setTags(requestTag, "manual")),
		"make a copy":           call("ec2:CopySnapshot", newCopy, o.setTags(requestTag, "copy")),
		"copy from, if EC2 shows the source's tags": {"ec2:CopySnapshot", existing(newSnapshot), o.setTags(resourceTag, "scheduled"), true},
		"prune a set":  call("ec2:DeleteSnapshot", existing(newSnapshot), o.setTags(resourceTag, "scheduled"), keys{"ec2:ParentVolume": {volume}}),
		"prune a copy": call("ec2:DeleteSnapshot", existing(newCopy), o.setTags(resourceTag, "copy")),

		"by ARN: complete a hook":     call("autoscaling:CompleteLifecycleAction", group, onGroup),
		"by ARN: heartbeat":           call("autoscaling:RecordLifecycleActionHeartbeat", group, onGroup),
		"by ARN: parameter":           call("ssm:GetParameter", "arn:aws:ssm:"+home+"parameter/"+o.group()+"/password"),
		"by ARN: secret":              call("secretsmanager:GetSecretValue", secret+"/key-Ab12Cd"),
		"by ARN: partial secret ARN":  call("secretsmanager:GetSecretValue", secret+"/db-master-Ab12Cd"),
		"by ARN: reference":           call("ssm:GetParameter", "arn:aws:ssm:"+home+"parameter/aws/reference/secretsmanager/"+o.group()+"/token"),
		"by ARN: secret of reference": call("secretsmanager:GetSecretValue", secret+"/token-Ab12Cd"),
		"by ARN: object":              call("s3:GetObject", "arn:aws:s3:::keys/"+o.group()+"/key"),
	}
}

func existing(snapshot string) string { return strings.Replace(snapshot, "*", snapshotID, 1) }

func onKey(action, key, alias, via string) request {
	return request{Action: action, Resource: key, Keys: keys{"kms:ViaService": {via}, "kms:ResourceAliases": {alias}, "kms:GrantIsForAWSResource": {"true"}}}
}

var keyActions = []string{"kms:CreateGrant", "kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKey", "kms:GenerateDataKeyWithoutPlaintext", "kms:ReEncryptFrom", "kms:ReEncryptTo"}

// commonCalls are the agent's other calls.
func commonCalls() map[string]request {
	calls := map[string]request{
		"snapshot a volume":                      {Action: "ec2:CreateSnapshots", Resource: "arn:aws:ec2:" + home + "volume/" + self.volume},
		"tag a new set":                          {Action: "ec2:CreateTags", Resource: newSnapshot, Keys: join(self.setTags(requestTag, "scheduled"), keys{"ec2:CreateAction": {"CreateSnapshots"}})},
		"tag a new copy":                         {Action: "ec2:CreateTags", Resource: newCopy, Keys: join(self.setTags(requestTag, "copy"), keys{"ec2:CreateAction": {"CopySnapshot"}})},
		"copy from, if EC2 shows no source tags": {Action: "ec2:CopySnapshot", Resource: existing(newSnapshot)},
	}
	for _, action := range []string{"ec2:DescribeInstances", "ec2:DescribeSnapshots", "ec2:DescribeTags", "ec2:DescribeVolumes", "autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeLifecycleHooks"} {
		calls[action] = request{Action: action, Resource: "*"}
	}
	for _, action := range keyActions {
		calls[action] = onKey(action, copyKey, "alias/backups", "ec2.us-west-2.amazonaws.com")
	}
	return calls
}

// abuses are calls that no role may allow.
func abuses() map[string]request {
	own := self.calls()
	changed := func(name string, with keys) request {
		call := own[name]
		call.Keys = join(call.Keys, with)
		return call
	}
	otherGroup := keys{requestTag + "nodeagent:backup:group": {neighbour.group()}}
	return map[string]request{
		"plant a set under another group, with its own cluster's tag":  changed("make a set", otherGroup),
		"plant a copy under another group, with its own cluster's tag": changed("make a copy", otherGroup),
		"pass a copy off as a set":                                     changed("make a copy", keys{requestTag + "nodeagent:backup:kind": {"scheduled"}}),
		"retag a snapshot":                                             {Action: "ec2:CreateTags", Resource: existing(newSnapshot), Keys: self.setTags(requestTag, "scheduled")},
		"retag a volume":                                               {Action: "ec2:CreateTags", Resource: own["attach the volume"].Resource, Keys: tagKeys(requestTag, self.volumeTags()...)},
		"delete a manual set":                                          changed("prune a set", keys{resourceTag + "nodeagent:backup:kind": {"manual"}}),
		"delete another tool's snapshot":                               {Action: "ec2:DeleteSnapshot", Resource: existing(newSnapshot)},
		"delete a volume":                                              {Action: "ec2:DeleteVolume", Resource: own["attach the volume"].Resource, Keys: own["attach the volume"].Keys},
		"set its own handover tag":                                     changed("publish", tagKeys(requestTag, "nodeagent:handover", caller)),
		"delete its record":                                            changed("name", keys{"route53:ChangeResourceRecordSetsActions": {"DELETE"}}),
		"use another key":                                              onKey("kms:Decrypt", strings.Replace(copyKey, "abcd", "ffff", 1), "alias/other", "ec2.us-west-2.amazonaws.com"),
		"use the key for something else":                               onKey("kms:Decrypt", copyKey, "alias/backups", "s3.us-west-2.amazonaws.com"),
	}
}
