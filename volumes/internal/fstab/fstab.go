// Package fstab edits /etc/fstab, leaving every line that is not ours as it is.
package fstab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
)

const path = "/etc/fstab"

// Entry is the line for one mount point. With no Type, it stands for having no line.
type Entry struct {
	Source, Mount, Type, Options string
	Pass                         int
}

var (
	escape   = strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, "\r", `\015`, `\`, `\134`)
	unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\015`, "\r", `\134`, `\`)
)

func (e Entry) String() string {
	return fmt.Sprintf("%s %s %s %s 0 %d", escape.Replace(e.Source), escape.Replace(e.Mount), escape.Replace(e.Type), escape.Replace(e.Options), e.Pass)
}

func parse(line string) (source, mount string, ok bool) {
	fields := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n", r) })
	if len(fields) < 2 || strings.HasPrefix(fields[0], "#") {
		return "", "", false
	}
	return unescape.Replace(fields[0]), filepath.Clean(unescape.Replace(fields[1])), true
}

var udevLinks = strings.NewReplacer(`"`, "", "UUID=", "/dev/disk/by-uuid/", "LABEL=", "/dev/disk/by-label/")

// NamesAbsentDevice reports whether table mounts on point a device, other than source, that does not exist.
func NamesAbsentDevice(table, point, source string) bool {
	for line := range strings.Lines(table) {
		if named, mount, ok := parse(line); ok && mount == point && named != source {
			if _, err := os.Stat(udevLinks.Replace(named)); err != nil {
				return true
			}
		}
	}
	return false
}

// supersedes reports whether a line is for the same mount point, or mounts the same disk elsewhere.
func (e Entry) supersedes(line string) bool {
	source, mount, ok := parse(line)
	if !ok {
		return false
	}
	if source == e.Source || mount == e.Mount {
		return true
	}
	// Our lines have links resolved, but an older one may name a link to the mount point.
	target, err := os.Readlink(mount)
	return err == nil && (filepath.Clean(target) == e.Mount || filepath.Join(filepath.Dir(mount), target) == e.Mount)
}

// Edit returns table with each entry in the place of the first line that it supersedes, or else at
// the end, and the older lines that went.
func Edit(table string, entries ...Entry) (edited string, dropped []string) {
	lines := slices.Collect(strings.Lines(table))
	for _, e := range entries {
		line, placed := e.String()+"\n", e.Type == ""
		var kept []string
		for _, old := range lines {
			if !e.supersedes(old) {
				kept = append(kept, old)
				continue
			}
			if placed || old != line {
				dropped = append(dropped, strings.TrimSpace(old))
			}
			if !placed {
				kept, placed = append(kept, line), true
			}
		}
		if !placed {
			if last := len(kept) - 1; last >= 0 && !strings.HasSuffix(kept[last], "\n") {
				kept[last] += "\n"
			}
			kept = append(kept, line)
		}
		lines = kept
	}
	return strings.Join(lines, ""), dropped
}

// Read returns the table, which is empty if there is no file.
func Read() (string, error) {
	table, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(table), err
}

// Write replaces the table atomically.
func Write(table string) error {
	target := path
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		target = resolved
	}
	if err := renameio.WriteFile(target, []byte(table), 0o644, renameio.WithTempDir(filepath.Dir(target))); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}
