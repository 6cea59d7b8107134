//go:build vm

package vm

import (
	"regexp"
	"testing"
)

const reserveFiles = `cat >/etc/nodeagent/config.yaml <<'END'
volumes:
  - {device: /dev/sdf, tags: {Name: "data-{node_id}"}, mount: /srv/data}
  - {device: /dev/sdg, tags: {Name: "log-{node_id}"}, mount: /srv/log}
hooks: {script: /etc/nodeagent/hooks.sh}
lifecycle: {launch_hook: launch, terminate_hook: drain}
health: {publish: true}
END
cat >/etc/nodeagent/hooks.sh <<'END'
configure_cluster_node() { echo data >/srv/data/volume; echo log >/srv/log/volume; systemctl enable --now db; }
wait_for_healthy_cluster() { systemctl is-active db; }
drain_cluster_node() { systemctl stop db; }
END
`

// TestReserve hands over, reboots and hands back, with a database that systemd starts at each boot.
func TestReserve(t *testing.T) {
	t.Parallel()
	n := newNode(t, "03")
	n.withoutCloudInit = true
	_ = n.step(t, "hand over", func(t *testing.T, n *node) {
		n.addVolumes(t)
		n.launch(t, imageFile(t, "root.img"), "")
		n.awaitJobs(t)
		n.run(t, reserveFiles+"curl -fsS -o /run/nodeagent.bin http://"+serverAddress+`/dist/nodeagent-linux-amd64
			install /run/nodeagent.bin /usr/bin/nodeagent; nodeagent install; systemctl start `+allUnits)
		n.awaitTag(t, `^healthy `)
		n.cloud.With(func() { n.instance.Tags["nodeagent:handover"] = "i-0newcomer" })
		n.awaitTag(t, `^leaving \S+ handed over$`)
		// The volumes unit is still active, so only the bare mount point stands in the way.
		n.expect(t, "systemctl start db 2>/dev/null || true; systemctl is-active db || true; find /srv/data /srv/log -type f", "failed")
	}) &&
		n.step(t, "reboot in reserve", func(t *testing.T, n *node) {
			n.shutDown(t)
			n.powerOn(t)
			n.awaitJobs(t)
			n.expectStates(t, "failed", volumesUnit, runUnit)
			n.expectStates(t, "inactive", "db")
			n.expect(t, "find /srv/data /srv/log /run/db-saw -type f 2>/dev/null || true")
			n.awaitTag(t, `^leaving \S+ handed over$`)
			if attaches := n.cloud.Count("AttachVolume"); attaches != 2 {
				t.Errorf("it has asked for %d volumes, want only the 2 of its launch", attaches)
			}
		}) &&
		n.step(t, "hand back", func(t *testing.T, n *node) {
			n.cloud.With(func() { delete(n.instance.Tags, "nodeagent:handover") })
			n.awaitTag(t, `^healthy \S+ new$`)
			n.expectStates(t, "active", volumesUnit, watchUnit, "db")
			n.expect(t, "cat /run/db-saw; wc -l </srv/data/starts", "data", "log", "2")
			n.await(t, `test -z "$(systemctl list-units --failed --no-legend)"`)
		}) &&
		n.step(t, "a shutdown does not leave healthy behind", func(t *testing.T, n *node) {
			n.shutDown(t)
			n.awaitTag(t, `^leaving \S+ the instance is shutting down$`)
		})
}

func (n *node) awaitTag(t *testing.T, pattern string) {
	t.Helper()
	eventually(t, "the status tag to match "+pattern, func() (matches bool) {
		n.cloud.With(func() { matches = regexp.MustCompile(pattern).MatchString(n.instance.Tags["nodeagent:status"]) })
		return matches
	})
}
