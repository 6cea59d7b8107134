//go:build terraform

package terraform

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// TestUpgrade makes a cluster with each release's module, and applies today's over it.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	for tree := range strings.FieldsSeq(os.Getenv("RELEASE_DIRS")) {
		t.Run(filepath.Base(tree), func(t *testing.T) {
			r := newRoot(t, "upgrade")
			r.Release = filepath.Base(tree)
			r.useSource(t, tree)
			r.apply(t)
			before := r.state(t).cluster("upgraded")
			instance := instanceOf(t, before.GroupNames["00"])

			r.useSource(t, "../..")
			for _, change := range r.apply(t) {
				if !strings.HasPrefix(change, "update ") || strings.Contains(change, "aws_ebs_volume") || strings.Contains(change, "aws_network_interface") {
					t.Errorf("unexpected change: %s", change)
				}
			}
			after := r.state(t).cluster("upgraded")
			equal(t, "volumes", after.VolumeIDs, before.VolumeIDs)
			equal(t, "role", after.Role, before.Role)
			equal(t, "instance", instanceOf(t, after.GroupNames["00"]), instance)

			for id, userdata := range after.Userdata {
				if grown := len(userdata) - len(before.Userdata[id]); grown > 0 {
					t.Errorf("the userdata of node %s grew by %d bytes, so inputs that fitted may not fit", id, grown)
				}
				if output, err := booted(t, userdata).run(t, "", filepath.Join(tree, "bin/nodeagent"), "validate"); err != nil {
					t.Errorf("the release refuses the config of node %s: %v\n%s", id, err, output)
				}
			}
		})
	}
}

func instanceOf(t *testing.T, group string) string {
	t.Helper()
	return *only(t, "instances of "+group, describeGroup(t, group).Instances).InstanceId
}
