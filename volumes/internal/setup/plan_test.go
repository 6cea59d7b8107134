package setup

import (
	"errors"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/fstab"
	"nodeagent/volumes/internal/liveness"
	"nodeagent/volumes/internal/probe"
)

const ourLine = "/dev/ours /srv/data ext4 nofail 0 2\n"

var (
	ext4      = probe.Signature{Type: "ext4", Usage: "filesystem"}
	partition = blockdev.Device{Path: "/dev/disk1", Number: 11, Size: gib}
)

// A change turns the usual case into a row's.
type change func(*Spec, *observation)

// onDisk is an attached ext4 volume of this node.
func onDisk() (Spec, observation) {
	return Spec{Mount: "/srv/data", Filesystem: "xfs", Stamp: "00", Fstab: true}, observation{
		disk:  &blockdev.Disk{Device: blockdev.Device{Path: "/dev/disk", Number: 10, Size: gib, ByID: "/dev/ours"}},
		point: "/srv/data", mounts: filesystem.Table{{ID: 1, Point: "/"}}, signature: ext4, content: ext4,
	}
}

func mount(o *observation, point string, device uint64) {
	o.mounts = append(o.mounts, filesystem.Mounted{ID: len(o.mounts) + 1, Parent: o.mounts.Reached(point).ID, Point: point, Device: device, Whole: true})
}

// inUse is onDisk, mounted and with nothing left to do.
func inUse(then change) change {
	return func(s *Spec, o *observation) {
		mount(o, o.point, 10)
		o.live = &liveness.Result{Condition: liveness.Working, Mounted: o.mounts.At(o.point), Extent: gib}
		o.root, o.fstab = &rootDirectory{stamp: "00"}, fstab.Table{Text: ourLine}
		then(s, o)
	}
}

func broken(condition string) change {
	return inUse(func(s *Spec, o *observation) {
		s.Owner = Owner{Name: "7", IDs: filesystem.IDs{UID: 7}}
		o.live.Condition, o.live.Problem = condition, errors.New(condition)
		if condition == liveness.Missing || condition == liveness.Dead {
			o.live.Mounted, o.root = nil, nil
		}
	})
}

// outcome is the certain steps, or the kind of failure.
func outcome(p Plan, err error) string {
	if errors.Is(err, problem.ErrRefused) {
		return "refused"
	} else if err != nil {
		return "failed"
	}
	var actions []string
	for _, step := range p.Steps {
		if step.KnownAfter == "" {
			actions = append(actions, step.Action)
		}
	}
	return strings.Join(actions, " ")
}

func TestPlan(t *testing.T) {
	for _, c := range []struct {
		name          string
		change        change
		want, warning string
	}{
		{"not mounted", func(*Spec, *observation) {}, "check mount", ""},
		{"not here yet", func(_ *Spec, o *observation) { o.disk = nil }, "", ""},
		{"only attached", func(s *Spec, o *observation) { s.Mount, o.needsLink = "", true }, "link", ""},
		{"read-only is not checked", func(s *Spec, _ *observation) { s.Options = []string{"noatime,ro"} }, "mount", ""},
		{"rw overrides ro", func(s *Spec, _ *observation) { s.Options = []string{"ro", "rw"} }, "check mount", ""},
		{"the point is taken", func(_ *Spec, o *observation) { mount(o, "/srv/data", 99) }, "refused", ""},
		{"it would hide a mount", func(_ *Spec, o *observation) { mount(o, "/srv/data/x", 99) }, "refused", ""},
		{"it would hide the system", func(_ *Spec, o *observation) { o.point = "/usr" }, "refused", ""},
		{"mounted elsewhere", func(_ *Spec, o *observation) { mount(o, "/mnt", 10) }, "refused", ""},
		{"an automount placeholder", func(_ *Spec, o *observation) { mount(o, "/srv/data", 99); o.mounts[1].Type = "autofs" }, "check mount", ""},
		{"a line that would cover it", func(_ *Spec, o *observation) { o.fstab.Text = "/dev/b /srv auto nofail" }, "check mount", "would cover"},
		{"a noauto line above it", func(_ *Spec, o *observation) { o.fstab.Text = "/dev/b /srv auto noauto" }, "check mount", ""},
		{"a mounted line above it", func(_ *Spec, o *observation) { o.fstab.Text = "/dev/b /srv auto"; mount(o, "/srv", 99) }, "check mount", ""},
		{"its parent's line", func(s *Spec, o *observation) { o.fstab.Text, s.OtherMounts = "/dev/b /srv auto", []string{"/srv"} }, "check mount", ""},

		{"nothing to do", inUse(func(*Spec, *observation) {}), "", ""},
		{"everything to do", inUse(func(s *Spec, o *observation) {
			s.Owner, s.Mode = Owner{Name: "7", IDs: filesystem.IDs{UID: 7, GID: -1}}, new(uint32(0o750))
			o.root, o.disk.Size, o.fstab.Text = &rootDirectory{unlabelled: true}, 2*gib, ""
		}), "label stamp grow own mode fstab", ""},
		{"covered", broken(liveness.Missing), "refused", ""},
		{"dead", broken(liveness.Dead), "failed", ""},
		{"gone read-only", broken(liveness.ReadOnly), "failed", ""},
		{"full", broken(liveness.Full), "own", "full"},
		{"read-only as configured", inUse(func(_ *Spec, o *observation) { o.live.Mounted.ReadOnly, o.root.stamp = true, "" }), "", "left undone: stamp"},
		{"another node's", inUse(func(_ *Spec, o *observation) { o.root.stamp = "01" }), "refused", ""},
		{"adopted", inUse(func(s *Spec, o *observation) { s.Adopt, o.root.stamp = true, "01" }), "stamp", ""},
		{"a source without stamps", inUse(func(s *Spec, _ *observation) { s.Stamp = "" }), "", ""},
		{"a partition limits it", inUse(func(s *Spec, o *observation) {
			s.Fstab, o.disk.Size, o.disk.Partitions, o.live.Mounted.Device = false, 4*gib, []blockdev.Device{partition}, partition.Number
		}), "", "partition"},
		{"an untried option", inUse(func(s *Spec, _ *observation) { s.Options = []string{"nobarrier"} }), "fstab", "nobarrier"},
		{"an option that it has just mounted with", inUse(func(s *Spec, o *observation) { s.Options, o.mounted = []string{"nobarrier"}, true }), "fstab", ""},
		{"options that never show", inUse(func(s *Spec, _ *observation) { s.Options = []string{"defaults", "x-systemd.automount"} }), "fstab", ""},
		{"e2fsck is too old", inUse(func(_ *Spec, o *observation) { o.uncheckable = true }), "fstab", ""},
		{"a line without a check stays", inUse(func(_ *Spec, o *observation) { o.fstab.Text = strings.Replace(ourLine, "2", "0", 1) }), "", ""},
		{"a line through a link", inUse(func(_ *Spec, o *observation) {
			o.fstab = fstab.Table{Text: ourLine + "/dev/old /data ext4\n", Links: map[string]string{"/data": "/srv/data"}}
		}), "fstab", ""},
		{"no name for fstab", inUse(func(_ *Spec, o *observation) { o.disk.ByID, o.content.UUID, o.uuidShared = "", "u", true }), "fstab", "no fstab line"},
	} {
		t.Run(c.name, func(t *testing.T) {
			spec, seen := onDisk()
			c.change(&spec, &seen)
			p, err := plan(spec, seen)
			warnings := strings.Join(p.Warnings, "\n")
			if got := outcome(p, err); got != c.want || !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
				t.Errorf("got %q (%v) with the warnings %q, want %q and %q", got, err, warnings, c.want, c.warning)
			}
		})
	}
}

func TestJudge(t *testing.T) {
	began := time.Now()
	uuid := newUUID(began)
	const releasedUUID = "11111111-2222-4333-8444-555555555555"
	var (
		zeros, noise = probe.Sample{Zeros: true}, probe.Sample{Noise: true, SomeNoise: true}
		backup       = probe.Sample{Superblocks: []probe.Superblock{{UUID: uuid}}}
		unfinished   = probe.Sample{Superblocks: []probe.Superblock{{UUID: uuid, Primary: true, InProgress: true}}}
		finished     = probe.Sample{Superblocks: []probe.Superblock{{UUID: uuid, Primary: true}}}
		ourXFS       = probe.Signature{Type: "xfs", Usage: "filesystem", UUID: uuid}
		encrypted    = Provenance{Encrypted: true}
		ours         = intent{uuid: uuid}
	)
	for _, c := range []struct {
		name       string
		never      bool
		signature  probe.Signature
		partitions int
		sample     probe.Sample
		provenance Provenance
		intent     intent
		want       string
	}{
		{name: "zeros", sample: zeros, want: "format"},
		{name: "zeros, never", sample: zeros, never: true, want: "refused"},
		{name: "zeros from a snapshot", sample: zeros, provenance: Provenance{Origin: "snap-1"}, want: "refused"},
		{name: "zeros with an Atari table", sample: zeros, signature: probe.Signature{Table: "atari"}, want: "refused"},
		{name: "noise", sample: noise, want: "refused"},
		{name: "encrypted noise", sample: noise, provenance: encrypted, want: "format"},
		{name: "encrypted noise with an Atari table", sample: noise, provenance: encrypted, signature: probe.Signature{Table: "atari"}, want: "format"},
		{name: "encrypted noise with a superblock", sample: probe.Sample{Noise: true, Superblocks: backup.Superblocks}, provenance: encrypted, want: "refused"},
		{name: "neither", want: "refused"},
		{name: "a filesystem", signature: ext4, want: "/dev/disk"},
		{name: "one partition", signature: probe.Signature{Table: "gpt"}, partitions: 1, want: "/dev/disk1"},
		{name: "two partitions", signature: probe.Signature{Table: "gpt"}, partitions: 2, want: "refused"},
		{name: "a filesystem under a table", signature: probe.Signature{Type: "ext4", Usage: "filesystem", Table: "dos"}, partitions: 1, want: "refused"},
		{name: "conflicting", signature: probe.Signature{Conflicting: true}, want: "refused"},
		{name: "LUKS", signature: probe.Signature{Type: "crypto_LUKS"}, want: "refused"},

		{name: "our remains", intent: ours, sample: backup, want: "format"},
		{name: "our remains, never", intent: ours, sample: backup, never: true, want: "refused"},
		{name: "our unfinished xfs", intent: ours, signature: ourXFS, sample: unfinished, want: "format"},
		{name: "our finished xfs", intent: ours, signature: ourXFS, sample: finished, want: "/dev/disk"},
		{name: "our finished superblock, unrecognised", intent: ours, sample: finished, want: "refused"},
		{name: "another's remains", intent: intent{uuid: releasedUUID}, sample: backup, want: "refused"},
		{name: "an intent of the first release", intent: intent{uuid: releasedUUID}, provenance: Provenance{Arrived: began}, want: "format"},
		{name: "attached before the intent", intent: ours, sample: backup, provenance: Provenance{Arrived: began.Add(-time.Second)}, want: "format"},
		{name: "attached since the intent", intent: ours, sample: backup, provenance: Provenance{Arrived: began.Add(5 * time.Second)}, want: "refused"},
		{name: "plugged in since the intent", intent: intent{uuid, true}, sample: backup, want: "refused"},
		{name: "an intent, and data", intent: ours, sample: probe.Sample{SomeData: true}, want: "refused"},
		{name: "an intent, and noise", intent: ours, sample: probe.Sample{SomeNoise: true}, want: "refused"},
		{name: "an intent, and an encrypted disk's noise", intent: ours, sample: probe.Sample{SomeNoise: true}, provenance: encrypted, want: "format"},
	} {
		t.Run(c.name, func(t *testing.T) {
			spec, seen := onDisk()
			spec.NeverFormat = c.never
			seen.signature, seen.sample, seen.provenance, seen.intent = c.signature, &c.sample, c.provenance, c.intent
			for range c.partitions {
				seen.disk.Partitions = append(seen.disk.Partitions, partition)
			}
			verdict, err := judge(spec, seen)
			got := verdict.device.Path
			if err != nil {
				got = outcome(Plan{}, err)
			} else if verdict.blankBecause != "" {
				got = "format"
			}
			if got != c.want {
				t.Errorf("got %s (%v), want %s", got, err, c.want)
			}
		})
	}
}
