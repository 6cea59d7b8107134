package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"nodeagent/cmd/ec2sim/sim"
)

const (
	formatted = iota
	mounted
	refused
	failed
)

// A row is a disk, and what the format table of docs/safety.md makes of it.
type row struct {
	name    string
	volume  sim.Volume
	content string
	// prepare works on the image, and plugged on the instance, where the disk is /dev/nvme1n1.
	prepare func(*node, *sim.Volume)
	plugged string
	// setting is added to the volume's config.
	setting string
	// intent is the UUID of a mkfs that the state file says has begun.
	intent string

	want   int
	saying string
}

const (
	ourUUID = "11111111-2222-4333-8444-555555555555"
	// small is about the least that mkfs.xfs takes, which keeps noise cheap.
	small = 320 * mib
)

func patched(offset int64, content string) func(*node, *sim.Volume) {
	return func(n *node, v *sim.Volume) { n.patch(v, offset, strings.NewReader(content)) }
}

func made(kind string, options []string, then func(*node, *sim.Volume)) func(*node, *sim.Volume) {
	return func(n *node, v *sim.Volume) {
		n.mkfs(v, kind, options...)
		then(n, v)
	}
}

func partitioned(table string, filesystems ...int) func(*node, *sim.Volume) {
	return func(n *node, v *sim.Volume) {
		n.onImage(table, "sfdisk", "-q", v.Path())
		for _, startMiB := range filesystems {
			part := n.volume("part", "ext4", &sim.Volume{ID: v.ID + "-part", Size: 32 * mib})
			n.patch(v, int64(startMiB)*mib, io.NewSectionReader(part.Image, 0, part.Size))
		}
	}
}

// atariTable writes the few bytes by which noise can pass for one.
func atariTable(n *node, v *sim.Volume) {
	entry := binary.BigEndian.AppendUint32(nil, uint32(v.Size/512))
	entry = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(append(entry, "\x01GEM"...), 0x1234), 0x5678)
	patched(0x1c2, string(entry))(n, v)
	patched(0x1f6, strings.Repeat("\x00", 8))(n, v)
}

func wipeHead(n *node, v *sim.Volume)     { n.patch(v, 0, zeros(8*mib)) }
func scrambleHead(n *node, v *sim.Volume) { n.patch(v, 0, noise(8*mib)) }
func leaveAsIs(*node, *sim.Volume)        {}

var (
	encrypted   = sim.Volume{Encrypted: true, Size: small}
	ourXFS      = []string{"-m", "uuid=" + ourUUID}
	ourExt4     = []string{"-U", ourUUID}
	inProgress  = patched(126, "\x01")
	noExtMagic  = patched(1080, "\x00\x00")
	atariIsSeen = "blkid -p /dev/nvme1n1 | grep -q atari"
)

var formatTable = []row{
	{name: "our interrupted mkfs.xfs", intent: ourUUID, plugged: "mkfs.xfs -q -m uuid=" + ourUUID + " /dev/nvme1n1; xfs_db -x -c 'sb 0' -c 'write inprogress 1' /dev/nvme1n1", want: formatted},
	{name: "our interrupted mkfs.ext4", intent: ourUUID, prepare: made("ext4", ourExt4, noExtMagic), want: formatted},
	{name: "an intent, and our finished xfs", intent: ourUUID, prepare: made("xfs", ourXFS, leaveAsIs), want: mounted},
	{name: "an intent, and our finished ext4", intent: ourUUID, prepare: made("ext4", ourExt4, leaveAsIs), want: mounted},
	{name: "an intent, and our xfs damaged since", intent: ourUUID, prepare: made("xfs", ourXFS, wipeHead), want: refused, saying: "damaged data"},
	{name: "an intent, and our ext4 used and damaged since", intent: ourUUID, prepare: made("ext4", ourExt4, leaveAsIs),
		plugged: "mount /dev/nvme1n1 /mnt; touch /mnt/new; umount /mnt; dd if=/dev/zero of=/dev/nvme1n1 bs=1k seek=1 count=1 conv=fsync", want: refused, saying: "damaged data"},
	{name: "an intent, and another's damaged ext4", intent: ourUUID, content: "ext4", prepare: wipeHead, want: refused, saying: "damaged data"},
	{name: "an intent, and another's damaged xfs", intent: ourUUID, content: "xfs", prepare: wipeHead, want: refused, saying: "damaged data"},
	{name: "an intent, and another's unfinished xfs", intent: ourUUID, content: "xfs", prepare: inProgress, want: refused, saying: "xfs_repair"},

	{name: "xfs", content: "xfs", setting: "filesystem: ext4", want: mounted},
	{name: "ext4", content: "ext4", setting: "filesystem: xfs", want: mounted},
	{name: "a filesystem that will not mount", content: "xfs", setting: "options: [nonsense]", want: failed, saying: "was not formatted"},
	{name: "one partition with a filesystem", prepare: partitioned("label: gpt\n1MiB,32MiB\n", 1), want: mounted},

	{name: "two partitions", prepare: partitioned("1MiB,32MiB\n33MiB,32MiB\n", 1, 33), want: refused, saying: "dos partition table"},
	{name: "one empty partition", prepare: partitioned("label: gpt\n1MiB,32MiB\n"), want: refused, saying: "gpt partition table"},
	{name: "an empty table", prepare: partitioned("label: dos\n"), want: refused, saying: "dos partition table"},
	{name: "LUKS", volume: encrypted, prepare: func(n *node, v *sim.Volume) {
		n.onImage("key", "cryptsetup", "luksFormat", "-q", "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000", v.Path(), "-")
	}, want: refused, saying: "crypto_LUKS"},
	{name: "LVM", plugged: "mkdir -p /sys/dev/block; pvcreate -q --config 'devices {types=[\"loop\", 1] obtain_device_list_from_udev=0}' /dev/nvme1n1", want: refused, saying: "LVM2_member"},
	{name: "RAID", prepare: patched(1<<30-64<<10, "\xfc\x4e\x2b\xa9\x00\x00\x00\x00\x5a\x00\x00\x00"), want: refused, saying: "linux_raid_member"},
	{name: "swap", plugged: "mkswap /dev/nvme1n1", want: refused, saying: "swap"},
	{name: "conflicting signatures", content: "ext4", prepare: patched(32768, "\x01CD001\x01"), want: refused, saying: "conflicting"},

	{name: "a read error", plugged: "echo 4194304 >/sys/block/nvme1n1/size", want: failed, saying: "cannot be read"},
	{name: "a probe that is missing", plugged: `rm "$(command -v blkid)"`, want: failed, saying: "blkid"},
	{name: "a probe that is killed", plugged: `printf '#!/bin/sh\nkill -9 $$' >"$(command -v blkid)"`, want: failed, saying: "blkid"},

	{name: "blank, with format never", setting: "format: never", want: refused, saying: "never"},
	{name: "blank, from a snapshot", volume: sim.Volume{Snapshot: "snap-0123"}, want: refused, saying: "snap-0123"},
	{name: "zeros", want: formatted},
	{name: "zeros, encrypted", volume: encrypted, setting: "filesystem: ext4", want: formatted},
	{name: "noise, encrypted", volume: encrypted, content: "noise", want: formatted},
	{name: "noise with a phantom Atari table", volume: encrypted, content: "noise", prepare: atariTable, plugged: atariIsSeen, want: formatted},

	{name: "noise, not encrypted", volume: sim.Volume{Size: small}, content: "noise", want: refused, saying: "damaged data"},
	{name: "zeros with an Atari table", prepare: atariTable, plugged: atariIsSeen, want: refused, saying: "damaged data"},
	{name: "one byte in the tail", prepare: patched(1<<30-1, "x"), want: refused, saying: "damaged data"},
	{name: "ext4 with two damaged bytes", content: "ext4", prepare: noExtMagic, want: refused, saying: "damaged data"},
	{name: "ext4 with its head zeroed", content: "ext4", prepare: wipeHead, want: refused, saying: "damaged data"},
	{name: "xfs with its head zeroed", content: "xfs", prepare: wipeHead, want: refused, saying: "damaged data"},
	{name: "encrypted xfs with noise for a head", volume: encrypted, content: "noise", prepare: made("xfs", []string{"-K"}, scrambleHead), want: refused, saying: "damaged data"},
}

func TestFormatTable(t *testing.T) {
	t.Parallel()
	for _, r := range formatTable {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			n, v := r.stage(t)
			before := n.fingerprint(v)
			log := n.run(map[int]int{refused: 3, failed: 1}[r.want])
			if r.want >= refused {
				if !strings.Contains(log, r.saying) || !strings.Contains(log, v.ID) {
					t.Errorf("the log does not name both %q and the volume:\n%s", r.saying, log)
				}
				n.wantVerdicts()
				if n.fingerprint(v) != before || n.sh("cat /srv/calls") != "" {
					t.Errorf("it wrote to the volume, or ran a hook:\n%s", log)
				}
				return
			}
			n.wantVerdicts("CONTINUE")
			files := n.sh("mountpoint -q /srv/data; ls -I lost+found /srv/data")
			if want := map[int]string{mounted: "precious"}[r.want]; files != want {
				t.Errorf("the volume holds %q, want %q:\n%s", files, want, log)
			}
			if state := n.sh("cat /var/lib/nodeagent/state.json"); strings.Contains(state, "format_intents") {
				t.Errorf("an intent outlived the mount:\n%s", state)
			}
		})
	}
}

func (r row) stage(t *testing.T) (*node, *sim.Volume) {
	n := newNode(t)
	if r.content == "" {
		r.content = "zeros"
	}
	v := n.volume("data", r.content, &r.volume)
	if r.prepare != nil {
		r.prepare(n, v)
	}
	n.check(n.cloud.Attach(v, n.Instance, "/dev/sdf"))
	n.sh(r.plugged)
	n.configure(strings.Replace(defaultConfig, "mount: /srv/data", "mount: /srv/data, "+r.setting, 1))
	if r.intent != "" {
		n.write("/var/lib/nodeagent/state.json", fmt.Sprintf(`{"version": 1, "instance_id": %q, "format_intents": {%q: %q}}`, n.ID, v.ID, r.intent))
	}
	return n, v
}

// fingerprint covers every byte of the image, and the time of its last write.
func (n *node) fingerprint(v *sim.Volume) string {
	n.sh("sync /dev/nvme1n1")
	info, err := v.Image.Stat()
	n.check(err)
	sum, chunk, hole := crc32.NewIEEE(), make([]byte, mib), make([]byte, mib)
	for at := int64(0); ; at += mib {
		if at, err = v.Image.Seek(at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return fmt.Sprint(sum.Sum32(), info.ModTime())
		}
		at -= at % mib
		_, err = v.Image.ReadAt(chunk, at)
		if n.check(err); !bytes.Equal(chunk, hole) {
			fmt.Fprintf(sum, "%d %s", at, chunk)
		}
	}
}
