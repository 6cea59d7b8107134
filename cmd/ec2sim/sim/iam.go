package sim

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// Policy is the part of IAM that nodeagent's policies use. A policy document unmarshals into it.
type Policy struct {
	Statement []Statement
	// OnCheck, if set, is told of each thing that the policy is asked to allow. It must not call the Cloud.
	OnCheck func(action, resource string, keys map[string][]string) `json:"-"`
}

// Statement allows its actions on its resources, or with the Effect "Deny" denies them.
type Statement struct {
	Sid, Effect      string
	Action, Resource Strings
	// Condition has the values for each operator and key.
	Condition map[string]map[string]Strings
}

// Strings is a list that a policy may also write as one string.
type Strings []string

// UnmarshalJSON takes either form.
func (s *Strings) UnmarshalJSON(text []byte) error {
	if text[0] == '[' {
		return json.Unmarshal(text, (*[]string)(s))
	}
	*s = Strings{""}
	return json.Unmarshal(text, &(*s)[0])
}

// Allow returns a policy that allows actions, such as "ec2:AttachVolume", on everything.
func Allow(actions ...string) *Policy {
	return &Policy{Statement: []Statement{{Action: actions, Resource: []string{"*"}}}}
}

// A resource is one thing that IAM checks a call against.
type resource struct {
	arn  string
	tags map[string]string
	// requestTags are those that the call puts on it. For a call that creates it, they need ec2:CreateTags too.
	requestTags map[string]string
	// keys are any other condition keys, such as ec2:ParentVolume.
	keys map[string][]string
}

func arn(service, name string) string {
	return "arn:aws:" + service + ":" + Region + ":" + account + ":" + name
}

func (c *Cloud) volumeResource(id string) resource {
	volume := resource{arn: arn("ec2", "volume/"+id)}
	if v := c.volume(id); v != nil {
		volume.tags = v.Tags
	}
	return volume
}

func (c *Cloud) instanceResource(id string) resource {
	instance := resource{arn: arn("ec2", "instance/"+id), keys: map[string][]string{"ec2:InstanceId": {id}}}
	if i := c.instance(id); i != nil {
		instance.tags = i.Tags
	}
	return instance
}

func (c *Cloud) snapshotResource(id string) resource {
	return resource{arn: "arn:aws:ec2:" + Region + "::snapshot/" + id, tags: c.snapshotTags(id)}
}

// authorise returns the denial that the caller's role meets, if any.
func (r request) authorise(action string, resources ...resource) *Fault {
	if r.fromOperator() || r.caller.Policy == nil {
		return nil
	}
	for _, target := range resources {
		keys := r.conditionKeys(target)
		if reason := r.caller.Policy.refusal(action, target.arn, keys); reason != "" {
			return r.denial(action, target.arn, reason)
		}
		if len(target.requestTags) == 0 || r.action == "CreateTags" || r.action == "DeleteTags" {
			continue
		}
		keys["ec2:CreateAction"] = []string{r.action}
		if reason := r.caller.Policy.refusal("ec2:CreateTags", target.arn, keys); reason != "" {
			return r.denial("ec2:CreateTags", target.arn, reason)
		}
	}
	return nil
}

func (r request) conditionKeys(target resource) conditionKeys {
	keys := conditionKeys{
		"ec2:SourceInstanceARN": {arn("ec2", "instance/"+r.caller.ID)},
		"aws:TagKeys":           slices.Collect(maps.Keys(target.requestTags)),
	}
	maps.Copy(keys, target.keys)
	for key, value := range target.tags {
		keys["aws:ResourceTag/"+key], keys[r.service+":ResourceTag/"+key] = []string{value}, []string{value}
	}
	for key, value := range target.requestTags {
		keys["aws:RequestTag/"+key] = []string{value}
	}
	return keys
}

// refusal says, in IAM's words, why the policy does not allow a call. It is "" if it does.
// A condition that is not simulated makes an Allow fail and a Deny apply.
func (p *Policy) refusal(action, target string, keys conditionKeys) string {
	if p.OnCheck != nil {
		p.OnCheck(action, target, maps.Clone(keys))
	}
	reason := "because no identity-based policy allows the " + action + " action"
	for _, s := range p.Statement {
		if !matches(iamEscape, s.Action, action) || !matches(iamEscape, keys.expand(s.Resource), target) {
			continue
		}
		switch holds, simulated := keys.satisfy(s.Condition); {
		case s.Effect == "Deny" && (holds || !simulated):
			return "with an explicit deny in an identity-based policy"
		case s.Effect != "Deny" && holds:
			reason = ""
		}
	}
	return reason
}

func (r request) denial(action, target, reason string) *Fault {
	denial := protocols[r.service].denied
	denial.Message += fmt.Sprintf("User: arn:aws:sts::%s:assumed-role/node/%s is not authorized to perform: %s on resource: %s %s",
		account, r.caller.ID, action, target, reason)
	return &denial
}
