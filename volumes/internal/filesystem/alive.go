package filesystem

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// Space is what a filesystem holds and has left, in bytes and inodes.
type Space struct {
	Size, Used uint64
	// Available leaves out what is reserved for root.
	Available uint64
	// Inodes is 0 on a filesystem that sets no limit.
	Inodes, FreeInodes uint64
}

// Ask gets an answer from a mounted filesystem itself, and fails if that has shut down. It needs
// no permission on the filesystem root, only on the way there, and it can block for ever.
func Ask(m Mounted) (Space, error) {
	if slices.Contains(m.Options, "shutdown") {
		return Space{}, errors.New("it has shut down")
	}
	var root unix.Stat_t
	if err := unix.Stat(m.Point, &root); err != nil {
		return Space{}, err
	}
	// ext4 answers stat from memory after a shutdown, but not this. Anyone may ask for a security attribute.
	if _, err := unix.Getxattr(m.Point, "security.nodeagent", nil); errors.Is(err, unix.EIO) {
		return Space{}, err
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(m.Point, &stat); err != nil {
		return Space{}, err
	}
	unit := blockUnit(&stat)
	return Space{Size: stat.Blocks * unit, Used: (stat.Blocks - stat.Bfree) * unit, Available: stat.Bavail * unit, Inodes: stat.Files, FreeInodes: stat.Ffree}, nil
}
