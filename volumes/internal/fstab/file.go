package fstab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/google/renameio/v2"
	"go.uber.org/zap"

	"nodeagent/volumes/tool"
)

const path = "/etc/fstab"

// editing keeps this process's volumes from losing each other's lines.
var editing sync.Mutex

// Read returns the table, which is empty if there is no file.
func Read() (Table, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Table{}, err
	}
	table := Table{Text: string(text), Links: map[string]string{}}
	for _, line := range table.entries() {
		target, err := os.Readlink(line.Mount)
		if err != nil {
			continue
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(line.Mount), target)
		}
		table.Links[line.Mount] = filepath.Clean(target)
	}
	return table, nil
}

// Apply edits the file in one atomic write.
func Apply(ctx context.Context, log *zap.SugaredLogger, entries ...Entry) error {
	if len(entries) == 0 {
		return nil
	}
	editing.Lock()
	defer editing.Unlock()
	table, err := Read()
	if err != nil {
		return err
	}
	edited, dropped := table.Edit(entries...)
	if edited == table.Text {
		return nil
	}
	target := path
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		target = resolved
	}
	if err := renameio.WriteFile(target, []byte(edited), 0o644, renameio.WithTempDir(filepath.Dir(target))); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	for _, line := range dropped {
		log.Infof("took out of %s: %s", path, line)
	}
	// systemd goes on acting on a line that it has read, until it is told to read again.
	if len(dropped) > 0 && tool.SystemdRunning() {
		if _, err := tool.Run(ctx, "systemctl", "daemon-reload"); err != nil {
			log.Warnf("systemd still knows the old fstab: %v", err)
		}
	}
	return nil
}

var udevLinks = strings.NewReplacer(`"`, "", "UUID=", "/dev/disk/by-uuid/", "LABEL=", "/dev/disk/by-label/")

// NamesAbsentDevice reports whether the table mounts on point a device, other than source, that does not exist.
func (t Table) NamesAbsentDevice(point, source string) bool {
	for _, line := range t.entries() {
		if line.Mount == point && line.Source != source {
			if _, err := os.Stat(udevLinks.Replace(line.Source)); err != nil {
				return true
			}
		}
	}
	return false
}
