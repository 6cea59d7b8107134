//go:build terraform

package terraform

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

// TestMigration applies the moved and import blocks of docs/migrating.md as they stand there.
func TestMigration(t *testing.T) {
	t.Parallel()
	r := newRoot(t, "migration")
	r.apply(t)
	data := r.state(t).find("", "aws_ebs_volume")[2].ID
	// Unencrypted, and unknown to the state.
	logs, err := moto.ec2.CreateVolume(t.Context(), &ec2.CreateVolumeInput{AvailabilityZone: new(region + "c"), Size: new(int32(20))})
	check(t, err)

	blocks := regexp.MustCompile(`(?ms)^(moved|import) \{$.*?^\}$`).FindAllString(read(t, "../../docs/migrating.md"), -1)
	write(t, filepath.Join(r.dir, "moves.tf"), strings.ReplaceAll(strings.Join(blocks, "\n"), "vol-0123456789abcdef0", *logs.VolumeId))
	r.Migrated = true
	disksAndAddresses := slices.DeleteFunc(r.apply(t), func(change string) bool {
		return !strings.Contains(change, "aws_ebs_volume") && !strings.Contains(change, "aws_network_interface")
	})
	equal(t, "changes", disksAndAddresses, []string{
		`import module.kafka.aws_ebs_volume.data["02/logs"]`,
		`move module.kafka.aws_ebs_volume.data["02/data"]`,
		`update module.kafka.aws_network_interface.node["02"]`,
	})

	var found []string
	for _, v := range booted(t, r.state(t).cluster("kafka").Userdata["02"]).config(t).Volumes {
		found = append(found, *findVolume(t, v.Tags).VolumeId)
	}
	equal(t, "the volumes that the new node finds", found, []string{data, *logs.VolumeId})
	equal(t, "the Name tag", tagMap(volume(t, data).Tags)["Name"], "old-data-2")
	r.expectSettled(t)
}
