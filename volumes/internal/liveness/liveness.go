// Package liveness is the one check of whether a volume works. It asks the kernel, and writes nothing.
package liveness

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"time"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
)

const (
	// lookTimeout is far more than one read takes, even on a volume at its IOPS limit.
	lookTimeout = 5 * time.Second
	// minAvailable is where a volume starts to count as full.
	minAvailable = 16 << 20

	diskRemedy = "look at the volume's status checks in EC2, and at `dmesg`"
	fullRemedy = "enlarge the volume, or let the service free space with its own tools; never delete a database's files by hand"
)

const (
	Working  = "ok"
	Missing  = "missing"
	Dead     = "dead"
	ReadOnly = "read-only"
	Full     = "full"
)

// Target is where a disk belongs. Mount is empty for one that is only attached.
type Target struct {
	Mount    string
	ReadOnly bool
}

// Result is a condition, and the problem that explains any but Working.
type Result struct {
	Condition string
	Problem   error
	// Mounted is nil unless the mount point leads to the disk, and that answers. The rest is set only then.
	Mounted *filesystem.Mounted
	Space   filesystem.Space
	// Extent is how much of its device the filesystem takes up, or 0 if that is unknown.
	Extent int64
}

// Look checks a disk, given as itself and then its partitions. It takes one that hangs for dead.
func Look(target Target, disk blockdev.Devices, mounts filesystem.Table) Result {
	result, answered := withinTimeout(subject{target, disk[0].Number}, lookTimeout, func() Result { return target.look(disk, mounts) })
	if !answered {
		return Result{Condition: Dead, Problem: problem.New("%s is dead: it has not answered for %s", cmp.Or(target.Mount, disk[0].Path), lookTimeout).WithRemedy(diskRemedy)}
	}
	return result
}

// look can block for ever.
func (t Target) look(disk blockdev.Devices, mounts filesystem.Table) Result {
	if err := blockdev.Ping(disk[0].Path); err != nil {
		return Result{Condition: Dead, Problem: problem.New("%s is dead: %w", cmp.Or(t.Mount, disk[0].Path), err).WithRemedy(diskRemedy)}
	}
	if t.Mount == "" {
		return Result{Condition: Working}
	}
	point := filesystem.Resolve(t.Mount)
	if err := t.reaches(point, disk, mounts); err != nil {
		return Result{Condition: Missing, Problem: err}
	}
	mounted := mounts.At(point)
	space, err := filesystem.ReadSpace(*mounted)
	// An ordinary user may not be able to reach the mount point, and then has only the mount table.
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return Result{Condition: Dead, Problem: problem.New("the filesystem on %s is dead: %w", t.Mount, err).
			WithRemedy("look at `dmesg` for the cause, then stop the service, unmount %s and run `nodeagent attach`", t.Mount)}
	}
	condition, why := t.judge(mounted.ReadOnly, space)
	device, _ := disk.Find(mounted.Device)
	extent, _ := filesystem.Size(device.Path, point, mounted.Type) // not knowing only means not growing
	return Result{Condition: condition, Problem: why, Mounted: mounted, Space: space, Extent: extent}
}

// judge gives the condition of a filesystem that answers.
func (t Target) judge(readOnly bool, space filesystem.Space) (condition string, why error) {
	switch {
	case readOnly && !t.ReadOnly:
		return ReadOnly, problem.New("%s is read-only, and the config does not say `ro`", t.Mount).
			WithRemedy("look at `dmesg` for a disk error, then stop the service, unmount %s and run `nodeagent attach`", t.Mount)
	case readOnly || space.Size == 0: // nothing is going to be written, or nothing is known
	case space.Available < minAvailable:
		return Full, problem.New("%s is full, with %d KiB available", t.Mount, space.Available>>10).WithRemedy(fullRemedy)
	case space.Inodes > 0 && space.FreeInodes == 0:
		return Full, problem.New("%s is full: it has no free inode", t.Mount).WithRemedy(fullRemedy)
	}
	return Working, nil
}

// reaches says why a path does not lead to the root of the disk's filesystem, or returns nil.
func (t Target) reaches(point string, disk blockdev.Devices, mounts filesystem.Table) error {
	isOurs := func(m filesystem.Mounted) bool { return m.Point == point && m.Whole && disk.Has(m.Device) }
	switch reached := mounts.Reached(point); {
	case reached != nil && isOurs(*reached):
		return nil
	case reached != nil && slices.ContainsFunc(mounts, isOurs):
		return problem.New("%s is missing: the mount of %s on %s covers it", t.Mount, reached.Source, reached.Point).
			WithRemedy("unmount %s, and take that mount out of /etc/fstab", reached.Point)
	case mounts.At(point) != nil:
		return problem.New("%s is missing: %s is mounted there in its place", t.Mount, reached.Source).WithRemedy("unmount that, and run `nodeagent attach`")
	}
	return problem.New("%s is missing: the volume is not mounted there", t.Mount).WithRemedy("run `nodeagent attach`")
}
