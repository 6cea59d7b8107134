package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/renameio/v2"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/probe"
	"nodeagent/volumes/poll"
	"nodeagent/volumes/tool"
)

const (
	// nodeDelay is how long a disk may be in sysfs before its device node has to work.
	nodeDelay = 5 * time.Second
	// remainsTimeout bounds the look at what a failed mkfs left, which a signal must not skip.
	remainsTimeout = 2 * time.Second
)

// errObserveAgain follows a step that changes what there is to see.
var errObserveAgain = errors.New("observe again")

// Converge observes, plans and performs until only the fstab line is left, and returns the last plan.
func (j *Job) Converge(ctx context.Context) (last Plan, err error) {
	if err := AwaitNode(ctx, j.wait, j.device); err != nil {
		return last, err
	}
	err = j.wait.Until(ctx, DevicePace, func() (err error) {
		for err = errObserveAgain; errors.Is(err, errObserveAgain); {
			last, err = j.pass(ctx)
		}
		return err
	})
	return last, err
}

// DevicePace is for waiting on the kernel, which is usually quick.
func DevicePace(waited time.Duration) time.Duration {
	return min(10*time.Millisecond+waited/4, time.Second)
}

// AwaitNode gives a device's node time to appear. It leaves one that never does for the next look to report.
func AwaitNode(ctx context.Context, wait poll.Waiter, device Device) error {
	started := time.Now()
	return wait.Until(ctx, DevicePace, func() error {
		if _, err := device.load(); err != nil && time.Since(started) < nodeDelay {
			return poll.Pending("the device node of %s (%v)", device.ID, err)
		}
		return nil
	})
}

func (j *Job) pass(ctx context.Context) (Plan, error) {
	seen, err := j.observe(ctx)
	if err != nil {
		return Plan{}, err
	}
	decided, err := plan(j.spec, seen)
	if err != nil {
		return decided, errors.Join(err, j.undo(seen, err))
	}
	// An intent must not outlive its mkfs: once mounted, the filesystem may hold data.
	if seen.intent.uuid != "" && !decided.Has(actionFormat) {
		if err := DropIntent(j.intents, j.device.ID); err != nil {
			return decided, err
		}
	}
	for _, step := range decided.Steps {
		if err := j.perform(ctx, step, seen, decided); err != nil {
			return decided, err
		}
	}
	return decided, nil
}

// undo follows a failed plan. A service may be using a mount that was there before, so that one stays.
func (j *Job) undo(seen observation, failure error) error {
	// What shows that the device has been away may be gone after a reboot.
	if seen.intent.uuid != "" && !seen.intent.holds(seen.provenance) {
		if err := DropIntent(j.intents, j.device.ID); err != nil {
			return err
		}
	}
	if j.history.mounted && seen.root != nil && errors.Is(failure, problem.ErrRefused) {
		return filesystem.Unmount(seen.point)
	}
	return nil
}

func (j *Job) perform(ctx context.Context, step Step, seen observation, decided Plan) error {
	if step.Action == ActionFstab {
		return nil
	}
	j.wait.Log.Infof("%s %s", step.Action, step.Detail)
	switch step.Action {
	case actionLink:
		return renameio.Symlink(seen.disk.Path, j.spec.Link)
	case actionFormat:
		return cmp.Or(j.format(ctx, seen, decided.device.Path), errObserveAgain)
	case actionCheck:
		return j.check(ctx, seen.point, decided.device.Path)
	case actionMount:
		return cmp.Or(j.mount(ctx, seen, decided), errObserveAgain)
	}
	root, err := filesystem.OpenRoot(seen.point, decided.device.Number)
	if err != nil {
		return err
	}
	defer root.Close()
	switch step.Action {
	case actionOwn:
		defer j.wait.Remind(ctx, "the files on "+seen.point+" to change owner")()
		return root.Own(ctx, j.spec.Owner.IDs, j.spec.Keep)
	case actionMode:
		return root.Chmod(*j.spec.Mode)
	case actionLabel:
		_, err = tool.Run(ctx, "restorecon", "-R", seen.point)
	case actionStamp:
		err = root.SetStamp(j.spec.Stamp)
	case actionGrow:
		err = filesystem.Grow(ctx, decided.device.Path, seen.point, decided.kind)
	}
	if err != nil {
		j.wait.Log.Warnf("could not %s %s; carrying on: %v", step.Action, seen.point, err)
	}
	return nil
}

func (j *Job) format(ctx context.Context, seen observation, device string) error {
	if j.history.formatted {
		return problem.New("mkfs.%s succeeded but left no filesystem on %s", j.spec.Filesystem, device).WithRemedy("check mkfs_options")
	}
	if blockdev.Claimed(device) {
		return poll.Pending("another program to let go of %s", device)
	}
	uuid, err := j.recordIntent(seen)
	if err != nil {
		return err
	}
	defer j.wait.Remind(ctx, "mkfs on "+device)()
	overwrite := seen.signature != probe.Signature{}
	err = filesystem.Make(ctx, device, j.spec.Filesystem, uuid, j.spec.MkfsOptions, overwrite)
	if err != nil && j.leftNoRemains(ctx) {
		return errors.Join(err, DropIntent(j.intents, j.device.ID))
	}
	j.history.formatted = true
	return err
}

// leftNoRemains reports whether a failed mkfs wrote nothing or everything, so that no run needs its intent.
func (j *Job) leftNoRemains(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), remainsTimeout)
	defer cancel()
	seen, err := j.observe(ctx)
	if err != nil || seen.live != nil {
		return false
	}
	if !seen.signature.IsNothing() {
		return !interruptedMkfs(seen)
	}
	seen.intent = intent{}
	_, err = judge(j.spec, seen)
	return err == nil
}

func needsRepair(cause error, device, kind string) error {
	command := "its repair tool on " + device
	if kind == "xfs" {
		command = fmt.Sprintf("`xfs_repair %s`", device)
	} else if filesystem.IsExt(kind) {
		command = fmt.Sprintf("`e2fsck %s`", device)
	}
	return problem.Refused("%w", cause).WithRemedy("take a snapshot, then run %s by hand", command)
}
