package filesystem

import (
	"os"

	"golang.org/x/sys/unix"
)

// Seal makes a bare mount point immutable, so that nothing can be written there without the disk.
func Seal(dir *os.File) error {
	const immutableFlag = 0x10 // FS_IMMUTABLE_FL
	// If systemd mounted the volume a moment ago, dir is the volume itself and must stay writable.
	if mounted, err := mountOf(dir); err != nil || mounted.Point == dir.Name() {
		return err
	}
	flags, err := unix.IoctlGetUint32(int(dir.Fd()), unix.FS_IOC_GETFLAGS)
	if err != nil || flags&immutableFlag != 0 {
		return err
	}
	return unix.IoctlSetPointerInt(int(dir.Fd()), unix.FS_IOC_SETFLAGS, int(flags|immutableFlag))
}

// blockUnit is what a statfs counts blocks in.
func blockUnit(stat *unix.Statfs_t) uint64 { return uint64(stat.Frsize) }

const noFollowUnmount = unix.UMOUNT_NOFOLLOW
