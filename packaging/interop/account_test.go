//go:build interop

package interop

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	groups "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	parameters "github.com/aws/aws-sdk-go-v2/service/ssm/types"

	"nodeagent/cmd/ec2sim/sim"
)

const (
	// nodeID is no number, though it looks like one.
	nodeID = "08"
	group  = "db-" + nodeID
	image  = "ami-12c6146b"

	agentBytes = "stands in for the agent"
	password   = "pass wörd\n"
	token      = `{"a": "<b>"}`
	binaryKey  = "\x00\xff\xfe"
)

// An account is moto, holding one node: a group of one, its hooks, its volume, its script, its secrets and its DNS zone.
type account struct {
	ec2          *ec2.Client
	groups       *autoscaling.Client
	dns          *route53.Client
	template     *string
	volume, zone string
}

func newAccount(t *testing.T, script string) *account {
	serve(t, "MOTO_SERVER", motoPort, "--host", host, "--port", motoPort)
	config := aws.Config{
		Region: sim.Region, BaseEndpoint: new("http://" + host + ":" + motoPort),
		Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
	}
	a := &account{ec2: ec2.NewFromConfig(config), groups: autoscaling.NewFromConfig(config), dns: route53.NewFromConfig(config)}
	a.addGroup(t)
	// The neighbour's volume shows that the filter is read as it was meant.
	a.addVolume(t, "data-8")
	a.volume = a.addVolume(t, "data-"+nodeID)

	objects := s3.NewFromConfig(config)
	_, err := objects.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new("cluster")})
	must(t, err)
	_, err = objects.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new("cluster"), Key: new("db/hooks 1+1.sh"), Body: strings.NewReader(script)})
	must(t, err)
	_, err = objects.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new("cluster"), Key: new("db/agent 1+1"), Body: strings.NewReader(agentBytes)})
	must(t, err)

	addSecrets(t, config)
	zone, err := a.dns.CreateHostedZone(t.Context(), &route53.CreateHostedZoneInput{Name: new("example.internal"), CallerReference: new("test")})
	must(t, err)
	a.zone = path.Base(*zone.HostedZone.Id)
	return a
}

func addSecrets(t *testing.T, config aws.Config) {
	_, err := ssm.NewFromConfig(config).PutParameter(t.Context(), &ssm.PutParameterInput{
		Name: new("/db/" + nodeID + "/password"), Value: new(password), Type: parameters.ParameterTypeSecureString,
	})
	must(t, err)
	secrets := secretsmanager.NewFromConfig(config)
	_, err = secrets.CreateSecret(t.Context(), &secretsmanager.CreateSecretInput{Name: new("db/token"), SecretString: new(token)})
	must(t, err)
	_, err = secrets.CreateSecret(t.Context(), &secretsmanager.CreateSecretInput{Name: new("db/key"), SecretBinary: []byte(binaryKey)})
	must(t, err)
}

// records returns each address record as "NAME TTL VALUE".
func (a *account) records(t *testing.T) (all []string) {
	found, err := a.dns.ListResourceRecordSets(t.Context(), &route53.ListResourceRecordSetsInput{HostedZoneId: &a.zone})
	must(t, err)
	for _, set := range found.ResourceRecordSets {
		for _, record := range set.ResourceRecords {
			if set.Type == "A" {
				all = append(all, fmt.Sprintf("%s %d %s", *set.Name, *set.TTL, *record.Value))
			}
		}
	}
	return all
}

// status returns an instance's tag nodeagent:status, or "".
func (a *account) status(t *testing.T, instance string) string {
	found, err := a.ec2.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{InstanceIds: []string{instance}})
	must(t, err)
	for _, tag := range found.Reservations[0].Instances[0].Tags {
		if *tag.Key == "nodeagent:status" {
			return *tag.Value
		}
	}
	return ""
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
		Tags: []groups.Tag{
			{Key: new("node_id"), Value: new(nodeID), PropagateAtLaunch: new(true)},
			{Key: new("nodeagent:cluster"), Value: new("db"), PropagateAtLaunch: new(true)},
		},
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
