//go:build vm

// Package vm checks what `make package` builds, and boots it under systemd, udev and cloud-init in QEMU.
package vm

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
)

const (
	volumesUnit = "nodeagent-volumes.service"
	runUnit     = "nodeagent.service"
	watchUnit   = "nodeagent-watch.service"
	allUnits    = volumesUnit + " " + runUnit + " " + watchUnit
)

// TestBoots is one story, since a boot under emulation is slow. Node 00 is launched, rebooted and
// loses power. Meanwhile node 01 installs the deb, and its root disk becomes the image for 00's replacement.
func TestBoots(t *testing.T) {
	node00, node01 := newNode(t, "00"), newNode(t, "01")
	var synced int
	var both sync.WaitGroup
	both.Go(func() {
		_ = node00.step(t, "shell userdata with the bare binary", firstBoot) &&
			node00.step(t, "reboot with the NVMe order changed and the API down", reboot) &&
			node00.step(t, "the check follows the service", stopAndStartService) &&
			node00.step(t, "power cut while writing", func(t *testing.T, n *node) { synced = cutPower(t, n) })
	})
	both.Go(func() {
		_ = node01.step(t, "cloud-config reports volumes that do not exist", failedBoot) &&
			node01.step(t, "PrivateMounts is refused", privateMounts) &&
			node01.step(t, "cloud-config with the deb", mendAndBake)
	})
	both.Wait()

	// EC2 has not yet noticed the power cut, so this instance still holds the volumes.
	dead := node00.instance
	_ = !t.Failed() &&
		node00.step(t, "baked image without its volumes", func(t *testing.T, n *node) { bootWithoutVolumes(t, n, node01.root.Path()) }) &&
		node00.step(t, "takeover finds every synced write", func(t *testing.T, n *node) { takeOver(t, n, dead, synced) }) &&
		node00.step(t, "the deb's upgrade and removal disturb nothing", upgradeAndRemoveDeb) &&
		node00.step(t, "nor do the rpm's", installUpgradeAndRemoveRPM) &&
		node00.step(t, "termination drains and detaches", terminate)
}

// awaitBoot waits for the agent's units and cloud-init, and returns cloud-init's status.
func (n *node) awaitBoot(t *testing.T) string {
	t.Helper()
	// Each script takes the guest's time, so most of the waiting is within one.
	n.await(t, `for _ in {1..15}; do test -e /run/cloud-init/result.json && exit; sleep 2; done; false`)
	n.awaitJobs(t)
	return n.run(t, "cloud-init status || true")
}

// expectServing holds for a node whose hooks have run once on this instance.
func (n *node) expectServing(t *testing.T) {
	t.Helper()
	if got := n.verdicts(); got != "CONTINUE" {
		t.Errorf("the verdicts are %q, want one CONTINUE", got)
	}
	n.expectStates(t, "active", allUnits, "db")
	n.expect(t, "findmnt -no FSTYPE /srv/data; findmnt -no FSTYPE /srv/log", "xfs", "ext4")
	n.expect(t, "for m in /srv/data /srv/log; do lsblk -no SERIAL $(findmnt -no SOURCE $m); done", serial(n.data), serial(n.log))
	n.expect(t, "cat /run/db-saw", n.data.ID, n.log.ID)
	n.expect(t, "cat /var/log/calls-"+n.instance.ID, "prepare", "configure", "health")
	n.expect(t, "systemctl list-units --failed --no-legend")
	n.expect(t, "journalctl --boot | sed -n '/ordering cycle/Ip'")
	n.awaitHealth(t, "healthy", 0)
	expectText(t, "the check's cgroup", n.run(t, "cat /run/check-cgroup"), watchUnit)
}

// awaitHealth waits for a check to have run in this boot, and for status to show a state.
func (n *node) awaitHealth(t *testing.T, state string, exitCode int) {
	t.Helper()
	n.await(t, fmt.Sprintf(`test -s /run/check-cgroup; code=0; nodeagent status --output json >/run/status.json || code=$?
		grep '"health": "%s"' /run/status.json; ((code == %d))`, state, exitCode))
}

func stopAndStartService(t *testing.T, n *node) {
	n.run(t, "systemctl stop db")
	n.awaitHealth(t, "unhealthy", 1)
	n.await(t, "grep -x inactive /var/log/nodeagent/hooks.log")
	n.run(t, "systemctl start db")
	n.awaitHealth(t, "healthy", 0)
}

func firstBoot(t *testing.T, n *node) {
	n.addVolumes(t)
	n.launch(t, imageFile(t, "root.img"), shellUserdata(t))
	expectText(t, "cloud-init", n.awaitBoot(t), "status: done")
	n.expectServing(t)
	n.run(t, "kill -0 $(cat /run/hook-daemon.pid)")
	n.expect(t, "systemd-analyze verify "+allUnits+" db.service")
}

func reboot(t *testing.T, n *node) {
	const disks = "findmnt -no SOURCE /srv/data; findmnt -no SOURCE /srv/log"
	before := strings.Fields(n.run(t, disks))
	order := []*sim.Volume{n.data, n.log}
	if before[0] < before[1] {
		slices.Reverse(order)
	}
	n.shutDown(t)
	n.cloud.With(func() { n.cloud.Down = true })
	defer n.cloud.With(func() { n.cloud.Down = false })
	// Only here can ext4 be grown while mounted: that takes CAP_SYS_RESOURCE, which sandboxes often lack.
	must(t, n.log.Image.Truncate(2<<30))
	n.powerOn(t, order...)
	expectText(t, "cloud-init", n.awaitBoot(t), "status: done")
	n.expect(t, disks, before[1], before[0])
	n.expect(t, "df -BG --output=size /srv/log | tail -n 1", "2G")
	n.expectServing(t)
}

// cutPower returns how many records the guest had said were synced, on each volume.
func cutPower(t *testing.T, n *node) (synced int) {
	n.run(t, `systemd-run --quiet bash -ec 'for ((i = 1; ; i++)); do
		echo $i >>/srv/data/records; echo $i >>/srv/log/records
		sync /srv/data/records /srv/log/records; echo "synced $i." >/dev/console
	done'`)
	eventually(t, "25 synced records", func() bool { return strings.Contains(n.consoleText(t), "synced 25.") })
	n.Destroy()
	reports := regexp.MustCompile(`synced (\d+)\.`).FindAllStringSubmatch(n.consoleText(t), -1)
	synced, err := strconv.Atoi(reports[len(reports)-1][1])
	must(t, err)
	return synced
}

func failedBoot(t *testing.T, n *node) {
	// The agent must get as far as the volumes within this time, also under emulation on a busy computer.
	n.launch(t, imageFile(t, "root.img"), cloudConfig(t, "timeout: 45s"))
	expectText(t, "cloud-init", n.awaitBoot(t), "status: error")
	n.expect(t, "systemctl show --value -p ExecMainStatus "+volumesUnit+" "+runUnit, "4", "4")
	for _, command := range []string{"attach", "run"} {
		expectText(t, "the console", n.consoleText(t), "nodeagent "+command+" failed: .*data-01")
	}
	expectText(t, "starting db", n.run(t, "! systemctl start db"), "dependency job")
	n.expect(t, "find /srv -type f")
	if got := n.verdicts(); got != "" {
		t.Errorf("the verdicts are %q, want none", got)
	}
}

func privateMounts(t *testing.T, n *node) {
	n.addVolumes(t)
	n.expect(t, `sed -i /^timeout:/d /etc/nodeagent/config.yaml
		systemd-run --quiet --wait --collect -p PrivateMounts=yes -p EnvironmentFile=/etc/nodeagent/environment nodeagent attach || echo $?`, "1")
	expectText(t, "the console", n.consoleText(t), "nodeagent attach failed: .*private mount namespace")
	if calls := n.cloud.Count("AttachVolume"); calls > 0 {
		t.Errorf("it asked for %d volumes before it refused", calls)
	}
}

// mendAndBake runs the example's commands again, now that the volumes exist. The image keeps all that a
// working node leaves behind: its state, its fstab line and an enabled database.
func mendAndBake(t *testing.T, n *node) {
	n.run(t, "systemctl reset-failed; /var/lib/cloud/instance/scripts/runcmd")
	n.expectServing(t)
	n.expect(t, "find /etc/systemd/system -maxdepth 1 -name 'nodeagent*'") // a copy would hide the package's upgrades
	n.expect(t, "systemd-analyze verify "+allUnits)
	n.shutDown(t)
}

func bootWithoutVolumes(t *testing.T, n *node, image string) {
	holder := n.instance.ID
	n.launch(t, image, "")
	n.await(t, "journalctl --boot --unit 'nodeagent*' | grep '"+holder+" to let go'")
	n.await(t, "systemctl is-active systemd-user-sessions cloud-config")
	expectText(t, "the jobs", n.run(t, "systemctl list-jobs"), `db.service +start +waiting`)
	// A waiting database holds multi-user.target up, as any enabled service does. The agent must not.
	n.run(t, "systemctl stop db")
	n.await(t, "systemctl is-active multi-user.target cloud-final")
	n.run(t, "systemctl start --no-block db")
	n.expectStates(t, "activating", volumesUnit, runUnit)
	n.expectStates(t, "inactive", "db")
	expectText(t, "a write by root", n.run(t, "! touch /srv/data/stray"), "Operation not permitted")
	n.expect(t, "find /srv/data /srv/log /run/db-saw -type f 2>/dev/null || true")
	if n.verdicts() != "" || n.cloud.Count("RecordLifecycleActionHeartbeat") == 0 {
		t.Errorf("the verdicts are %q, want only heartbeats", n.verdicts())
	}
}

func takeOver(t *testing.T, n *node, dead *sim.Instance, synced int) {
	n.cloud.Terminate(dead)
	n.await(t, "systemctl is-active "+runUnit)
	n.expectServing(t)
	for _, file := range []string{"/srv/data/records", "/srv/log/records"} {
		n.run(t, fmt.Sprintf("cmp <(seq %d) <(head -n %[1]d %s)", synced, file))
	}
	// Without a log to replay, the cut would have been a clean stop.
	expectText(t, "the kernel's log", n.run(t, "dmesg"), `XFS \(\w+\): Ending recovery`)
	n.expect(t, "awk '$2 == \"/srv/data\" {print $1}' /etc/fstab", "/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_"+serial(n.data))
}

func terminate(t *testing.T, n *node) {
	install(t, n, "dpkg --install nodeagent_amd64.deb")

	// Termination would free the volumes too, so they are looked at just before it.
	held := make(chan bool, 1)
	n.cloud.With(func() {
		n.instance.State, n.instance.Target = "Terminating:Wait", "Terminated"
		n.cloud.Intercept = func(action string, done bool) bool {
			if action == "CompleteLifecycleAction" && !done && len(held) == 0 {
				held <- n.cloud.Holder(n.data) != nil || n.cloud.Holder(n.log) != nil
			}
			return false
		}
	})
	eventually(t, "the terminate hook's CONTINUE", func() bool { return n.verdicts() == "CONTINUE CONTINUE" })
	if <-held {
		t.Error("a volume was still attached when the hook was completed")
	}
}
