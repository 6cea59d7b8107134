package setup

import (
	"fmt"
	"slices"
	"strings"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/fstab"
	"nodeagent/volumes/internal/liveness"
)

// The actions of a plan, in the order in which they happen. A source performs the first.
const (
	ActionAttach = "attach"
	actionLink   = "link"
	actionFormat = "format"
	actionCheck  = "check"
	actionMount  = "mount"
	actionLabel  = "label"
	actionStamp  = "stamp"
	actionGrow   = "grow"
	actionOwn    = "own"
	actionMode   = "mode"
	ActionFstab  = "fstab"
)

// Step is one change.
type Step struct {
	Action, Detail string
	// KnownAfter is "attach" or "mount" for a step that depends on a disk which cannot be read yet.
	KnownAfter string
}

// Plan is the steps for one device, and what they act on.
type Plan struct {
	Steps    []Step
	Warnings []string

	device blockdev.Device
	kind   string
	line   fstab.Entry
}

func (p *Plan) Add(action, format string, args ...any) { p.addAfter("", action, format, args...) }

func (p *Plan) addAfter(knownAfter, action, format string, args ...any) {
	p.Steps = append(p.Steps, Step{action, fmt.Sprintf(format, args...), knownAfter})
}

func (p *Plan) Warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// Has reports whether an action is certain to be taken.
func (p *Plan) Has(action string) bool {
	return slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Action == action && s.KnownAfter == "" })
}

// plan decides what a device still needs. It is a pure function of its arguments.
func plan(spec Spec, seen observation) (p Plan, err error) {
	if seen.needsLink {
		p.Add(actionLink, "%s -> %s", spec.Link, seen.disk.Path)
	}
	if spec.Mount == "" {
		return p, nil
	}
	if spec.Owner.Missing != nil {
		p.Warn("%v; owner %s is applied once it exists", spec.Owner.Missing, spec.Owner.Name)
	}
	if err := CheckCover(seen.point, spec.OtherMounts, seen.fstab, seen.mounts); err != nil {
		p.Warn("%v", err)
	}
	if seen.live != nil {
		err = p.planMounted(spec, seen)
		return p, err
	}
	if err := checkVacant(seen); err != nil {
		return p, err
	}
	if seen.disk == nil {
		if !spec.NeverFormat && seen.provenance.Origin == "" {
			p.addAfter(ActionAttach, actionFormat, "as %s, only if blank", spec.Filesystem)
		}
		p.addAfter(ActionAttach, actionMount, "on %s", seen.point)
	} else if err := p.planMount(spec, seen); err != nil {
		return p, err
	}
	p.planAfterMount(spec, seen)
	return p, nil
}

// CheckCover finds an fstab line that is not mounted yet, and would cover a mount point when it is.
func CheckCover(point string, otherMounts []string, table fstab.Table, mounts filesystem.Table) error {
	for _, line := range table.Automatic() {
		if line.Mount != "/" && filesystem.Below(point, line.Mount) && mounts.At(line.Mount) == nil && !slices.Contains(otherMounts, line.Mount) {
			return problem.New("/etc/fstab has a line for %s on %s, which is not mounted now and would cover %s", line.Source, line.Mount, point).
				WithRemedy("remove that line, or choose a mount point outside %s", line.Mount)
		}
	}
	return nil
}

// checkVacant makes sure that mounting would neither hide a mount nor make a second one.
func checkVacant(seen observation) error {
	if err := CheckMountPoint(seen.point); err != nil {
		return problem.Refused("%w", err)
	}
	if other := seen.mounts.At(seen.point); other != nil {
		return problem.Refused("%s is already mounted on %s", other.Source, seen.point).WithRemedy("unmount it, or choose another mount point")
	}
	for _, mounted := range seen.mounts {
		switch {
		case seen.owns(mounted):
			return problem.Refused("it is mounted on %s, not on %s", mounted.Point, seen.point).WithRemedy("unmount it there, or correct `mount`")
		case filesystem.Below(mounted.Point, seen.point) && seen.mounts.At(mounted.Point) != nil:
			return problem.Refused("mounting it on %s would hide the mount on %s", seen.point, mounted.Point).WithRemedy("unmount that first")
		}
	}
	return nil
}

// CheckMountPoint rejects a path where a mount would hide the system, or nodeagent's own state.
func CheckMountPoint(path string) error {
	for _, vital := range []string{"/bin", "/boot", "/dev", "/etc", "/lib", "/proc", runDir, "/sbin", "/sys", "/usr/bin", "/usr/lib", "/usr/sbin", "/var/lib/nodeagent"} {
		if path == vital || filesystem.Below(vital, path) {
			return problem.New("a mount on %s would hide %s", path, vital).WithRemedy("choose a directory of its own, such as /var/lib/kafka")
		}
	}
	return nil
}

func (p *Plan) planMount(spec Spec, seen observation) error {
	verdict, err := judge(spec, seen)
	if err != nil {
		return err
	}
	p.device, p.kind = verdict.device, seen.content.Type
	if verdict.blankBecause != "" {
		p.kind = spec.Filesystem
		p.Add(actionFormat, "%s as %s, because %s", p.device.Path, p.kind, verdict.blankBecause)
	} else if filesystem.IsExt(p.kind) && !spec.Options.ReadOnly() && !seen.formatted {
		p.Add(actionCheck, "%s with e2fsck -p", p.device.Path)
	}
	p.Add(actionMount, "%s (%s) on %s", p.device.Path, p.kind, seen.point)
	return nil
}

// planAfterMount lists what may follow the mount. A real run observes again and plans these afresh.
func (p *Plan) planAfterMount(spec Spec, seen observation) {
	switch {
	case spec.Stamp == "":
	case spec.Adopt:
		p.addAfter(actionMount, actionStamp, "as node %q, whoever stamped it before", spec.Stamp)
	default:
		p.addAfter(actionMount, actionStamp, "as node %q, or stop if it is another node's", spec.Stamp)
	}
	if !p.Has(actionFormat) {
		p.addAfter(actionMount, actionGrow, "if the volume has grown")
	}
	if spec.Owner.Name != "" {
		p.addAfter(actionMount, actionOwn, "by %s", spec.Owner.Name)
	}
	if spec.Mode != nil {
		p.addAfter(actionMount, actionMode, "%04o", *spec.Mode)
	}
	if spec.Fstab {
		p.addAfter(actionMount, ActionFstab, "one nofail line for %s", seen.point)
	}
}

// checkMounted stops before anything is written through a mount point that does not lead to this node's working disk.
func checkMounted(spec Spec, seen observation) error {
	switch {
	case seen.live.Condition == liveness.Missing:
		return problem.Refused("%w", seen.live.Problem)
	case seen.root == nil:
		return seen.live.Problem
	case spec.Stamp != "" && seen.root.stamp != "" && seen.root.stamp != spec.Stamp && !spec.Adopt:
		return problem.Refused("it belongs to node %q, and this is node %q", seen.root.stamp, spec.Stamp).
			WithRemedy("check the node_id and the volume's tags, or set `adopt: true` to take it over")
	case seen.live.Condition == liveness.ReadOnly:
		return seen.live.Problem
	}
	return nil
}

func (p *Plan) planMounted(spec Spec, seen observation) error {
	if err := checkMounted(spec, seen); err != nil {
		return err
	}
	root, live := seen.root, seen.live
	p.device, _ = seen.mountedFrom(*live.Mounted)
	p.kind = seen.content.Type
	if live.Problem != nil {
		p.Warn("%v", live.Problem)
	}
	change := func(action, format string, args ...any) {
		if live.Mounted.ReadOnly {
			p.Warn("%s is mounted read-only, so this is left undone: %s %s", seen.point, action, fmt.Sprintf(format, args...))
		} else {
			p.Add(action, format, args...)
		}
	}
	if root.unlabelled {
		change(actionLabel, "%s for SELinux", seen.point)
	}
	if spec.Stamp != "" && root.stamp != spec.Stamp {
		change(actionStamp, "as node %q", spec.Stamp)
	}
	if filesystem.CanGrow(live.Extent, p.device.Size) {
		change(actionGrow, "from %s to %s GiB", gibibytes(live.Extent), gibibytes(p.device.Size))
	}
	if filesystem.CanGrow(p.device.Size, seen.disk.Size) {
		p.Warn("the partition %s has %s of the disk's %s GiB, which limits the filesystem; enlarge it with `growpart`, and the filesystem will follow",
			p.device.Path, gibibytes(p.device.Size), gibibytes(seen.disk.Size))
	}
	if want := spec.Owner; want.Name != "" && (want.UID >= 0 && want.UID != root.owner.UID || want.GID >= 0 && want.GID != root.owner.GID) {
		change(actionOwn, "by %s, in place of %d:%d", want.Name, root.owner.UID, root.owner.GID)
	}
	if spec.Mode != nil && *spec.Mode != root.mode {
		change(actionMode, "%04o, in place of %04o", *spec.Mode, root.mode)
	}
	p.warnOfOptions(spec, seen)
	if spec.Fstab {
		p.planFstab(spec, seen)
	}
	return nil
}

func gibibytes(bytes int64) string { return fmt.Sprintf("%.1f", float64(bytes)/(1<<30)) }

// warnOfOptions covers options that were added to the config while the volume was mounted.
func (p *Plan) warnOfOptions(spec Spec, seen observation) {
	if seen.mounted {
		return
	}
	untried := spec.Options.NotIn(seen.live.Mounted.Options, seen.fstab.Options(seen.point))
	if len(untried) > 0 {
		p.Warn("%s is mounted without the configured %s, which the next mount will try and may fail on; "+
			"to try now, stop the service, unmount it and run `nodeagent attach`", seen.point, strings.Join(untried, ","))
	}
}

func (p *Plan) planFstab(spec Spec, seen observation) {
	p.line = fstabEntry(spec, seen, p.device, p.kind)
	detail := p.line.String()
	if p.line.Type == "" {
		p.Warn("no fstab line for %s: this disk has no serial, and its UUID is missing or shared with another", seen.point)
		detail = "remove the line for " + seen.point
	}
	if seen.fstab.Changes(p.line) {
		p.Add(ActionFstab, "%s", detail)
	}
}

// fstabEntry names the device so that a clone cannot be mounted in its place.
func fstabEntry(spec Spec, seen observation, device blockdev.Device, kind string) fstab.Entry {
	entry := fstab.Entry{Source: device.ByID, Mount: seen.point, Type: kind, Options: spec.Options.For(kind, "nofail")}
	if entry.Source == "" {
		if seen.content.UUID == "" || seen.uuidShared {
			return fstab.Entry{Mount: seen.point}
		}
		entry.Source = "UUID=" + seen.content.UUID
	}
	// An e2fsck that is too old would fail the boot. A line without the check stays so until one has worked.
	uncheckable := seen.uncheckable || !seen.checked && !seen.fstab.Changes(entry)
	if filesystem.IsExt(kind) && !spec.Options.ReadOnly() && !uncheckable {
		entry.Pass = 2
	}
	return entry
}
