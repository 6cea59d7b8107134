package volumes

import (
	"slices"

	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/probe"
)

// A verdict says what to do with an attached disk that is not mounted.
type verdict struct {
	device blockdev.Device
	// blankBecause is the evidence that permits mkfs. Without it the device is mounted as it is.
	blankBecause string
}

const keepEvidence = "nothing was written; take a snapshot before anything else"

// judge is the format table of docs/safety.md, row by row. It is the only way to mkfs.
func judge(v Spec, seen observation) (verdict, error) {
	whole, found := seen.disk.Device, seen.signature
	hasTable := found.Table != "" && found.Table != "atari"
	switch {
	case !v.NeverFormat && interruptedMkfs(seen):
		return verdict{whole, "this instance's own mkfs was interrupted"}, nil
	case found.Conflicting || found.Type != "" && hasTable && len(seen.disk.Partitions) > 0:
		return verdict{}, refuse("%s has conflicting signatures; list them with `wipefs %[1]s`; %s", whole.Path, keepEvidence)
	case found.IsFilesystem():
		return verdict{device: whole}, nil
	case len(seen.disk.Partitions) == 1 && seen.content.IsFilesystem():
		return verdict{device: seen.disk.Partitions[0]}, nil
	case found.Type != "":
		return verdict{}, refuse("%s holds %s, not a filesystem; leave out `mount` to only attach it, and open it in a hook", whole.Path, found.Type)
	case hasTable:
		return verdict{}, refuse("%s has a %s partition table, and not exactly one partition with a filesystem (it has %d); "+
			"leave out `mount` to only attach it, and mount it in a hook", whole.Path, found.Table, len(seen.disk.Partitions))
	case v.NeverFormat:
		return verdict{}, refuse("%s has no filesystem, and `format` is never; run mkfs yourself if it is meant to be new", whole.Path)
	case seen.record.Origin != "":
		return verdict{}, refuse("%s has no filesystem, although it was made from %s and so should hold data; check that this is the right source",
			whole.Path, seen.record.Origin)
	case seen.sample.Zeros && found.Table == "":
		return verdict{whole, "it reads as zeros"}, nil
	case seen.sample.Noise && seen.record.Encrypted && len(seen.sample.Superblocks) == 0:
		return verdict{whole, "it is encrypted and reads as noise"}, nil
	}
	return verdict{}, refuse("%s has no filesystem signature but is not blank, which looks like damaged data; %s, then try `e2fsck -n` or `xfs_repair -n`",
		whole.Path, keepEvidence)
}

// interruptedMkfs requires the disk to agree with the intent. The state file alone proves nothing.
func interruptedMkfs(seen observation) bool {
	if seen.intent == "" || seen.sample == nil {
		return false
	}
	has := func(match func(probe.Superblock) bool) bool {
		return slices.ContainsFunc(seen.sample.Superblocks, match)
	}
	if !seen.signature.IsNothing() {
		return has(func(s probe.Superblock) bool { return s.Primary && s.InProgress && s.UUID == seen.intent })
	}
	// mkfs finishes the primary superblock last, so a finished one is data even if blkid missed it.
	return !has(func(s probe.Superblock) bool { return s.UUID != seen.intent || s.Primary && !s.InProgress })
}
