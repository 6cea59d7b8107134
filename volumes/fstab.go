package volumes

import (
	"context"

	"nodeagent/volumes/internal/fstab"
	"nodeagent/volumes/tool"
)

// editFstab applies entries in one atomic write.
func (m *Manager) editFstab(ctx context.Context, entries ...fstab.Entry) error {
	m.fstabLock.Lock()
	defer m.fstabLock.Unlock()
	table, err := fstab.Read()
	if err != nil {
		return err
	}
	edited, dropped := fstab.Edit(table, entries...)
	if edited == table {
		return nil
	}
	if err := fstab.Write(edited); err != nil {
		return err
	}
	for _, line := range dropped {
		m.Wait.Log.Infof("took out of /etc/fstab: %s", line)
	}
	// systemd goes on acting on a line that it has read, until it is told to read again.
	if len(dropped) > 0 && tool.SystemdRunning() {
		if _, err := tool.Run(ctx, "systemctl", "daemon-reload"); err != nil {
			m.Wait.Log.Warnf("systemd still knows the old fstab: %v", err)
		}
	}
	return nil
}

// retireStaleLine takes out a line that gives this mount point to a device which is not here, as an
// image baked from another node has. systemd would unmount ours for want of that device.
func (j *job) retireStaleLine(ctx context.Context) error {
	if !j.Fstab || !tool.SystemdRunning() || !fstab.NamesAbsentDevice(j.seen.fstab, j.seen.point, j.decided.fstab.Source) {
		return nil
	}
	return j.editFstab(ctx, fstab.Entry{Mount: j.seen.point})
}
