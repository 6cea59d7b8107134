package sim

import (
	"context"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	ssmtypes "github.com/aws/aws-sdk-go-v2/service/ssm/types"
)

type ec2Option = func(*ec2.Options)

func ec2Request(action string, filters []types.Filter) *directRequest {
	r := newDirectRequest("ec2", action)
	for _, f := range filters {
		r.addFilter(f.Name, f.Values)
	}
	return r
}

func (r *directRequest) setTags(prefix string, tags []types.Tag) *directRequest {
	for i, tag := range tags {
		r.set(prefix+"."+strconv.Itoa(i+1)+".Key", tag.Key).set(prefix+"."+strconv.Itoa(i+1)+".Value", tag.Value)
	}
	return r
}

func sdkTags(tags []tagXML) []types.Tag {
	all := make([]types.Tag, len(tags))
	for i := range tags {
		all[i] = types.Tag{Key: &tags[i].Key, Value: &tags[i].Value}
	}
	return all
}

// DescribeInstances is the SDK's call.
func (d Direct) DescribeInstances(ctx context.Context, in *ec2.DescribeInstancesInput, _ ...ec2Option) (*ec2.DescribeInstancesOutput, error) {
	reply, err := callDirect[instancesXML](ctx, d, ec2Request("DescribeInstances", in.Filters))
	instances := make([]types.Instance, len(reply.Reservations))
	for n := range instances {
		i, instance := &reply.Reservations[n].Instance, &instances[n]
		instance.InstanceId, instance.RootDeviceName, instance.VpcId, instance.ImageId = &i.ID, &i.RootDevice, &i.VPC, &i.Image
		instance.State, instance.Tags = &types.InstanceState{Name: types.InstanceStateName(i.State)}, sdkTags(i.Tags)
		for j := range i.Mappings {
			a := &i.Mappings[j].Attachment
			instance.BlockDeviceMappings = append(instance.BlockDeviceMappings, types.InstanceBlockDeviceMapping{
				DeviceName: &a.Device, Ebs: &types.EbsInstanceBlockDevice{VolumeId: &a.VolumeID, DeleteOnTermination: &a.DeleteOnTermination, Status: types.AttachmentStatus(a.Status)},
			})
		}
	}
	return &ec2.DescribeInstancesOutput{Reservations: []types.Reservation{{Instances: instances}}}, err
}

// DescribeLaunchTemplates is the SDK's call.
func (d Direct) DescribeLaunchTemplates(ctx context.Context, in *ec2.DescribeLaunchTemplatesInput, _ ...ec2Option) (*ec2.DescribeLaunchTemplatesOutput, error) {
	reply, err := callDirect[templatesXML](ctx, d, ec2Request("DescribeLaunchTemplates", nil).setList("LaunchTemplateId", in.LaunchTemplateIds))
	out := &ec2.DescribeLaunchTemplatesOutput{}
	for _, t := range reply.Templates {
		out.LaunchTemplates = append(out.LaunchTemplates, types.LaunchTemplate{
			LaunchTemplateId: &t.ID, LatestVersionNumber: new(int64(t.Latest)), DefaultVersionNumber: new(int64(t.Default)),
		})
	}
	return out, err
}

// DescribeLaunchTemplateVersions is the SDK's call.
func (d Direct) DescribeLaunchTemplateVersions(ctx context.Context, in *ec2.DescribeLaunchTemplateVersionsInput, _ ...ec2Option) (*ec2.DescribeLaunchTemplateVersionsOutput, error) {
	r := ec2Request("DescribeLaunchTemplateVersions", nil).set("LaunchTemplateId", in.LaunchTemplateId).setList("LaunchTemplateVersion", in.Versions).setBool("ResolveAlias", in.ResolveAlias)
	reply, err := callDirect[templateVersionsXML](ctx, d, r)
	out := &ec2.DescribeLaunchTemplateVersionsOutput{}
	for _, v := range reply.Versions {
		out.LaunchTemplateVersions = append(out.LaunchTemplateVersions, types.LaunchTemplateVersion{
			LaunchTemplateId: &v.ID, VersionNumber: new(int64(v.Number)), LaunchTemplateData: &types.ResponseLaunchTemplateData{ImageId: &v.Image},
		})
	}
	return out, err
}

// DescribeVolumes is the SDK's call.
func (d Direct) DescribeVolumes(ctx context.Context, in *ec2.DescribeVolumesInput, _ ...ec2Option) (*ec2.DescribeVolumesOutput, error) {
	reply, err := callDirect[volumesXML](ctx, d, ec2Request("DescribeVolumes", in.Filters))
	out := &ec2.DescribeVolumesOutput{Volumes: make([]types.Volume, len(reply.Volumes))}
	for n := range reply.Volumes {
		v := &reply.Volumes[n]
		out.Volumes[n] = types.Volume{
			VolumeId: &v.ID, AvailabilityZone: &v.Zone, State: types.VolumeState(v.Status), VolumeType: types.VolumeType(v.Type),
			SnapshotId: &v.Snapshot, Size: new(int32(v.Size)), KmsKeyId: &v.KMSKey, Tags: sdkTags(v.Tags),
		}
		for _, a := range v.Attachments {
			out.Volumes[n].Attachments = []types.VolumeAttachment{
				{InstanceId: &a.InstanceID, Device: &a.Device, State: types.VolumeAttachmentState(a.Status), DeleteOnTermination: &a.DeleteOnTermination},
			}
		}
	}
	return out, err
}

// DescribeSnapshots is the SDK's call.
func (d Direct) DescribeSnapshots(ctx context.Context, in *ec2.DescribeSnapshotsInput, _ ...ec2Option) (*ec2.DescribeSnapshotsOutput, error) {
	reply, err := callDirect[snapshotsXML](ctx, d, ec2Request("DescribeSnapshots", in.Filters))
	out := &ec2.DescribeSnapshotsOutput{}
	for _, s := range reply.Snapshots {
		out.Snapshots = append(out.Snapshots, types.Snapshot{
			SnapshotId: &s.ID, VolumeId: &s.Volume, StartTime: &s.Started, VolumeSize: new(int32(s.Size)), State: types.SnapshotState(s.Status), Tags: sdkTags(s.Tags),
		})
	}
	return out, err
}

// CreateTags is the SDK's call.
func (d Direct) CreateTags(ctx context.Context, in *ec2.CreateTagsInput, _ ...ec2Option) (*ec2.CreateTagsOutput, error) {
	_, err := callDirect[struct{}](ctx, d, ec2Request("CreateTags", nil).setList("ResourceId", in.Resources).setTags("Tag", in.Tags))
	return nil, err
}

// DeleteTags is the SDK's call.
func (d Direct) DeleteTags(ctx context.Context, in *ec2.DeleteTagsInput, _ ...ec2Option) (*ec2.DeleteTagsOutput, error) {
	r := ec2Request("DeleteTags", nil).setList("ResourceId", in.Resources).setTags("Tag", in.Tags)
	if aws.ToBool(in.DryRun) {
		r.perform = func(*Cloud, request) (any, *Fault) { return nil, &Fault{Code: "DryRunOperation"} }
	}
	_, err := callDirect[struct{}](ctx, d, r)
	return nil, err
}

// CreateVolume is the SDK's call.
func (d Direct) CreateVolume(ctx context.Context, in *ec2.CreateVolumeInput, _ ...ec2Option) (*ec2.CreateVolumeOutput, error) {
	r := ec2Request("CreateVolume", nil).set("ClientToken", in.ClientToken).set("SnapshotId", in.SnapshotId).set("AvailabilityZone", in.AvailabilityZone).
		set("VolumeType", new(string(in.VolumeType))).setNumber("Size", in.Size).set("KmsKeyId", in.KmsKeyId).setBool("Encrypted", in.Encrypted).
		set("TagSpecification.1.ResourceType", new("volume")).setTags("TagSpecification.1.Tag", in.TagSpecifications[0].Tags)
	v, err := callDirect[volumeXML](ctx, d, r)
	return &ec2.CreateVolumeOutput{VolumeId: &v.ID, State: types.VolumeState(v.Status)}, err
}

// GetParameter is the SDK's call.
func (d Direct) GetParameter(ctx context.Context, in *ssm.GetParameterInput, _ ...func(*ssm.Options)) (*ssm.GetParameterOutput, error) {
	r := newDirectRequest("ssm", "GetParameter").set("Name", in.Name)
	r.perform = func(c *Cloud, _ request) (any, *Fault) { return c.readParameter(parameterRequest{Name: *in.Name}) }
	reply, err := callDirect[parameterReply](ctx, d, r)
	return &ssm.GetParameterOutput{Parameter: &ssmtypes.Parameter{Value: &reply.Parameter.Value, Version: int64(reply.Parameter.Version)}}, err
}

// PutParameter is the SDK's call.
func (d Direct) PutParameter(ctx context.Context, in *ssm.PutParameterInput, _ ...func(*ssm.Options)) (*ssm.PutParameterOutput, error) {
	r := newDirectRequest("ssm", "PutParameter")
	r.perform = func(c *Cloud, _ request) (any, *Fault) {
		return c.writeParameter(parameterRequest{Name: *in.Name, Value: *in.Value, Type: string(in.Type), Overwrite: aws.ToBool(in.Overwrite)})
	}
	reply, err := callDirect[versionReply](ctx, d, r)
	return &ssm.PutParameterOutput{Version: int64(reply.Version)}, err
}
