package volumes

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/internal/ebs"
)

// requestInOrder uses the lowest volume id as a lock on the set, so that of two instances
// one gets every volume and the other none.
func (a *acquisition) requestInOrder(ctx context.Context, wanted claims) error {
	attachable := slices.DeleteFunc(slices.Clone(a.all), func(c *claim) bool { return !c.Attachable() })
	if len(attachable) == 0 {
		return nil
	}
	lowest := slices.MinFunc(attachable, func(x, y *claim) int { return cmp.Compare(x.id, y.id) })
	if !a.ours(lowest) {
		err := a.request(ctx, lowest)
		// A call that got no answer may have been accepted too.
		if a.ours(lowest) || err != nil && awserr.Code(err) == "" {
			a.all.pin()
		}
		if err != nil || !a.ours(lowest) {
			return err
		}
		a.detachSeen = time.Now() // the rest follow closely
	}
	a.all.pin()
	var calls sync.WaitGroup
	failures := make([]error, len(wanted))
	for i, c := range wanted {
		if c != lowest && c.Attachable() {
			calls.Go(func() { failures[i] = a.request(ctx, c) })
		}
	}
	calls.Wait()
	return firstLasting(failures)
}

// request asks for a volume if it is free.
func (a *acquisition) request(ctx context.Context, c *claim) error {
	if c.record.State != "available" {
		return nil
	}
	if c.accepted == attachTries {
		return c.withName(problem.New("EC2 accepted the attach %d times, and each time the volume fell back to available", attachTries).WithRemedy(kmsHint))
	}
	log := a.waiterFor(c.Name).Log
	err := a.ebs().Attach(ctx, c.id, c.Device, false)
	switch {
	case err == nil:
		if c.accepted > 0 {
			log.Warnf("%s fell back to available; %s", c.id, kmsHint)
		}
		log.Infof("attaching %s at %s", c.id, c.Device)
		c.accepted, c.acceptedAt, c.nameTakenAt = c.accepted+1, time.Now(), time.Time{}
	case ebs.NameTaken(err):
		err = a.explainNameTaken(ctx, c, err)
	case awserr.Code(err) == "CustomerKeyHasBeenRevoked":
		err = problem.New("%w", err).WithRemedy("let this role use the volume's KMS key, including kms:CreateGrant")
	}
	return c.withName(err)
}

// explainNameTaken returns nil while the name may be taken by this very volume, as after a lost reply.
func (a *acquisition) explainNameTaken(ctx context.Context, c *claim, rejection error) error {
	if c.nameTakenAt.IsZero() {
		c.nameTakenAt = time.Now()
	}
	if err := a.checkNames(ctx, c); err != nil || time.Since(c.nameTakenAt) < staleReads {
		return err
	}
	return problem.New("%s is in use although no volume is attached there: %w", c.Device, rejection).
		WithRemedy("choose another device, since a block device mapping of the image or the launch template can hold a name")
}
