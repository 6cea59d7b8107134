//go:build terraform

package terraform

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	groups "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const (
	launchHook    = "autoscaling:EC2_INSTANCE_LAUNCHING ABANDON"
	terminateHook = "autoscaling:EC2_INSTANCE_TERMINATING CONTINUE"
)

// node is what moto holds for one group, and for the template version that the group launches.
type node struct {
	MinDesiredMax                          [3]int32
	Zones                                  []string
	Hooks, Tags                            map[string]string
	Tokens, MetadataTags                   string
	HopLimit                               int32
	Address, InstanceProfileName, Userdata string
}

func describeGroup(t *testing.T, name string) groups.AutoScalingGroup {
	t.Helper()
	found, err := moto.groups.DescribeAutoScalingGroups(t.Context(), &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}})
	check(t, err)
	return only(t, "groups named "+name, found.AutoScalingGroups)
}

// describeTemplate returns the version that a group launches.
func describeTemplate(t *testing.T, group groups.AutoScalingGroup) *types.ResponseLaunchTemplateData {
	t.Helper()
	versions, err := moto.ec2.DescribeLaunchTemplateVersions(t.Context(), &ec2.DescribeLaunchTemplateVersionsInput{
		LaunchTemplateId: group.LaunchTemplate.LaunchTemplateId, Versions: []string{*group.LaunchTemplate.Version},
	})
	check(t, err)
	return only(t, "template versions", versions.LaunchTemplateVersions).LaunchTemplateData
}

func describeNode(t *testing.T, name string) node {
	t.Helper()
	group := describeGroup(t, name)
	template := describeTemplate(t, group)
	userdata, err := base64.StdEncoding.DecodeString(*template.UserData)
	check(t, err)
	_, profile, _ := strings.Cut(*template.IamInstanceProfile.Arn, "/")
	n := node{
		MinDesiredMax: [3]int32{*group.MinSize, *group.DesiredCapacity, *group.MaxSize}, Zones: group.AvailabilityZones,
		Hooks: map[string]string{}, Tags: map[string]string{},
		Tokens: string(template.MetadataOptions.HttpTokens), MetadataTags: string(template.MetadataOptions.InstanceMetadataTags),
		HopLimit: *template.MetadataOptions.HttpPutResponseHopLimit, InstanceProfileName: profile, Userdata: string(userdata),
	}
	for _, tag := range group.Tags {
		if *tag.PropagateAtLaunch {
			n.Tags[*tag.Key] = *tag.Value
		}
	}
	equal(t, "the template's tags", tagMap(only(t, "tag specifications", template.TagSpecifications).Tags), n.Tags)
	hooks, err := moto.groups.DescribeLifecycleHooks(t.Context(), &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &name})
	check(t, err)
	for _, hook := range hooks.LifecycleHooks {
		n.Hooks[*hook.LifecycleHookName] = *hook.LifecycleTransition + " " + *hook.DefaultResult
	}
	if id := only(t, "interfaces", template.NetworkInterfaces).NetworkInterfaceId; id != nil {
		found, err := moto.ec2.DescribeNetworkInterfaces(t.Context(), &ec2.DescribeNetworkInterfacesInput{NetworkInterfaceIds: []string{*id}})
		check(t, err)
		n.Address = *only(t, "interfaces", found.NetworkInterfaces).PrivateIpAddress
	}
	return n
}

func nodeTags(cluster, id string) map[string]string {
	return map[string]string{"Name": cluster + "-" + id, "node_id": id, "nodeagent:cluster": cluster, "team": "storage"}
}

func checkNodes(t *testing.T, s state) {
	t.Helper()
	equal(t, "groups that launched before they had their hook", moto.unguardedGroups(), nil)
	equal(t, "group_names", s.cluster("full").GroupNames, map[string]string{"00": "full-00", "01": "full-01", "1e3": "full-1e3"})
	for _, c := range []struct {
		cluster, id, zone, address, script string
		hopLimit                           int32
	}{
		{"full", "00", "a", "10.0.1.10", "/etc/nodeagent/hooks.sh", 1},
		{"full", "01", "b", "10.0.2.10", "/etc/nodeagent/hooks.sh", 1},
		{"full", "1e3", "c", "", "/etc/nodeagent/hooks.sh", 1},
		{"omitted", "00", "a", "", "", 1},
		{"empty", "00", "a", "", "s3://scripts/hooks.sh", 2},
	} {
		outputs := s.cluster(c.cluster)
		group := outputs.GroupNames[c.id]
		config := booted(t, outputs.Userdata[c.id]).config(t)
		equal(t, "lifecycle.group", strings.ReplaceAll(config.Lifecycle.Group, "{node_id}", c.id), group)
		equal(t, "imds.max_hop_limit", config.IMDS.MaxHopLimit, int(c.hopLimit))
		equal(t, "hooks.script", config.Hooks.Script, c.script)
		want := node{
			MinDesiredMax: [3]int32{1, 1, 1}, Zones: []string{region + c.zone},
			Hooks: map[string]string{config.Lifecycle.LaunchHook: launchHook}, Tags: nodeTags(c.cluster, c.id),
			Tokens: "required", MetadataTags: "enabled", HopLimit: c.hopLimit,
			Address: c.address, InstanceProfileName: outputs.Role.Name, Userdata: outputs.Userdata[c.id],
		}
		if c.cluster == "full" {
			want.Hooks[config.Lifecycle.TerminateHook], want.Tags["cost:centre"] = terminateHook, "007"
		} else {
			equal(t, "lifecycle.terminate_hook", config.Lifecycle.TerminateHook, "")
			equal(t, "volumes", len(outputs.VolumeIDs)+len(config.Volumes), 0)
		}
		equal(t, group, describeNode(t, group), want)
	}
}

func checkVolumes(t *testing.T, s state) {
	t.Helper()
	full := s.cluster("full")
	for id, zone := range map[string]string{"00": "a", "01": "b", "1e3": "c"} {
		volumes := booted(t, full.Userdata[id]).config(t).Volumes
		for i, v := range volumes {
			found := findVolume(t, v.Tags)
			equal(t, id+"/"+v.Name, fmt.Sprint(*found.VolumeId, *found.AvailabilityZone, *found.Encrypted), fmt.Sprint(full.VolumeIDs[id+"/"+v.Name], region+zone, true))
			volumes[i].Tags = nil
		}
		equal(t, "the config's volumes", volumes, []agentVolume{
			{Name: "data", Device: "/dev/sdf", Mount: "/srv/data", Owner: "1000:1000", Mode: "0750", Options: []string{"noatime"}},
			{Name: "logs", Device: "/dev/sdg", Mount: "/srv/logs", Filesystem: "ext4"},
		})
	}
	logs := volume(t, full.VolumeIDs["00/logs"])
	equal(t, "key", aws.ToString(logs.KmsKeyId), only(t, "keys", s.find("", "aws_kms_key")).ARN)
	equal(t, "tags", tagMap(logs.Tags), map[string]string{
		"Name": "full-00-logs", "team": "storage", "cost:centre": "007",
		"nodeagent:cluster": "full", "nodeagent:node_id": "00", "nodeagent:volume": "logs",
	})
}

func volume(t *testing.T, id string) types.Volume {
	t.Helper()
	found, err := moto.ec2.DescribeVolumes(t.Context(), &ec2.DescribeVolumesInput{VolumeIds: []string{id}})
	check(t, err)
	return only(t, id, found.Volumes)
}

// findVolume looks as the agent does.
func findVolume(t *testing.T, tags map[string]string) types.Volume {
	t.Helper()
	var input ec2.DescribeVolumesInput
	for key, value := range tags {
		input.Filters = append(input.Filters, types.Filter{Name: new("tag:" + key), Values: []string{value}})
	}
	found, err := moto.ec2.DescribeVolumes(t.Context(), &input)
	check(t, err)
	return only(t, fmt.Sprint("volumes tagged ", tags), found.Volumes)
}

func tagMap(tags []types.Tag) map[string]string {
	values := map[string]string{}
	for _, tag := range tags {
		values[*tag.Key] = aws.ToString(tag.Value)
	}
	return values
}
