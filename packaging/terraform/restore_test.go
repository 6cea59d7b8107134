//go:build terraform

package terraform

import (
	"bytes"
	"compress/zlib"
	"context"
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const restoredGroup = "db-01"

var restoredSelector = map[string]string{"nodeagent:cluster": "db", "nodeagent:node_id": "01", "nodeagent:volume": "data"}

// TestRestore follows one node through each kind of restore. Each starts from the state that the last one left.
func TestRestore(t *testing.T) {
	t.Parallel()
	r := newRoot(t, "restore")
	r.apply(t)
	for _, step := range []func(*testing.T, *root){restoreByHand, restoreInPlace, restoreToAnotherZone} {
		if step(t, r); t.Failed() {
			return
		}
	}
}

// restoreByHand runs the README's own commands.
func restoreByHand(t *testing.T, r *root) {
	readme := strings.ReplaceAll(read(t, "README.md"), "kafka", "db")
	_, steps, _ := strings.Cut(readme, "## Restoring another tool's snapshot")
	roll := regexp.MustCompile(`(?m)^ +nodeagent (roll .*)$`).FindStringSubmatch(steps)[1]
	instance := instanceOf(t, restoredGroup)

	r.SnapshotID = snapshot(t, findVolume(t, restoredSelector), map[string]string{"made-by": "another tool"})
	expectProblems(t, r.try(t, "plan"), "warning: 01/data were not made from their snapshot_id")

	r.runLines(t, readme, 1)
	r.apply(t)
	equal(t, "the selected volume's snapshot", *findVolume(t, restoredSelector).SnapshotId, r.SnapshotID)
	r.agent(t, append(strings.Fields(roll), "--soak", "0")...)
	if instanceOf(t, restoredGroup) == instance {
		t.Errorf("`nodeagent %s` left the instance that has the old volume", roll)
	}
}

func restoreInPlace(t *testing.T, r *root) {
	old := findVolume(t, restoredSelector)
	set, instance := backUp(t, old, "set-20261225-030000-aaaaaa"), instanceOf(t, restoredGroup)
	go attachToReplacement(t.Context(), instance, set)
	printed := r.agent(t, "restore", restoredGroup, "--set", set, "--yes", "--init-rate", "200")
	r.expectSettled(t)

	r.runLines(t, printed, 2)
	equal(t, "changes", r.applyAfterRestore(t, old), nil)
	r.expectSettled(t)
}

// attachToReplacement does what the next instance would, since moto boots none. If it cannot, the restore fails.
func attachToReplacement(ctx context.Context, old, set string) {
	for ; ctx.Err() == nil; time.Sleep(300 * time.Millisecond) {
		groups, err := moto.groups.DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{restoredGroup}})
		if err != nil {
			continue
		}
		for _, instance := range groups.AutoScalingGroups[0].Instances {
			if *instance.InstanceId == old {
				continue
			}
			restored, err := moto.ec2.DescribeVolumes(ctx, &ec2.DescribeVolumesInput{Filters: []types.Filter{{Name: new("tag:nodeagent:restored-from"), Values: []string{set}}}})
			if err == nil && len(restored.Volumes) == 1 {
				_, _ = moto.ec2.AttachVolume(ctx, &ec2.AttachVolumeInput{Device: new("/dev/sdf"), InstanceId: instance.InstanceId, VolumeId: restored.Volumes[0].VolumeId})
				return
			}
		}
	}
}

func restoreToAnotherZone(t *testing.T, r *root) {
	old := findVolume(t, restoredSelector)
	printed := r.agent(t, "restore", restoredGroup, "--set", backUp(t, old, "set-20261225-040000-bbbbbb"), "--yes", "--zone", region+"c")

	r.runLines(t, printed, 2)
	r.Changed = true
	equal(t, "changes", r.applyAfterRestore(t, old), []string{`update module.db.aws_autoscaling_group.node["01"]`})
	equal(t, "the volume's zone", *findVolume(t, restoredSelector).AvailabilityZone, region+"c")
	equal(t, "the group's zones", describeGroup(t, restoredGroup).AvailabilityZones, []string{region + "c"})
	r.expectSettled(t)
}

// applyAfterRestore expects the module's tags to move off the old volume, and returns the other changes.
func (r *root) applyAfterRestore(t *testing.T, old types.Volume) []string {
	t.Helper()
	changes := r.apply(t)
	selected := *findVolume(t, restoredSelector).VolumeId
	equal(t, "volume_ids", r.state(t).cluster("db").VolumeIDs, map[string]string{"01/data": selected})
	if tags := tagMap(volume(t, *old.VolumeId).Tags); selected == *old.VolumeId || tags["nodeagent:retired"] == "" {
		t.Errorf("the old volume is not retired: it has the tags %v", tags)
	}
	return slices.DeleteFunc(changes, func(change string) bool { return strings.HasPrefix(change, "replace module.db.aws_ec2_tag.") })
}

// runLines runs the terraform commands that stand on lines of their own.
func (r *root) runLines(t *testing.T, text string, count int) {
	t.Helper()
	lines := regexp.MustCompile(`(?m)^ +terraform (.*)$`).FindAllStringSubmatch(text, -1)
	if len(lines) != count {
		t.Fatalf("got %d terraform commands, want %d, in:\n%s", len(lines), count, text)
	}
	for _, line := range lines {
		r.must(t, strings.Fields(strings.ReplaceAll(line[1], "'", ""))...)
	}
}

// backUp makes the set that `nodeagent backup` would, as moto's CreateSnapshots copies no tags.
func backUp(t *testing.T, v types.Volume, set string) string {
	t.Helper()
	var members bytes.Buffer
	writer := zlib.NewWriter(&members)
	fmt.Fprintf(writer, `{"zone": %q, "members": [{"name": "data", "volume": %q, "type": "gp3", "iops": 4000, "throughput": 125,
		"selector": {"nodeagent:cluster": "db", "nodeagent:node_id": "01", "nodeagent:volume": "data"}}]}`, *v.AvailabilityZone, *v.VolumeId)
	check(t, writer.Close())
	tags := tagMap(v.Tags)
	for key, value := range map[string]string{
		"set": set, "group": restoredGroup, "cluster": "db", "kind": "manual", "members:0": "1:" + base64.StdEncoding.EncodeToString(members.Bytes()),
	} {
		tags["nodeagent:backup:"+key] = value
	}
	snapshot(t, v, tags)
	return set
}

func snapshot(t *testing.T, v types.Volume, tags map[string]string) string {
	t.Helper()
	specification := types.TagSpecification{ResourceType: types.ResourceTypeSnapshot}
	for key, value := range tags {
		specification.Tags = append(specification.Tags, types.Tag{Key: &key, Value: &value})
	}
	made, err := moto.ec2.CreateSnapshot(t.Context(), &ec2.CreateSnapshotInput{VolumeId: v.VolumeId, TagSpecifications: []types.TagSpecification{specification}})
	check(t, err)
	return *made.SnapshotId
}
