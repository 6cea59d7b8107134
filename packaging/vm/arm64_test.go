//go:build vm

package vm

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/simtest"
)

const arm64Config = `
volumes:
  - {device: /dev/sdf, tags: {Name: data}, mount: /srv/data, owner: "1234:5678"}
  - {device: /dev/sdg, tags: {Name: log}, mount: /srv/log, filesystem: ext4}
files: [{path: /srv/data/id, content: "{node_id}"}]
hooks: {script: /etc/nodeagent/hooks.sh, prepare: touch /srv/prepared}
lifecycle: {launch_hook: launch}
`

const arm64Hooks = `
configure_cluster_node() { echo "$NODEAGENT_VOLUME_DATA_EMPTY" | tee -a /srv/data/empty >>/srv/log/empty; }
wait_for_healthy_cluster() { test -e /srv/prepared; }
`

// TestARM64 runs the arm64 binary in the simulator. QEMU is named outright, so no binfmt handler is needed.
// The programs that the agent starts are this computer's own.
func TestARM64(t *testing.T) {
	wrapper := filepath.Join(t.TempDir(), "nodeagent")
	must(t, os.WriteFile(wrapper, []byte("#!/bin/sh\nexec qemu-aarch64-static /opt/nodeagent-arm64 \"$@\"\n"), 0o755))
	cloud := simtest.NewCloud(t)
	group := cloud.AddGroup(&sim.Group{Name: "db-00", Tags: map[string]string{"node_id": "00"}, LaunchHook: "launch"})
	for _, name := range []string{"data", "log"} {
		must(t, cloud.AddVolume(&sim.Volume{Tags: map[string]string{"Name": name}}))
	}
	for _, wasEmpty := range []string{"true", "true\nfalse"} {
		m := simtest.Boot(t.Fatalf, cloud, cloud.Launch(group), sim.MachineOptions{Agent: wrapper})
		m.Write("/opt/nodeagent-arm64", readFile(t, dist+"nodeagent-linux-arm64"))
		m.Write("/etc/nodeagent/config.yaml", arm64Config)
		m.Write("/etc/nodeagent/hooks.sh", arm64Hooks)
		m.Sh("nodeagent run; nodeagent status")
		expectText(t, "the volumes", m.Sh("findmnt -no FSTYPE /srv/data; findmnt -no FSTYPE /srv/log; stat -c %u:%g /srv/data; cat /srv/{data,log}/empty /srv/data/id"),
			"^xfs\next4\n1234:5678\n"+wasEmpty+"\n"+wasEmpty+"\n00$")
		cloud.With(func() {
			if !slices.Equal(m.Verdicts, []string{"CONTINUE"}) {
				t.Errorf("the verdicts are %q, want one CONTINUE", m.Verdicts)
			}
		})
		cloud.Terminate(m.Instance)
	}
}
