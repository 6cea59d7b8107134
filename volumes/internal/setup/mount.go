package setup

import (
	"context"
	"errors"
	"path/filepath"

	"nodeagent/internal/problem"
	"nodeagent/internal/safepath"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/fstab"
	"nodeagent/volumes/internal/probe"
	"nodeagent/volumes/poll"
	"nodeagent/volumes/tool"
)

// mountTries allows for losing one race with systemd, which mounts fstab lines at boot.
const mountTries = 2

func (j *Job) check(ctx context.Context, point, device string) error {
	defer j.wait.Remind(ctx, "e2fsck on "+device)()
	repaired, err := filesystem.Check(ctx, device)
	switch {
	case errors.Is(err, filesystem.ErrCheckerTooOld):
		return j.skipCheck(device, err)
	case errors.Is(err, filesystem.ErrNeedsRepair):
		return needsRepair(err, device, "ext4")
	case err != nil:
		return j.afterFailure(ctx, point, device, err)
	case repaired:
		j.wait.Log.Warnf("e2fsck made safe repairs to %s", device)
	}
	j.history.checked = true
	return nil
}

// skipCheck leaves it to the kernel, which mounts only what it understands, unless errors are on record.
func (j *Job) skipCheck(device string, tooOld error) error {
	superblock, err := probe.ExtSuperblock(device)
	if err != nil {
		return err
	}
	if superblock.HasErrors {
		return problem.Refused("the kernel has recorded errors on %s, and %w", device, tooOld).WithRemedy("install a newer e2fsprogs, and run again")
	}
	j.wait.Log.Warnf("mounting %s without a check; install a newer e2fsprogs: %v", device, tooOld)
	j.history.uncheckable = true
	return nil
}

func (j *Job) mount(ctx context.Context, seen observation, decided Plan) error {
	point, device := seen.point, decided.device
	if j.attempts > mountTries {
		return problem.New("something keeps unmounting %s", point).WithRemedy("look for a mount unit in `systemctl list-units --type=mount`")
	}
	// An image baked from another node has a line for that node's disk, and systemd would unmount ours for want of it.
	if j.spec.Fstab && tool.SystemdRunning() && seen.fstab.NamesAbsentDevice(point, fstabEntry(j.spec, seen, device, decided.kind).Source) {
		if err := fstab.Apply(ctx, j.wait.Log, fstab.Entry{Mount: point}); err != nil {
			return err
		}
	}
	target, release, err := j.prepareMountPoint(seen)
	if err != nil {
		return err
	}
	defer release()
	defer j.wait.Remind(ctx, "the mount of "+point)()
	err = filesystem.Mount(ctx, device.Path, target, decided.kind, j.spec.Options.For(decided.kind))
	switch {
	case errors.Is(err, filesystem.ErrNeedsRepair) && blockdev.Ping(device.Path) == nil:
		return needsRepair(err, device.Path, decided.kind)
	case err != nil:
		failure := problem.New("%w; the volume was not formatted or repaired", err).WithRemedy("`dmesg` may give the cause")
		return j.afterFailure(ctx, point, device.Path, failure)
	}
	j.attempts++
	j.history.mounted = true
	return nil
}

// prepareMountPoint makes and seals the directory, and returns a name for it that holds until release.
func (j *Job) prepareMountPoint(seen observation) (target string, release func(), err error) {
	point := seen.point
	if seen.mounts.HasTrigger(point) && point == filepath.Clean(j.spec.Mount) {
		return point, func() {}, nil // opening it would start systemd's mount
	}
	dir, err := safepath.OpenDir(j.spec.Mount, true)
	if err != nil {
		return "", nil, err
	}
	if dir.Name() != point {
		dir.Close()
		return "", nil, problem.Refused("%s led to %s, and now leads to %s", j.spec.Mount, point, dir.Name()).WithRemedy("find out what is changing its links")
	}
	if names, _ := dir.Readdirnames(1); len(names) > 0 {
		j.wait.Log.Warnf("%s is not empty; the mount hides its files, and they stay where they are", point)
	}
	if err := filesystem.Seal(dir); err != nil {
		j.wait.Log.Warnf("could not make the bare %s immutable, so a service could write there without its disk: %v", point, err)
	}
	return filesystem.Target(dir), func() { dir.Close() }, nil
}

// afterFailure looks again after a failed check or mount, since systemd may be at the same work.
func (j *Job) afterFailure(ctx context.Context, point, device string, failure error) error {
	if ctx.Err() != nil {
		return failure
	}
	if mounts, err := filesystem.Mounts(); err == nil && mounts.At(point) != nil {
		return errObserveAgain
	}
	if blockdev.Claimed(device) {
		return poll.Pending("another program to let go of %s", device)
	}
	j.attempts++
	if j.attempts < mountTries {
		return errObserveAgain
	}
	return failure
}
