package volumes

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/ebs"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/fstab"
	"nodeagent/volumes/internal/setup"
	"nodeagent/volumes/poll"
)

const (
	actionUnmount = "unmount"
	actionDetach  = "detach"

	// exitDelay lets the processes of a service that was just stopped finish exiting.
	exitDelay = time.Second
	// exitPace keeps that from adding much to a handover.
	exitPace = 50 * time.Millisecond
)

// A detachPlan is the plan for letting go of one volume.
type detachPlan struct {
	*claim
	setup.Plan
	devices blockdev.Devices
	point   string
	// mounted is what the plan unmounts, if anything.
	mounted *filesystem.Mounted
	// triggered means that systemd would mount it again as soon as anything looks at its mount point.
	triggered bool
	// obstacle is what would keep it from being unmounted or detached.
	obstacle error
}

// PlanDetach makes Detach's decisions without acting on them, and returns the error that it foresees.
func (m *Manager) PlanDetach(ctx context.Context, specs []Spec) ([]Plan, error) {
	all, err := m.findOurs(ctx, specs)
	if err != nil {
		return nil, err
	}
	detachPlans, err := m.planDetaches(all)
	if err != nil {
		return nil, err
	}
	var plans []Plan
	var problems []error
	for _, d := range detachPlans {
		if d.obstacle == nil && d.Has(actionDetach) {
			d.obstacle = permission(m.ebs().Detach(ctx, d.id, true))
		}
		plans, problems = append(plans, d.report(d.Plan, d.obstacle)), append(problems, d.withName(d.obstacle))
	}
	return plans, errors.Join(problems...)
}

// Detach unmounts and detaches this instance's volumes, and returns once EC2 shows them gone.
// If any is in use, it detaches none. It does not need the root disk to take writes.
func (m *Manager) Detach(ctx context.Context, specs []Spec) error {
	all, err := m.findOurs(ctx, specs)
	if err != nil {
		return err
	}
	var detachPlans []detachPlan
	err = m.retryWhileBusy(ctx, func() (err error) {
		detachPlans, err = m.planDetaches(all)
		for _, d := range detachPlans {
			err = errors.Join(err, d.withName(d.obstacle))
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := m.unmountAll(ctx, detachPlans); err != nil {
		return err
	}
	var lines []fstab.Entry
	var leaving claims
	for _, d := range detachPlans {
		if d.Has(setup.ActionFstab) {
			lines = append(lines, fstab.Entry{Mount: d.point})
		}
		if d.Has(actionDetach) {
			leaving = append(leaving, d.claim)
		}
		if err := setup.DropIntent(m.Intents, d.id); err != nil {
			m.waiterFor(d.Name).Log.Warnf("the record of its interrupted mkfs stays for now: %v", err)
		}
	}
	// The next node is waiting, so the calls do not wait for systemd to read fstab again.
	var editing sync.WaitGroup
	defer editing.Wait()
	editing.Go(func() {
		if err := fstab.Apply(ctx, m.Wait.Log, lines...); err != nil {
			m.Wait.Log.Warnf("the lines stay in /etc/fstab, where nofail keeps them from stopping a boot: %v", err)
		}
	})
	return m.release(ctx, leaving)
}

// retryWhileBusy gives whatever still uses a volume exitDelay to let go.
func (m *Manager) retryWhileBusy(ctx context.Context, try func() error) error {
	started := time.Now()
	return m.Wait.Until(ctx, poll.Every(exitPace), func() error {
		err := try()
		if err != nil && time.Since(started) < exitDelay {
			return poll.Pending("the volumes to fall out of use (%v)", err)
		}
		return err
	})
}

// findOurs looks only at volumes attached to this instance: no other is ours to detach.
func (m *Manager) findOurs(ctx context.Context, specs []Spec) (claims, error) {
	all := newClaims(specs)
	err := m.retryTransient(ctx, func() error {
		absent := all.absent()
		matches, err := m.find(ctx, absent)
		if err != nil {
			return err
		}
		for i, c := range absent {
			ours := slices.DeleteFunc(matches[i], func(v ebs.Volume) bool { return v.AttachmentTo(m.InstanceID) == nil })
			if err := m.choose(c, ours); err != nil {
				return c.withName(err)
			}
		}
		m.locate(absent)
		return nil
	})
	return all, err
}

// planDetaches returns children before their parents.
func (m *Manager) planDetaches(all claims) ([]detachPlan, error) {
	mounts, err := filesystem.Mounts()
	if err != nil {
		return nil, err
	}
	table, err := fstab.Read()
	if err != nil {
		m.Wait.Log.Warnf("any lines stay in /etc/fstab: %v", err)
	}
	var detachPlans []detachPlan
	for _, c := range all {
		d := newDetachPlan(c, mounts, table)
		if c.disk != "" || m.attachment(c) != nil {
			d.Add(actionDetach, "from %s", m.InstanceID)
		}
		detachPlans = append(detachPlans, d)
	}
	for _, store := range m.storesBelow(all.specs()) {
		detachPlans = append(detachPlans, newDetachPlan(store, mounts, table))
	}
	findObstacles(detachPlans, mounts)
	slices.SortStableFunc(detachPlans, func(a, b detachPlan) int { return cmp.Compare(b.point, a.point) })
	return detachPlans, nil
}

func newDetachPlan(c *claim, mounts filesystem.Table, table fstab.Table) detachPlan {
	d := detachPlan{claim: c, devices: blockdev.List(c.disk)}
	if c.Mount == "" {
		return d
	}
	d.point = filesystem.Resolve(c.Mount)
	mounted := mounts.At(d.point)
	switch {
	case mounted != nil && d.devices.Has(mounted.Device):
		d.mounted = mounted
		d.Add(actionUnmount, "%s", d.point)
	case mounted != nil:
		d.Warn("%s on %s is not this volume, and is left alone", mounted.Source, d.point)
		return d
	case d.point != c.Mount && !mounts.HasTrigger(d.point) && errors.Is(setup.CheckLinks(c.Mount), ErrRefused):
		return d // a planted link must not pick the fstab line to remove
	}
	d.triggered = mounts.HasTrigger(d.point)
	if c.Fstab && table.Changes(fstab.Entry{Mount: d.point}) {
		d.Add(setup.ActionFstab, "remove the line for %s", d.point)
	}
	return d
}

// release asks once for each detach, and again only if that call failed.
func (m *Manager) release(ctx context.Context, leaving claims) error {
	// The next node can take nothing before it has the lowest id.
	slices.SortFunc(leaving, func(a, b *claim) int { return cmp.Compare(a.id, b.id) })
	leaving.pin()
	asked := map[*claim]bool{}
	return m.retryTransient(ctx, func() error {
		due := slices.DeleteFunc(slices.Clone(leaving), func(c *claim) bool { return asked[c] })
		m.noteDepartures(due)
		var calls sync.WaitGroup
		failures := make([]error, len(due))
		for i, c := range due {
			calls.Go(func() { failures[i] = c.withName(m.ebs().Detach(ctx, c.id, false)) })
		}
		calls.Wait()
		for i, c := range due {
			if failures[i] == nil {
				asked[c] = true
				m.waiterFor(c.Name).Log.Infof("detaching %s", c.id)
			}
		}
		transientErr := firstLasting(failures)
		if transientErr != nil && !ebs.Retryable(transientErr) {
			return transientErr
		}
		return m.confirmGone(ctx, leaving, transientErr)
	})
}

// batchedDepartures is what Intents may offer besides, to spare a handover one synced write for each volume.
type batchedDepartures interface {
	SetDepartures(volumeIDs []string, at time.Time)
}

func (m *Manager) noteDepartures(leaving claims) {
	var ids []string
	for _, c := range leaving {
		ids = append(ids, c.id)
	}
	if batch, ok := m.Intents.(batchedDepartures); ok && len(ids) > 0 {
		batch.SetDepartures(ids, time.Now())
		return
	}
	for _, id := range ids {
		m.Intents.SetDeparture(id, time.Now())
	}
}

// confirmGone gives transientErr, if there is any, as the reason why a volume is still here.
func (m *Manager) confirmGone(ctx context.Context, leaving claims, transientErr error) error {
	matches, err := m.find(ctx, leaving)
	if err != nil {
		return err
	}
	here := blockdev.BySerial()
	for i, c := range leaving {
		if here[c.id] != "" || len(matches[i]) > 0 && matches[i][0].AttachmentTo(m.InstanceID) != nil {
			return cmp.Or(transientErr, poll.Pending("%s to finish detaching", c))
		}
		// The kernel will give that name to the next disk.
		if target, _ := os.Readlink(c.Device); target == "/dev/"+c.disk {
			if err := os.Remove(c.Device); err != nil {
				return problem.New("%w", err).WithRemedy("remove that link, since the volume has gone")
			}
		}
	}
	return nil
}
