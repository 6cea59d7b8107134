package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/internal/ebs"
	"nodeagent/volumes/internal/setup"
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
	// handoverPace is the first pause while the holder is seen detaching, which most do within 4 s. It grows
	// by a twentieth of the time since, so a detach that sticks costs the account few calls.
	handoverPace = 100 * time.Millisecond
	// readyFastPolling is how long a ready node polls as if its wait had just begun.
	readyFastPolling = 10 * time.Minute
	// staleReads is how long EC2 may go on hiding an attachment that it has accepted.
	staleReads = 10 * time.Second
	// attachTries is how often an accepted attach may fall back before it counts as failed.
	attachTries = 3
	// longestBackoff caps the pause while the account is throttled.
	longestBackoff = 5 * time.Second

	kmsHint = "the likely cause is a KMS key that this role may not use, or else no free attachment slot"
)

// An acquisition gets a set of volumes attached, watching sysfs closely and asking EC2 sparingly.
type acquisition struct {
	*Manager
	all     claims
	points  map[string]string
	started time.Time
	// detachSeen is when a holder was first seen letting go, or last did.
	detachSeen time.Time
	nextCall   time.Time
	// transientErr is the passing error, if any, from the latest round of calls.
	transientErr error
	throttled    int
	// retryAttach skips a describe when nothing stood in the way but the rate limit.
	retryAttach bool
	// resolved means that every claim has named one usable volume.
	resolved bool
}

// acquire hands over each claim as its disk arrives, but none before all are resolved.
func (m *Manager) acquire(ctx context.Context, all claims, points map[string]string, arrived func(claim)) error {
	a := acquisition{Manager: m, all: all, points: points, started: time.Now(), resolved: len(all.absent()) == 0}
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
			if !a.resolved || c.disk == "" || handed[c] {
				continue
			}
			if err := a.admit(ctx, c, len(handed) == 0); err != nil {
				return err
			}
			handed[c] = true
			arrived(*c)
		}
		if len(handed) == len(all) {
			return nil
		}
		return poll.Pending("%s", a.waitReason())
	})
	if errors.Is(err, poll.ErrTimeout) && slices.ContainsFunc(all.absent(), func(c *claim) bool { return c.accepted > 0 }) {
		return problem.New("%w", err).WithRemedy("when an attach never ends, %s", kmsHint)
	}
	return err
}

// admit is the last look at a disk that has arrived. The first one settles which volumes the node runs on.
func (a *acquisition) admit(ctx context.Context, c *claim, first bool) error {
	if first {
		a.all.pin()
		if err := a.confirmUnmixed(ctx, a.all); err != nil {
			return err
		}
	}
	if !c.departed.IsZero() {
		return c.withName(setup.DropIntent(a.Intents, c.id))
	}
	return nil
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
	a.transientErr = err
	pause := a.usualPause()
	if awserr.Throttled(err) {
		pause = max(pause, min(pause<<a.throttled/2, longestBackoff-pause))
		a.throttled = min(a.throttled+1, 4)
	} else {
		a.throttled = 0
	}
	if err == nil && slices.ContainsFunc(a.all.absent(), (*claim).detaching) {
		pause = min(pause, handoverPace+time.Since(a.detachSeen)/20)
	}
	// Only Xen needs EC2 to confirm an attach.
	if nvme := a.locate(a.all); nvme && !slices.ContainsFunc(a.all.absent(), func(c *claim) bool { return !c.justAccepted() }) {
		pause = max(pause, usualAttach)
	}
	a.nextCall = time.Now().Add(pause)
	return nil
}

func (a *acquisition) usualPause() time.Duration {
	if a.ReadySince != nil && time.Since(a.ReadySince()) < readyFastPolling {
		return poll.API(0)
	}
	return poll.API(time.Since(a.started))
}

func (c *claim) detaching() bool {
	return c.record != nil && slices.ContainsFunc(c.record.Attachments, func(a ebs.Attachment) bool { return a.State == "detaching" })
}

func (c *claim) justAccepted() bool { return time.Since(c.acceptedAt) < usualAttach }

func (a *acquisition) round(ctx context.Context) error {
	if !a.retryAttach {
		if err := a.resolve(ctx, a.all); err != nil {
			return err
		}
		a.locate(a.all)
		if a.SawHolders != nil {
			a.SawHolders(a.holders(a.all))
		}
	}
	if a.detachSeen.IsZero() && slices.ContainsFunc(a.all, (*claim).detaching) {
		a.detachSeen = time.Now()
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
	// These have been away, so anyone may have written to them.
	for _, c := range wanted {
		if err := setup.DropIntent(a.Intents, c.id); err != nil {
			return c.withName(err)
		}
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
		if _, err := a.plan(ctx, c, a.points); err != nil {
			return c.withName(err)
		}
	}
	return nil
}

func (a *acquisition) ours(c *claim) bool {
	attachment := a.attachment(c)
	return c.disk != "" || c.justAccepted() || attachment != nil && attachment.State != "detaching"
}

// waitReason says what stands between now and having every disk.
func (a *acquisition) waitReason() string {
	var reasons, attaching []string
	for _, c := range a.all.absent() {
		switch {
		case a.ours(c):
			attaching = append(attaching, c.id)
		case c.record == nil && a.transientErr == nil:
			reasons = append(reasons, c.describeSelector())
		case c.record == nil:
		case len(c.record.Attachments) > 0:
			holder := c.record.Attachments[0]
			reasons = append(reasons, fmt.Sprintf("%s to let go of %s, which is %s", holder.Instance, c, holder.State))
		case c.record.State != "available":
			reasons = append(reasons, fmt.Sprintf("%s, which is %s", c, c.record.State))
		case !c.nameTakenAt.IsZero():
			reasons = append(reasons, fmt.Sprintf("%s, which EC2 says is in use", c.Device))
		case c.accepted > 0:
			attaching = append(attaching, c.id)
		}
	}
	if len(attaching) > 0 {
		reasons = append(reasons, strings.Join(attaching, ", ")+" to finish attaching")
	}
	if a.transientErr != nil {
		reasons = append(reasons, fmt.Sprintf("EC2 (%v)", a.transientErr))
	}
	return cmp.Or(strings.Join(reasons, "; "), "EC2 to accept the attach")
}

// Holders asks EC2 once which other instances have any of the volumes. A volume that is not found is an error.
func (m *Manager) Holders(ctx context.Context, specs []Spec) ([]string, error) {
	all := newClaims(specs)
	if err := m.resolve(ctx, all); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(all, func(c *claim) bool { return c.record == nil }); i >= 0 {
		return nil, fmt.Errorf("EC2 does not list %s", all[i])
	}
	return m.holders(all), nil
}

func (m *Manager) holders(all claims) (instances []string) {
	for _, c := range all {
		if c.record == nil {
			continue
		}
		for _, a := range c.record.Attachments {
			if a.Instance != m.InstanceID {
				instances = append(instances, a.Instance)
			}
		}
	}
	slices.Sort(instances)
	return slices.Compact(instances)
}
