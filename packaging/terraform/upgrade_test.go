//go:build terraform

package terraform

import (
	"path/filepath"
	"strings"
	"testing"
)

// TestUpgrade makes a cluster with each release's module and every input that it had, and applies today's over it.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	for tree := range strings.FieldsSeq(setting(t, "RELEASE_DIRS")) {
		t.Run(filepath.Base(tree), func(t *testing.T) {
			t.Parallel()
			r := newRoot(t, filepath.Join("upgrade", filepath.Base(tree)))
			r.useSource(t, tree)
			r.apply(t)
			clusters, instances := r.state(t).Outputs.Clusters.Value, map[string]string{}
			for name, before := range clusters {
				instances[name] = instanceOf(t, before.GroupNames["00"])
			}

			r.useSource(t, "../..")
			for _, change := range r.apply(t) {
				if !strings.HasPrefix(change, "update ") || strings.Contains(change, "aws_ebs_volume") {
					t.Errorf("unexpected change: %s", change)
				}
			}
			for name, before := range clusters {
				after := r.state(t).cluster(name)
				equal(t, "volumes", after.VolumeIDs, before.VolumeIDs)
				equal(t, "role", after.Role, before.Role)
				equal(t, "instance", instanceOf(t, after.GroupNames["00"]), instances[name])
				for id, userdata := range after.Userdata {
					if grown := len(userdata) - len(before.Userdata[id]); grown > 0 {
						t.Errorf("the userdata of %s %s grew by %d bytes, so inputs that fitted may not fit", name, id, grown)
					}
					m := newMachineWithBucket(t, region, "s3://agents/nodeagent").bootValid(t, userdata)
					if output, err := m.run(t, "", filepath.Join(tree, "bin/nodeagent"), "validate"); err != nil {
						t.Errorf("the release refuses the config of %s %s: %v\n%s", name, id, err, output)
					}
				}
			}
		})
	}
}

func instanceOf(t *testing.T, group string) string {
	t.Helper()
	return *only(t, "instances of "+group, describeGroup(t, group).Instances).InstanceId
}
