package setup

import (
	"slices"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/probe"
)

// A verdict says what to do with a disk that is not mounted.
type verdict struct {
	device blockdev.Device
	// blankBecause is the evidence that permits mkfs. Without it the device is mounted as it is.
	blankBecause string
}

// judge is the format table of docs/safety.md, row by row. It is pure, and the only way to mkfs.
func judge(spec Spec, seen observation) (verdict, error) {
	whole, found := seen.disk.Device, seen.signature
	hasTable := found.Table != "" && found.Table != "atari"
	switch {
	case !spec.NeverFormat && interruptedMkfs(seen):
		return verdict{whole, "this instance's own mkfs was interrupted"}, nil
	case found.Conflicting || found.Type != "" && hasTable && len(seen.disk.Partitions) > 0:
		return verdict{}, problem.Refused("%s has conflicting signatures, and nothing was written", whole.Path).
			WithRemedy("take a snapshot before anything else, then list them with `wipefs %s`", whole.Path)
	case found.IsFilesystem():
		return verdict{device: whole}, nil
	case len(seen.disk.Partitions) == 1 && seen.content.IsFilesystem():
		return verdict{device: seen.disk.Partitions[0]}, nil
	case found.Type != "":
		return verdict{}, problem.Refused("%s holds %s, not a filesystem", whole.Path, found.Type).WithRemedy("%s", spec.IfForeign)
	case hasTable:
		return verdict{}, problem.Refused("%s has a %s partition table, and not exactly one partition with a filesystem (it has %d)",
			whole.Path, found.Table, len(seen.disk.Partitions)).WithRemedy("%s", spec.IfForeign)
	case spec.NeverFormat:
		return verdict{}, problem.Refused("%s has no filesystem, and `format` is never", whole.Path).WithRemedy("run mkfs yourself if it is meant to be new")
	case seen.provenance.Origin != "":
		return verdict{}, problem.Refused("%s has no filesystem, although it was made from %s and so should hold data", whole.Path, seen.provenance.Origin).
			WithRemedy("check that this is the right source")
	case seen.sample.Zeros && found.Table == "":
		return verdict{whole, "it reads as zeros"}, nil
	case seen.sample.Noise && seen.provenance.Encrypted && len(seen.sample.Superblocks) == 0:
		return verdict{whole, "it is encrypted and reads as noise"}, nil
	}
	return verdict{}, problem.Refused("%s has no filesystem signature but is not blank, which looks like damaged data, and nothing was written", whole.Path).
		WithRemedy("take a snapshot before anything else, then try `e2fsck -n` or `xfs_repair -n`")
}

// interruptedMkfs requires the disk to agree with the intent. The state file alone proves nothing.
func interruptedMkfs(seen observation) bool {
	if seen.sample == nil || !seen.intent.holds(seen.provenance) {
		return false
	}
	if seen.sample.SomeData || seen.sample.SomeNoise && !seen.provenance.Encrypted {
		return false
	}
	has := func(match func(probe.Superblock) bool) bool {
		return slices.ContainsFunc(seen.sample.Superblocks, match)
	}
	if !seen.signature.IsNothing() {
		return has(func(s probe.Superblock) bool { return s.Primary && s.InProgress && s.UUID == seen.intent.uuid })
	}
	// mkfs finishes the primary superblock last, so a finished one is data even if blkid missed it.
	// mkfs.xfs also begins with it, so XFS without a signature has been damaged since.
	return !has(func(s probe.Superblock) bool { return s.UUID != seen.intent.uuid || s.Primary || s.XFS })
}
