// Package fstab edits /etc/fstab, leaving every line that is not ours as it is.
package fstab

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Table is the file at one moment.
type Table struct {
	Text string
	// Links maps each mount point that is a link to its target. Our lines have links resolved, but others may not.
	Links map[string]string
}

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

// parse reads the fields that matter here, and leaves out the type and the pass.
func parse(line string) (e Entry, ok bool) {
	fields := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n", r) })
	if len(fields) < 2 || strings.HasPrefix(fields[0], "#") {
		return e, false
	}
	fields = append(fields, "", "")
	return Entry{Source: unescape.Replace(fields[0]), Mount: filepath.Clean(unescape.Replace(fields[1])), Options: unescape.Replace(fields[3])}, true
}

func (t Table) entries() (all []Entry) {
	for line := range strings.Lines(t.Text) {
		if e, ok := parse(line); ok {
			all = append(all, e)
		}
	}
	return all
}

// Automatic returns the lines that get mounted without anyone asking.
func (t Table) Automatic() (lines []Entry) {
	for _, e := range t.entries() {
		options := strings.Split(e.Options, ",")
		if !slices.Contains(options, "noauto") || slices.Contains(options, "x-systemd.automount") {
			lines = append(lines, Entry{Source: e.Source, Mount: cmp.Or(t.Links[e.Mount], e.Mount)})
		}
	}
	return lines
}

// Options returns those of the line for a mount point.
func (t Table) Options(point string) []string {
	for _, e := range t.entries() {
		if e.Mount == point {
			return strings.Split(e.Options, ",")
		}
	}
	return nil
}

// supersedes reports whether a line is for the same mount point as e, or mounts the same disk elsewhere.
func (t Table) supersedes(e Entry, line string) bool {
	old, ok := parse(line)
	return ok && (old.Source == e.Source || old.Mount == e.Mount || t.Links[old.Mount] == e.Mount)
}

// Changes reports whether an entry would change the table.
func (t Table) Changes(e Entry) bool {
	edited, _ := t.Edit(e)
	return edited != t.Text
}

// Edit returns the text with each entry in the place of the first line that it supersedes, or else at
// the end, and the older lines that went.
func (t Table) Edit(entries ...Entry) (edited string, dropped []string) {
	lines := slices.Collect(strings.Lines(t.Text))
	for _, e := range entries {
		line, placed := e.String()+"\n", e.Type == ""
		var kept []string
		for _, old := range lines {
			if !t.supersedes(e, old) {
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
