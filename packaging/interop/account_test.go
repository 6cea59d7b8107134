//go:build interop

package interop

import (
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	groups "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"nodeagent/cmd/ec2sim/sim"
)

const (
	// nodeID is no number, though it looks like one.
	nodeID = "08"
	group  = "db-" + nodeID
	image  = "ami-12c6146b"
)

// An account is moto, holding one node: a group of one, its hooks, its volume and its script.
type account struct {
	ec2      *ec2.Client
	groups   *autoscaling.Client
	template *string
	volume   string
}

func newAccount(t *testing.T, script string) *account {
	serve(t, "MOTO_SERVER", motoPort, "--host", host, "--port", motoPort)
	config := aws.Config{
		Region: sim.Region, BaseEndpoint: new("http://" + host + ":" + motoPort),
		Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
	}
	a := &account{ec2: ec2.NewFromConfig(config), groups: autoscaling.NewFromConfig(config)}
	a.addGroup(t)
	// The neighbour's volume shows that the filter is read as it was meant.
	a.addVolume(t, "data-8")
	a.volume = a.addVolume(t, "data-"+nodeID)

	objects := s3.NewFromConfig(config)
	_, err := objects.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new("cluster")})
	must(t, err)
	_, err = objects.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new("cluster"), Key: new("db/hooks 1+1.sh"), Body: strings.NewReader(script)})
	must(t, err)
	return a
}

func (a *account) addGroup(t *testing.T) {
	template, err := a.ec2.CreateLaunchTemplate(t.Context(), &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: new(group),
		LaunchTemplateData: &types.RequestLaunchTemplateData{ImageId: new(image), InstanceType: types.InstanceTypeM5Large},
	})
	must(t, err)
	a.template = template.LaunchTemplate.LaunchTemplateId
	_, err = a.groups.CreateAutoScalingGroup(t.Context(), &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: new(group), MinSize: new(int32(1)), MaxSize: new(int32(1)), AvailabilityZones: []string{sim.Zone},
		LaunchTemplate: &groups.LaunchTemplateSpecification{LaunchTemplateId: a.template, Version: new("$Latest")},
		Tags:           []groups.Tag{{Key: new("node_id"), Value: new(nodeID), PropagateAtLaunch: new(true)}},
	})
	must(t, err)
	for name, transition := range map[string]string{"launch": "LAUNCHING", "drain": "TERMINATING"} {
		_, err = a.groups.PutLifecycleHook(t.Context(), &autoscaling.PutLifecycleHookInput{
			AutoScalingGroupName: new(group), LifecycleHookName: &name, LifecycleTransition: new("autoscaling:EC2_INSTANCE_" + transition),
			DefaultResult: new("ABANDON"), HeartbeatTimeout: new(int32(300)),
		})
		must(t, err)
	}
}

func (a *account) addVolume(t *testing.T, name string) string {
	volume, err := a.ec2.CreateVolume(t.Context(), &ec2.CreateVolumeInput{
		AvailabilityZone: new(sim.Zone), Size: new(int32(1)),
		TagSpecifications: []types.TagSpecification{{ResourceType: types.ResourceTypeVolume, Tags: []types.Tag{{Key: new("Name"), Value: &name}}}},
	})
	must(t, err)
	return *volume.VolumeId
}

// member returns the group's one instance.
func (a *account) member(t *testing.T) string {
	found, err := a.groups.DescribeAutoScalingGroups(t.Context(), &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{group}})
	must(t, err)
	instances := found.AutoScalingGroups[0].Instances
	if len(instances) != 1 {
		t.Fatalf("the group has %d instances, want 1", len(instances))
	}
	return *instances[0].InstanceId
}

// attachment returns the volume's instance and device, or "".
func (a *account) attachment(t *testing.T) string {
	found, err := a.ec2.DescribeVolumes(t.Context(), &ec2.DescribeVolumesInput{VolumeIds: []string{a.volume}})
	must(t, err)
	if attachments := found.Volumes[0].Attachments; len(attachments) > 0 {
		return *attachments[0].InstanceId + " " + *attachments[0].Device
	}
	return ""
}

func (a *account) setHopLimit(t *testing.T, instance string, limit int32) {
	_, err := a.ec2.ModifyInstanceMetadataOptions(t.Context(), &ec2.ModifyInstanceMetadataOptionsInput{
		InstanceId: &instance, HttpTokens: types.HttpTokensStateRequired, HttpPutResponseHopLimit: &limit,
	})
	must(t, err)
}
