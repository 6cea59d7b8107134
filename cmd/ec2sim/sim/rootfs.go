package sim

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// layRoot runs inside new namespaces, and leaves none of this computer's mounts in them.
// Until the pivot, it writes only to the tmpfs that it puts over /dev, and to mounts below that.
func (m *Machine) layRoot(fresh bool) error {
	const layers, root = "/dev/layers", "/dev/new-root"
	var rootDisk *disk
	return inOrder(
		mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		mount("tmpfs", "/dev", "tmpfs", 0, ""),
		func() (err error) {
			if rootDisk, err = m.openDisk(m.Root, rootDevice); err != nil {
				return err
			}
			return unix.Mknod("/dev/root", unix.S_IFBLK|0o600, int(rootDisk.loops[0].number))
		},
		mount("/dev/root", layers, "ext4", 0, "noinit_itable"),
		func() error {
			return errors.Join(os.MkdirAll(layers+"/upper", 0o755), os.MkdirAll(layers+"/work", 0o755))
		},
		mount("overlay", root, "overlay", 0, "lowerdir=/,upperdir="+layers+"/upper,workdir="+layers+"/work"),
		mount(layers, root+"/.root-volume", "", unix.MS_MOVE, ""),
		func() error { return writeFile("/dev/nodeagent", "", 0o755) },
		func() error {
			return os.NewSyscallError("bind "+m.options.Agent, unix.Mount(m.options.Agent, "/dev/nodeagent", "", unix.MS_BIND, ""))
		},
		func() error { return pivot(root) },
		mount("tmpfs", "/dev", "tmpfs", 0, "mode=755"),
		mount("tmpfs", "/sys", "tmpfs", 0, "mode=755"),
		mount("tmpfs", "/run", "tmpfs", 0, "mode=755"),
		mount("tmpfs", "/tmp", "tmpfs", 0, ""),
		makeDevices,
		mountProc,
		renewBootID,
		func() error { return unix.Sethostname([]byte(m.ID)) },
		func() error { return m.publish(rootDisk) },
		func() error {
			if !fresh {
				return nil
			}
			return forgetHost()
		},
	)
}

func mount(source, point, kind string, flags uintptr, options string) func() error {
	return func() error {
		if err := os.MkdirAll(point, 0o755); err != nil {
			return err
		}
		return os.NewSyscallError("mount "+point, unix.Mount(source, point, kind, flags, options))
	}
}

// pivot takes the agent along, read-only. It is placed only afterwards, when no link can lead outside.
func pivot(root string) error {
	agent, err := unix.OpenTree(unix.AT_FDCWD, "/dev/nodeagent", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(agent)
	return inOrder(
		func() error { return unix.Chdir(root) },
		func() error { return os.NewSyscallError("pivot_root", unix.PivotRoot(".", ".")) },
		func() error { return unix.Unmount(".", unix.MNT_DETACH) },
		func() error { return unix.Chdir("/") },
		func() error { return writeFile(AgentPath, "", 0o755) },
		func() error { return unix.MoveMount(agent, "", unix.AT_FDCWD, AgentPath, unix.MOVE_MOUNT_F_EMPTY_PATH) },
		func() error { return unix.Mount("", AgentPath, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "") },
	)
}

func makeDevices() (err error) {
	numbers := map[string][2]uint32{"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0}}
	for name, number := range numbers {
		path := filepath.Join("/dev", name)
		err = errors.Join(err, unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(number[0], number[1]))), os.Chmod(path, 0o666))
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		err = errors.Join(err, os.Symlink("/proc/self/fd"+target, filepath.Join("/dev", name)))
	}
	return errors.Join(err, mount("tmpfs", "/dev/shm", "tmpfs", 0, "")())
}

// mountProc needs a child: a thread that enters a PID namespace stays outside it itself.
func mountProc() error {
	if output, err := exec.CommandContext(context.Background(), "mount", "-t", "proc", "proc", "/proc").CombinedOutput(); err != nil {
		return fmt.Errorf("mount /proc: %w: %s", err, output)
	}
	return nil
}

// renewBootID covers the kernel's, which a simulated reboot would leave the same.
func renewBootID() error {
	const random, bootID = "/proc/sys/kernel/random/", "/dev/.boot_id"
	id, err := os.ReadFile(random + "uuid")
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(bootID, id, 0o444), unix.Mount(bootID, random+"boot_id", "", unix.MS_BIND, ""))
}

// forgetHost hides, in the overlay, what would make a new instance act like this computer.
func forgetHost() (err error) {
	for _, path := range []string{"/etc/nodeagent", "/var/lib/nodeagent", "/var/log/nodeagent", "/root/.aws", "/etc/fstab"} {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return errors.Join(err, writeFile("/etc/fstab", "LABEL=root / ext4 defaults 0 1\n", 0o644))
}
