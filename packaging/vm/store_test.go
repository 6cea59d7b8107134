//go:build vm

package vm

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
)

// storeSize is enough for XFS on two disks, and little to fill with noise.
const storeSize = 192 << 20

// guestAgent runs the bare binary, and leaves its log in /run/agent.log. If it hangs, the log says on what.
const guestAgent = `set -a; source /etc/nodeagent/environment
agent() {
	nodeagent "$@" >/run/agent.log 2>&1 &
	for ((SECONDS = 0; SECONDS < 150; )); do [[ -e /proc/$! ]] || { wait $! && echo 0 || echo $?; return; }; sleep 1; done
	grep -a . /proc/mdstat /proc/locks $(grep -lE 'mdadm|mkfs|blkid|mount|udev' /proc/*/comm | sed 'h; s/comm/cmdline/p; g; s/comm/stack/') >>/run/agent.log || true
	echo "no end"
}
`

// interruptedCreate stands for mdadm. It leaves what a kill between the two superblocks does, with
// udev's half of an array on the first disk, and kills the agent.
const interruptedCreate = `#!/bin/bash -e
/sbin/mdadm "$@"
udevadm settle
/sbin/mdadm --stop "$2"
/sbin/mdadm --zero-superblock "${@: -1}"
/sbin/mdadm --incremental "${@: -2:1}" || true
kill -KILL $PPID`

// TestInstanceStore has real mdadm and udev, which the simulator lacks. It takes two boots.
func TestInstanceStore(t *testing.T) {
	t.Parallel()
	n := newNode(t, "02")
	n.withoutCloudInit = true
	var disks []*sim.Volume
	_ = n.step(t, "first boot", func(t *testing.T, n *node) {
		n.launch(t, imageFile(t, "root.img"), "")
		n.awaitJobs(t)
		n.run(t, "curl -fsS -o /usr/local/bin/nodeagent http://"+serverAddress+"/dist/nodeagent-linux-amd64; chmod +x /usr/local/bin/nodeagent")
		n.run(t, `echo 'instance_store: {mount: /srv/scratch, owner: "7"}' >/etc/nodeagent/config.yaml`)
		disks = n.plugStore(t, false)
	}) &&
		n.step(t, "another program's array is refused", foreignArray) &&
		n.step(t, "a missing mdadm is named", missingMdadm) &&
		n.step(t, "kill during creation", killDuringCreation) &&
		n.step(t, "reboot with the NVMe order changed", func(t *testing.T, n *node) { rebootStore(t, n, disks) }) &&
		n.step(t, "stop and start", func(t *testing.T, n *node) { replaceStore(t, n, disks) }) &&
		n.step(t, "a volume behind systemd's automount", automount)
}

// agent requires an exit status, and a match in the output.
func (n *node) agent(t *testing.T, args, status, pattern string) {
	t.Helper()
	got, log := n.run(t, guestAgent+"agent "+args), n.run(t, "cat /run/agent.log")
	if !strings.HasSuffix("\n"+got, "\n"+status) {
		t.Fatalf("nodeagent %s exited with %s, want %s:\n%s", args, got, status, log)
	}
	expectText(t, "the output of "+args, log, pattern)
}

func (n *node) plugStore(t *testing.T, noise bool) (disks []*sim.Volume) {
	for i := range 2 {
		disk, err := n.cloud.NewInstanceStore(storeSize)
		must(t, err)
		if noise {
			_, err = io.CopyN(io.NewOffsetWriter(disk.Image, 0), rand.NewChaCha8([32]byte{byte(i)}), storeSize)
			must(t, err)
		}
		must(t, n.Plug(disk, ""))
		disks = append(disks, disk)
	}
	n.dressStore(t)
	return disks
}

// dressStore gives the disks their model, which QEMU cannot set, and lists their nodes in /run/disks.
func (n *node) dressStore(t *testing.T) {
	n.await(t, `grep -l ^AWS /sys/block/nvme*/device/serial | cut -d/ -f4 | sed 's|^|/dev/|' >/run/disks; test "$(wc -l </run/disks)" = 2`)
	n.run(t, `udevadm settle; echo 'Amazon EC2 NVMe Instance Storage' >/run/model
		for disk in $(cat /run/disks); do mount --bind /run/model /sys/block/${disk#/dev/}/device/model; done`)
}

func (n *node) expectArray(t *testing.T) {
	t.Helper()
	n.expect(t, `lsblk -dno TYPE,FSTYPE $(findmnt -no SOURCE /srv/scratch); stat -c %u /srv/scratch; grep -c ^md /proc/mdstat; sed -n /scratch/p /etc/fstab`, "raid0", "xfs", "7", "1")
	n.agent(t, "status", "0", "/srv/scratch")
	n.agent(t, "attach --dry-run", "0", "no changes")
}

func foreignArray(t *testing.T, n *node) {
	n.run(t, "mdadm --create /dev/md0 --run --level=0 --raid-devices=2 $(cat /run/disks); udevadm settle")
	n.agent(t, "attach", "3", "another program's RAID array")
	n.run(t, "grep 'md0 : active' /proc/mdstat; mdadm --stop /dev/md0; mdadm --zero-superblock $(cat /run/disks); udevadm settle")
}

func missingMdadm(t *testing.T, n *node) {
	n.run(t, "mv /sbin/mdadm /sbin/mdadm.away")
	n.agent(t, "attach", "1", "needs mdadm.*install the package")
	n.run(t, "mv /sbin/mdadm.away /sbin/mdadm")
	n.agent(t, "attach --dry-run", "0", `create +a RAID 0 of /dev/nvme\dn1, /dev/nvme\dn1`)
}

func killDuringCreation(t *testing.T, n *node) {
	n.run(t, fmt.Sprintf("cat >/usr/local/sbin/mdadm <<'END'\n%s\nEND\nchmod +x /usr/local/sbin/mdadm", interruptedCreate))
	n.agent(t, "attach", "137", "create a RAID 0")
	n.run(t, "rm /usr/local/sbin/mdadm; udevadm settle; grep inactive /proc/mdstat")
	n.agent(t, "attach", "0", "(?s)create a RAID 0.*format /dev/md")
	n.expectArray(t)
	n.run(t, "echo warm >/srv/scratch/cache")
}

func rebootStore(t *testing.T, n *node, disks []*sim.Volume) {
	const order = "grep -h ^AWS /sys/block/nvme*/device/serial"
	before := strings.Fields(n.run(t, order))
	if before[0] == disks[0].ID {
		disks = []*sim.Volume{disks[1], disks[0]}
	}
	n.shutDown(t)
	n.powerOn(t, disks...)
	n.awaitJobs(t)
	n.dressStore(t)
	n.expect(t, order, before[1], before[0])
	n.await(t, "grep ': active raid0' /proc/mdstat")
	n.agent(t, "attach", "0", "mount /dev/md")
	n.expect(t, "cat /srv/scratch/cache", "warm")
	n.expectArray(t)

	// Where udev gets only as far as one disk, the agent assembles the array.
	n.run(t, "umount /srv/scratch; mdadm --stop --scan; mdadm --incremental $(head -n 1 /run/disks) || true; grep inactive /proc/mdstat")
	n.agent(t, "attach", "0", "assemble a RAID 0")
	n.expect(t, "cat /srv/scratch/cache", "warm")
	n.expectArray(t)
}

// replaceStore spares a boot: all that the agent can see of a stop and start is new disks beside its old state.
func replaceStore(t *testing.T, n *node, disks []*sim.Volume) {
	n.run(t, `mdadm --detail --scan >>/etc/mdadm/mdadm.conf; umount /srv/scratch; mdadm --stop --scan
		for disk in $(cat /run/disks); do umount /sys/block/${disk#/dev/}/device/model; done`)
	for _, disk := range disks {
		must(t, n.Unplug(disk))
	}
	n.plugStore(t, true)
	n.agent(t, "attach", "0", "(?s)create a RAID 0.*reads as noise")
	n.expect(t, "ls /srv/scratch")
	n.expectArray(t)
}

func automount(t *testing.T, n *node) {
	data := n.addVolume(t, "data")
	n.run(t, `echo 'volumes: [{device: /dev/sdf, id: `+data.ID+`, mount: /srv/auto, options: [x-systemd.automount]}]' >/etc/nodeagent/config.yaml`)
	n.agent(t, "attach", "0", "fstab")
	n.run(t, "umount /srv/auto; systemctl daemon-reload; systemctl start srv-auto.automount")
	n.agent(t, "attach", "0", "mount /dev/nvme")
	n.expect(t, "awk '$2 == \"/srv/auto\" {print $3}' /proc/mounts", "autofs", "xfs")
	n.agent(t, "status", "0", "/srv/auto")
	n.agent(t, "attach --dry-run", "0", "no changes")
	n.agent(t, "detach", "0", "detaching")
	n.expect(t, "sed -n /srv.auto/p /proc/mounts /etc/fstab")
}
