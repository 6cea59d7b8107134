// Package filesystem makes, checks, mounts, grows, stamps and owns filesystems. It decides nothing.
package filesystem

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"nodeagent/volumes/internal/probe"
	"nodeagent/volumes/tool"
)

var (
	// ErrNeedsRepair marks damage that neither e2fsck nor a mount will fix unattended.
	ErrNeedsRepair = errors.New("the filesystem needs repair")
	// ErrCheckerTooOld marks a filesystem with features that this e2fsck does not know.
	ErrCheckerTooOld = errors.New("this e2fsck is too old for the filesystem")
)

// IsExt reports whether e2fsprogs handles a filesystem type.
func IsExt(kind string) bool { return slices.Contains([]string{"ext2", "ext3", "ext4"}, kind) }

// Tools maps the programs that make, check and grow a kind of filesystem to their package.
func Tools(kind string) map[string]string {
	if kind == "xfs" {
		return map[string]string{"mkfs.xfs": "xfsprogs", "xfs_growfs": "xfsprogs"}
	}
	return map[string]string{"mkfs." + kind: "e2fsprogs", "e2fsck": "e2fsprogs", "resize2fs": "e2fsprogs"}
}

// Make writes a new xfs or ext4 filesystem. mkfs.xfs checks for a signature itself unless told to
// overwrite. Discarding is skipped, since a blank volume has nothing to discard.
func Make(ctx context.Context, device, kind, uuid string, options []string, overwrite bool) error {
	args := []string{"-q", "-U", uuid, "-E", "nodiscard"}
	if kind == "xfs" {
		args = []string{"-q", "-m", "uuid=" + uuid, "-K"}
		if overwrite {
			args = append(args, "-f")
		}
	}
	_, err := tool.Run(ctx, "mkfs."+kind, slices.Concat(args, MkfsArguments(options), []string{device})...)
	return err
}

// Check replays an ext journal and makes only the repairs that are safe without a person.
func Check(ctx context.Context, device string) (repaired bool, err error) {
	const fixed, rebootAdvised, errorsRemain = 1, 2, 4 // bits of the exit status
	_, err = tool.Run(ctx, "e2fsck", "-p", device)
	failure, failed := errors.AsType[*tool.Error](err)
	switch {
	case !failed || failure.Status < 0:
		return false, err
	case strings.Contains(failure.Output, "Get a newer version of e2fsck"): // its status says that errors remain
		return false, fmt.Errorf("%w: %w", ErrCheckerTooOld, err)
	case failure.Status&errorsRemain != 0 || strings.Contains(failure.Output, "Corruption found in superblock"):
		return false, fmt.Errorf("%w: %w", ErrNeedsRepair, err)
	case failure.Status&^(fixed|rebootAdvised) != 0:
		return false, err
	}
	return true, nil
}

// Size returns the size of a mounted filesystem, or 0 for a kind that Grow cannot grow.
func Size(device, point, kind string) (int64, error) {
	switch {
	case kind == "xfs":
		return xfsSize(point)
	case IsExt(kind):
		superblock, err := probe.ExtSuperblock(device)
		return superblock.Size, err
	}
	return 0, nil
}

// xfsSize asks the kernel, because the superblock on disk lags behind a grow.
func xfsSize(point string) (int64, error) {
	const ioctlGeometryV1 = 0x80705864
	var geometry struct {
		blockSize  uint32
		_          [7]uint32
		dataBlocks uint64
		_          [72]byte
	}
	root, err := os.OpenFile(point, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return 0, err
	}
	defer root.Close()
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, root.Fd(), ioctlGeometryV1, uintptr(unsafe.Pointer(&geometry)))
	if errno != 0 {
		return 0, &os.PathError{Op: "read XFS geometry of", Path: point, Err: errno}
	}
	return int64(geometry.dataBlocks) * int64(geometry.blockSize), nil
}

// CanGrow reports whether a filesystem of a known size leaves room on its device.
func CanGrow(size, deviceSize int64) bool {
	// This is more than mkfs leaves unused at the end of a disk, and less than EBS's least growth, 1 GiB.
	const slack = 256 << 20
	return size > 0 && deviceSize-size > slack
}

// Grow extends a mounted filesystem to fill its device.
func Grow(ctx context.Context, device, point, kind string) (err error) {
	if kind == "xfs" {
		_, err = tool.Run(ctx, "xfs_growfs", "-d", point)
	} else {
		_, err = tool.Run(ctx, "resize2fs", device)
	}
	return err
}

// Space is what a filesystem holds and has left, in bytes and inodes.
type Space struct {
	Size, Used uint64
	// Available leaves out what is reserved for root.
	Available uint64
	// Inodes is 0 on a filesystem that sets no limit.
	Inodes, FreeInodes uint64
}

// ReadSpace gets an answer from a mounted filesystem itself, and fails if that has shut down. It needs
// no permission on the filesystem root, only on the way there, and it can block for ever.
func ReadSpace(m Mounted) (Space, error) {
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
