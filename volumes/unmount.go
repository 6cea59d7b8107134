package volumes

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/tool"
)

// findObstacles notes what keeps each volume in use.
func findObstacles(detachPlans []detachPlan, mounts filesystem.Table) {
	open := filesystem.OpenFiles()
	for i := range detachPlans {
		d := &detachPlans[i]
		if d.obstacle = d.mountObstacle(mounts, detachPlans); d.obstacle != nil {
			continue
		}
		var paths []string
		if d.mounted != nil {
			paths = append(paths, d.point)
		}
		for _, device := range d.devices {
			paths = append(paths, device.Path)
		}
		if users := open.Users(paths...); len(users) > 0 {
			d.obstacle = problem.New("%s is busy, held by %s, and stays as it is", paths[0], strings.Join(users, ", ")).WithRemedy("stop those first")
		}
	}
}

func (d *detachPlan) mountObstacle(mounts filesystem.Table, all []detachPlan) error {
	for _, mounted := range mounts {
		ours := d.devices.Has(mounted.Device)
		leavesToo := slices.ContainsFunc(all, func(other detachPlan) bool {
			return other.point == mounted.Point && (other.mounted != nil || other.triggered)
		})
		switch {
		case ours && mounted.Point != d.point:
			return problem.Refused("it is mounted on %s, which is not its mount point in the config", mounted.Point).WithRemedy("unmount that first")
		case ours && d.mounted == nil:
			cover := mounts.Reached(d.point)
			return problem.New("%s cannot be unmounted, since the mount of %s on %s covers it", d.point, cover.Source, cover.Point).WithRemedy("unmount that first")
		case d.mounted != nil && mounted.Parent == d.mounted.ID && !leavesToo:
			return problem.New("%s is busy, with %s mounted below it", d.point, mounted.Point).WithRemedy("unmount that first")
		}
	}
	return nil
}

// unmountAll works side by side, children before their parents. After a failure it mounts them all again.
func (m *Manager) unmountAll(ctx context.Context, detachPlans []detachPlan) error {
	var unmounts sync.WaitGroup
	failures, done := make([]error, len(detachPlans)), make([]chan struct{}, len(detachPlans))
	for i, d := range detachPlans {
		done[i] = make(chan struct{})
		unmounts.Go(func() {
			defer close(done[i])
			for j, earlier := range detachPlans[:i] {
				if d.point == "" || !filesystem.Below(earlier.point, d.point) {
					continue
				}
				if <-done[j]; failures[j] != nil {
					failures[i] = failures[j]
					return
				}
			}
			failures[i] = d.withName(m.unmount(ctx, d))
		})
	}
	unmounts.Wait()
	if i := slices.IndexFunc(failures, func(err error) bool { return err != nil }); i >= 0 {
		return errors.Join(problem.New("every volume stays attached: %w", failures[i]), m.remount(ctx, detachPlans))
	}
	return nil
}

func (m *Manager) unmount(ctx context.Context, d detachPlan) error {
	m.logWarnings(d.Name, d.Plan)
	if d.mounted != nil {
		m.waiterFor(d.Name).Log.Infof("%s %s", actionUnmount, d.point)
		// The volume check of `watch` or `status` holds a mount for a moment.
		if err := m.retryWhileBusy(ctx, func() error { return filesystem.Unmount(d.point) }); err != nil {
			return err
		}
	}
	if d.triggered && tool.SystemdRunning() {
		if err := stopAutomount(ctx, d.point); err != nil {
			return err
		}
	}
	if !d.Has(actionDetach) {
		return nil
	}
	return m.retryWhileBusy(ctx, d.checkUnclaimed)
}

func stopAutomount(ctx context.Context, point string) error {
	unit, err := tool.Run(ctx, "systemd-escape", "--path", "--suffix=automount", point)
	if err == nil {
		_, err = tool.Run(ctx, "systemctl", "stop", "--", strings.TrimSpace(unit))
	}
	return err
}

// checkUnclaimed finds the users that show only once our own mount has gone.
func (d *detachPlan) checkUnclaimed() error {
	for _, device := range slices.Backward(d.devices) {
		if !blockdev.Claimed(device.Path) {
			continue
		}
		if users := filesystem.Mounters(device.Number); len(users) > 0 {
			return problem.New("%s is busy, mounted in the container of %s", device.Path, strings.Join(users, ", ")).WithRemedy("stop that first")
		}
		return problem.New("%s is busy, as part of LVM, LUKS, RAID or swap", device.Path).WithRemedy("close that first")
	}
	return nil
}

// remount undoes the unmounts of a detach that cannot go on.
func (m *Manager) remount(ctx context.Context, detachPlans []detachPlan) error {
	mounts, err := filesystem.Mounts()
	if err != nil {
		return err
	}
	for _, d := range slices.Backward(detachPlans) {
		if d.mounted == nil || mounts.At(d.point) != nil {
			continue
		}
		m.waiterFor(d.Name).Log.Infof("mount %s again", d.point)
		device, _ := d.devices.Find(d.mounted.Device)
		if err := filesystem.Remount(ctx, device.Path, *d.mounted, d.Options); err != nil {
			return d.withName(err)
		}
	}
	return nil
}
