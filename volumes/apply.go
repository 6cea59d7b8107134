package volumes

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/google/renameio/v2"
	"go.uber.org/zap"

	"nodeagent/internal/safepath"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/probe"
	"nodeagent/volumes/poll"
	"nodeagent/volumes/tool"
)

const (
	// nodeDelay is how long a disk may be in sysfs before its device node has to work.
	nodeDelay = 5 * time.Second
	// mountTries allows for losing one race with systemd, which mounts fstab lines at boot.
	mountTries = 2
)

// A job takes one attached volume the rest of the way.
type job struct {
	*Manager
	claim
	log *zap.SugaredLogger

	formatted bool
	attempts  int // at mounting
	// seen and decided are the latest observation and its plan.
	seen    observation
	decided decision
}

func (m *Manager) newJob(c claim) *job {
	return &job{Manager: m, claim: c, log: m.Wait.Log.Named(c.Name)}
}

// errLookAgain follows a step that changes what there is to see.
var errLookAgain = errors.New("observe again")

// converge observes, plans and performs until only the fstab line is left to write.
func (j *job) converge(ctx context.Context) error {
	if err := j.awaitNode(ctx); err != nil {
		return j.blame(err)
	}
	return j.blame(j.Wait.Until(ctx, devicePace, func() error {
		for {
			if err := j.pass(ctx); !errors.Is(err, errLookAgain) {
				return err
			}
		}
	}))
}

func devicePace(waited time.Duration) time.Duration { return min(sysfsPace+waited/4, time.Second) }

// awaitNode leaves a node that never comes for observe to report.
func (j *job) awaitNode(ctx context.Context) error {
	started := time.Now()
	return j.Wait.Until(ctx, devicePace, func() error {
		if _, err := blockdev.Load(j.disk, j.id); err != nil && time.Since(started) < nodeDelay {
			return poll.Pending("the device node of %s (%v)", j.id, err)
		}
		return nil
	})
}

func (j *job) pass(ctx context.Context) (err error) {
	if j.seen, err = j.observe(ctx, &j.claim); err != nil {
		return err
	}
	j.decided, err = plan(j.Spec, j.seen)
	if _, foreign := errors.AsType[*foreignStampError](err); foreign {
		return errors.Join(err, filesystem.Unmount(j.seen.point))
	} else if err != nil {
		return err
	}
	// An intent must not outlive its mkfs: once mounted, the filesystem may hold data.
	if j.seen.intent != "" && !j.decided.has(actionFormat) {
		if err := j.Intents.SetIntent(j.id, ""); err != nil {
			return err
		}
	}
	for _, step := range j.decided.steps {
		if err := j.perform(ctx, step); err != nil {
			return err
		}
	}
	for _, warning := range j.decided.warnings {
		j.log.Warn(warning)
	}
	return nil
}

func (j *job) perform(ctx context.Context, step Step) error {
	// finish writes every volume's line at once, and a filesystem just made needs no check.
	if step.Action == actionFstab || step.Action == actionCheck && j.formatted {
		return nil
	}
	j.log.Infof("%s %s", step.Action, step.Detail)
	switch step.Action {
	case actionLink:
		return renameio.Symlink(j.seen.disk.Path, j.Device)
	case actionFormat:
		return cmp.Or(j.format(ctx), errLookAgain)
	case actionCheck:
		return j.check(ctx)
	case actionMount:
		return cmp.Or(j.mount(ctx), errLookAgain)
	}
	top, err := filesystem.OpenTop(j.seen.point, j.decided.device.Number)
	if err != nil {
		return err
	}
	defer top.Close()
	switch step.Action {
	case actionOwn:
		defer j.Wait.Remind(ctx, "the files on "+j.seen.point+" to change owner")()
		return top.Own(ctx, j.seen.owner)
	case actionMode:
		return top.Chmod(*j.Mode)
	case actionLabel:
		_, err = tool.Run(ctx, "restorecon", "-R", j.seen.point)
	case actionStamp:
		err = top.SetStamp(j.NodeID)
	case actionGrow:
		err = filesystem.Grow(ctx, j.decided.device.Path, j.seen.point, j.decided.kind)
	}
	if err != nil {
		j.log.Warnf("could not %s %s; carrying on: %v", step.Action, j.seen.point, err)
	}
	return nil
}

func (j *job) format(ctx context.Context) error {
	device := j.decided.device.Path
	if j.formatted {
		return fmt.Errorf("mkfs.%s succeeded but left no filesystem on %s; check mkfs_options", j.Filesystem, device)
	}
	if blockdev.Claimed(device) {
		return poll.Pending("another program to let go of %s", device)
	}
	// A second try keeps the UUID, so that the remains of either are known as ours.
	uuid := cmp.Or(j.seen.intent, newUUID())
	if err := j.Intents.SetIntent(j.id, uuid); err != nil {
		return err
	}
	defer j.Wait.Remind(ctx, "mkfs on "+device)()
	overwrite := j.seen.signature != probe.Signature{}
	err := filesystem.Make(ctx, device, j.Filesystem, uuid, j.MkfsOptions, overwrite)
	if err != nil && ctx.Err() == nil && j.stillBlank(ctx) {
		// Such as for a bad option. There are no remains, so the intent has nothing to vouch for.
		return errors.Join(err, j.Intents.SetIntent(j.id, ""))
	}
	j.formatted = true
	return err
}

func (j *job) stillBlank(ctx context.Context) bool {
	seen, err := j.observe(ctx, &j.claim)
	if err != nil {
		return false
	}
	seen.intent = ""
	decided, err := plan(j.Spec, seen)
	return err == nil && decided.has(actionFormat)
}

func newUUID() string {
	b := make([]byte, 16)
	rand.Read(b)
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80 // version 4, RFC 9562
	return probe.FormatUUID(b)
}

func (j *job) check(ctx context.Context) error {
	device := j.decided.device.Path
	defer j.Wait.Remind(ctx, "e2fsck on "+device)()
	repaired, err := filesystem.Check(ctx, device)
	switch {
	case errors.Is(err, filesystem.ErrNeedsRepair):
		return refuse("%w; take a snapshot, then run `e2fsck %s` by hand", err, device)
	case err != nil:
		return j.afterFailure(ctx, err)
	case repaired:
		j.log.Warnf("e2fsck made safe repairs to %s", device)
	}
	return nil
}

func (j *job) mount(ctx context.Context) error {
	point, d := j.seen.point, j.decided
	if j.attempts > mountTries {
		return fmt.Errorf("something keeps unmounting %s; look for a mount unit in `systemctl list-units --type=mount`", point)
	}
	if err := j.retireStaleLine(ctx); err != nil {
		return err
	}
	dir, err := safepath.OpenDir(j.Mount, true)
	if err != nil {
		return err
	}
	defer dir.Close()
	if empty, err := filesystem.HoldsOnly(point, nil); err == nil && !empty {
		j.log.Warnf("%s is not empty; the mount hides its files, and they stay where they are", point)
	}
	if err := filesystem.Seal(dir); err != nil {
		j.log.Warnf("could not make the bare %s immutable, so a service could write there without its disk: %v", point, err)
	}
	defer j.Wait.Remind(ctx, "the mount of "+point)()
	if err := filesystem.Mount(ctx, d.device.Path, point, d.kind, j.mountOptions(d.kind)); err != nil {
		return j.afterFailure(ctx, fmt.Errorf("%w; the volume was not formatted or repaired, and `dmesg` may give the cause", err))
	}
	j.attempts++
	return nil
}

// afterFailure looks again after a failed check or mount, since systemd may be at the same work.
func (j *job) afterFailure(ctx context.Context, failure error) error {
	if ctx.Err() != nil {
		return failure
	}
	device := j.decided.device
	mounts, err := filesystem.Mounts()
	if mounted := mounts.At(j.seen.point); err == nil && mounted != nil {
		return errLookAgain
	}
	if blockdev.Claimed(device.Path) {
		return poll.Pending("another program to let go of %s", device.Path)
	}
	if j.attempts++; j.attempts < mountTries {
		return errLookAgain
	}
	return failure
}
