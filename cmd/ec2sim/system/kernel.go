package system

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"nodeagent/cmd/ec2sim/sim"
)

// tunables hold settings of the whole kernel. A machine gets a copy, so that a hook's sysctl succeeds
// and leaves this computer as it was.
var tunables = []string{"/proc/sys/vm", "/proc/sys/fs", "/proc/sys/kernel", "/proc/sys/net/core", "/sys/kernel/mm/transparent_hugepage"}

// random changes as it is read, so it cannot be copied.
const random = "/proc/sys/kernel/random"

var tunableValues = sync.OnceValue(func() map[string][]byte {
	values := map[string][]byte{}
	for _, dir := range tunables {
		// Kernels differ in which of these they have, and some files can only be written.
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
			switch {
			case entry == nil || path == random || entry.Name() == "binfmt_misc":
				return fs.SkipDir
			case !entry.IsDir():
				values[path], _ = os.ReadFile(path)
			}
			return nil
		})
	}
	return values
})

func installKernelFiles(m *sim.Machine) error {
	values := tunableValues()
	if err := m.Share("/sys/devices/system", "/sys/devices/system"); err != nil {
		return err
	}
	return m.Do(func() error {
		live, err := unix.OpenTree(unix.AT_FDCWD, random, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		if err != nil {
			return os.NewSyscallError("open_tree", err)
		}
		defer unix.Close(live)
		for _, dir := range tunables {
			// Nothing may be written before every cover is in place.
			if err := errors.Join(os.MkdirAll(dir, 0o755), unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755")); err != nil {
				return &os.PathError{Op: "cover", Path: dir, Err: err}
			}
		}
		for path, value := range values {
			err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, value, 0o644))
		}
		return errors.Join(err, os.Mkdir(random, 0o755), unix.MoveMount(live, "", unix.AT_FDCWD, random, unix.MOVE_MOUNT_F_EMPTY_PATH))
	})
}
