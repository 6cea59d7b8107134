package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/ebs"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/fstab"
	"nodeagent/volumes/poll"
)

// exitDelay lets the processes of a service that was just stopped finish exiting.
const exitDelay = time.Second

// A departure is the plan for letting go of one volume.
type departure struct {
	*claim
	decision
	nodes blockdev.Nodes
	point string
	// mounted is what the plan unmounts, if anything.
	mounted *filesystem.Mounted
	// obstacle is what would keep it from being unmounted or detached.
	obstacle error
}

// PlanDetach makes Detach's decisions without acting on them, and returns the error that it foresees.
func (m *Manager) PlanDetach(ctx context.Context, specs []Spec) ([]Plan, error) {
	departures, err := m.planDepartures(ctx, specs)
	if err != nil {
		return nil, err
	}
	var plans []Plan
	var problems []error
	for _, d := range departures {
		if d.obstacle == nil && d.has(actionDetach) {
			d.obstacle = permission(m.ebs().Detach(ctx, d.id, true))
		}
		plans, problems = append(plans, d.report(d.decision, d.obstacle)), append(problems, d.blame(d.obstacle))
	}
	return plans, errors.Join(problems...)
}

// Detach unmounts and detaches this instance's volumes, and returns once EC2 shows them gone.
// If any is in use, it detaches none.
func (m *Manager) Detach(ctx context.Context, specs []Spec) error {
	var departures []departure
	started := time.Now()
	err := m.Wait.Until(ctx, poll.Every(exitDelay/5), func() (err error) {
		if departures, err = m.planDepartures(ctx, specs); err != nil {
			return err
		}
		for _, d := range departures {
			err = errors.Join(err, d.blame(d.obstacle))
		}
		if err != nil && time.Since(started) < exitDelay {
			return poll.Pending("the volumes to fall out of use (%v)", err)
		}
		return err
	})
	if err != nil {
		return err
	}
	var lines []fstab.Entry
	var leaving claims
	for i, d := range departures {
		if err := m.unmount(d); err != nil {
			return errors.Join(d.blame(fmt.Errorf("%w; every volume stays attached", err)), m.remount(ctx, departures[:i+1]))
		}
		if d.has(actionFstab) {
			lines = append(lines, d.fstab)
		}
		if d.has(actionDetach) {
			leaving = append(leaving, d.claim)
		}
	}
	if err := m.editFstab(ctx, lines...); err != nil {
		return err
	}
	return m.release(ctx, leaving)
}

// planDepartures returns children before their parents.
func (m *Manager) planDepartures(ctx context.Context, specs []Spec) ([]departure, error) {
	all := newClaims(specs)
	if err := m.patiently(ctx, func() error { return m.resolveOurs(ctx, all.absent()) }); err != nil {
		return nil, err
	}
	mounts, err := filesystem.Mounts()
	if err != nil {
		return nil, err
	}
	table, err := fstab.Read()
	if err != nil {
		return nil, err
	}
	departures := make([]departure, len(all))
	for i, c := range all {
		d := &departures[i]
		d.claim, d.nodes = c, blockdev.List(c.disk)
		if c.Mount != "" {
			d.point = filesystem.Resolve(c.Mount)
			d.planUnmount(mounts.At(d.point), table)
		}
		if c.disk != "" || m.attachment(c) != nil {
			d.add(actionDetach, "from %s", m.InstanceID)
			d.obstacle = d.inUse(mounts, specs)
		}
	}
	slices.SortStableFunc(departures, func(a, b departure) int { return cmp.Compare(b.point, a.point) })
	return departures, nil
}

// resolveOurs looks only at volumes attached to this instance: no other is ours to detach.
func (m *Manager) resolveOurs(ctx context.Context, all claims) error {
	matches, err := m.find(ctx, all)
	if err != nil {
		return err
	}
	for i, c := range all {
		ours := slices.DeleteFunc(matches[i], func(v ebs.Volume) bool { return v.AttachmentTo(m.InstanceID) == nil })
		if err := m.choose(c, ours); err != nil {
			return c.blame(err)
		}
	}
	m.locate(all)
	return nil
}

func (d *departure) planUnmount(mounted *filesystem.Mounted, table string) {
	if mounted != nil && d.nodes.Path(mounted.Device) == "" {
		d.warn("%s on %s is not this volume, and is left alone", mounted.Source, d.point)
		return
	}
	if d.mounted = mounted; mounted != nil {
		d.add(actionUnmount, "%s", d.point)
	}
	d.fstab = fstab.Entry{Mount: d.point}
	if edited, _ := fstab.Edit(table, d.fstab); d.Fstab && edited != table {
		d.add(actionFstab, "remove the line for %s", d.point)
	}
}

func (d *departure) inUse(mounts filesystem.Table, specs []Spec) error {
	for _, mounted := range mounts {
		configured := slices.ContainsFunc(specs, func(v Spec) bool { return v.Mount != "" && filesystem.Resolve(v.Mount) == mounted.Point })
		if d.nodes.Path(mounted.Device) != "" && mounted.Point != d.point {
			return refuse("it is mounted on %s, which is not its mount point in the config; unmount that first", mounted.Point)
		}
		if d.has(actionUnmount) && filesystem.Below(mounted.Point, d.point) && !configured {
			return fmt.Errorf("%s is busy, with %s mounted below it; unmount that first", d.point, mounted.Point)
		}
	}
	var paths []string
	if d.has(actionUnmount) {
		paths = append(paths, d.point)
	}
	for _, node := range d.nodes {
		paths = append(paths, node.Path)
	}
	if users := filesystem.Users(paths...); len(users) > 0 {
		return fmt.Errorf("%s is busy, held by %s; stop those first; it stays as it is", paths[0], strings.Join(users, ", "))
	}
	return nil
}

func (m *Manager) unmount(d departure) error {
	log := m.Wait.Log.Named(d.Name)
	for _, warning := range d.warnings {
		log.Warn(warning)
	}
	if d.has(actionUnmount) {
		log.Infof("%s %s", actionUnmount, d.point)
		if err := filesystem.Unmount(d.point); err != nil {
			return err
		}
	}
	if d.disk == "" {
		return nil
	}
	disk, err := blockdev.Load(d.disk, d.id)
	if err != nil {
		return err
	}
	for _, device := range append(disk.Partitions, disk.Device) {
		if !blockdev.Claimed(device.Path) {
			continue
		}
		if users := filesystem.Mounters(device.Number); len(users) > 0 {
			return fmt.Errorf("%s is busy, mounted in the container of %s; stop that first", device.Path, strings.Join(users, ", "))
		}
		return fmt.Errorf("%s is busy, as part of LVM, LUKS, RAID or swap; close that first", device.Path)
	}
	return nil
}

// remount undoes the unmounts of a detach that cannot go on: a container's mount shows only after ours.
func (m *Manager) remount(ctx context.Context, departures []departure) error {
	mounts, err := filesystem.Mounts()
	for _, d := range slices.Backward(departures) {
		if err == nil && d.mounted != nil && mounts.At(d.point) == nil {
			m.Wait.Log.Named(d.Name).Infof("%s %s again", actionMount, d.point)
			err = d.blame(filesystem.Mount(ctx, d.nodes.Path(d.mounted.Device), d.point, d.mounted.Type, d.mountOptions(d.mounted.Type)))
		}
	}
	return err
}

// release asks once for each detach, and again only if that call failed.
func (m *Manager) release(ctx context.Context, leaving claims) error {
	for _, c := range leaving {
		c.ID = c.id // from here on, follow the volume and not its tags
	}
	asked := map[*claim]bool{}
	return m.patiently(ctx, func() error {
		var trouble error
		for _, c := range leaving {
			if asked[c] {
				continue
			}
			m.Intents.SetDeparture(c.id, time.Now())
			err := m.ebs().Detach(ctx, c.id, false)
			if err != nil && !ebs.Retryable(err) {
				return c.blame(err)
			}
			if asked[c], trouble = err == nil, cmp.Or(trouble, err); err == nil {
				m.Wait.Log.Named(c.Name).Infof("detaching %s", c.id)
			}
		}
		matches, err := m.find(ctx, leaving)
		if err != nil {
			return err
		}
		here := blockdev.BySerial()
		for i, c := range leaving {
			if here[c.id] != "" || len(matches[i]) > 0 && matches[i][0].AttachmentTo(m.InstanceID) != nil {
				return cmp.Or(trouble, poll.Pending("%s to finish detaching", c))
			}
			// The kernel will give that name to the next disk.
			if target, _ := os.Readlink(c.Device); target == "/dev/"+c.disk {
				if err := os.Remove(c.Device); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
