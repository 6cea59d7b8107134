package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"nodeagent/volumes/awserr"
	"nodeagent/volumes/internal/ebs"
	"nodeagent/volumes/poll"
)

const (
	// sysfsPace is the most that is added to an attach by noticing it late.
	sysfsPace = 10 * time.Millisecond
	// usualAttach is how long an accepted attach is trusted. Most take 1 to 4 s, and reads made
	// sooner may be stale.
	usualAttach = 4 * time.Second
	// slowAttach is when an attach stops being worth a close watch.
	slowAttach = time.Minute
	// attachTries is how often an accepted attach may fall back before it counts as failed.
	attachTries = 3
	// longestBackoff caps the pause while the account is throttled.
	longestBackoff = 5 * time.Second

	kmsHint = "the likely cause is a KMS key that this role may not use, or else no free attachment slot"
)

// An acquisition gets a set of volumes attached, watching sysfs closely and asking EC2 sparingly.
type acquisition struct {
	*Manager
	all      claims
	started  time.Time
	nextCall time.Time
	// trouble is the passing error, if any, from the latest round of calls.
	trouble   error
	throttled int
	// retryAttach skips a describe when nothing stood in the way but the rate limit.
	retryAttach bool
	// resolved means that every claim has named one usable volume.
	resolved bool
}

// acquire hands over each claim as its disk arrives, but none before all are resolved.
func (m *Manager) acquire(ctx context.Context, all claims, arrived func(claim)) error {
	a := acquisition{Manager: m, all: all, started: time.Now(), resolved: len(all.absent()) == 0}
	if err := all.distinct(); err != nil {
		return err
	}
	handed := map[*claim]bool{}
	err := m.Wait.Until(ctx, a.pace, func() error {
		m.locate(all)
		if (len(all.absent()) > 0 || !a.resolved) && !time.Now().Before(a.nextCall) {
			if err := a.callEC2(ctx); err != nil {
				return err
			}
		}
		for _, c := range all {
			if a.resolved && c.disk != "" && !handed[c] {
				handed[c] = true
				arrived(*c)
			}
		}
		if len(handed) == len(all) {
			return nil
		}
		return poll.Pending("%s", a.awaited())
	})
	if errors.Is(err, poll.ErrTimeout) && slices.ContainsFunc(all.absent(), func(c *claim) bool { return c.accepted > 0 }) {
		return fmt.Errorf("%w; when an attach never ends, %s", err, kmsHint)
	}
	return err
}

func (a *acquisition) pace(time.Duration) time.Duration {
	if slices.ContainsFunc(a.all.absent(), func(c *claim) bool {
		return time.Since(c.acceptedAt) < slowAttach || a.attachment(c) != nil && time.Since(a.started) < slowAttach
	}) {
		return sysfsPace
	}
	return time.Until(a.nextCall)
}

// callEC2 makes one round of calls and schedules the next. It returns only errors that will not pass.
func (a *acquisition) callEC2(ctx context.Context) error {
	err := a.round(ctx)
	if err != nil && !ebs.Retryable(err) {
		return err
	}
	a.trouble = err
	pause := poll.API(time.Since(a.started))
	if awserr.Throttled(err) {
		pause = max(pause, min(pause<<a.throttled/2, longestBackoff-pause))
		a.throttled = min(a.throttled+1, 4)
	} else {
		a.throttled = 0
	}
	// Only Xen needs EC2 to confirm an attach.
	if nvme := a.locate(a.all); nvme && !slices.ContainsFunc(a.all.absent(), func(c *claim) bool { return !c.justAccepted() }) {
		pause = max(pause, usualAttach)
	}
	a.nextCall = time.Now().Add(pause)
	return nil
}

func (c *claim) justAccepted() bool { return time.Since(c.acceptedAt) < usualAttach }

func (a *acquisition) round(ctx context.Context) error {
	if !a.retryAttach {
		if err := a.resolve(ctx, a.all); err != nil {
			return err
		}
		a.locate(a.all)
	}
	if err := a.all.distinct(); err != nil {
		return err
	}
	if slices.ContainsFunc(a.all.absent(), func(c *claim) bool { return c.record == nil }) {
		return nil
	}
	if !a.resolved {
		if err := a.checkMountPoints(ctx); err != nil {
			return err
		}
		a.resolved = true
	}
	wanted := slices.DeleteFunc(a.all.absent(), a.ours)
	if len(wanted) == 0 {
		return nil
	}
	if err := a.MayAttach(ctx); err != nil {
		return err
	}
	err := a.requestInOrder(ctx, wanted)
	a.retryAttach = awserr.Throttled(err)
	return err
}

// checkMountPoints stops before attaching a volume that would have nowhere to go.
func (a *acquisition) checkMountPoints(ctx context.Context) error {
	for _, c := range slices.DeleteFunc(a.all.absent(), a.ours) {
		seen, err := a.observe(ctx, c)
		if err == nil {
			_, err = plan(c.Spec, seen)
		}
		if err != nil {
			return c.blame(err)
		}
	}
	return nil
}

func (a *acquisition) ours(c *claim) bool {
	attachment := a.attachment(c)
	return c.disk != "" || c.justAccepted() || attachment != nil && attachment.State != "detaching"
}

// requestInOrder uses the lowest volume id as a lock on the set, so that of two rival instances
// one gets every volume and the other none.
func (a *acquisition) requestInOrder(ctx context.Context, wanted claims) error {
	attachable := slices.DeleteFunc(slices.Clone(a.all), func(c *claim) bool { return !c.Attachable() })
	if len(attachable) == 0 {
		return nil
	}
	lowest := slices.MinFunc(attachable, func(x, y *claim) int { return cmp.Compare(x.id, y.id) })
	if !a.ours(lowest) {
		if err := a.request(ctx, lowest); err != nil || !a.ours(lowest) {
			return err
		}
	}
	var calls sync.WaitGroup
	failures := make([]error, len(wanted))
	for i, c := range wanted {
		if c != lowest && c.Attachable() {
			calls.Go(func() { failures[i] = a.request(ctx, c) })
		}
	}
	calls.Wait()
	if lasting := slices.IndexFunc(failures, func(err error) bool { return err != nil && !ebs.Retryable(err) }); lasting >= 0 {
		return failures[lasting]
	}
	return cmp.Or(failures...)
}

// request asks for a volume if it is free.
func (a *acquisition) request(ctx context.Context, c *claim) error {
	if c.record.State != "available" {
		return nil
	}
	if c.accepted == attachTries {
		return c.blame(fmt.Errorf("EC2 accepted the attach %d times, and each time the volume fell back to available; %s", attachTries, kmsHint))
	}
	log := a.Wait.Log.Named(c.Name)
	err := a.ebs().Attach(ctx, c.id, c.Device, false)
	switch {
	case err == nil:
		if c.accepted > 0 {
			log.Warnf("%s fell back to available; %s", c.id, kmsHint)
		}
		log.Infof("attaching %s at %s", c.id, c.Device)
		c.accepted, c.acceptedAt = c.accepted+1, time.Now()
	case ebs.NameTaken(err):
		// After a lost reply, the name may be taken by this very volume.
		err = a.occupant(ctx, c)
	case awserr.Code(err) == "CustomerKeyHasBeenRevoked":
		err = fmt.Errorf("%w; let this role use the volume's KMS key, including kms:CreateGrant", err)
	}
	return c.blame(err)
}

// awaited says what stands between now and having every disk.
func (a *acquisition) awaited() string {
	var reasons, attaching []string
	for _, c := range a.all.absent() {
		switch {
		case a.ours(c):
			attaching = append(attaching, c.id)
		case c.record == nil && a.trouble == nil:
			reasons = append(reasons, c.sought())
		case c.record == nil:
		case len(c.record.Attachments) > 0:
			holder := c.record.Attachments[0]
			reasons = append(reasons, fmt.Sprintf("%s to let go of %s, which is %s", holder.Instance, c, holder.State))
		case c.record.State != "available":
			reasons = append(reasons, fmt.Sprintf("%s, which is %s", c, c.record.State))
		case c.accepted > 0:
			attaching = append(attaching, c.id)
		}
	}
	if len(attaching) > 0 {
		reasons = append(reasons, strings.Join(attaching, ", ")+" to finish attaching")
	}
	if a.trouble != nil {
		reasons = append(reasons, fmt.Sprintf("EC2 (%v)", a.trouble))
	}
	return cmp.Or(strings.Join(reasons, "; "), "EC2 to accept the attach")
}
